//! Sandboxes on Modal: a volume each, and a container on it while a turn needs one.
//!
//! Both are named after the sandbox's id, so any process finds them again and nothing is made twice.

mod sidecar;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use self::sidecar::{Failure, Stream};
use super::{
    Address, Capture, Command, Printed, Provider, WORKSPACE, digest, lifecycle::unavailable,
    provider::BadPath, supervisor,
};
use crate::ToolError;

const FILES: &str = include_str!("files.sh");
/// The longest that Modal allows.
const MAX_LIFETIME: Duration = Duration::from_hours(24);
const FILE_TIMEOUT: Duration = Duration::from_mins(2);
/// Modal's own limit on a command is for when we cannot stop it, so it comes after ours.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);
const MAX_LISTING_BYTES: usize = 64 << 20;

/// Sandboxes on [Modal](https://modal.com), through its Python SDK (`pip install modal`).
///
/// The SDK reads `MODAL_TOKEN_ID` and `MODAL_TOKEN_SECRET`. Commands get neither, and have no
/// network unless it is granted. This has been tested against the SDK's signatures and a stand-in,
/// and has not run against Modal itself.
///
/// ```
/// use outlast::sandbox::{Modal, Sandboxes};
///
/// let sandboxes = Sandboxes::new(Modal::new().image("python:3.13").network(true));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Modal {
    python: PathBuf,
    app: String,
    namespace: Option<String>,
    image: String,
    lifetime: Duration,
    has_network: bool,
}

impl Default for Modal {
    fn default() -> Self {
        Self {
            python: "python3".into(),
            app: "restate-agent-sandboxes".into(),
            namespace: None,
            image: "mcr.microsoft.com/devcontainers/universal:noble".into(),
            lifetime: MAX_LIFETIME,
            has_network: false,
        }
    }
}

impl Modal {
    /// With the defaults. Nothing is started until a sandbox is needed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The Python that has the SDK, if it is not `python3` on the `PATH`.
    pub fn python(self, program: impl AsRef<Path>) -> Self {
        Self { python: supervisor::program(program.as_ref()), ..self }
    }

    /// The Modal app that new sandboxes belong to. The default is `restate-agent-sandboxes`.
    pub fn app(self, name: impl Into<String>) -> Self {
        Self { app: name.into(), ..self }
    }

    /// Keeps these sandboxes apart from another deployment's with the same ids. The default is the app's name.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// The container image, which needs `sh`, `setsid`, and GNU's `find` and core utilities. The
    /// default is `mcr.microsoft.com/devcontainers/universal:noble`.
    pub fn image(self, tag: impl Into<String>) -> Self {
        Self { image: tag.into(), ..self }
    }

    /// When Modal ends a container that is still running: by default, and at most, after a day.
    /// The next call starts another on the same files.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime: lifetime.min(MAX_LIFETIME), ..self }
    }

    /// Whether commands can reach the internet.
    pub fn network(self, is_granted: bool) -> Self {
        Self { has_network: is_granted, ..self }
    }

    /// Fails if Python or the SDK is missing. It does not contact Modal.
    pub async fn check(&self) -> Result<(), ToolError> {
        self.manage(json!({ "action": "check" })).await
    }

    fn request(&self, action: &str, sandbox: &Address) -> Value {
        // An app's name has no slash in it.
        let (app, namespace) = sandbox.place.split_once('/').unwrap_or_default();
        let name = format!("restate-agent-{:.32}", digest(&format!("{namespace}\0{}", sandbox.id)));
        let sandbox = json!({
            "app": app,
            "name": name,
            "image": self.image,
            "lifetime": whole_seconds(self.lifetime),
            "network": self.has_network,
            "workspace": WORKSPACE,
        });
        json!({ "action": action, "sandbox": sandbox })
    }

    async fn manage(&self, request: Value) -> Result<(), ToolError> {
        let done = sidecar::ask(&self.python, request, |_, _| ()).await;
        done.map(drop).map_err(|failure| failure.into_error(false))
    }

    /// Runs `files.sh` in the container. With no `input`, its input stays open until we let go.
    async fn run(
        &self,
        sandbox: &Address,
        arguments: &[&str],
        input: Option<&[u8]>,
        timeout: Duration,
        print: impl FnMut(Stream, &[u8]) + Send,
    ) -> Result<i32, Failure> {
        let mut request = self.request("run", sandbox);
        request["program"] = json!({
            "arguments": ([&["sh", "-c", FILES, "sh"], arguments].concat()),
            "input": input.map(|bytes| BASE64_STANDARD.encode(bytes)),
            "timeout": whole_seconds(timeout + TIMEOUT_MARGIN),
        });
        sidecar::ask(&self.python, request, print).await
    }

    /// Does one of the things that `files.sh` can do to a path, and returns what it printed.
    async fn at_path(
        &self,
        sandbox: &Address,
        [action, path, argument]: [&str; 3],
        input: &[u8],
    ) -> Result<Vec<u8>, ToolError> {
        let (mut output, mut complaint) = (Vec::new(), Capture::default());
        let print = |stream, bytes: &[u8]| match stream {
            Stream::Stdout if output.len() <= MAX_LISTING_BYTES => output.extend(bytes),
            Stream::Stdout => {}
            Stream::Stderr => complaint.push(bytes),
        };
        let ran =
            self.run(sandbox, &[action, path, argument], Some(input), FILE_TIMEOUT, print).await;
        match ran.map_err(|failure| failure.into_error(action == "write"))? {
            0 if output.len() <= MAX_LISTING_BYTES => Ok(output),
            0 => {
                Err(ToolError::new("too_large", format!("{path:?} holds too much. Use a command.")))
            }
            71 => Err(BadPath::Outside.at(path)),
            72 => Err(BadPath::Missing.at(path)),
            73 => Err(BadPath::NotAFile.at(path)),
            74 => Err(BadPath::NotADirectory.at(path)),
            _ => Err(ToolError::new("file_error", format!("{path:?}: {complaint}"))),
        }
    }
}

#[async_trait]
impl Provider for Modal {
    fn name(&self) -> &str {
        "modal"
    }

    async fn place(&self) -> Result<String, ToolError> {
        if self.app.contains('/') {
            return Err(unavailable(format!("A Modal app cannot be named {:?}.", self.app)));
        }
        Ok(format!("{}/{}", self.app, self.namespace.as_ref().unwrap_or(&self.app)))
    }

    async fn why_unconfined(&self) -> Option<String> {
        None
    }

    async fn resume(&self, sandbox: &Address) -> Result<(), ToolError> {
        self.manage(self.request("resume", sandbox)).await
    }

    async fn list(&self, sandbox: &Address, path: &str) -> Result<Vec<String>, ToolError> {
        let names = self.at_path(sandbox, ["list", path, ""], &[]).await?;
        Ok(String::from_utf8_lossy(&names).split_terminator('\0').map(Into::into).collect())
    }

    async fn read(
        &self,
        sandbox: &Address,
        path: &str,
        limit: usize,
    ) -> Result<Vec<u8>, ToolError> {
        self.at_path(sandbox, ["read", path, &limit.to_string()], &[]).await
    }

    async fn write(&self, sandbox: &Address, path: &str, content: &[u8]) -> Result<(), ToolError> {
        self.at_path(sandbox, ["write", path, &content.len().to_string()], content).await.map(drop)
    }

    async fn execute(
        &self,
        sandbox: &Address,
        Command { script, directory, timeout, .. }: &Command,
        printed: &mut Printed,
    ) -> Result<i32, ToolError> {
        // Afterwards, its exit code could not be told from the command's.
        if directory != "." {
            self.at_path(sandbox, ["enter", directory, "true"], &[]).await?;
        }
        let arguments =
            ["enter", directory, "sh", "-c", supervisor::SCRIPT, "sh", "sh", "-lc", "--", script];
        let print = |stream, bytes: &[u8]| match stream {
            Stream::Stdout => printed.stdout.push(bytes),
            Stream::Stderr => printed.stderr.push(bytes),
        };
        self.run(sandbox, &arguments, None, *timeout, print)
            .await
            .map_err(|failure| failure.into_error(true))
    }

    async fn suspend(&self, sandbox: &Address) -> Result<(), ToolError> {
        self.manage(self.request("suspend", sandbox)).await
    }

    async fn destroy(&self, sandbox: &Address) -> Result<(), ToolError> {
        self.manage(self.request("destroy", sandbox)).await
    }
}

fn whole_seconds(time: Duration) -> u128 {
    time.as_millis().div_ceil(1000).max(1)
}
