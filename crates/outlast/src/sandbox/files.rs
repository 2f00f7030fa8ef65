//! Reading a sandbox from outside a turn.

use std::sync::Arc;

use outlast_engine::Context;

use super::{
    Sandboxes,
    lifecycle::{Home, Sandbox},
    provider::{BadPath, relative},
};
use crate::ToolError;

/// The files of one sandbox. Read them inside a step. That never makes a sandbox.
pub struct Files(Arc<Sandbox>);

impl Sandboxes {
    /// The files of the sandbox with this id, as in [`destroy_named`](Self::destroy_named).
    pub fn files(&self, ctx: &Context, id: &str) -> Files {
        Files(self.sandbox(ctx, id))
    }
}

impl Files {
    /// Whether the sandbox has been made.
    pub async fn exist(&self) -> Result<bool, ToolError> {
        Ok(self.0.recorded().await?.is_some())
    }

    /// Takes on a sandbox that was made elsewhere, whose files are to be found with the provider
    /// that takes new ones.
    pub async fn adopt(&self) -> Result<(), ToolError> {
        self.0.record().await.map(drop)
    }

    /// The names in a directory, in order. Those of directories end in `/`.
    pub async fn list(&self, path: &str) -> Result<Vec<String>, ToolError> {
        let path = relative(path)?;
        let names = self.visit(|home| async move { home.provider.list(&home.address, path).await });
        let mut names = names.await?.unwrap_or_default();
        names.sort();
        Ok(names)
    }

    /// The start of a file: at most `limit` bytes.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, ToolError> {
        let path = relative(path)?;
        let content =
            self.visit(|home| async move { home.provider.read(&home.address, path, limit).await });
        content.await?.ok_or_else(|| BadPath::Missing.at(path))
    }

    async fn visit<T, Look>(&self, look: impl FnOnce(Home) -> Look) -> Result<Option<T>, ToolError>
    where
        Look: Future<Output = Result<T, ToolError>>,
    {
        if self.0.recorded().await?.is_none() {
            return Ok(None);
        }
        let hold = self.0.hold();
        let found = look(self.0.resume().await?).await;
        drop(hold);
        self.0.suspend_if_idle().await?;
        found.map(Some)
    }
}
