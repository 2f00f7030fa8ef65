//! `outlast doctor`

use std::process::ExitCode;

use outlast::{Result, Tool};
use outlast_service::{
    Settings,
    doctor::{Finding, Health, examine},
};

use crate::terminal;

/// Succeeds unless something is broken.
pub(crate) async fn doctor(settings: &Settings, own_tools: Vec<Tool>) -> Result<ExitCode> {
    let findings = examine(settings, own_tools).await;
    for Finding { subject, health, detail, .. } in &findings {
        let mark = match health {
            Health::Good => "ok",
            Health::Doubtful => "note",
            Health::Broken => "FAIL",
        };
        terminal::say(&format!("{mark:4}  {subject}: {}", detail.replace('\n', "\n      ")))?;
    }
    let is_broken = findings.iter().any(|finding| finding.health == Health::Broken);
    Ok(if is_broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
