//! Streaming Chat Completions, which most hosted providers and all local servers speak.

#![expect(clippy::disallowed_methods, reason = "a model is called inside a step")]

mod request;
mod stream;

use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use outlast_engine::{Error, Result, http};
use reqwest::{
    Response, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER},
};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use self::stream::Assembler;
use super::{Draft, Model, ModelError, Reply, Request};

/// Comments keep a connection alive, but are not progress.
const NO_PROGRESS: Duration = Duration::from_mins(2);
/// Each token comes wrapped in a few hundred bytes.
const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// A model behind an OpenAI-compatible `/chat/completions` route.
pub struct ChatModel {
    pub(super) name: String,
    model: String,
    url: Url,
    http: reqwest::Client,
    key: Option<(String, HeaderValue)>,
    max_output_tokens: Option<u32>,
    pub(super) limit_field: &'static str,
    pub(super) reasoning_effort: Option<&'static str>,
}

impl ChatModel {
    /// The model that the server at `base_url`, such as `http://127.0.0.1:8000/v1`, calls `model`.
    pub fn new(base_url: &str, model: &str) -> Result<Self> {
        let base = http::base_url(base_url)?;
        Ok(Self {
            name: format!("openai-compatible:{model}"),
            model: model.to_owned(),
            url: http::route(&base, ["chat", "completions"]),
            http: http::client(&base)?,
            key: None,
            max_output_tokens: None,
            limit_field: "max_tokens",
            reasoning_effort: None,
        })
    }

    /// Sends `key` as a bearer token. It is never stored, and is cut out of error messages.
    pub fn api_key(mut self, key: &str) -> Result<Self> {
        let header = HeaderValue::from_str(&format!("Bearer {key}"));
        let mut header =
            header.map_err(|_| Error::bad_request("the key holds a character that no key has"))?;
        header.set_sensitive(true);
        self.key = Some((key.to_owned(), header)).filter(|_| !key.is_empty());
        Ok(self)
    }

    /// Caps each reply. By default the server's own cap applies.
    #[must_use]
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.max_output_tokens = Some(tokens);
        self
    }

    async fn attempt(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        let mut post = self.http.post(self.url.clone()).json(&self.body(request));
        if let Some((_, header)) = &self.key {
            post = post.header(AUTHORIZATION, header);
        }
        let response = in_time(post.send()).await?.map_err(|error| {
            let cause = Error::from(error.without_url());
            ModelError::transient(format!(
                "no answer from {}: {cause}",
                self.url.origin().ascii_serialization()
            ))
        })?;
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }

        let mut assembler = Assembler::new(draft);
        if response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
        {
            // Some servers ignore `stream`, and some report errors with status 200.
            assembler.add(&read_text(response, MAX_STREAM_BYTES).await?)?;
            return assembler.finish(&self.name);
        }
        let mut received = 0;
        let mut events = SseByteStream::new(response.bytes_stream().map(|bytes| {
            let bytes = bytes.map_err(broken)?;
            received += bytes.len();
            if received > MAX_STREAM_BYTES { Err(stream::too_long()) } else { Ok(bytes) }
        }));
        let mut deadline = deadline();
        while !assembler.is_done() {
            let Some(event) =
                tokio::time::timeout_at(deadline, events.next()).await.map_err(|_| stalled())?
            else {
                break;
            };
            let event =
                event.map_err(|error| ModelError::transient(Error::from(error).to_string()))?;
            if assembler.add(&event.data.unwrap_or_default())? {
                deadline = self::deadline();
            }
        }
        // A connection is reused only if its body is read to the end.
        let _ = timeout(Duration::from_millis(100), events.next()).await;
        assembler.finish(&self.name)
    }
}

#[async_trait]
impl Model for ChatModel {
    fn name(&self) -> &str {
        &self.name
    }

    async fn reply(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        self.attempt(request, draft).await.map_err(|mut error| {
            if let Some((key, _)) = &self.key {
                error.message = error.message.replace(key, "[key]");
            }
            error
        })
    }
}

fn deadline() -> tokio::time::Instant {
    tokio::time::Instant::now() + NO_PROGRESS
}

async fn in_time<F: Future>(work: F) -> Result<F::Output, ModelError> {
    timeout(NO_PROGRESS, work).await.map_err(|_| stalled())
}

fn stalled() -> ModelError {
    ModelError::transient(format!(
        "the server sent nothing new for {} seconds",
        NO_PROGRESS.as_secs()
    ))
}

fn broken(error: reqwest::Error) -> ModelError {
    ModelError::transient(format!("the connection broke: {}", Error::from(error.without_url())))
}

/// The body, or as much of it as reaches `limit`.
async fn read_text(mut response: Response, limit: usize) -> Result<String, ModelError> {
    in_time(async {
        let mut body = Vec::new();
        while body.len() < limit
            && let Some(bytes) = response.chunk().await.map_err(broken)?
        {
            body.extend(bytes);
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    })
    .await?
}

async fn refusal(response: Response) -> ModelError {
    let status = response.status();
    let wait =
        response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    let body = read_text(response, MAX_ERROR_BYTES).await.unwrap_or_default();
    let words = match serde_json::from_str(&body) {
        Ok(json) => provider_words(&json),
        Err(_) => body,
    };
    let error = failure(status.as_u16(), format!("the server answered {status}: {}", words.trim()));
    error.wait(
        wait.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default(),
    )
}

fn failure(status: u16, message: String) -> ModelError {
    match status {
        408 | 409 | 429 | 500.. => ModelError::transient(message),
        _ => ModelError::permanent(message),
    }
}

/// The message in an error, wherever this provider puts it.
fn provider_words(error: &Value) -> String {
    let places = ["/error/message", "/0/error/message", "/message", "/error", "/detail", ""];
    let words = places.into_iter().find_map(|place| error.pointer(place)?.as_str());
    words.map_or_else(|| error.to_string(), str::to_owned)
}
