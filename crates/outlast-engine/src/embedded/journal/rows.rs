//! A journal as it is stored.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use rusqlite::Result;

use crate::{
    Error,
    app::Bound,
    embedded::{
        ids::{Id, Number},
        invocations::Record,
        transaction::{Action, Transaction, columns, outcome_at},
    },
    executor::Invocation,
    journal::{Handle, Outcome},
};

pub struct Completion {
    pub source: Source,
    pub outcome: Outcome,
}

pub enum Source {
    Command(Handle),
    Signal(String),
}

impl Source {
    pub fn signal(name: &str) -> Self {
        Self::Signal(format!("named {name}"))
    }

    pub fn awakeable(index: u32) -> Self {
        Self::Signal(format!("awakeable {index}"))
    }
}

/// All that an attempt begins with.
pub struct Start {
    pub id: Id,
    pub handler: Arc<Bound>,
    key: String,
    input: Bytes,
    pub commands: VecDeque<String>,
    pub completions: VecDeque<Completion>,
}

impl Start {
    fn new(record: &Record, handler: Arc<Bound>, input: Bytes) -> Self {
        let (commands, completions) = Default::default();
        Self { id: record.id, handler, key: record.key().to_owned(), input, commands, completions }
    }

    pub fn invocation(&self) -> Invocation {
        Invocation {
            id: self.id.public(),
            key: self.key.clone(),
            seed: self.id.nonce as u64,
            input: self.input.clone(),
        }
    }
}

impl Transaction<'_> {
    pub fn append_input(&self, number: Number, input: &[u8]) -> Result<()> {
        self.execute(
            "INSERT INTO journal (invocation, kind, value) VALUES (?, 'input', ?)",
            (number, input),
        )
        .map(drop)
    }

    pub fn append_command(&self, number: Number, description: &str) -> Result<()> {
        self.execute(
            "INSERT INTO journal (invocation, kind, name) VALUES (?, 'command', ?)",
            (number, description),
        )
        .map(drop)
    }

    pub fn append_completion(&mut self, number: Number, completion: Completion) -> Result<()> {
        let (code, value) = columns(&completion.outcome);
        let (kind, handle, name) = match &completion.source {
            Source::Command(handle) => ("completion", Some(handle), None),
            Source::Signal(name) => ("signal", None, Some(name)),
        };
        self.execute(
            "INSERT INTO journal (invocation, kind, handle, name, code, value) VALUES (?, ?, ?, ?, ?, ?)",
            (number, kind, handle, name, code, value),
        )?;
        self.then(Action::Deliver(number, completion));
        Ok(())
    }

    pub fn journal_len(&self, number: Number) -> Result<usize> {
        let count =
            self.first("SELECT count(*) FROM journal WHERE invocation = ?", [number], |row| {
                row.get::<_, u32>(0)
            })?;
        Ok(count.unwrap_or(0) as usize)
    }

    /// For an invocation that has just been accepted, whose journal has nothing but its input.
    pub fn start_first_attempt(&mut self, record: &Record, handler: Arc<Bound>, input: Bytes) {
        self.then(Action::Start(Box::new(Start::new(record, handler, input))));
    }

    /// Loads the journal of a running invocation, for an attempt that starts after the commit.
    pub fn start_attempt(&mut self, record: &Record) -> Result<()> {
        let handler = match self.services.handler(&record.address.service, &record.address.handler)
        {
            Ok(handler) => handler.clone(),
            Err(missing) => {
                return self.park(record, &Error::context(missing, "this program cannot run it"));
            }
        };
        let mut start = Start::new(record, handler, Bytes::new());
        let sql = "SELECT kind, handle, name, code, value FROM journal WHERE invocation = ? ORDER BY position";
        self.all(sql, [record.id.number], |row| {
            let mut complete = |source| {
                outcome_at(row, 3)
                    .map(|outcome| start.completions.push_back(Completion { source, outcome }))
            };
            match row.get_ref(0)?.as_str()? {
                "input" => start.input = row.get::<_, Vec<u8>>(4)?.into(),
                "command" => start.commands.push_back(row.get(2)?),
                "signal" => complete(Source::Signal(row.get(2)?))?,
                _ => complete(Source::Command(row.get(1)?))?,
            }
            Ok(())
        })?;
        self.then(Action::Start(Box::new(start)));
        Ok(())
    }
}
