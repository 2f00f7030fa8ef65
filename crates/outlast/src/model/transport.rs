//! The HTTP under every provider: refusals, limits, deadlines, and keeping connections for reuse.

#![expect(clippy::disallowed_methods, reason = "a model is called inside a step")]

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use outlast_engine::Error;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout, timeout_at};

use super::ModelError;

/// Each token comes wrapped in a few hundred bytes.
const MAX_STREAM_BYTES: usize = 128 << 20;
/// What is held before any of it can be read: one event, or all of a body that is not streamed.
const MAX_UNREAD_BYTES: usize = 32 << 20;
/// Once it is parsed, a JSON value of two bytes can take hundreds.
const MAX_VALUES_IN_EVENT: usize = 250_000;
/// Of calls, or of Anthropic's blocks. It is several times what the loop takes.
pub(super) const MAX_PARTS: usize = 4_096;
pub(super) const MAX_ERROR_BYTES: usize = 64 << 10;
/// Several times what the longest output limits allow.
const MAX_REPLY_BYTES: usize = 4 << 20;
const DRAIN: Duration = Duration::from_millis(100);

/// Sends a request. Any answer but a success is an error, in the provider's words.
pub(super) async fn send(
    http: &reqwest::Client,
    request: reqwest::Request,
) -> Result<(HeaderMap, Body), ModelError> {
    let origin = request.url().origin().ascii_serialization();
    let mut response = http.execute(request).await.map_err(|error| {
        ModelError::transient(format!(
            "no answer from {origin}: {}",
            Error::from(error.without_url())
        ))
    })?;
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let body =
        Body { rest: Some(response.bytes_stream().boxed()), received: 0, unread: Arc::default() };
    if status.is_success() {
        return Ok((headers, body));
    }
    let retry_after = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let words = body.text(MAX_ERROR_BYTES).await.unwrap_or_default();
    Err(ModelError::from_provider(Some(status.as_u16()), &words).wait(asked_wait(retry_after)))
}

/// Reads a `Retry-After` header, which is in seconds or is a date.
pub(crate) fn asked_wait(header: Option<&str>) -> Duration {
    let Some(text) = header else { return Duration::ZERO };
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    seconds.or_else(until_date).unwrap_or_default()
}

/// Some servers ignore `stream`, and some report errors with status 200.
pub(super) fn is_json(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
}

pub(super) struct Body {
    rest: Option<BoxStream<'static, reqwest::Result<Bytes>>>,
    received: usize,
    unread: Arc<AtomicUsize>,
}

impl Body {
    /// Its server-sent events. Bytes that are not UTF-8 are an error, and an event cut short is dropped.
    pub fn events(self) -> impl Stream<Item = Result<Sse, ModelError>> + Unpin {
        let unread = self.unread.clone();
        SseByteStream::new(self).map(move |event| {
            unread.store(0, Relaxed);
            let event = event.map_err(|error| {
                let ours =
                    std::error::Error::source(&error).and_then(|it| it.downcast_ref()).cloned();
                ours.unwrap_or_else(|| ModelError::transient(Error::from(error).message()))
            })?;
            let data = event.data.as_deref().unwrap_or("");
            check_values(data).and_then(|()| check_block_index(data)).map(|()| event)
        })
    }

    /// All of it, or as much as reaches `limit`.
    pub async fn text(mut self, limit: usize) -> Result<String, ModelError> {
        let mut text = Vec::new();
        while text.len() < limit
            && let Some(bytes) = self.next().await
        {
            text.extend_from_slice(&bytes?);
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

impl Stream for Body {
    type Item = Result<Bytes, ModelError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let last = match ready!(rest.poll_next_unpin(cx)) {
            Some(Ok(bytes)) => {
                self.received += bytes.len();
                let unread = self.unread.fetch_add(bytes.len(), Relaxed);
                if self.received <= MAX_STREAM_BYTES && unread <= MAX_UNREAD_BYTES {
                    return Poll::Ready(Some(Ok(bytes)));
                }
                Some(too_long())
            }
            Some(Err(error)) => Some(ModelError::transient(format!(
                "the connection broke: {}",
                Error::from(error.without_url())
            ))),
            None => None,
        };
        self.rest = None;
        Poll::Ready(last.map(Err))
    }
}

impl Drop for Body {
    /// Readers stop at the last event, but a connection is reused only if its body is read to the end.
    fn drop(&mut self) {
        let Some(mut rest) = self.rest.take() else { return };
        if let (None | Some(Some(_)), Ok(runtime)) =
            (rest.next().now_or_never(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async { timeout(DRAIN, rest.count()).await });
        }
    }
}

/// Fails an attempt that has stopped getting anywhere, or goes on for too long. Pings keep a
/// connection alive, but are not progress.
pub(super) struct Watchdog {
    patience: Duration,
    deadline: Instant,
    reply_bytes: usize,
}

impl Watchdog {
    pub fn new(patience: Duration) -> Self {
        let patience = patience.min(Duration::from_hours(24));
        Self { patience, deadline: Instant::now() + patience, reply_bytes: 0 }
    }

    pub async fn wait<F: Future>(&self, work: F) -> Result<F::Output, ModelError> {
        let stalled = |_| {
            ModelError::transient(format!("the server sent nothing new for {:?}", self.patience))
        };
        timeout_at(self.deadline, work).await.map_err(stalled)
    }

    pub fn grew_by(&mut self, bytes: usize) -> Result<(), ModelError> {
        if bytes > 0 {
            self.deadline = Instant::now() + self.patience;
            self.reply_bytes += bytes;
        }
        if self.reply_bytes > MAX_REPLY_BYTES { Err(too_long()) } else { Ok(()) }
    }
}

/// Refuses JSON that would take too much memory to parse.
pub(super) fn check_values(json: &str) -> Result<(), ModelError> {
    if json.len() <= MAX_VALUES_IN_EVENT {
        return Ok(());
    }
    let (mut values, mut is_in_string, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES_IN_EVENT { Err(too_long()) } else { Ok(()) }
}

/// Rig makes room for as many of Anthropic's blocks as an index implies, which can end the process.
fn check_block_index(json: &str) -> Result<(), ModelError> {
    let index = || {
        let index = &serde_json::from_str::<serde_json::Value>(json).ok()?["index"];
        // It takes a float, or a number in a string, too.
        index.as_f64().or_else(|| index.as_str()?.trim().parse().ok())
    };
    match json.contains("content_block_").then(index).flatten() {
        Some(index) if index >= MAX_PARTS as f64 => Err(too_many_parts()),
        _ => Ok(()),
    }
}

pub(super) fn too_many_parts() -> ModelError {
    ModelError::permanent(format!("the reply has more than {MAX_PARTS} parts"))
}

fn too_long() -> ModelError {
    ModelError::permanent(format!("the reply is longer than {} MiB", MAX_REPLY_BYTES >> 20))
}
