//! The tools with which an agent remembers.

use outlast::{CallContext, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::memory::{Change, READ_MEMORIES, Read, SEARCH_MEMORIES, Search, UPDATE_MEMORY};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Changes {
    /// All of them are made, or none.
    #[schemars(length(min = 1))]
    changes: Vec<Change>,
}

pub(super) fn tools() -> [Tool; 3] {
    let managing = "Creates, updates or deletes memories, which last from one conversation to the next. Keep \
        lasting facts and preferences, never secrets. Search first, and update rather than repeat.";
    [
        Tool::durable(
            "searchMemories",
            "Finds up to ten of your memories by their descriptions.",
            search,
        )
        .label("Searching memory"),
        Tool::durable("readMemories", "Gives the whole content of memories.", read)
            .label("Reading memory"),
        Tool::durable("manageMemory", managing, manage).label("Updating memory"),
    ]
}

async fn search(cx: CallContext, search: Search) -> Result<Value, ToolError> {
    Ok(json!({ "memories": cx.call(SEARCH_MEMORIES.key(cx.key()), &search).await? }))
}

async fn read(cx: CallContext, read: Read) -> Result<Value, ToolError> {
    let memories = cx.call(READ_MEMORIES.key(cx.key()), &read).await?;
    let missing = read.ids.iter().filter(|id| memories.iter().all(|memory| memory.id != id.trim()));
    Ok(json!({ "memories": memories, "missing": Vec::from_iter(missing) }))
}

async fn manage(cx: CallContext, Changes { changes }: Changes) -> Result<Value, ToolError> {
    let applied = cx.call(UPDATE_MEMORY.key(cx.key()), &(cx.turn_id().clone(), changes)).await?;
    cx.add_to_history("memory", [("changes", json!(applied))]);
    Ok(json!({ "applied": applied }))
}
