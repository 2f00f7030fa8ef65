//! The HTTP under every provider: refusals, limits, deadlines, and keeping connections for reuse.

#![expect(clippy::disallowed_methods, reason = "a model is called inside a step")]

use std::{
    pin::Pin,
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
    let body = Body { rest: Some(response.bytes_stream().boxed()), received: 0 };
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
}

impl Body {
    /// Its server-sent events. Bytes that are not UTF-8 are an error, and an event cut short is dropped.
    pub fn events(self) -> impl Stream<Item = Result<Sse, ModelError>> + Unpin {
        SseByteStream::new(self)
            .map(|event| event.map_err(|error| ModelError::transient(Error::from(error).message())))
    }

    /// All of it, or as much as reaches `limit`.
    pub async fn text(mut self, limit: usize) -> Result<String, ModelError> {
        let mut text = Vec::new();
        while text.len() < limit
            && let Some(bytes) = self.next().await
        {
            text.extend(bytes?);
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

impl Stream for Body {
    type Item = Result<Bytes, ModelError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let last = match ready!(rest.poll_next_unpin(cx)) {
            Some(Ok(bytes)) if self.received + bytes.len() <= MAX_STREAM_BYTES => {
                self.received += bytes.len();
                return Poll::Ready(Some(Ok(bytes)));
            }
            Some(Ok(_)) => Some(too_long()),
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

fn too_long() -> ModelError {
    ModelError::permanent(format!("the reply is longer than {} MiB", MAX_REPLY_BYTES >> 20))
}
