//! The `outlast` command, as a function, so that your own binary can be it with more tools.

#![warn(missing_docs)]

mod arguments;
mod ask;
mod doctor;
mod invocations;
mod serve;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use outlast::{Embedded, Result, Tool};
use outlast_service::Settings;

use self::arguments::{Arguments, Command};

/// Runs the command that the process was started with. `serve` offers `own_tools` beside its own.
pub fn main(own_tools: Vec<Tool>) -> ExitCode {
    run(Arguments::parse(), own_tools).unwrap_or_else(|error| {
        terminal::complain(&format!("error: {error}"));
        ExitCode::FAILURE
    })
}

fn run(arguments: Arguments, own_tools: Vec<Tool>) -> Result<ExitCode> {
    Settings::load_dotenv()?;
    let settings = arguments.flags.settings()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        match arguments.command.unwrap_or(Command::Serve) {
            Command::Serve => serve::serve(&settings, own_tools).await?,
            Command::Ask { agent, message } => {
                return ask::ask(&settings, &agent, &message.join(" ")).await;
            }
            Command::Doctor => return doctor::doctor(&settings, own_tools).await,
            Command::Invocations { action } => {
                invocations::run(&settings.client()?, action).await?
            }
            Command::Backup { to } => Embedded::new(settings.data()).backup(&to)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
