//! The promises of workflows: values that are set once, and that any of their handlers can await.

use bytes::Bytes;
use rusqlite::Result;

use super::{
    ids::Number,
    invocations::Record,
    transaction::{Transaction, columns, outcome_at},
};
use crate::{
    Error,
    journal::{Handle, Outcome},
};

impl Transaction<'_> {
    pub fn peek_promise(&self, workflow: &Record, name: &str) -> Result<Option<Outcome>> {
        let sql = "SELECT code, value FROM promises WHERE service = ? AND key = ? AND name = ?";
        self.first(sql, (&workflow.address.service, workflow.key(), name), |row| outcome_at(row, 0))
    }

    pub fn await_promise(&mut self, waiter: &Record, name: &str, handle: Handle) -> Result<()> {
        let (service, key, number) = (&waiter.address.service, waiter.key(), waiter.id.number);
        match self.peek_promise(waiter, name)? {
            Some(outcome) => self.complete(number, handle, outcome),
            None => self
                .execute(
                    "INSERT INTO promise_waiters VALUES (?, ?, ?, ?, ?)",
                    (service, key, name, number, handle),
                )
                .map(drop),
        }
    }

    /// Returns what the handler that asked for this is told.
    pub fn complete_promise(
        &mut self,
        workflow: &Record,
        name: &str,
        outcome: &Outcome,
    ) -> Result<Outcome> {
        let (service, key, (code, value)) =
            (&workflow.address.service, workflow.key(), columns(outcome));
        if self.execute(
            "INSERT OR IGNORE INTO promises VALUES (?, ?, ?, ?, ?)",
            (service, key, name, code, value),
        )? == 0
        {
            return Ok(Err(Error::new(409, "promise was already completed")));
        }
        let sql = "DELETE FROM promise_waiters WHERE service = ? AND key = ? AND name = ? RETURNING waiter, handle";
        for (waiter, handle) in
            self.all(sql, (service, key, name), |row| <(Number, Handle)>::try_from(row))?
        {
            self.complete(waiter, handle, outcome.clone())?;
        }
        Ok(Ok(Bytes::new()))
    }

    pub fn clear_promises(&self, workflow: &Record) -> Result<()> {
        let workflow = (&workflow.address.service, workflow.key());
        self.execute("DELETE FROM promises WHERE service = ? AND key = ?", workflow).map(drop)
    }
}
