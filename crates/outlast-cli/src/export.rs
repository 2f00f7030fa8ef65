//! `outlast export`

use std::{io, path::PathBuf, process::ExitCode};

use clap::Args;
use outlast::{Result, Tool};
use outlast_service::{
    Settings,
    archive::{Export, Report},
};

use crate::{connection::Connection, show::counted, terminal, transcript_file};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// A new file [default: stdout]
    file: Option<PathBuf>,
    /// This one, with its sub-agents; may be repeated [default: all]
    #[arg(long = "agent", value_name = "ID")]
    agents: Vec<String>,
    /// Hand them over: here they take no more messages, and their schedules go with the file
    #[arg(long = "move")]
    is_move: bool,
    /// Write their conversations for people to read; this cannot be imported
    #[arg(long, conflicts_with = "is_move", requires = "agents")]
    markdown: bool,
}

pub(crate) async fn run(
    settings: &Settings,
    own_tools: Vec<Tool>,
    Arguments { file, agents, is_move, markdown }: Arguments,
) -> Result<ExitCode> {
    let exporting = async |Connection { client, .. }: &Connection| {
        if markdown {
            return transcript_file::write(client, &agents, file.as_deref())
                .await
                .map(|()| ExitCode::SUCCESS);
        }
        let export = if agents.is_empty() { Export::all() } else { Export::of(agents) };
        let export = if is_move { export.moving() } else { export };
        let report = match file {
            Some(file) => export.write(client, &file).await?,
            None => export.write_to(client, io::stdout()).await?,
        };
        let verb = if is_move { "Moved" } else { "Exported" };
        terminal::complain(&format!("{verb} {}.", counted(report.agents.len(), "agent")));
        Ok(tell_what_is_left(&report))
    };
    Connection::during(settings, own_tools, exporting).await
}

/// Fails if any agent was skipped.
pub(crate) fn tell_what_is_left(report: &Report) -> ExitCode {
    if report.sandboxes > 0 {
        terminal::complain(&format!(
            "Sandbox files are not in the file, and {} a sandbox. They are under `sandboxes` in the \
             data directory, or on Modal.",
            counted(report.sandboxes, "agent")
                + if report.sandboxes == 1 { " has" } else { " have" }
        ));
    }
    for skipped in &report.skipped {
        terminal::complain(&format!("Skipped {}: {}", skipped.agent_id, skipped.reason));
    }
    if report.skipped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
