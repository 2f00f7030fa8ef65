//! The service's sandboxes: one for each agent, on this machine or on Modal.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use outlast::{
    Error, Result,
    sandbox::{Local, Modal, Sandboxes},
    variable,
};
use serde::Deserialize;

use crate::{Settings, settings::parsed};

/// The table `[sandbox]` of `outlast.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SandboxSettings {
    /// Where new sandboxes go: `local` or `modal`.
    pub provider: Option<String>,
    /// Whether commands have a network.
    pub network: Option<bool>,
    /// How long a command gets when the model does not say.
    pub command_timeout_seconds: Option<u64>,
    /// What local commands may read, besides the system's programs.
    pub readable: Option<Vec<PathBuf>>,
    /// The path of `bwrap`.
    pub bubblewrap: Option<PathBuf>,
    /// The path of a Python that has Modal's SDK.
    pub modal_python: Option<PathBuf>,
    /// The Modal app.
    pub modal_app_name: Option<String>,
    /// Keeps one deployment's volumes apart from another's.
    pub modal_namespace: Option<String>,
    /// The container image.
    pub modal_image: Option<String>,
    /// How long a container may live.
    pub modal_timeout_ms: Option<u64>,
}

impl SandboxSettings {
    pub(crate) fn from_env() -> Result<Self> {
        Ok(Self {
            provider: variable("SANDBOX_PROVIDER"),
            network: parsed("SANDBOX_NETWORK")?,
            command_timeout_seconds: parsed("SANDBOX_COMMAND_TIMEOUT_SECONDS")?,
            readable: variable("SANDBOX_READABLE").map(|it| std::env::split_paths(&it).collect()),
            bubblewrap: parsed("SANDBOX_BUBBLEWRAP")?,
            modal_python: parsed("SANDBOX_MODAL_PYTHON")?,
            modal_app_name: variable("MODAL_APP_NAME"),
            modal_namespace: variable("MODAL_SANDBOX_NAMESPACE"),
            modal_image: variable("MODAL_SANDBOX_IMAGE"),
            modal_timeout_ms: parsed("MODAL_SANDBOX_TIMEOUT_MS")?,
        })
    }

    pub(crate) fn or(self, weaker: Self) -> Self {
        Self {
            provider: self.provider.or(weaker.provider),
            network: self.network.or(weaker.network),
            command_timeout_seconds: self
                .command_timeout_seconds
                .or(weaker.command_timeout_seconds),
            readable: self.readable.or(weaker.readable),
            bubblewrap: self.bubblewrap.or(weaker.bubblewrap),
            modal_python: self.modal_python.or(weaker.modal_python),
            modal_app_name: self.modal_app_name.or(weaker.modal_app_name),
            modal_namespace: self.modal_namespace.or(weaker.modal_namespace),
            modal_image: self.modal_image.or(weaker.modal_image),
            modal_timeout_ms: self.modal_timeout_ms.or(weaker.modal_timeout_ms),
        }
    }

    /// A program's bare name is left to `PATH`.
    pub(crate) fn relative_to(&mut self, directory: &Path) {
        let programs = self.bubblewrap.iter_mut().chain(&mut self.modal_python);
        let programs = programs.filter(|program| program.components().count() > 1);
        for path in self.readable.iter_mut().flatten().chain(programs) {
            *path = directory.join(&path);
        }
    }

    fn local(&self, data: &Path) -> Result<Local> {
        let mut local = Local::new(data).network(self.network == Some(true));
        for path in self.readable.iter().flatten() {
            let missing =
                |error| Error::from(error).context(format!("SANDBOX_READABLE: {}", path.display()));
            local = local.readable(path.metadata().map(|_| path).map_err(missing)?);
        }
        Ok(self.bubblewrap.iter().fold(local, Local::bubblewrap))
    }

    fn modal(&self) -> Result<Modal> {
        let lifetime = within("MODAL_SANDBOX_TIMEOUT_MS", self.modal_timeout_ms, 1..=86_400_000)?;
        let modal = Modal::new().network(self.network == Some(true));
        let modal = self.modal_python.iter().fold(modal, Modal::python);
        let modal = self.modal_app_name.iter().fold(modal, Modal::app);
        let modal = self.modal_namespace.iter().fold(modal, Modal::namespace);
        let modal = self.modal_image.iter().fold(modal, Modal::image);
        Ok(lifetime.map(Duration::from_millis).into_iter().fold(modal, Modal::lifetime))
    }
}

/// Both providers are always there, since a sandbox stays with the one that made it.
pub(crate) async fn sandboxes(settings: &Settings) -> Result<Sandboxes> {
    let chosen = &settings.sandbox;
    let (local, modal) = (chosen.local(settings.data())?, chosen.modal()?);
    let timeout =
        within("SANDBOX_COMMAND_TIMEOUT_SECONDS", chosen.command_timeout_seconds, 1..=3600)?;
    let sandboxes = match chosen.provider.as_deref().unwrap_or("local") {
        "local" => Sandboxes::new(local).also(modal),
        "modal" => {
            if ["MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"].map(variable).contains(&None) {
                let why = "SANDBOX_PROVIDER=modal needs MODAL_TOKEN_ID and MODAL_TOKEN_SECRET";
                return Err(Error::bad_request(why));
            }
            modal.check().await.map_err(|error| Error::bad_request(error.message()))?;
            Sandboxes::new(modal).also(local)
        }
        other => {
            let why = format!("SANDBOX_PROVIDER cannot be {other:?}: it is `local` or `modal`");
            return Err(Error::bad_request(why));
        }
    };
    // An agent is two objects, and its id is the key of both.
    let sandboxes = sandboxes.named_by(|ctx| ctx.key().to_owned());
    Ok(timeout.map(Duration::from_secs).into_iter().fold(sandboxes, Sandboxes::command_timeout))
}

fn within(name: &str, value: Option<u64>, range: RangeInclusive<u64>) -> Result<Option<u64>> {
    match value {
        Some(value) if !range.contains(&value) => Err(Error::bad_request(format!(
            "{name} cannot be {value}: it is from {} to {}",
            range.start(),
            range.end()
        ))),
        _ => Ok(value),
    }
}
