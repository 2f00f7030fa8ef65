//! Images and PDFs. Each is stored once, in the side store, and logs and journals only refer to it.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use outlast_engine::{Context, Error, Result, SideStore};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::{Message, ModelError};

const MEDIA_TYPES: [&str; 5] =
    ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];
const MAX_FILES: usize = 20;
/// As base64, this still fits in one payload.
const MAX_BYTES: usize = 10 << 20;
const MAX_NAME_BYTES: usize = 255;
const CHUNK: usize = 1 << 20;

/// An image or a PDF to send with a message. Its type is read from its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    #[serde(default)]
    name: String,
    /// In base64.
    data: String,
}

impl Attachment {
    /// A PNG, JPEG, GIF, WebP or PDF file.
    pub fn new(name: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        Self { name: name.into(), data: BASE64_STANDARD.encode(content) }
    }

    fn into_file(self, owner: &str) -> Result<File> {
        let Self { mut name, data } = self;
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let wrong = |why: &str| Error::bad_request(format!("the attachment {name:?} {why}"));
        // The `base64` command wraps its lines.
        let data = String::from_iter(data.split_ascii_whitespace());
        let content = BASE64_STANDARD.decode(&data).map_err(|_| wrong("is not in base64"))?;
        let kind = infer::get(&content).filter(|kind| MEDIA_TYPES.contains(&kind.mime_type()));
        let kind = kind.ok_or_else(|| wrong("is not a PNG, JPEG, GIF, WebP or PDF file"))?;
        Ok(File {
            name: if name.is_empty() { format!("attachment.{}", kind.extension()) } else { name },
            media_type: kind.mime_type().into(),
            bytes: content.len(),
            owner: owner.into(),
            sha256: crate::hex(&Sha256::digest(&content)),
            base64: Arc::new(data.into()),
        })
    }
}

/// An attachment that has been stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    /// What its sender called it.
    pub name: String,
    /// Such as `image/png`.
    pub media_type: String,
    /// Its size.
    pub bytes: usize,
    owner: String,
    sha256: String,
    /// Read at most once by each attempt at a turn.
    #[serde(skip)]
    base64: Arc<OnceCell<String>>,
}

impl File {
    /// Its content. That is there in every [`Request`](super::Request) that an agent makes.
    pub fn base64(&self) -> &str {
        self.base64.get().map_or("", String::as_str)
    }

    /// Whether it is an image, and not a PDF.
    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    /// What the names of its parts in the side store have in common.
    pub(crate) fn blob(&self) -> &str {
        &self.sha256
    }

    pub(crate) fn move_to(&mut self, owner: &str) {
        self.owner = owner.into();
    }

    /// A rough guess. The provider's count replaces it after one request.
    pub(super) fn tokens(&self) -> u64 {
        1_500 + self.bytes as u64 / 100
    }

    fn chunk_names(&self) -> impl Iterator<Item = String> {
        (0..(self.bytes.div_ceil(3) * 4).div_ceil(CHUNK))
            .map(|chunk| format!("blob/{}/{chunk}", self.sha256))
    }

    async fn load(&self, store: &SideStore) -> Result<String, ModelError> {
        let mut base64 = String::new();
        for name in self.chunk_names() {
            let chunk = store
                .of(&self.owner)
                .get(&name)
                .await
                .map_err(|error| ModelError::transient(error.message()))?;
            base64 += &chunk
                .ok_or_else(|| ModelError::rejected(format!("the file {:?} is gone", self.name)))?;
        }
        Ok(base64)
    }
}

/// Checks attachments and puts them in the side store, in a step.
pub(crate) async fn store_attachments(
    ctx: &Context,
    owner: String,
    attachments: Vec<Attachment>,
) -> Result<Vec<File>> {
    if attachments.is_empty() {
        return Ok(Vec::new());
    }
    let store = ctx.side_store(&owner);
    ctx.step("attachments", async move {
        let count = attachments.len();
        let files: Vec<File> = attachments
            .into_iter()
            .take(MAX_FILES)
            .map(|it| it.into_file(&owner))
            .collect::<Result<_>>()?;
        if count > MAX_FILES || files.iter().map(|file| file.bytes).sum::<usize>() > MAX_BYTES {
            let limit = format!(
                "a message may have {MAX_FILES} attachments, of {} MiB in all",
                MAX_BYTES >> 20
            );
            return Err(Error::new(413, limit));
        }
        for file in &files {
            for (name, chunk) in file.chunk_names().zip(file.base64().as_bytes().chunks(CHUNK)) {
                store.put_if_absent(&name, str::from_utf8(chunk)?).await?;
            }
        }
        Ok(files)
    })
    .await
}

pub(crate) async fn load_files(messages: &[Message], store: &SideStore) -> Result<(), ModelError> {
    for message in messages {
        let Message::User { files, .. } = message else { continue };
        for file in files {
            file.base64.get_or_try_init(|| file.load(store)).await?;
        }
    }
    Ok(())
}
