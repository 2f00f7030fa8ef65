//! `outlast erase`

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use clap::Args;
use outlast::{Error, Result, Tool, session::patiently};
use outlast_service::{AGENT, Settings, agent::identity::EXISTS};

use crate::{connection::Connection, terminal};

#[derive(Args)]
#[group(skip)]
pub(crate) struct Arguments {
    /// Which one
    #[arg(long, value_name = "ID")]
    agent: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub(crate) async fn run(
    settings: &Settings,
    own_tools: Vec<Tool>,
    Arguments { agent, yes }: Arguments,
) -> Result<ExitCode> {
    if !yes && !io::stdin().is_terminal() {
        return Err(Error::bad_request("there is no terminal to ask at; to go ahead, add --yes"));
    }
    let erasing = async |connection: &Connection| {
        if !connection.read(EXISTS, &agent, &()).await? {
            return Err(Error::new(404, format!("there is no agent {agent:?}")));
        } else if !yes && !confirm(connection, &agent).await? {
            terminal::complain("Nothing was erased.");
            return Ok(ExitCode::FAILURE);
        }
        patiently(|| connection.client.call(AGENT.erase.key(&agent), &())).await?;
        terminal::say(&format!("Erased {agent}.")).map(|()| ExitCode::SUCCESS)
    };
    Connection::during(settings, own_tools, erasing).await
}

async fn confirm(connection: &Connection, agent: &str) -> Result<bool> {
    let entries = connection.read(AGENT.last_sequence, agent, &()).await?;
    terminal::complain(&format!(
        "This removes {agent:?} for good: {entries} entries of history, and its memories, schedules, \
         files and sub-agents.\nErase it? [y/N]"
    ));
    let reply = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?;
    Ok(reply.is_some_and(|reply| matches!(&*reply.trim().to_lowercase(), "y" | "yes")))
}
