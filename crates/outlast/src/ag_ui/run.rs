//! One run: do as the request asks, and then follow the turn until it ends or waits for the client.

use std::{mem, pin::pin, time::Duration};

use futures::{FutureExt, TryStreamExt, future::OptionFuture, select_biased};
use outlast_engine::{Error, Result};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    events::{Event, Failure, Finish, Listed, Outcome},
    input::{Input, new_message},
    messages::{Message, Reader, Role},
    thread::{Receipt, Routed, Thread},
    transcript::Transcript,
};
use crate::{
    TurnId,
    live::{self, Delta, Part},
    session::{self, Answer, ClientToolCall, Delivery, Entry, Numbered, TurnStatus},
};

/// The calls of one reply ask one after another. This lets a run end with all of them.
const GATHER: Duration = Duration::from_millis(100);
/// A turn frees its agent just before it logs its end. If this is not enough, it never will.
const LAST_WORD: Duration = Duration::from_secs(2);
/// How far back a run that carries on reads, at most. A client that is further behind connects.
const MAX_MISSED_ENTRIES: u64 = 10_000;

pub(super) async fn run(thread: Thread, mut input: Input, out: mpsc::Sender<Event>) {
    let (thread_id, run_id) = (input.thread_id.clone(), input.run_id.clone());
    let mut transcript = Transcript::new(mem::take(&mut input.messages));
    let _ =
        out.send(Event::RunStarted { thread_id: thread_id.clone(), run_id: run_id.clone() }).await;
    let mut ending = async {
        let Some((after, awaited)) = begin(&thread, &input, &mut transcript).await? else {
            return Ok(Finish::default());
        };
        let (thread, transcript, reader) = (&thread, &mut transcript, Reader::default());
        let (was_idle, look_at) = (false, None);
        Run { thread, transcript, out: &out, reader, awaited, sequence: after, look_at, was_idle }
            .follow()
            .await
    }
    .await;
    // Clients from before the protocol had versions refuse that field.
    if let Ok(Finish { outcome: Some(Outcome::Success { pending_tool_call_ids }), .. }) =
        &mut ending
        && input.protocol_version.is_none()
    {
        pending_tool_call_ids.clear();
    }
    transcript.withdraw_draft();
    transcript.close();
    let last = ending.map_or_else(Event::RunError, |finish| Event::RunFinished {
        thread_id,
        run_id,
        finish,
    });
    for event in transcript.events.into_iter().chain([last]) {
        let _ = out.send(event).await;
    }
}

/// Which turn's end is the end of the run.
enum Awaited {
    /// That which takes the client's own message, which has this text.
    Message(Receipt, String),
    Turn(TurnId),
    /// The first to end at this entry or later.
    From(u64),
}

/// Does as the request asks. Returns the entry after which to follow, unless there is no need to.
async fn begin(
    thread: &Thread,
    input: &Input,
    transcript: &mut Transcript,
) -> Result<Option<(u64, Awaited)>, Failure> {
    let has_results =
        transcript.messages.iter().any(|it| it.role == Role::Tool && it.sequence().is_none());
    let calls = if has_results { thread.client_tool_calls().await? } else { Vec::new() };
    let is_answer = !input.resumes().is_empty()
        || calls.iter().any(|call| transcript.clients_answer(&call.tool_call_id).is_some());
    if let Some(message) = new_message(&transcript.messages).filter(|_| !is_answer) {
        let receipt = thread.send(&message.id, input.mode()?, input.ask(message)?).await?;
        let (after, text) = (receipt.after, message.text());
        // The client may have left its last run in the middle of a message.
        if let Some(newest) = newest(&transcript.messages).filter(|it| (1..=after).contains(it)) {
            let mut whole = thread.messages(newest, newest + 1).await?;
            whole.retain(|it| it.sequence() == Some(newest));
            transcript.show(newest, whole);
        }
        return Ok(Some((after, Awaited::Message(receipt, text))));
    }

    // In this order, the end of a turn that is running comes after `last`.
    let mut last = thread.last_sequence().await?;
    let turn = thread.status().await?.turn_id;
    if turn.is_none() {
        last = thread.last_sequence().await?;
    }
    let is_at_rest = turn.is_none() && thread.rests_at(last).await?;
    let awaited = turn.map_or(Awaited::From(last), Awaited::Turn);
    if !is_answer {
        transcript.replace(thread.messages(1, last).await?);
        return Ok((!is_at_rest).then_some((last, awaited)));
    }

    let (after, awaited) = carry_on(thread, &transcript.messages, last, awaited).await?;
    thread.decide(input.resumes()).await?;
    hand_over_answers(thread, transcript, calls).await?;
    // A client must answer its interrupts with its next request, even if its user has written instead.
    let has_followed = newest(&transcript.messages).is_some();
    if let Some(message) = new_message(&transcript.messages).filter(|_| has_followed) {
        let receipt = thread.send(&message.id, input.mode()?, input.ask(message)?).await?;
        return Ok(Some((after.min(receipt.after), Awaited::Message(receipt, message.text()))));
    }
    Ok((!is_at_rest || after < last).then_some((after, awaited)))
}

fn newest(held: &[Message]) -> Option<u64> {
    held.iter().filter_map(Message::sequence).max()
}

/// Where the client's last run had got to.
async fn carry_on(
    thread: &Thread,
    held: &[Message],
    last: u64,
    awaited: Awaited,
) -> Result<(u64, Awaited)> {
    let newest = newest(held);
    // The newest is read again, since the client may have only half of it.
    let after =
        newest.map(|it| it.saturating_sub(1).clamp(last.saturating_sub(MAX_MISSED_ENTRIES), last));
    let own = held.iter().rfind(|it| it.role == Role::User).filter(|it| it.sequence().is_none());
    if let Some(own) = own
        && let Some(receipt) = thread.receipt(&own.id).await?
    {
        let sent = receipt.after;
        let is_to_come = match receipt.routed {
            Routed::Queued(id) if thread.is_to_come(id, after.unwrap_or(last)).await? => true,
            _ => newest <= Some(sent) && last.saturating_sub(sent) <= MAX_MISSED_ENTRIES,
        };
        if is_to_come {
            let after = after.filter(|_| newest > Some(sent)).unwrap_or(sent);
            return Ok((after, Awaited::Message(receipt, own.text())));
        }
    }
    Ok((after.unwrap_or(last), awaited))
}

/// Returns the calls for which the client has sent no result.
async fn hand_over_answers(
    thread: &Thread,
    transcript: &Transcript,
    calls: Vec<ClientToolCall>,
) -> Result<Vec<ClientToolCall>> {
    let mut unanswered = Vec::new();
    for call in calls {
        match transcript.clients_answer(&call.tool_call_id) {
            Some(answer) => thread.answer(&call, answer).await?,
            None => unanswered.push(call),
        }
    }
    Ok(unanswered)
}

struct Run<'a> {
    thread: &'a Thread,
    transcript: &'a mut Transcript,
    out: &'a mpsc::Sender<Event>,
    reader: Reader,
    awaited: Awaited,
    /// The last entry that has been read.
    sequence: u64,
    /// When next to ask the agent whether it waits for the client.
    look_at: Option<Instant>,
    /// It had no turn when it was last asked.
    was_idle: bool,
}

impl Run<'_> {
    async fn follow(mut self) -> Result<Finish, Failure> {
        let mut events = self.thread.events(self.sequence);
        loop {
            for event in mem::take(&mut self.transcript.events) {
                self.out.send(event).await.map_err(|_| Error::cancelled())?;
            }
            // With no time set, it is passed over.
            let mut look = pin!(OptionFuture::from(self.look_at.map(|at| sleep_until(at).fuse())));
            let finish = select_biased! {
                () = self.out.closed().fuse() => Err(Error::cancelled().into()),
                next = events.try_next().fuse() => self.take(next?.ok_or_else(Error::cancelled)?.0),
                _ = look => self.look().await,
            };
            if let Some(finish) = finish? {
                return Ok(finish);
            }
        }
    }

    fn take(&mut self, event: live::Event) -> Result<Option<Finish>, Failure> {
        match event {
            live::Event::Entry { entry, settles } => return self.take_entry(&entry, settles),
            live::Event::Delta(Delta { part: Part::Text, text, .. }) => {
                self.transcript.add_to_draft(self.sequence + 1, Role::Assistant, &text);
            }
            live::Event::Delta(Delta { part: Part::Reasoning, text, .. }) => {
                self.transcript.add_to_draft(self.sequence + 1, Role::Reasoning, &text);
            }
            // The protocol's own event for arguments needs the call's id, which it has yet to be given.
            live::Event::Delta(_) => self.transcript.events.push(Event::custom(&event)),
            live::Event::Reset | live::Event::Gap => {
                self.transcript.withdraw_draft();
                self.transcript.events.push(Event::custom(&live::Event::Reset));
            }
            live::Event::Ready | live::Event::Changed { .. } => self.look_in(GATHER),
        }
        Ok(None)
    }

    fn take_entry(
        &mut self,
        numbered: &Numbered,
        settles: bool,
    ) -> Result<Option<Finish>, Failure> {
        let Numbered { sequence, entry, .. } = numbered;
        (self.sequence, self.was_idle) = (*sequence, false);
        if settles {
            self.transcript.settle_draft();
        }
        let is_own = self.is_own(entry);
        if let Some((sequence, messages)) = self.reader.read(numbered) {
            self.transcript.show(sequence, if is_own { Vec::new() } else { messages });
        }
        if let Entry::Event(event) = entry {
            self.take_event(event);
        }
        match entry {
            Entry::Event(session::Event::Refused { reason, .. }) if is_own => {
                return Err(Failure::new("message_refused", reason));
            }
            _ if is_own => {
                self.awaited = Awaited::From(*sequence);
                self.look_in(GATHER);
            }
            _ => {}
        }
        let Some(Answer { turn_id, status, text }) = Answer::of(entry) else { return Ok(None) };
        let is_awaited = match &self.awaited {
            Awaited::Turn(turn) => *turn == turn_id,
            Awaited::From(first) => sequence >= first,
            Awaited::Message(Receipt { after, routed }, _) => match routed {
                Routed::Started(turn) => *turn == turn_id,
                Routed::Interrupted => sequence > after,
                Routed::Queued(_) | Routed::Steered => false,
            },
        };
        if !is_awaited {
            self.look_in(GATHER);
            return Ok(None);
        } else if status == TurnStatus::Failed {
            return Err(Failure::new("turn_failed", text));
        }
        Ok(Some(Finish {
            outcome: Some(Outcome::Success { pending_tool_call_ids: Vec::new() }),
            result: Some(json!({ "turnId": turn_id, "status": status })),
        }))
    }

    fn take_event(&mut self, event: &session::Event) {
        use session::Event::{Activity, ClientToolRequest, Partial, Progress, Tools};
        let shown = match event {
            Activity { .. } | Partial { .. } | Tools { .. } => return,
            Progress { turn_id, phase, message } => Event::ActivitySnapshot {
                message_id: format!("progress-{turn_id}"),
                activity_type: "progress",
                content: json!({ "turnId": turn_id, "phase": phase, "message": message }),
                replace: true,
            },
            _ => Event::custom(&Entry::Event(event.clone())),
        };
        self.transcript.events.push(shown);
        if let ClientToolRequest(request) = event {
            self.transcript.amend(request);
        }
    }

    /// Whether `entry` tells of the client's own message, which is not sent back to it.
    fn is_own(&self, entry: &Entry) -> bool {
        let Awaited::Message(Receipt { after, routed }, own) = &self.awaited else { return false };
        match (routed, entry) {
            _ if self.sequence <= *after => false,
            (
                Routed::Queued(id),
                Entry::User { message_id: Some(other), .. }
                | Entry::Event(session::Event::Refused { message_id: other, .. }),
            ) => id == other,
            (Routed::Started(_), Entry::User { delivery: Delivery::Turn, .. })
            | (
                Routed::Steered,
                Entry::User { delivery: Delivery::Steer, .. }
                | Entry::Event(session::Event::Refused { .. }),
            ) => true,
            // It came too late to steer, and has opened the next turn.
            (Routed::Steered, Entry::User { text, .. }) => text == own.trim(),
            _ => false,
        }
    }

    /// Where the client's own message went, until a turn has taken it.
    fn routed(&self) -> Option<&Routed> {
        if let Awaited::Message(receipt, _) = &self.awaited { Some(&receipt.routed) } else { None }
    }

    fn look_in(&mut self, time: Duration) {
        self.look_at = Some(Instant::now() + time);
    }

    /// Ends the run if the agent waits for the client, or has nothing more to say.
    async fn look(&mut self) -> Result<Option<Finish>, Failure> {
        self.look_at = None;
        let thread = self.thread;
        let (status, approvals, calls) =
            futures::try_join!(thread.status(), thread.approvals(), thread.client_tool_calls())?;
        if thread.last_sequence().await? > self.sequence {
            self.look_in(GATHER);
            return Ok(None);
        } else if status.turn_id.is_none() {
            return self.find_idle();
        }
        // A steer or an interrupt is about to take back whatever waits.
        if !status.is_live || matches!(self.routed(), Some(Routed::Steered)) {
            return Ok(None);
        }
        let calls = hand_over_answers(thread, self.transcript, calls).await?;
        calls.iter().for_each(|call| self.transcript.amend(call));
        let outcome = if !approvals.is_empty() {
            Outcome::Interrupt {
                interrupts: approvals.into_iter().map(Listed::into_interrupt).collect(),
            }
        } else if !calls.is_empty() {
            Outcome::Success {
                pending_tool_call_ids: calls.into_iter().map(|it| it.tool_call_id).collect(),
            }
        } else {
            return Ok(None);
        };
        Ok(Some(Finish { outcome: Some(outcome), result: None }))
    }

    fn find_idle(&mut self) -> Result<Option<Finish>, Failure> {
        if !mem::replace(&mut self.was_idle, true) {
            self.look_in(LAST_WORD);
            return Ok(None);
        }
        match self.routed() {
            Some(Routed::Queued(_) | Routed::Steered) => Err(Failure::new(
                "message_withdrawn",
                "the message was dropped before a turn took it",
            )),
            _ => Ok(Some(Finish::default())),
        }
    }
}
