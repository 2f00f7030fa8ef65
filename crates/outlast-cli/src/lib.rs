//! The `outlast` command, as a function, so that your own binary can be it with more tools.

#![warn(missing_docs)]
#![expect(clippy::disallowed_methods, clippy::disallowed_macros, reason = "it has no handlers")]

mod agents;
mod approvals;
mod arguments;
mod ask;
mod chat;
mod connection;
mod doctor;
mod erase;
mod exit;
mod export;
mod fork;
mod history;
mod import;
mod invocations;
mod new;
mod serve;
mod show;
mod task;
mod terminal;
mod transcript_file;

use std::process::ExitCode;

use clap::Parser;
use outlast::{Embedded, Error, Result, Tool, session::Resolution};
use outlast_service::Settings;

use self::arguments::{Arguments, Command};

/// Runs the command that the process was started with. Wherever it runs the service, that offers
/// `own_tools` beside its own.
pub fn main(own_tools: Vec<Tool>) -> ExitCode {
    let arguments = Arguments::parse();
    let is_client = !matches!(arguments.command, None | Some(Command::Serve));
    run(arguments, own_tools).unwrap_or_else(|error| {
        let hint = if is_client { hint(&error) } else { "" };
        terminal::complain(&format!("error: {error}{hint}"));
        ExitCode::FAILURE
    })
}

fn hint(error: &Error) -> &'static str {
    match error.code() {
        401 => "; set OUTLAST_TOKEN or, for Restate, RESTATE_AUTH_TOKEN",
        _ if outlast::session::is_unreachable(error) => "; is `outlast serve` running?",
        _ => "",
    }
}

fn run(arguments: Arguments, own_tools: Vec<Tool>) -> Result<ExitCode> {
    Settings::load_dotenv()?;
    // Only the flag is sent with a message: the other settings are defaults of the server's.
    let model = arguments.flags.model.clone();
    let settings = arguments.flags.settings()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        match arguments.command.unwrap_or(Command::Serve) {
            Command::Serve => serve::serve(&settings, own_tools).await?,
            Command::Chat(agent) => {
                return Ok(chat::run(&settings, own_tools, &agent.id, model).await?.into());
            }
            Command::Ask(ask) => {
                return Ok(ask::run(&settings, own_tools, &ask, model).await?.into());
            }
            Command::Agents(format) => agents::list(&settings.client()?, format.json).await?,
            Command::History { agent, from, format } => {
                history::print(&settings.client()?, &agent.id, from, format.json).await?
            }
            Command::Approvals { agent, format } => {
                approvals::list(&settings.client()?, agent.as_deref(), format.json).await?
            }
            Command::Approve(decide) => {
                approvals::decide(&settings.client()?, decide, Resolution::Approved).await?
            }
            Command::Reject(decide) => {
                approvals::decide(&settings.client()?, decide, Resolution::Rejected).await?
            }
            Command::Fork(fork) => {
                return Ok(fork::run(&settings, own_tools, fork, model).await?.into());
            }
            Command::Export(export) => return export::run(&settings, own_tools, export).await,
            Command::Import(import) => return import::run(&settings, own_tools, import).await,
            Command::Erase(erase) => return erase::run(&settings, own_tools, erase).await,
            Command::Task { action, json } => {
                return Ok(task::run(&settings.client()?, action, json).await?.into());
            }
            Command::Doctor => return doctor::doctor(&settings, own_tools).await,
            Command::Invocations { action } => {
                invocations::run(&settings.client()?, action).await?
            }
            Command::New(new) => new::run(new)?,
            Command::Backup { to } => Embedded::new(settings.data()).backup(&to)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
