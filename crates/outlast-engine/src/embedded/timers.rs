//! Whatever is to happen at a time. It is all on disk, so waiting costs no memory.

use bytes::Bytes;
use rusqlite::Result;

use super::{ids::Number, transaction::Transaction};
use crate::{
    Status,
    journal::{Handle, Millis},
};

#[derive(Clone, Copy)]
pub(super) enum Job {
    /// End a sleep.
    Wake(Handle),
    /// Start or queue a delayed send.
    Admit,
    /// Forget a finished invocation.
    Expire,
    /// Resume an invocation that is suspected of crashing the process.
    Trial,
    /// Scrub the files, since the last try has failed or was cut off.
    Scrub,
}

impl Job {
    pub fn column(self) -> i64 {
        match self {
            Self::Wake(handle) => handle.into(),
            Self::Admit => -1,
            Self::Expire => -2,
            Self::Trial => -3,
            Self::Scrub => -4,
        }
    }

    fn from_column(column: i64) -> Self {
        let own = [Self::Admit, Self::Expire, Self::Trial, Self::Scrub]
            .into_iter()
            .find(|job| job.column() == column);
        own.unwrap_or(Self::Wake(column as Handle))
    }
}

impl Transaction<'_> {
    pub fn set_timer(&mut self, due: Millis, invocation: Number, job: Job) -> Result<()> {
        self.memory.next_timer = Some(self.memory.next_timer.map_or(due, |next| next.min(due)));
        self.execute(
            "INSERT OR IGNORE INTO timers VALUES (?, ?, ?)",
            (due, invocation, job.column()),
        )
        .map(drop)
    }

    pub fn fire_timers(&mut self) -> Result<()> {
        if self.memory.next_timer.is_none_or(|next| next > self.now) {
            return Ok(());
        }
        // The limit leaves room for other work. As a parameter, it would be compiled anew each time.
        let sql =
            "SELECT due, invocation, handle FROM timers WHERE due <= ? ORDER BY due LIMIT 256";
        for timer in self.all(sql, [self.now], |row| <(Millis, Number, i64)>::try_from(row))? {
            self.execute(
                "DELETE FROM timers WHERE due = ? AND invocation = ? AND handle = ?",
                timer,
            )?;
            if timer.2 == Job::Scrub.column() {
                self.scrub(timer.1)?;
            }
            let Some(record) = self.record(timer.1)? else { continue };
            match (Job::from_column(timer.2), record.status) {
                (Job::Wake(handle), _) => self.complete(timer.1, handle, Ok(Bytes::new()))?,
                (Job::Admit, Status::Scheduled) => self.admit(&record)?,
                (Job::Expire, Status::Finished) => self.expire(&record)?,
                (Job::Trial, Status::Running) => self.resume_after_crash(&record)?,
                _ => {}
            }
        }
        self.memory.next_timer =
            self.first("SELECT due FROM timers ORDER BY due LIMIT 1", [], |row| row.get(0))?;
        Ok(())
    }
}
