//! What it takes to keep sandboxes.

use std::time::Duration;

use async_trait::async_trait;

use super::{Printed, WORKSPACE};
use crate::ToolError;

/// Something that keeps sandboxes: [`Local`](super::Local), [`Modal`](super::Modal), or your own.
///
/// Every method is called inside a step, in any process, and may be dropped midway. A `path` is
/// relative to the workspace. One that leads out of it, even by a link, must be refused.
#[async_trait]
pub trait Provider: Send + Sync + 'static {
    /// It is recorded with each sandbox, so it must never change.
    fn name(&self) -> &str;

    /// Where a sandbox made now would be, such as a disk or an account. It is recorded too, and
    /// comes back as [`Address::place`].
    async fn place(&self) -> Result<String, ToolError>;

    /// Why commands would run with nothing to confine them, if so. Each then needs approval.
    async fn why_unconfined(&self) -> Option<String>;

    /// Makes the sandbox, or makes it ready again. It must be safe to repeat.
    async fn resume(&self, sandbox: &Address) -> Result<(), ToolError>;

    /// The names in a directory, in any order. Those of directories end in `/`.
    async fn list(&self, sandbox: &Address, path: &str) -> Result<Vec<String>, ToolError>;

    /// The start of a file: at most `limit` bytes.
    async fn read(&self, sandbox: &Address, path: &str, limit: usize)
    -> Result<Vec<u8>, ToolError>;

    /// Replaces a file whole or not at all, and makes the directories above it.
    async fn write(&self, sandbox: &Address, path: &str, content: &[u8]) -> Result<(), ToolError>;

    /// Runs a command until its shell exits, and returns the exit code. When it returns or is
    /// dropped, all that the command started must stop.
    async fn execute(
        &self,
        sandbox: &Address,
        command: &Command,
        printed: &mut Printed,
    ) -> Result<i32, ToolError>;

    /// Lets go of all but the files. It must be safe to repeat.
    async fn suspend(&self, sandbox: &Address) -> Result<(), ToolError>;

    /// Deletes the files too. It must be safe to repeat.
    async fn destroy(&self, sandbox: &Address) -> Result<(), ToolError>;
}

/// Which sandbox a [`Provider`] is asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Address {
    /// Any text, of any length.
    pub id: String,
    /// What [`Provider::place`] said when it was made.
    pub place: String,
}

/// What a [`Provider`] is asked to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Command {
    /// A script for `sh`.
    pub script: String,
    /// The path to start in.
    pub directory: String,
    /// After this long, the call is dropped.
    pub timeout: Duration,
    /// Whether a person has allowed it to run with nothing to confine it.
    pub may_run_unconfined: bool,
}

/// What can be wrong with a path, in the same words for every provider.
#[derive(Clone, Copy)]
pub(super) enum BadPath {
    Outside,
    Missing,
    NotAFile,
    NotADirectory,
}

impl BadPath {
    pub fn at(self, path: &str) -> ToolError {
        let (code, problem) = match self {
            Self::Outside => ("outside_workspace", "leads out of the workspace"),
            Self::Missing => ("not_found", "does not exist"),
            Self::NotAFile => ("not_a_file", "is not a regular file"),
            Self::NotADirectory => ("not_a_directory", "is not a directory, or not inside one"),
        };
        ToolError::new(code, format!("{path:?} {problem}."))
    }
}

/// A path as the model wrote it, made relative to the workspace.
pub(super) fn relative(path: &str) -> Result<&str, ToolError> {
    match path.strip_prefix(WORKSPACE) {
        _ if path.contains('\0') => Err(ToolError::invalid_input("A path cannot hold a NUL.")),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            relative(rest.trim_start_matches('/'))
        }
        _ if path.starts_with('/') => Err(BadPath::Outside.at(path)),
        _ if path.is_empty() => Ok("."),
        _ => Ok(path),
    }
}
