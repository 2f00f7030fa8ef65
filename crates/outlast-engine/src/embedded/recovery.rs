//! Resuming after a restart, without letting one invocation crash the process for ever.
//!
//! Each resume is counted before it happens, and the count starts again when the journal grows.
//! A crash raises the count of bystanders too. So those with a high count are resumed one after
//! another, the highest first: the culprit ends the process before those behind it are counted.

use std::cmp::Reverse;

use rusqlite::Result;

use super::{ids::Number, invocations::Record, timers::Job, transaction::Transaction};
use crate::{Error, journal::Millis};

const SUSPECT_AFTER: u32 = 5;
const PARK_AFTER: u32 = 9;
const BETWEEN_TRIALS: Millis = 1_000;
const ALL_TRIALS_WITHIN: Millis = 30_000;

impl Transaction<'_> {
    pub fn recover(&mut self) -> Result<()> {
        let latest_trial = self.now + ALL_TRIALS_WITHIN;
        self.execute(
            "DELETE FROM timers WHERE due <= ? AND handle = ?",
            (latest_trial, Job::Trial.column()),
        )?;
        let mut running: Vec<(Number, u32)> = self.all(
            "SELECT number, iif(resumed_at = (SELECT count(*) FROM journal WHERE invocation = number), crashes, 0)
             FROM invocations WHERE status != 'finished' AND status = 'running'",
            [],
            |row| row.try_into(),
        )?;
        // Ties change direction at each crash, which puts the culprit first within two.
        running.sort_by_key(|&(number, crashes)| {
            (Reverse(crashes), if crashes % 2 == 0 { number } else { -number })
        });

        let culprit_found = running.first().is_some_and(|&(_, crashes)| crashes >= PARK_AFTER);
        let suspects = running.iter().filter(|(_, crashes)| *crashes >= SUSPECT_AFTER).count();
        let spacing = BETWEEN_TRIALS.min(ALL_TRIALS_WITHIN / suspects.max(1) as Millis);
        for (place, (number, crashes)) in (0..).zip(running) {
            let Some(record) = self.record(number)? else { continue };
            if crashes >= PARK_AFTER {
                self.give_up(&record)?;
            } else if culprit_found {
                self.run(&record)?;
            } else if crashes >= SUSPECT_AFTER {
                self.set_timer(self.now + place * spacing, number, Job::Trial)?;
            } else {
                self.resume_after_crash(&record)?;
            }
        }
        Ok(())
    }

    pub fn resume_after_crash(&mut self, record: &Record) -> Result<()> {
        self.execute(
            "UPDATE invocations SET crashes = iif(resumed_at = ?1, crashes, 0) + 1, resumed_at = ?1 WHERE number = ?2",
            (self.journal_len(record.id.number)? as i64, record.id.number),
        )?;
        self.start_attempt(record)
    }

    fn give_up(&mut self, record: &Record) -> Result<()> {
        let reason = Error::internal(format!(
            "the process died {PARK_AFTER} times in a row while resuming it"
        ));
        let handler = self.services.handler(&record.address.service, &record.address.handler);
        match handler.is_ok_and(|handler| !handler.spec.may_park) {
            true => self.finish(record, Err(reason)),
            false => self.park(record, &reason),
        }
    }

    /// A clean shutdown is nobody's fault.
    pub fn forgive_crashes(&self) -> Result<()> {
        let sql =
            "UPDATE invocations SET crashes = 0 WHERE status != 'finished' AND status = 'running'";
        self.execute(sql, []).map(drop)
    }
}
