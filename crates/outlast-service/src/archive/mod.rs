//! Export files: whole agents, as lines of JSON that either engine can load.
//!
//! ```no_run
//! use std::fs::File;
//! use outlast::Client;
//! use outlast_service::archive::{Export, Import};
//!
//! # async fn example(old: Client, new: Client) -> outlast::Result<()> {
//! Export::all().moving().write(&old, "agents.jsonl".as_ref()).await?;
//! let report = Import::check(File::open("agents.jsonl")?)?.load(&new).await?;
//! assert!(report.skipped.is_empty());
//! # Ok(())
//! # }
//! ```
//!
//! An agent and its sub-agents are a *family*, which is written, loaded or skipped as a whole.
//! Only a megabyte or so of it is in memory at a time. These functions block on their files.

mod checking;
mod export;
mod format;
mod import;
mod reading;

use serde::Serialize;

pub use self::{export::Export, import::Import};

/// What an export or an import has done.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The ids of the agents that were written or loaded.
    pub agents: Vec<String>,
    /// Those that were there already, just as in the file.
    pub unchanged: Vec<String>,
    /// The families that were left out.
    pub skipped: Vec<Skipped>,
    /// How many schedules were loaded, but do not fire, since they still may where they came from.
    pub paused_schedules: usize,
    /// How many of the agents have sandbox files, which are not in the file.
    pub sandboxes: usize,
}

/// An agent that was left out, and its sub-agents with it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Skipped {
    pub agent_id: String,
    pub reason: String,
}

impl Report {
    /// A conflict concerns one family. Any other error concerns them all.
    fn skip(&mut self, agent_id: &str, error: outlast::Error) -> outlast::Result<()> {
        if error.code() != 409 {
            return Err(error.context(format_args!("agent {agent_id:?}")));
        }
        self.skipped.push(Skipped { agent_id: agent_id.into(), reason: error.to_string() });
        Ok(())
    }
}
