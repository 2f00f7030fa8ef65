//! `outlast ask`

use std::process::ExitCode;

use outlast::{Result, session::TurnStatus};
use outlast_service::{AGENT, Settings};

use crate::terminal;

/// Succeeds only if the turn ends with an answer.
pub(crate) async fn ask(settings: &Settings, agent: &str, message: &str) -> Result<ExitCode> {
    let answer = AGENT.ask_and_wait(&settings.client()?, agent, message).await.map_err(
        |error| match error.code() {
            503 => error.context("is `outlast serve` running?"),
            _ => error,
        },
    )?;
    match answer.status {
        TurnStatus::Failed => terminal::complain(&format!("error: {}", answer.text)),
        _ => terminal::say(&answer.text)?,
    }
    Ok(if answer.status == TurnStatus::Completed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
