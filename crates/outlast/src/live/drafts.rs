//! The draft that each agent has just now. A reader keeps only its place in it, so none has a queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Part;
use crate::TurnId;

/// How long a client has in which to come back for the rest.
const KEEP_FOR: Duration = Duration::from_mins(2);

/// One attempt at one reply.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Draft {
    pub id: u64,
    pub turn_id: TurnId,
    pub step: u32,
    /// How many entries the history had when the model was asked.
    pub after: u64,
    pub is_done: bool,
    /// Each with the place at which it starts. Neighbours of one part are joined.
    pieces: Vec<(usize, Part, String)>,
}

impl Draft {
    pub fn new(turn_id: TurnId, step: u32, after: u64) -> Self {
        #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
        Self { id: rand::random(), turn_id, step, after, is_done: false, pieces: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.pieces.last().map_or(0, |(start, _, text)| start + text.len())
    }

    pub fn add(&mut self, part: Part, more: &str) {
        match (self.len(), self.pieces.last_mut()) {
            (_, Some((_, last, text))) if *last == part => text.push_str(more),
            (start, _) => self.pieces.push((start, part, more.to_owned())),
        }
    }

    /// A copy without its first `bytes`, unless no event could have ended there.
    pub fn rest(&self, bytes: usize) -> Option<Self> {
        let first = self.pieces.partition_point(|(start, _, text)| start + text.len() <= bytes);
        let pieces = self.pieces[first..].iter().map(|(start, part, text)| {
            let from = bytes.max(*start);
            Some((from, part.clone(), text.get(from - start..)?.to_owned()))
        });
        let pieces = pieces.collect::<Option<_>>().filter(|_| bytes <= self.len())?;
        Some(Self { pieces, turn_id: self.turn_id.clone(), ..*self })
    }

    /// Each with the place at which it ends.
    pub fn into_pieces(self) -> impl Iterator<Item = (usize, Part, String)> {
        self.pieces.into_iter().map(|(start, part, text)| (start + text.len(), part, text))
    }
}

pub(super) type Slot = watch::Sender<Option<Draft>>;

#[derive(Clone, Default)]
pub(super) struct Drafts(Arc<Mutex<BTreeMap<String, Slot>>>);

pub(super) fn key(object: &str, agent: &str) -> String {
    format!("{object}/{agent}")
}

/// An agent's slot. It is there for as long as anyone holds it.
pub(super) struct Held {
    drafts: Drafts,
    key: String,
    pub slot: Slot,
}

impl Drafts {
    pub fn hold(&self, key: String) -> Held {
        let slot = self.0.lock().entry(key.clone()).or_default().clone();
        Held { drafts: self.clone(), key, slot }
    }
}

impl Held {
    /// For a reader that is leaving in the middle of a draft.
    pub fn keep_a_while(&self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let held = self.drafts.hold(self.key.clone());
            #[expect(clippy::disallowed_methods, reason = "this is no handler")]
            runtime.spawn(async move {
                tokio::time::sleep(KEEP_FOR).await;
                drop(held);
            });
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut slots = self.drafts.0.lock();
        // Counted under the lock, or two that left together might each see the other.
        drop(std::mem::take(&mut self.slot));
        if slots.get(&self.key).is_some_and(|slot| slot.sender_count() == 1) {
            slots.remove(&self.key);
        }
    }
}
