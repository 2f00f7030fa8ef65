//! The life of an invocation.
//!
//! ```text
//! scheduled → queued → running ⇄ suspended
//!                         ⇅
//!                       parked         any of them → finished → gone
//! ```

use std::time::Duration;

use rusqlite::{
    Connection, Result, Row, ToSql, params,
    types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef},
};
use serde::{Deserialize, de::value::StrDeserializer};

use super::{
    ids::{Id, Number},
    journal::{Completion, Source},
    timers::Job,
    transaction::{Action, Transaction, columns, outcome_at},
};
use crate::{
    Error, InvocationInfo, Status,
    client::{Acceptance, Answer, Lookup, Purge},
    handler::{Address, Kind, ServiceKind, Spec},
    journal::{self, CANCEL, Handle, Millis, Outcome, Request},
};

pub(super) struct Record {
    pub id: Id,
    pub address: Address,
    pub status: Status,
    lock: Lock,
    keep: Millis,
}

/// The `kind` column: what an invocation holds for itself. It is stored because the handler's
/// definition may change meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lock {
    None,
    Object,
    Workflow,
}

macro_rules! select_record {
    ($rest:literal) => {
        concat!("SELECT number, nonce, service, key, handler, status, kind, keep, value FROM invocations ", $rest)
    };
}

impl Record {
    fn read(row: &Row<'_>) -> Result<Self> {
        let text = |column| row.get::<_, String>(column).map(Into::into);
        Ok(Self {
            id: Id { number: row.get(0)?, nonce: row.get(1)? },
            address: Address { service: text(2)?, key: row.get(3)?, handler: text(4)? },
            status: row.get(5)?,
            lock: match row.get_ref(6)?.as_str()? {
                "exclusive" => Lock::Object,
                "workflow" => Lock::Workflow,
                _ => Lock::None,
            },
            keep: row.get(7)?,
        })
    }

    pub fn key(&self) -> &str {
        self.address.key.as_deref().unwrap_or("")
    }
}

pub(super) fn last_number(connection: &Connection) -> Result<Number> {
    connection.query_row("SELECT coalesce(max(number), 0) FROM invocations", [], |row| row.get(0))
}

impl Transaction<'_> {
    pub fn record(&self, number: Number) -> Result<Option<Record>> {
        self.first(select_record!("WHERE number = ?"), [number], Record::read)
    }

    pub fn record_of(&self, id: Option<Id>) -> Result<Option<Record>> {
        let Some(id) = id else { return Ok(None) };
        Ok(self.record(id.number)?.filter(|record| record.id == id))
    }

    pub fn find(&self, lookup: &Lookup) -> Result<Option<Record>> {
        match lookup {
            Lookup::Id(id) => self.record_of(Id::parse(id)),
            Lookup::Idempotent { address, idempotency_key } => {
                self.find_idempotent(address, idempotency_key)
            }
            Lookup::Workflow { name, key } => {
                let main = self.services.service(name).ok().and_then(|service| service.workflow());
                let Some(Spec { service, name, .. }) = main.map(|main| main.spec) else {
                    return Ok(None);
                };
                self.find_idempotent(
                    &Address {
                        service: service.into(),
                        key: Some(key.clone()),
                        handler: name.into(),
                    },
                    "",
                )
            }
        }
    }

    fn find_idempotent(&self, address: &Address, idempotency_key: &str) -> Result<Option<Record>> {
        self.first(
            select_record!("WHERE service = ? AND handler = ? AND coalesce(key, '') = ? AND idempotency_key = ?"),
            params![address.service, address.handler, address.key.as_deref().unwrap_or(""), idempotency_key],
            Record::read,
        )
    }

    /// Takes on a call, or finds the earlier one that it repeats.
    pub fn accept(
        &mut self,
        request: &Request,
        at: Option<Millis>,
        caller: Option<Number>,
    ) -> Result<crate::Result<(Record, Acceptance)>> {
        let address = &request.address;
        let (spec, handler) = match self.services.handler(&address.service, &address.handler) {
            Ok(handler) => (handler.spec, handler.clone()),
            Err(error) => return Ok(Err(error)),
        };
        if address.key.is_some() == (spec.kind.service() == ServiceKind::Service) {
            return Ok(Err(Error::bad_request(format!(
                "{address}: objects and workflows take a key, services none"
            ))));
        }
        let (lock, kind, idempotency_key) = match spec.kind {
            Kind::Workflow => (Lock::Workflow, "workflow", Some("")),
            Kind::Exclusive => (Lock::Object, "exclusive", request.idempotency_key.as_deref()),
            _ => (Lock::None, "shared", request.idempotency_key.as_deref()),
        };
        if let Some(key) = idempotency_key
            && let Some(earlier) = self.find_idempotent(address, key)?
        {
            return Ok(Ok((earlier, Acceptance::PreviouslyAccepted)));
        }

        // Counting from the clock keeps a number unused even after its row has expired.
        self.memory.last_number = (self.memory.last_number + 1).max(self.now * 1000);
        let id = Id { number: self.memory.last_number, nonce: rand::random() };
        let keep = journal::after(0, spec.keep);
        let mut record =
            Record { id, address: address.clone(), status: Status::Scheduled, lock, keep };
        match at.filter(|&at| at > self.now) {
            Some(at) => self.set_timer(at, id.number, Job::Admit)?,
            None => record.status = self.join_queue(&record)?,
        }
        self.execute(
            "INSERT INTO invocations (number, nonce, service, key, handler, kind, keep, idempotency_key, caller, status)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![id.number, id.nonce, address.service, address.key, address.handler, kind, keep, idempotency_key, caller, record.status],
        )?;
        self.append_input(id.number, &request.input)?;
        if record.status == Status::Running {
            self.start_first_attempt(&record, handler, request.input.clone());
        }
        Ok(Ok((record, Acceptance::Accepted)))
    }

    /// Starts or queues an invocation whose delay has passed.
    pub fn admit(&mut self, record: &Record) -> Result<()> {
        match self.join_queue(record)? {
            Status::Running => self.run(record),
            status => self.set_status(record, status),
        }
    }

    fn join_queue(&self, record: &Record) -> Result<Status> {
        if record.lock != Lock::Object {
            return Ok(Status::Running);
        }
        let object = (&record.address.service, record.key());
        let last: Option<i64> = self.first(
            "SELECT position FROM queues WHERE service = ? AND key = ? ORDER BY position DESC LIMIT 1",
            object,
            |row| row.get(0),
        )?;
        let position = last.map_or(0, |last| last + 1);
        self.execute(
            "INSERT INTO queues VALUES (?, ?, ?, ?)",
            (object.0, object.1, position, record.id.number),
        )?;
        Ok(if last.is_some() { Status::Queued } else { Status::Running })
    }

    fn leave_queue(&mut self, record: &Record) -> Result<()> {
        if record.lock != Lock::Object || record.status == Status::Scheduled {
            return Ok(());
        }
        let object = (&record.address.service, record.key());
        self.execute(
            "DELETE FROM queues WHERE service = ?1 AND key = ?2 AND position =
             (SELECT position FROM queues WHERE service = ?1 AND key = ?2 AND invocation = ?3 ORDER BY position LIMIT 1)",
            (object.0, object.1, record.id.number),
        )?;
        let next = self.first(
            select_record!("WHERE number = (SELECT invocation FROM queues WHERE service = ? AND key = ? ORDER BY position LIMIT 1)"),
            object,
            Record::read,
        )?;
        match next {
            Some(next) if next.status == Status::Queued => self.run(&next),
            _ => Ok(()),
        }
    }

    pub fn run(&mut self, record: &Record) -> Result<()> {
        self.set_status(record, Status::Running)?;
        self.start_attempt(record)
    }

    fn set_status(&self, record: &Record, status: Status) -> Result<()> {
        let sql = "UPDATE invocations SET status = ?, code = NULL, value = NULL, crashes = 0 WHERE number = ?";
        self.execute(sql, (status, record.id.number)).map(drop)
    }

    /// Gives an invocation a completion or a signal, and wakes it if need be.
    pub fn notify(
        &mut self,
        record: Option<Record>,
        source: Source,
        outcome: Outcome,
    ) -> Result<()> {
        let Some(record) = record.filter(|record| record.status != Status::Finished) else {
            return Ok(());
        };
        self.append_completion(record.id.number, Completion { source, outcome })?;
        if record.status == Status::Suspended { self.run(&record) } else { Ok(()) }
    }

    pub fn complete(&mut self, number: Number, handle: Handle, outcome: Outcome) -> Result<()> {
        self.notify(self.record(number)?, Source::Command(handle), outcome)
    }

    /// Lets an idle attempt go, unless its journal has grown past the `seen` entries that it knows.
    pub fn suspend(&mut self, record: &Record, seen: usize) -> Result<()> {
        if self.journal_len(record.id.number)? == seen {
            self.set_status(record, Status::Suspended)?;
            self.then(Action::Evict(record.id.number));
        }
        Ok(())
    }

    pub fn park(&mut self, record: &Record, reason: &Error) -> Result<()> {
        tracing::error!("{} ({}) is parked: {reason}", record.id.public(), record.address);
        self.then(Action::Evict(record.id.number));
        self.set_outcome(record, Status::Parked, &Err(reason.clone()))
    }

    /// Gives `waiter` the result of `awaited`, now or when there is one.
    pub fn await_result(&mut self, awaited: &Record, waiter: Number, handle: Handle) -> Result<()> {
        match self.answer(awaited)? {
            Some(answer) => self.complete(waiter, handle, answer.outcome),
            None => self
                .execute(
                    "INSERT INTO waiters VALUES (?, ?, ?)",
                    (awaited.id.number, waiter, handle),
                )
                .map(drop),
        }
    }

    pub fn answer(&self, record: &Record) -> Result<Option<Answer>> {
        if record.status != Status::Finished {
            return Ok(None);
        }
        self.first(
            "SELECT code, value FROM invocations WHERE number = ?",
            [record.id.number],
            |row| Ok(Answer { id: Some(record.id.public()), outcome: outcome_at(row, 0)? }),
        )
    }

    pub fn finish(&mut self, record: &Record, outcome: Outcome) -> Result<()> {
        let number = record.id.number;
        self.execute("DELETE FROM journal WHERE invocation = ?", [number])?;
        if record.keep == 0 {
            self.expire(record)?;
        } else {
            self.set_outcome(record, Status::Finished, &outcome)?;
            // On the second, so that many expire in one commit.
            let due = journal::after(
                self.now,
                journal::since_epoch(record.keep) + Duration::from_secs(1),
            );
            self.set_timer(due - due % 1000, number, Job::Expire)?;
        }
        let waiters =
            self.all("SELECT waiter, handle FROM waiters WHERE invocation = ?", [number], |row| {
                row.try_into()
            })?;
        for &(waiter, handle) in &waiters {
            self.complete(waiter, handle, outcome.clone())?;
        }
        if !waiters.is_empty() {
            self.execute("DELETE FROM waiters WHERE invocation = ?", [number])?;
        }
        let handler = self.services.handler(&record.address.service, &record.address.handler);
        if handler.is_ok_and(|handler| handler.spec.scrubs) {
            self.scrub(number)?;
        }
        self.then(Action::Finished(number, Answer { id: Some(record.id.public()), outcome }));
        self.leave_queue(record)
    }

    fn set_outcome(&self, record: &Record, status: Status, outcome: &Outcome) -> Result<()> {
        let (code, value) = columns(outcome);
        self.execute(
            "UPDATE invocations SET status = ?1, code = ?2, value = ?3, caller = iif(?1 = 'finished', NULL, caller)
             WHERE number = ?4",
            (status, code, value, record.id.number),
        )
        .map(drop)
    }

    pub fn expire(&self, record: &Record) -> Result<()> {
        if record.lock == Lock::Workflow {
            self.state(record).clear_all()?;
            self.clear_promises(record)?;
        }
        self.execute("DELETE FROM invocations WHERE number = ?", [record.id.number]).map(drop)
    }

    pub fn cancel(&mut self, record: Record) -> Result<()> {
        match record.status {
            Status::Scheduled | Status::Queued => self.finish(&record, Err(Error::cancelled())),
            _ => self.notify(Some(record), Source::Command(CANCEL), Ok(Default::default())),
        }
    }

    pub fn kill(&mut self, record: &Record) -> Result<()> {
        let mut doomed = vec![record.id.number];
        while let Some(number) = doomed.pop() {
            if let Some(record) =
                self.record(number)?.filter(|record| record.status != Status::Finished)
            {
                self.finish(&record, Err(Error::new(409, "killed")))?;
                doomed.extend(self.all(
                    "SELECT number FROM invocations WHERE caller = ?",
                    [number],
                    |row| row.get::<_, Number>(0),
                )?);
            }
        }
        Ok(())
    }

    pub fn purge(&mut self, &Purge { object, ref key, spared }: &Purge) -> Result<()> {
        let is_doomed = |record: &Record| !spared.contains(&&*record.address.handler);
        let unfinished = select_record!(
            "INDEXED BY unfinished WHERE status != 'finished' AND service = ? AND key = ?"
        );
        for record in self.all(unfinished, (object, key), Record::read)? {
            if is_doomed(&record) {
                self.kill(&record)?;
            }
        }
        let finished =
            select_record!("INDEXED BY kept WHERE status = 'finished' AND service = ? AND key = ?");
        let finished = self.all(finished, (object, key), Record::read)?;
        finished.into_iter().filter(is_doomed).try_for_each(|record| self.expire(&record))
    }

    pub fn unfinished(&self, limit: u32) -> Result<Vec<InvocationInfo>> {
        let sql = select_record!(
            "INDEXED BY unfinished WHERE status != 'finished' ORDER BY number LIMIT ?"
        );
        self.all(sql, [limit], |row| {
            let Record { id, address, status, .. } = Record::read(row)?;
            let reason = row
                .get_ref(8)?
                .as_blob_or_null()?
                .map(|reason| String::from_utf8_lossy(reason).into_owned());
            Ok(InvocationInfo { id: id.public(), target: address.to_string(), status, reason })
        })
    }
}

pub(super) fn not_found() -> Error {
    Error::new(404, "invocation not found")
}

impl ToSql for Status {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        Ok(self.as_str().into())
    }
}

impl FromSql for Status {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::deserialize(StrDeserializer::new(value.as_str()?))
            .map_err(|_: serde::de::value::Error| FromSqlError::InvalidType)
    }
}
