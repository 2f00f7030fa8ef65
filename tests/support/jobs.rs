//! A workload for tests that crash at random: each message is a job, and each job is one email.

use std::collections::BTreeMap;

use outlast::{
    Client, Result,
    session::{CallStatus, Entry, Event, ReadHistory, Session, TurnStatus},
};
use serde_json::{Value, json};

pub fn name(number: u32) -> String {
    format!("job-{number}.")
}

/// What a diligent model calls next, given what users have said and the arguments of its calls so far.
pub fn calls(said: &[&str], called: &[&str]) -> Vec<(&'static str, Value)> {
    let jobs =
        said.iter().filter_map(|text| text.lines().last()).filter(|line| line.starts_with("job-"));
    let mut calls = Vec::new();
    for job in jobs.filter(|job| !called.iter().any(|arguments| arguments.contains(job))) {
        calls.push(("sendEmail", json!({ "to": job, "text": "Hi" })));
        if job.ends_with("3.") || job.ends_with("7.") {
            calls.push(("sleep", json!({ "durationSeconds": 1 })));
        }
    }
    calls
}

pub async fn history(client: &Client, session: Session, agent: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    loop {
        let read = ReadHistory { from_sequence: entries.len() as u64 + 1, limit: 100 };
        let page = client.call(session.history.key(agent), &read).await?.entries;
        if page.is_empty() {
            return Ok(entries);
        }
        entries.extend(page.into_iter().map(|numbered| numbered.entry));
    }
}

/// Checks one agent at rest against the messages that it accepted and all the mail that was sent.
/// Returns how many calls had an unknown outcome.
pub fn check(history: &[Entry], accepted: &[String], mailed: &[String]) -> usize {
    let (mut logged, mut recipients, mut unknown) = (Vec::new(), BTreeMap::new(), 0);
    let (mut open_turn, mut ended) = (None, Vec::new());
    for entry in history {
        match entry {
            Entry::User { text, .. } => logged.push(text.clone()),
            Entry::Event(Event::Progress { turn_id, .. }) => {
                assert_eq!(
                    *open_turn.get_or_insert(turn_id),
                    turn_id,
                    "a turn never ended: {history:#?}"
                );
            }
            Entry::Assistant { turn_id, status, text, .. } => {
                assert!(
                    open_turn.take() == Some(turn_id) && !ended.contains(&turn_id),
                    "a turn ended twice: {history:#?}"
                );
                assert_ne!(*status, TurnStatus::Failed, "{text}");
                ended.push(turn_id);
            }
            Entry::Event(Event::Tools { calls, .. }) => {
                for call in calls.iter().filter(|call| call.name == "sendEmail") {
                    if let Some(input) = &call.input {
                        assert!(
                            recipients.insert(&call.id, &input["to"]).is_none(),
                            "a call was logged twice"
                        );
                        continue;
                    }
                    let recipient = recipients.remove(&call.id).expect("a result was logged twice");
                    let sent = mailed.iter().filter(|to| recipient == *to).count();
                    let is_unknown =
                        call.error.as_ref().is_some_and(|error| error.code == "outcome_unknown");
                    let succeeded = usize::from(call.status == Some(CallStatus::Succeeded));
                    assert!(
                        sent == succeeded || (is_unknown && sent == 1),
                        "{recipient} was mailed {sent} times: {call:?}"
                    );
                    unknown += usize::from(is_unknown);
                }
            }
            Entry::Event(_) => {}
        }
    }
    assert_eq!(logged, accepted, "a message was lost, doubled or moved");
    assert!(
        matches!(history.last(), Some(Entry::Assistant { .. })) && recipients.is_empty(),
        "a turn never ended: {history:#?}"
    );
    unknown
}
