//! An outside agent, as a settings file describes it.

use std::{path::PathBuf, time::Duration};

use outlast_engine::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Hermes, MAX_TIMEOUT, OutsideAgent};
use crate::Agent;

/// Hermes's toolsets that neither write nor run commands.
const READING_TOOLSETS: [&str; 4] = ["search", "todo", "vision", "web"];

/// Describes an [`OutsideAgent`]. It holds no secrets, so it may be recorded.
///
/// ```toml
/// type = "hermes"
/// toolsets = ["web"]
/// env = ["OPENROUTER_API_KEY"]
/// timeout_seconds = 3600
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// By default `command` if there is one, and otherwise `outlast`.
    #[serde(rename = "type")]
    pub kind: Option<AgentType>,
    /// See [`OutsideAgent::command`] and [`Hermes::command`].
    pub command: Option<Vec<String>>,
    /// For Hermes or an Outlast agent, each by its own names for models.
    pub model: Option<String>,
    /// See [`Hermes::provider`].
    pub provider: Option<String>,
    /// See [`Hermes::toolsets`].
    pub toolsets: Option<Vec<String>>,
    /// See [`Hermes::home`].
    pub home: Option<PathBuf>,
    /// See [`OutsideAgent::directory`].
    pub directory: Option<PathBuf>,
    /// Names of variables. See [`OutsideAgent::pass_variable`].
    pub env: Vec<String>,
    /// See [`OutsideAgent::timeout`].
    pub timeout_seconds: Option<u64>,
    /// See [`OutsideAgent::attempts`].
    pub attempts: Option<u32>,
}

/// What does the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentType {
    /// An [`Agent`].
    Outlast,
    /// [`Hermes`].
    Hermes,
    /// Any other program.
    Command,
}

impl Settings {
    /// Its type, whether given or implied.
    pub fn agent_type(&self) -> AgentType {
        let implied = if self.command.is_some() { AgentType::Command } else { AgentType::Outlast };
        self.kind.unwrap_or(implied)
    }

    /// One of its toolsets with which Hermes could write or run commands, if there is any.
    pub fn writing_toolset(&self) -> Option<&str> {
        self.toolsets.iter().flatten().map(String::as_str).find(|it| !READING_TOOLSETS.contains(it))
    }

    /// Checks them and makes the agent. For the type `outlast`, `own` makes it, given the `model`.
    pub fn build(&self, own: impl FnOnce(Option<&str>) -> Result<Agent>) -> Result<OutsideAgent> {
        self.check()?;
        let (settings, usual) = (self.clone(), Hermes::default());
        let mut agent = match self.agent_type() {
            AgentType::Outlast => OutsideAgent::outlast(own(self.model.as_deref())?),
            AgentType::Command => OutsideAgent::command(settings.command.unwrap_or_default())?,
            AgentType::Hermes => OutsideAgent::hermes(Hermes {
                command: settings.command.unwrap_or(usual.command),
                home: settings.home,
                model: settings.model,
                provider: settings.provider,
                toolsets: settings.toolsets.unwrap_or(usual.toolsets),
            })?,
        };
        agent.surroundings.directory = settings.directory;
        agent.surroundings.variables = settings.env;
        let timeout = self.timeout_seconds.map_or(agent.surroundings.timeout, Duration::from_secs);
        Ok(agent.timeout(timeout).attempts(self.attempts.unwrap_or(1)))
    }

    fn check(&self) -> Result<()> {
        let kind = self.agent_type();
        let (is_hermes, is_program) = (kind == AgentType::Hermes, kind != AgentType::Outlast);
        let misplaced = [
            ("command", self.command.is_some() && !is_program),
            ("directory", self.directory.is_some() && !is_program),
            ("env", !self.env.is_empty() && !is_program),
            ("model", self.model.is_some() && kind == AgentType::Command),
            ("provider", self.provider.is_some() && !is_hermes),
            ("toolsets", self.toolsets.is_some() && !is_hermes),
            ("home", self.home.is_some() && !is_hermes),
        ];
        let is_name = |name: &String| {
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        let longest = MAX_TIMEOUT.as_secs();
        let wrong = if let Some((field, _)) = misplaced.iter().find(|(_, is_wrong)| *is_wrong) {
            format!("`{field}` is not for an agent whose `type` is {}", serde_json::json!(kind))
        } else if !self.env.iter().all(is_name) {
            "`env` takes the names of variables, without their values".into()
        } else if self.timeout_seconds.is_some_and(|seconds| !(1..=longest).contains(&seconds)) {
            format!("`timeout_seconds` must be from 1 to {longest}")
        } else if self.attempts == Some(0) {
            "`attempts` must be at least 1".into()
        } else {
            return Ok(());
        };
        Err(Error::bad_request(wrong))
    }
}
