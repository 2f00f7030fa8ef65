//! What surrounds a turn: where its log goes, and where its controls come from.

use outlast_engine::{Awakeable, Result};
use serde_json::Value;

use crate::{Approval, Decision, log::Record};

pub(crate) trait Host: Send {
    /// Whether another invocation could take the turn on from what is stored.
    const KEEPS_LOG: bool;

    /// Stores records, all or none.
    fn store(&mut self, records: Vec<Record>);

    /// How many entries the history has, if there is one for clients to follow.
    fn entries(&self) -> Option<u64> {
        None
    }

    /// Completes when there may be mail. Messages up to number `logged` are in the log. Dropping
    /// the future loses nothing.
    fn woken(&mut self, logged: u64) -> impl Future<Output = ()> + Send;

    /// The mail that has not been handed over yet.
    fn collect(&mut self, logged: u64) -> impl Future<Output = Result<Mail>> + Send;

    /// Makes it possible to decide an approval. The decision comes by mail, or else through the
    /// awakeable that is returned, whose id the approval then takes.
    fn open_approval(
        &mut self,
        approval: &Approval,
    ) -> impl Future<Output = Result<Option<Awakeable<Value>>>> + Send;

    /// Takes an approval back. Returns the decision if someone got there first.
    fn withdraw_approval(&mut self, id: &str) -> impl Future<Output = Option<Decision>> + Send;

    /// The end of this approval is in the log.
    fn forget_approval(&mut self, _id: &str) {}

    /// Whether a new invocation should take the turn on, as this one's journal has grown long.
    fn wants_to_roll_over(&self) -> bool {
        false
    }
}

#[derive(Default)]
pub(crate) struct Mail {
    pub messages: Vec<Record>,
    /// By the approval's id.
    pub decisions: Vec<(String, Decision)>,
    pub interrupt: Option<String>,
}
