//! Large results. Each is stored once, in the side store. The log and the model get a preview, and
//! the model reads the rest in pages.

use outlast_engine::{Result, SideStore};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Output, Tool, ToolError, ToolResult, is_identifier};
use crate::{AgentBuilder, ToolContext, model::estimate_tokens};

const PREVIEW_OVER_TOKENS: u64 = 5_000;
const MAX_CHARS: usize = 50_000_000;
/// The most that goes into a journal. It fits one payload even if JSON escapes every byte.
const MAX_WHOLE_BYTES: usize = 2 << 20;
/// At most 1 MiB. Counting in characters lets a page be found from its offset.
const CHUNK_CHARS: usize = 256 << 10;
const REF_LEN: usize = 24;

/// How large things may be.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sizes {
    previews: bool,
    pub preview_over: Option<u64>,
    pub max_chars: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { previews: true, preview_over: None, max_chars: MAX_CHARS }
    }
}

impl AgentBuilder {
    /// A result of more than this many tokens is stored, and the model gets its start, its end and
    /// the tool `readToolResult`. The default is 5,000, or an eighth of the window if that is less.
    pub fn preview_results_over(mut self, tokens: u64) -> Self {
        self.definition.sizes.preview_over = Some(tokens);
        self
    }

    /// Shows every result whole. One of more than 2 MiB then fails with `output_limit`.
    pub fn without_previews(mut self) -> Self {
        self.definition.sizes.previews = false;
        self
    }

    /// A longer result fails with `output_limit`, and a longer answer is sent back to the model.
    /// The default is 50 million.
    pub fn max_output_chars(mut self, chars: usize) -> Self {
        self.definition.sizes.max_chars = chars;
        self
    }
}

impl Sizes {
    pub fn for_window(self, window: u64) -> Self {
        Self {
            preview_over: self.preview_over.or(Some(PREVIEW_OVER_TOKENS.min(window / 8))),
            ..self
        }
    }

    fn threshold(&self) -> u64 {
        self.preview_over.unwrap_or(PREVIEW_OVER_TOKENS).clamp(1, MAX_WHOLE_BYTES as u64 / 16)
    }

    pub fn is_too_long(&self, text: &str) -> bool {
        text.len() > self.max_chars && text.chars().count() > self.max_chars
    }

    /// Whether it can be logged as it is.
    pub fn fits(&self, output: &Output, whole: bool) -> bool {
        let text = output.text();
        !self.is_too_long(text)
            && match self.previews && !whole {
                true => estimate_tokens(text) <= self.threshold(),
                false => text.len() <= MAX_WHOLE_BYTES,
            }
    }

    /// The output, its preview, or why there is neither. For use inside a step.
    pub async fn fit(&self, output: Output, whole: bool, store: &SideStore) -> ToolResult {
        let text = output.text();
        let lost = |why: String| {
            ToolResult::failed(
                "output_limit",
                &format!("The tool did its work, but its output {why}."),
            )
        };
        if self.fits(&output, whole) {
            ToolResult::Succeeded(output)
        } else if self.is_too_long(text) {
            lost(format!("is over the limit of {} characters", self.max_chars))
        } else if whole || !self.previews {
            lost(format!("is over the limit of {} MiB", MAX_WHOLE_BYTES >> 20))
        } else {
            match store_text(text, store).await {
                Ok((name, chars)) => ToolResult::Succeeded(self.preview(text, &name, chars)),
                Err(error) => lost(format!("could not be stored: {error}")),
            }
        }
    }

    fn preview(&self, text: &str, name: &str, chars: usize) -> Output {
        // Half of the threshold, two thirds of that from the start.
        let bytes = (text.len() as u64 * self.threshold() / estimate_tokens(text) / 2) as usize;
        let head = &text[..text.floor_char_boundary(bytes * 2 / 3)];
        let tail = &text[text.ceil_char_boundary(text.len() - bytes / 3)..];
        let preview = json!({
            "status": "preview",
            "message": "The result is too long to show whole. Read more with readToolResult.",
            "ref": name,
            "totalChars": chars,
            "head": head,
            "tail": tail,
        });
        Output::preview(preview.to_string())
    }

    /// `readToolResult`, unless previews are off.
    pub fn reader(&self) -> Option<Tool> {
        let most = 4 * self.threshold() as usize;
        let description = "Reads part of a result that was shown as a preview.";
        self.previews.then(|| {
            let read = move |cx: ToolContext, page| read(cx.blobs, page, most);
            let mut tool = Tool::new("readToolResult", description, read).safe_to_repeat();
            tool.traits.shown_whole = true;
            tool.label("Reading a result")
        })
    }
}

impl Output {
    /// What the names of its parts in the side store have in common, if it is a preview.
    pub(crate) fn blob(&self) -> Option<String> {
        let preview: serde_json::Value =
            serde_json::from_str(self.is_preview().then(|| self.text())?).ok()?;
        Some(preview["ref"].as_str()?.to_owned())
    }
}

/// Returns its name, and its length in characters.
async fn store_text(text: &str, store: &SideStore) -> Result<(String, usize)> {
    let name = crate::hex(&Sha256::digest(text)[..REF_LEN / 2]);
    let (mut rest, mut chars) = (text, 0);
    while !rest.is_empty() {
        let end = rest.char_indices().nth(CHUNK_CHARS).map_or(rest.len(), |(end, _)| end);
        store
            .put_if_absent(&format!("result/{name}/{}", chars / CHUNK_CHARS), &rest[..end])
            .await?;
        (chars, rest) = (chars + rest[..end].chars().count(), &rest[end..]);
    }
    store.put_if_absent(&format!("result/{name}"), &chars.to_string()).await?;
    Ok((name, chars))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Page {
    /// From the preview.
    r#ref: String,
    /// In characters, from 0.
    offset: Option<usize>,
    /// How many characters at most.
    limit: Option<usize>,
}

async fn read(store: SideStore, page: Page, most: usize) -> Result<serde_json::Value, ToolError> {
    let Page { r#ref: name, offset, limit } = page;
    let get = async |key: String| {
        let stored = if is_identifier(&name, REF_LEN) { store.get(&key).await? } else { None };
        stored.ok_or_else(|| ToolError::new("unknown_ref", "No stored result has that ref."))
    };
    let total: usize = get(format!("result/{name}")).await?.parse()?;
    let offset = offset.unwrap_or(0).min(total);
    let end = total.min(offset + limit.unwrap_or(most).clamp(1, most));
    let mut text = String::new();
    for chunk in offset / CHUNK_CHARS..end.div_ceil(CHUNK_CHARS) {
        let (first, chunk) = (chunk * CHUNK_CHARS, get(format!("result/{name}/{chunk}")).await?);
        text.extend(chunk.chars().take(end - first).skip(offset.saturating_sub(first)));
    }
    let next = (end < total).then_some(end);
    Ok(
        json!({ "ref": name, "offset": offset, "text": text, "totalChars": total, "nextOffset": next }),
    )
}
