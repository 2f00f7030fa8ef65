//! One client's stream: the history and the drafts, merged into one order.

#![expect(clippy::disallowed_methods, reason = "this is no handler")]

use std::{future::pending, pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, TryFutureExt, select_biased, stream};
use outlast_engine::{Error, Result};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cursor, Delta, Event, Events, Watching,
    drafts::{Draft, Held},
    relay::Relayed,
};
use crate::session::{self, Entry, Numbered, Phase, Snapshot, ToolPhase, Versions};

/// How soon to look again for entries that a draft follows, which are about to be durable.
const SOON: Duration = Duration::from_millis(3);

pub(super) fn events(watching: Watching, agent: String, cursor: Cursor) -> Events {
    let (out, events) = mpsc::channel(16);
    let held = watching.live.drafts.hold(watching.key(&agent));
    let (is_thinking, thinking) = watch::channel(false);
    let (relayed, relay) = Relayed::start(&watching, &agent, held.slot.subscribe(), thinking);
    let local = held.slot.subscribe();
    let mut merge =
        Merge { watching, agent, cursor, out, held, local, relayed, is_thinking, settled: 0 };
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let (Err(error), _relay) = (merge.run().await, relay);
        let _ = merge.out.send(Err(error)).await;
    }));
    stream::unfold((events, task), async |(mut events, task)| {
        Some((events.recv().await?, (events, task)))
    })
    .boxed()
}

struct Merge {
    watching: Watching,
    agent: String,
    cursor: Cursor,
    out: mpsc::Sender<Result<(Event, Cursor)>>,
    held: Held,
    local: watch::Receiver<Option<Draft>>,
    relayed: watch::Receiver<Relayed>,
    is_thinking: watch::Sender<bool>,
    /// The last entry that has put an end to any draft from before it.
    settled: u64,
}

impl Merge {
    async fn run(&mut self) -> Result<std::convert::Infallible> {
        let (session, client, agent) =
            (self.watching.session, self.watching.client.clone(), self.agent.clone());
        let mut seen = self.begin().await?;
        self.catch_up().await?;
        self.send(Event::Ready).await?;
        loop {
            let mut next = pin!(session.next_change(&client, &agent, seen.revision).fuse());
            let mut pause = SOON;
            let now = loop {
                let is_behind = self.newest(|draft| draft.after) > Some(self.cursor.sequence);
                let look_again = async {
                    if is_behind { tokio::time::sleep(pause).await } else { pending().await }
                };
                // With no other replica, nothing holds the sender.
                let relayed = self.relayed.changed().or_else(|_| pending::<Result<()>>());
                select_biased! {
                    _ = self.local.changed().fuse() => self.send_deltas().await?,
                    _ = relayed.fuse() => self.take_relayed().await?,
                    now = next => break now?,
                    () = look_again.fuse() => {
                        pause = (pause * 2).min(Duration::from_secs(1));
                        self.catch_up().await?;
                    }
                }
            };
            self.catch_up().await?;
            if now.versions != (Versions { history: now.versions.history, ..seen.versions }) {
                self.send(Event::Changed { versions: now.versions }).await?;
            }
            seen = now;
        }
    }

    /// The snapshot is from before any read, so whatever comes after those ends the first wait.
    async fn begin(&mut self) -> Result<Snapshot> {
        let Watching { session, client, live } = self.watching.clone();
        let snapshot = client.call(session.notifications.key(&self.agent), &()).await?;
        let last = client.call(session.last_sequence.key(&self.agent), &()).await?;
        if live.replica.is_some()
            && client.call(session.status.key(&self.agent), &()).await?.turn_id.is_some()
        {
            self.is_thinking.send_replace(true);
            if self.cursor.draft.is_some() {
                let mut relayed = self.relayed.clone();
                let arrives = relayed.wait_for(|it| it.draft.is_some() || it.is_broken);
                let _ = tokio::time::timeout(Duration::from_millis(500), arrives).await;
            }
        }
        let is_lost = |(id, bytes)| {
            self.newest(|draft| draft.id == id && draft.rest(bytes).is_some()) != Some(true)
        };
        if self.cursor.sequence > last || self.cursor.draft.is_some_and(is_lost) {
            self.cursor = Cursor::after(self.cursor.sequence.min(last));
            self.send(Event::Gap).await?;
        }
        Ok(snapshot)
    }

    async fn catch_up(&mut self) -> Result<()> {
        let Watching { session, client, .. } = self.watching.clone();
        loop {
            let from = self.cursor.sequence + 1;
            let entries = session.page_from(&client, &self.agent, from).await?.entries;
            let is_all = entries.is_empty();
            for entry in entries {
                self.send_deltas().await?;
                self.send_entry(entry).await?;
            }
            if is_all {
                return self.send_deltas().await;
            }
        }
    }

    async fn send_entry(&mut self, entry: Numbered) -> Result<()> {
        let mut settles = false;
        if let Some(is_used) = ends_draft(&entry.entry) {
            self.settled = entry.sequence;
            let was_open = self.cursor.draft.is_some();
            if was_open && !is_used {
                self.withdraw(Event::Reset).await?;
            }
            (settles, self.cursor.draft) = (was_open && is_used, None);
            let asks = |phase| matches!(phase, Phase::Thinking | Phase::Finalizing);
            self.is_thinking.send_replace(matches!(entry.entry, Entry::Event(session::Event::Progress { phase, .. }) if asks(phase)));
        }
        self.cursor.sequence = entry.sequence;
        self.send(Event::Entry { entry, settles }).await
    }

    async fn take_relayed(&mut self) -> Result<()> {
        let is_broken = self.relayed.borrow().is_broken;
        match is_broken && self.local.borrow().as_ref().is_none_or(|draft| draft.is_done) {
            true => self.withdraw(Event::Gap).await,
            false => self.send_deltas().await,
        }
    }

    async fn send_deltas(&mut self) -> Result<()> {
        let Cursor { sequence, draft: open } = self.cursor;
        let unsent = self.newest(|draft| {
            let sent = open.filter(|(id, _)| *id == draft.id).map(|(_, bytes)| bytes);
            // One that is done may have been settled before the cursor, where this stream cannot see.
            let may_be_open = sent.is_some() || !draft.is_done || draft.after == sequence;
            ((self.settled..=sequence).contains(&draft.after) && may_be_open)
                .then(|| draft.rest(sent.unwrap_or(0)))?
        });
        let Some(draft) = unsent.flatten() else { return Ok(()) };
        if open.is_some_and(|(id, _)| id != draft.id) {
            self.withdraw(Event::Reset).await?;
        }
        let (id, turn_id, step) = (draft.id, draft.turn_id.clone(), draft.step);
        for (end, part, text) in draft.into_pieces() {
            self.cursor.draft = Some((id, end));
            self.send(Event::Delta(Delta { turn_id: turn_id.clone(), step, part, text })).await?;
        }
        Ok(())
    }

    /// Reads this replica's draft or another's, whichever is the newer.
    fn newest<T>(&self, read: impl FnOnce(&Draft) -> T) -> Option<T> {
        let (local, relayed) = (self.local.borrow(), self.relayed.borrow());
        local
            .iter()
            .chain(&relayed.draft)
            .max_by_key(|draft| (draft.after, !draft.is_done))
            .map(read)
    }

    async fn withdraw(&mut self, event: Event) -> Result<()> {
        self.cursor.draft = None;
        self.send(event).await
    }

    async fn send(&mut self, event: Event) -> Result<()> {
        self.out.send(Ok((event, self.cursor.clone()))).await.map_err(|_| Error::cancelled())
    }
}

impl Drop for Merge {
    fn drop(&mut self) {
        if self.local.borrow().is_some() {
            self.held.keep_a_while();
        }
    }
}

/// If `entry` puts an end to the draft: whether that is by being what the draft has become.
fn ends_draft(entry: &Entry) -> Option<bool> {
    use session::Event::{Activity, Interrupt, Partial, Progress, Tools};
    match entry {
        Entry::Assistant { .. } | Entry::Event(Activity { .. } | Partial { .. }) => Some(true),
        // Those that a tool makes in the background have nothing to do with it.
        Entry::Event(Tools { phase: ToolPhase::Started, model: Some(_), .. }) => Some(true),
        Entry::Event(Progress { .. } | Interrupt { cancelled: true, .. }) => Some(false),
        _ => None,
    }
}
