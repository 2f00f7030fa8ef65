//! A long answer and a long history, through each interface. The web UI's are beside its tests.

use std::future::ready;

use futures::{StreamExt, TryStreamExt};
use outlast::{
    live::{Cursor, Event, connect},
    session::{Answer, ReadHistory},
};
use outlast_service::AGENT;
use serde_json::{Value, json};

use super::{
    ENGINES,
    service::{END, agent_with_past, new_id, start, with_model, write_tokens},
    table::{Cost, heading, row, sized},
};
use crate::{
    support::{
        assert_contains, eventually, http,
        process::{clean, outlast},
        world::World,
    },
    terminal::pty::{CTRL_D, Pty},
};

const USUAL_ENTRIES: usize = sized(1_000);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn a_long_answer() {
    for backend in ENGINES {
        heading(format!("An answer of N tokens, {backend:?}"));
        let world = &start(backend).await;
        let client = world.client();
        answer("Ingress", world, async |agent| {
            assert_contains(AGENT.ask_and_wait(&client, agent, "Go").await.unwrap().text, END);
        })
        .await;
        answer("Live stream", world, async |agent| {
            let mut events = connect(&world.api, None, agent, Cursor::default()).unwrap();
            loop {
                match events.try_next().await.unwrap().unwrap().0 {
                    Event::Ready => {
                        _ = client.call(AGENT.ask.key(agent), &"Go".into()).await.unwrap()
                    }
                    Event::Entry { entry, .. } if let Some(answer) = Answer::of(&entry.entry) => {
                        return assert_contains(answer.text, END);
                    }
                    _ => {}
                }
            }
        })
        .await;
        answer("AG-UI", world, async |agent| {
            let messages = json!([{ "id": "m", "role": "user", "content": "Go" }]);
            assert_contains(ag_ui(world, agent, messages).await, END);
        })
        .await;
        answer("`outlast ask`", world, async |agent| {
            assert_contains(command(world, &["ask", "--agent", agent, "Go"]).await, END);
        })
        .await;
        answer("`outlast chat`", world, async |agent| chat(world, agent, "Go\r").await).await;
    }
}

async fn answer(interface: &str, world: &World, ask: impl AsyncFn(&str)) {
    let round = async |n| with_model(world, |it| write_tokens(it, n), ask(&new_id())).await;
    row(interface, 1_000, async |n| Cost::median(3, async || round(n).await).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn a_long_history() {
    for backend in ENGINES {
        heading(format!("A history of N entries, {backend:?}"));
        let world = &start(backend).await;
        let client = world.client();
        let agents = [
            agent_with_past(world, USUAL_ENTRIES, 2).await,
            agent_with_past(world, 10 * USUAL_ENTRIES, 2).await,
        ];
        history("Ingress, 50 from the middle", world, &agents, async |agent, entries| {
            let read = ReadHistory { from_sequence: entries as u64 / 3, limit: 50 };
            let page = client.call(AGENT.history.key(agent), &read).await.unwrap();
            assert_eq!(page.entries.len(), 50);
        })
        .await;
        history("Ingress, all of it", world, &agents, async |agent, entries| {
            let all = AGENT.follow(&client, agent, 1).take(entries);
            let last = all.try_fold(0, |_, it| ready(Ok(it.sequence))).await.unwrap();
            assert_eq!(last, entries as u64);
        })
        .await;
        history("Live stream, all of it", world, &agents, async |agent, entries| {
            let events = connect(&world.api, None, agent, Cursor::default()).unwrap();
            let events =
                events.map(|it| it.unwrap().0).take_while(|it| ready(!matches!(it, Event::Ready)));
            assert_eq!(
                events.filter(|it| ready(matches!(it, Event::Entry { .. }))).count().await,
                entries
            );
        })
        .await;
        history("AG-UI, connecting", world, &agents, async |agent, _| {
            assert_contains(ag_ui(world, agent, json!([])).await, END);
        })
        .await;
        history("`outlast history`", world, &agents, async |agent, _| {
            assert_contains(command(world, &["history", "--agent", agent]).await, END);
        })
        .await;
        history("`outlast chat`, opening", world, &agents, async |agent, _| {
            chat(world, agent, "").await
        })
        .await;
    }
}

/// `agents` are those of the usual size and of ten times that, each with its number of entries.
async fn history(
    interface: &str,
    world: &World,
    agents: &[(String, usize); 2],
    read: impl AsyncFn(&str, usize),
) {
    let mut agents = agents.iter();
    row(interface, USUAL_ENTRIES, async |_| {
        let (agent, entries) = agents.next().unwrap();
        Cost::median(3, async || Cost::of(world.process.id(), read(agent, *entries)).await).await
    })
    .await;
}

/// The events of one run, which must finish.
async fn ag_ui(world: &World, agent: &str, messages: Value) -> String {
    let input = json!({ "threadId": agent, "runId": "run", "messages": messages });
    let response = http().post(format!("{}/api/ag-ui", world.api)).json(&input).send().await;
    let events = response.unwrap().text().await.unwrap();
    assert_contains(events.trim_end().lines().last().unwrap(), "RUN_FINISHED");
    events
}

fn outlast_command(world: &World, arguments: &[&str]) -> std::process::Command {
    let mut command = clean(outlast(), world.directory.path());
    let listen = world.api.trim_start_matches("http://");
    command.args(arguments).args(["--data", "data", "--listen", listen]).args(&world.location);
    command
}

async fn command(world: &World, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::from(outlast_command(world, arguments));
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Opens a chat, types `keys`, and leaves once the last word shows.
async fn chat(world: &World, agent: &str, keys: &str) {
    let mut chat = Pty::start(&outlast_command(world, &["chat", "--agent", agent]));
    eventually(async || chat.output().contains('›').then_some(())).await;
    chat.press(keys).await;
    eventually(async || chat.output().contains(END).then_some(())).await;
    chat.press(CTRL_D).await;
    assert_eq!(chat.exit_code().await, 0);
    // Dropping it would print the whole screen.
    std::mem::forget(chat);
}
