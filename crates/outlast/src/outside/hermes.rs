//! Hermes, by `hermes --oneshot`.
//!
//! When its model fails, it prints the error as its answer and exits with 0. Only its usage file
//! tells the two apart.

use std::{env, fs, path::PathBuf};

use outlast_engine::{Error, Result};
use serde::Deserialize;

use super::{
    Answer, Failure,
    process::{Launch, absolute},
};
use crate::model::Usage;

/// How to run Hermes. What is not given here comes from its own `config.yaml`.
#[derive(Clone, Debug)]
pub struct Hermes {
    /// The program, and any arguments of your own. The default is `hermes`.
    pub command: Vec<String>,
    /// Its settings and state. The default is `HERMES_HOME`, or else `~/.hermes`.
    pub home: Option<PathBuf>,
    /// A model, as Hermes names it.
    pub model: Option<String>,
    /// The provider of that model.
    pub provider: Option<String>,
    /// It uses these without asking anyone. The default is `todo`, which touches nothing.
    pub toolsets: Vec<String>,
}

impl Default for Hermes {
    fn default() -> Self {
        let (command, toolsets) = (vec!["hermes".into()], vec!["todo".into()]);
        Self { command, home: None, model: None, provider: None, toolsets }
    }
}

/// Any of its values may be null.
#[derive(Deserialize)]
struct UsageFile {
    completed: Option<bool>,
    failed: Option<bool>,
    session_id: Option<String>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    estimated_cost_usd: Option<f64>,
    cost_status: Option<String>,
}

impl Hermes {
    pub(super) fn check(&self) -> Result<()> {
        let is_blank = |toolset: &String| toolset.replace(',', "").trim().is_empty();
        let wrong = if self.command.first().is_none_or(String::is_empty) {
            "`command` must begin with the name of a program"
        } else if self.toolsets.iter().all(is_blank) {
            "`toolsets` cannot be empty, or Hermes uses all that it has; `todo` touches nothing"
        } else if self.provider.is_some() && self.model.is_none() {
            "`provider` needs a `model`"
        } else {
            return Ok(());
        };
        Err(Error::bad_request(wrong))
    }

    pub(super) async fn run(&self, prompt: &str, mut launch: Launch) -> Result<Answer, Failure> {
        if let Some(home) = self.home.clone().or(env::var_os("HERMES_HOME").map(Into::into)) {
            launch.set("HERMES_HOME", absolute(&home)?);
        }
        let usage_file = launch.scratch_file("usage.json");
        let flags = [
            ("oneshot", Some(prompt.to_owned())),
            ("usage-file", Some(usage_file.display().to_string())),
            ("toolsets", Some(self.toolsets.join(","))),
            ("model", self.model.clone()),
            ("provider", self.provider.clone()),
        ];
        let flags = flags.into_iter().filter_map(|(name, it)| Some(format!("--{name}={}", it?)));
        let arguments = self.command[1..].iter().cloned().chain(flags);
        let exited = launch.run(&self.command[0], arguments.collect()).await?;

        let report = fs::read(usage_file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let Some(report): Option<UsageFile> = report else {
            exited.answer()?;
            return Err(exited.failure("wrote no usage file, so it may not have finished"));
        };
        let usage = report.usage();
        let text = exited.answer().map_err(|failure| failure.after(usage))?;
        if (report.completed, report.failed) != (Some(true), Some(false)) {
            return Err(exited.failure("did not finish").after(usage));
        }
        Ok(Answer { text, session: report.session_id, usage })
    }
}

impl UsageFile {
    fn usage(&self) -> Usage {
        let [uncached, output, cache_read, cache_write] = [
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
        ]
        .map(Option::unwrap_or_default);
        let input = uncached.saturating_add(cache_read).saturating_add(cache_write);
        // It gives a cost of 0 for a model whose price it does not know.
        let cost =
            self.estimated_cost_usd.filter(|_| self.cost_status.as_deref() != Some("unknown"));
        Usage { input, output, cache_read, cache_write, estimated: false, cost }
    }
}
