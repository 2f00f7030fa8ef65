//! `outlast import`

use std::{fs::File, path::PathBuf, process::ExitCode};

use clap::Args;
use outlast::{Error, Result, Tool};
use outlast_service::{Settings, archive::Import};

use crate::{connection::Connection, export::tell_what_is_left, show::counted, terminal};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// A file from `outlast export`
    file: PathBuf,
    /// Set a copy's schedules going, since the original is gone for good
    #[arg(long)]
    resume_schedules: bool,
    /// Replace the agents that have moved away from this service
    #[arg(long)]
    take_back: bool,
}

pub(crate) async fn run(
    settings: &Settings,
    own_tools: Vec<Tool>,
    Arguments { file, resume_schedules, take_back }: Arguments,
) -> Result<ExitCode> {
    let checked = File::open(&file).map_err(Error::from).and_then(Import::check);
    let import = checked.map_err(|error| error.context(file.display()))?;
    let import = import.resuming_schedules(resume_schedules).taking_back(take_back);
    let importing = async |connection: &Connection| {
        let report = import.load(&connection.client).await?;
        let mut told = format!("Imported {}.", counted(report.agents.len(), "agent"));
        if !report.unchanged.is_empty() {
            told += &format!(" Here already, just as in the file: {}.", report.unchanged.len());
        }
        terminal::say(&told)?;
        if report.paused_schedules > 0 {
            terminal::complain(&format!(
                "Paused {}, which may still fire on the original. If that is gone for good, run this \
                 again with --resume-schedules.",
                counted(report.paused_schedules, "schedule")
            ));
        }
        Ok(tell_what_is_left(&report))
    };
    Connection::during(settings, own_tools, importing).await
}
