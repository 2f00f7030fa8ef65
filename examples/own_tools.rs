//! The whole `outlast` command, with one tool of your own.
//!
//! ```sh
//! MAIL_URL=http://127.0.0.1:8025/send cargo run --example own_tools
//! ```
//!
//! `sendEmail` is not declared safe to repeat. So if the process dies while it runs, it is not run
//! again: the model and the user are told that its outcome is unknown.

use std::process::ExitCode;

use outlast::{Tool, ToolContext, ToolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Email {
    /// The recipient's address.
    to: String,
    text: String,
}

async fn send_email(_: ToolContext, email: Email) -> Result<&'static str, ToolError> {
    let url = std::env::var("MAIL_URL")
        .map_err(|_| ToolError::new("not_set_up", "MAIL_URL is not set."))?;
    match reqwest::Client::new().post(url).json(&email).send().await {
        Ok(response) => Ok(response.error_for_status().map(|_| "Sent.")?),
        Err(error) if error.is_connect() => Err(error.into()),
        Err(_) => Err(ToolError::outcome_unknown("the mail server did not answer")),
    }
}

fn main() -> ExitCode {
    outlast_cli::main(vec![
        Tool::new("sendEmail", "Sends an email.", send_email).label("Sending an email"),
    ])
}
