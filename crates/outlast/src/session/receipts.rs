//! Where a gateway, such as AG-UI's, notes what it has sent to an agent. Idempotency keys expire,
//! and these last as long as the agent's files do.

use outlast_engine::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Kept, text};

const MAX_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    pub name: String,
    /// Stored, unless the name has one already.
    pub value: Option<String>,
}

/// Returns the value that the name has now.
pub(super) async fn note(session: Kept, ctx: Context, note: Note) -> Result<Option<String>> {
    let name = format!("receipt/{}", text("name", &note.name, MAX_BYTES)?);
    let value = note.value.map(|value| text("value", &value, MAX_BYTES)).transpose()?;
    let store = ctx.side_store(session.blobs(&ctx));
    let noting = async move {
        match value {
            Some(value) => store.put_if_absent(&name, &value).await.map(Some),
            None => store.get(&name).await,
        }
    };
    ctx.step("receipt", noting).await
}
