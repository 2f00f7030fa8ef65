//! An agent's sandbox files, for people to read.

use base64::{Engine, prelude::BASE64_STANDARD};
use outlast::{App, Context, Error, KeyedHandler, Result, ToolError, sandbox::Files};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Shared, identity::Identity, reading};

/// The names in a directory, in order. Those of directories end in `/`.
pub const LIST_FILES: KeyedHandler<InSandbox, Vec<String>> = reading("listFiles");
/// A file of up to 10 MiB, in base64.
pub const READ_FILE: KeyedHandler<InSandbox, String> = reading("readFile");

/// As base64, this still fits in one payload.
const MAX_BYTES: usize = 10 << 20;

/// A file or a directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InSandbox {
    /// From the top of the workspace.
    #[serde(default)]
    pub path: String,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(LIST_FILES, list).bind(READ_FILE, read)
}

async fn list(ctx: Context, shared: Shared, InSandbox { path }: InSandbox) -> Result<Vec<String>> {
    let files = files(&ctx, &shared).await?;
    sandbox_files(&ctx, async move { files.list(&path).await }).await
}

async fn read(ctx: Context, shared: Shared, InSandbox { path }: InSandbox) -> Result<String> {
    let files = files(&ctx, &shared).await?;
    let reading = async move {
        match files.read(&path, MAX_BYTES + 1).await.map_err(refusal)? {
            content if content.len() <= MAX_BYTES => Ok(BASE64_STANDARD.encode(content)),
            _ => Err(Error::new(413, format!("the file is over {} MiB", MAX_BYTES >> 20))),
        }
    };
    ctx.step("read", reading).await
}

/// A step that looks at a sandbox.
pub(super) async fn sandbox_files<T: Serialize + DeserializeOwned + Send + 'static>(
    ctx: &Context,
    look: impl Future<Output = Result<T, ToolError>> + Send + 'static,
) -> Result<T> {
    ctx.step("files", async move { look.await.map_err(refusal) }).await
}

async fn files(ctx: &Context, shared: &Shared) -> Result<Files> {
    let owner = Identity::load(ctx).await?.sandbox_of;
    Ok(shared.workshop.sandboxes.files(ctx, owner.as_deref().unwrap_or(ctx.key())))
}

fn refusal(error: ToolError) -> Error {
    Error::new(if error.code() == "not_found" { 404 } else { 400 }, error.message())
}
