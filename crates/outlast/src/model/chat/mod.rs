//! Streaming Chat Completions, which many hosted providers and all local servers speak.
//!
//! This is where servers are oddest, and where libraries quietly mend tool calls into other ones.

mod request;
mod stream;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use futures::StreamExt;
use outlast_engine::{Result, http};
use reqwest::Url;

use self::stream::Assembler;
use super::{
    Draft, Model, ModelError, Price, Reply, Request,
    providers::Connection,
    transport::{self, Watchdog},
};

/// How the templates of Gemma and Mistral refuse two user messages in a row.
const WANTS_TURNS: [&str; 3] = ["roles must alternate", "Unexpected role", "Expected last role"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Standard,
    DeepSeek,
    OpenRouter,
}

pub(super) struct ChatModel {
    connection: Connection,
    dialect: Dialect,
    url: Url,
    http: reqwest::Client,
    /// Nothing says which template a server uses, until it refuses.
    roles_must_alternate: AtomicBool,
}

impl ChatModel {
    pub fn new(connection: Connection, dialect: Dialect) -> Result<Self> {
        let base = connection.url()?;
        let (url, http) = (http::route(base, ["chat", "completions"]), http::client(base)?);
        Ok(Self { connection, dialect, url, http, roles_must_alternate: false.into() })
    }

    async fn attempt(
        &self,
        request: Request<'_>,
        alternate: bool,
        draft: &Draft,
    ) -> Result<Reply, ModelError> {
        let mut post = self.http.post(self.url.clone()).json(&self.body(request, alternate));
        if let Some(key) = &self.connection.key {
            post = post.bearer_auth(key);
        }
        let post =
            post.build().map_err(|error| ModelError::permanent(error.without_url().to_string()))?;
        let mut watchdog = Watchdog::new(request.options.patience());
        let (headers, body) = watchdog.wait(transport::send(&self.http, post)).await??;

        let mut assembler = Assembler::new(draft);
        if transport::is_json(&headers) {
            let whole = watchdog.wait(body.text(usize::MAX)).await??;
            watchdog.grew_by(assembler.add(&whole)?)?;
            return assembler.finish(self.name());
        }
        let mut events = body.events();
        while !assembler.is_done() {
            match watchdog.wait(events.next()).await.and_then(Option::transpose) {
                Ok(Some(event)) => {
                    watchdog.grew_by(assembler.add(&event.data.unwrap_or_default())?)?
                }
                Err(error) if !assembler.is_whole() => return Err(error),
                // At most the usage is missing.
                _ => break,
            }
        }
        assembler.finish(self.name())
    }
}

#[async_trait]
impl Model for ChatModel {
    fn name(&self) -> &str {
        &self.connection.name
    }

    async fn reply(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        let alternate = self.roles_must_alternate.load(Relaxed);
        let mut reply = self.attempt(request, alternate, draft).await;
        let wants_turns =
            |error: &ModelError| WANTS_TURNS.iter().any(|it| error.to_string().contains(it));
        if !alternate && reply.as_ref().is_err_and(wants_turns) {
            self.roles_must_alternate.store(true, Relaxed);
            reply = self.attempt(request, true, draft).await;
        }
        reply.map_err(|error| error.without(self.connection.key.as_slice()))
    }

    fn price(&self) -> Option<Price> {
        self.connection.listed_price()
    }

    fn context_window(&self) -> Option<u64> {
        self.connection.listed_window()
    }
}
