//! Leaving nothing in the files that has been deleted from the database.
//!
//! `secure_delete` is not enough. When SQLite rebalances a tree, copies of rows stay behind in the
//! unused middle of its pages, where a later deletion does not reach them. Only `VACUUM` does.

use rusqlite::Connection;

use super::{
    ids::Number,
    timers::Job,
    transaction::{Action, Transaction},
};
use crate::{Error, Result, journal::Millis};

const TRY_AGAIN_AFTER: Millis = 60_000;

impl Transaction<'_> {
    /// The timer stands until a scrub has succeeded.
    pub fn scrub(&mut self, invocation: Number) -> rusqlite::Result<()> {
        self.then(Action::Scrub(invocation));
        self.set_timer(self.now + TRY_AGAIN_AFTER, invocation, Job::Scrub)
    }
}

pub(super) fn scrub(connection: &Connection) -> Result<()> {
    let rewrite = || {
        connection.execute_batch("VACUUM")?;
        if connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |is_busy| is_busy.get(0))? {
            return Err(Error::internal("another process is reading the database"));
        }
        connection.execute("DELETE FROM timers WHERE handle = ?", [Job::Scrub.column()])?;
        Ok(())
    };
    rewrite().map_err(|error| {
        error.context("what was deleted may still be in the files; Outlast tries again each minute")
    })
}
