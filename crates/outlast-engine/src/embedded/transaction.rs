//! One group of changes, and what is to be done once they are on disk.
//!
//! The engine's rules are methods of [`Transaction`], in the files beside this one.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row};
use tokio::sync::oneshot;

use super::{
    ids::Number,
    journal::{Completion, Start},
};
use crate::{
    Error,
    app::Services,
    client::Answer,
    journal::{Millis, Outcome},
};

pub(super) struct Transaction<'a> {
    connection: &'a Connection,
    pub services: &'a Services,
    pub memory: Memory,
    pub now: Millis,
    actions: Vec<Action>,
}

/// What the writer remembers between transactions, to save it a query.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub last_number: Number,
    pub next_timer: Option<Millis>,
}

pub(super) enum Action {
    Start(Box<Start>),
    Deliver(Number, Completion),
    Evict(Number),
    Watch(Number, oneshot::Sender<Answer>),
    /// If that fails, those who wait for the invocation are told.
    Scrub(Number),
    Finished(Number, Answer),
    Reply(Box<dyn FnOnce() + Send>),
}

impl<'a> Transaction<'a> {
    pub fn begin(
        connection: &'a Connection,
        services: &'a Services,
        memory: Memory,
        now: Millis,
    ) -> Result<Self> {
        let transaction = Self { connection, services, memory, now, actions: Vec::new() };
        transaction.execute("BEGIN IMMEDIATE", [])?;
        Ok(transaction)
    }

    pub fn commit(mut self) -> Result<(Memory, Vec<Action>)> {
        self.fire_timers()?;
        self.execute("COMMIT", [])?;
        Ok((self.memory, std::mem::take(&mut self.actions)))
    }

    pub fn then(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql)?.execute(params)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query_row(params, read).optional()
    }

    pub fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_map(params, read)?.collect()
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.connection.is_autocommit() {
            // If this fails too, the next BEGIN reports it.
            let _ = self.execute("ROLLBACK", []);
        }
    }
}

/// An outcome as its two columns.
pub(super) fn columns(outcome: &Outcome) -> (u16, &[u8]) {
    match outcome {
        Ok(value) => (0, value),
        Err(error) => (error.code(), error.message().as_bytes()),
    }
}

/// The outcome whose two columns start at `first`.
pub(super) fn outcome_at(row: &Row<'_>, first: usize) -> Result<Outcome> {
    let value: Vec<u8> = row.get(first + 1)?;
    Ok(match row.get(first)? {
        0 => Ok(Bytes::from(value)),
        code => Err(Error::new(code, String::from_utf8_lossy(&value))),
    })
}
