//! The data directory: who owns it, and which format it is in.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

use crate::{Error, Result};

const FILE: &str = "outlast.db";

/// The format version is the number of these. A released one is never edited.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("migrations/1.sql"))];

#[derive(Clone)]
pub(super) struct Database {
    pub connection: Arc<Mutex<Connection>>,
    /// The system releases this however the process ends.
    _lock: Option<Arc<File>>,
}

impl Database {
    pub fn open(directory: &Path) -> Result<Self> {
        let open = || {
            create_private(directory)?;
            let lock = File::create(directory.join("lock"))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => Err(Error::internal(
                    "another process is using it; stop that one, or choose another directory",
                )),
                Err(TryLockError::Error(error)) => Err(error.into()),
                Ok(()) => Self::prepare(Connection::open(directory.join(FILE))?, Some(lock)),
            }
        };
        open().map_err(|error| {
            error.context(format_args!("cannot open the data directory {}", directory.display()))
        })
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?, None)
    }

    fn prepare(mut connection: Connection, lock: Option<File>) -> Result<Self> {
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version as usize > MIGRATIONS.len() {
            return Err(Error::internal(format!(
                "it is in format {version}, and this version of Outlast reads up to format {}; upgrade Outlast",
                MIGRATIONS.len()
            )));
        }
        // Apple's fsync stops at the drive's cache unless `fullfsync` is on. Elsewhere that does nothing.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = FAST",
        )?;
        connection.set_prepared_statement_cache_capacity(64);
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), _lock: lock.map(Arc::new) })
    }
}

pub(super) fn backup(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let source =
            Connection::open_with_flags(from.join(FILE), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        if to.join(FILE).exists() {
            return Err(Error::internal(
                "there is a database there already; choose a new directory",
            ));
        }
        create_private(to)?;
        // Under another name until it is whole, so that a copy cut short is never opened.
        let partial = to.join("outlast.db.partial");
        File::create(&partial)?;
        source.execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_encoded_bytes()])?;
        File::open(&partial)?.sync_all()?;
        Ok(fs::rename(partial, to.join(FILE))?)
    };
    copy().map_err(|error| {
        error.context(format_args!("cannot copy {} to {}", from.display(), to.display()))
    })
}

fn create_private(directory: &Path) -> std::io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)
}
