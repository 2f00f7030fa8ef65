//! Sharing the budget out to tasks. See [`crate::Tool::task`].

use super::{Host, Turn};
use crate::{Budget, Spent, log::Record};

impl<H: Host> Turn<H> {
    pub(super) fn resume_holds(&self) {
        self.progress.held.iter().for_each(|(call, slice)| self.hold(call, Some(*slice)));
    }

    /// The tasks that have started, and have no slice yet, share what is left.
    pub(super) fn grant(&mut self, call: String) -> Option<Budget> {
        self.settle(call.clone(), Spent::default());
        let unserved = self.calls.tasks().filter(|id| !self.progress.held.contains_key(*id));
        let slice = self.seat.meter.slice(unserved.count())?;
        self.hold(&call, Some(slice.in_full()));
        self.record(Record::Granted { call, slice: slice.in_full() });
        Some(slice)
    }

    pub(super) fn settle(&mut self, call: String, spent: Spent) {
        if self.progress.held.contains_key(&call) {
            self.hold(&call, None);
            self.record(Record::Settled { call });
            self.record(Record::Spent(spent));
        }
    }

    /// A limit that is reached only by counting what tasks hold may not be once they report.
    pub(super) fn waits_for_tasks_to_give_back(&self) -> bool {
        self.calls.tasks().any(|id| self.progress.held.contains_key(id))
            && self.seat.meter.forbids_step().is_some()
    }

    fn hold(&self, call: &str, slice: Option<Spent>) {
        self.seat.meter.hold(&format!("{}:{call}", self.context().lineage()), slice);
    }
}
