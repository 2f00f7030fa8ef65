//! The service's sandboxes: one for each agent, on this machine or on Modal.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    time::Duration,
};

use outlast::{
    Error, Result,
    sandbox::{Local, Modal, Sandboxes},
    variable,
};

use crate::{
    Settings,
    settings::table::{beside, table},
};

table! {
    /// The table `[sandbox]` of `outlast.toml`.
    SandboxSettings {
        /// Where new sandboxes go: `local` or `modal`.
        provider: String = "SANDBOX_PROVIDER";
        /// Whether commands have a network.
        network: bool = "SANDBOX_NETWORK";
        /// How long a command gets when the model does not say.
        command_timeout_seconds: u64 = "SANDBOX_COMMAND_TIMEOUT_SECONDS";
        /// What local commands may read, besides the system's programs.
        readable: Vec<PathBuf> = "SANDBOX_READABLE" by paths => each_beside;
        /// The path of `bwrap`.
        bubblewrap: PathBuf = "SANDBOX_BUBBLEWRAP" => program_beside;
        /// The path of a Python that has Modal's SDK.
        modal_python: PathBuf = "SANDBOX_MODAL_PYTHON" => program_beside;
        /// The Modal app.
        modal_app_name: String = "MODAL_APP_NAME";
        /// Keeps one deployment's volumes apart from another's.
        modal_namespace: String = "MODAL_SANDBOX_NAMESPACE";
        /// The container image.
        modal_image: String = "MODAL_SANDBOX_IMAGE";
        /// How long a container may live.
        modal_timeout_ms: u64 = "MODAL_SANDBOX_TIMEOUT_MS";
    }
}

fn paths(text: &str) -> Result<Vec<PathBuf>, Infallible> {
    Ok(std::env::split_paths(text).collect())
}

fn each_beside(file: &Path, paths: &mut [PathBuf]) {
    paths.iter_mut().for_each(|path| beside(file, path));
}

/// A program's bare name is left to `PATH`.
fn program_beside(file: &Path, program: &mut PathBuf) {
    if program.components().count() > 1 {
        beside(file, program);
    }
}

impl SandboxSettings {
    fn local(&self, data: &Path) -> Result<Local> {
        let mut local = Local::new(data).network(self.network == Some(true));
        for path in self.readable.iter().flatten() {
            let found = path.metadata().map_err(|error| Error::from(error).context(path.display()));
            self.origins.blame("readable", found)?;
            local = local.readable(path);
        }
        Ok(self.bubblewrap.iter().fold(local, Local::bubblewrap))
    }

    fn modal(&self) -> Result<Modal> {
        let lifetime =
            self.origins.within("modal_timeout_ms", self.modal_timeout_ms, 1..=86_400_000)?;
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
    let timeout = chosen.origins.within(
        "command_timeout_seconds",
        chosen.command_timeout_seconds,
        1..=3600,
    )?;
    let origin = chosen.origins.of("provider");
    let sandboxes = match chosen.provider.as_deref().unwrap_or("local") {
        "local" => Sandboxes::new(local).also(modal),
        "modal" => {
            if ["MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"].map(variable).contains(&None) {
                let why =
                    format!("{origin} is modal, which needs MODAL_TOKEN_ID and MODAL_TOKEN_SECRET");
                return Err(Error::bad_request(why));
            }
            modal.check().await.map_err(|error| Error::bad_request(error.message()))?;
            Sandboxes::new(modal).also(local)
        }
        other => {
            let why = format!("{origin} cannot be {other:?}: it is `local` or `modal`");
            return Err(Error::bad_request(why));
        }
    };
    // An agent is two objects, and its id is the key of both.
    let sandboxes = sandboxes.named_by(|ctx| ctx.key().to_owned());
    Ok(timeout.map(Duration::from_secs).into_iter().fold(sandboxes, Sandboxes::command_timeout))
}
