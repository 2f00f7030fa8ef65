//! What `bench/README.md` asks of each system that it measures.

use std::{env, net::SocketAddr};

use axum::{Json, Router, http::HeaderMap, routing::post};
use base64::{Engine as _, prelude::BASE64_URL_SAFE};
use outlast::{
    Error, Handler, Result, Tool, ToolContext, ToolError,
    http::{Listener, Server},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shake::{Shake128, digest::ExtendableOutput};

pub const RUN: Handler<Question, String> = Handler::new("Bench", "run");
pub const MODEL: &str = "openai-compatible:scripted";
pub const MAX_STEPS: u32 = 201;

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub message: String,
}

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    key: String,
    bytes: usize,
}

async fn lookup(_: ToolContext, Lookup { key, bytes }: Lookup) -> Result<String, ToolError> {
    let mut hash = vec![0; bytes];
    Shake128::digest_xof(key, &mut hash);
    let mut text = BASE64_URL_SAFE.encode(hash);
    text.truncate(bytes);
    Ok(text)
}

/// It is safe to repeat, unless the program was given `--once`.
pub fn tool() -> Tool {
    let tool = Tool::new("lookup", "Looks up a key.", lookup);
    if env::args().any(|argument| argument == "--once") { tool } else { tool.safe_to_repeat() }
}

pub fn is_on_restate() -> Result<bool> {
    match env::args().nth(1).as_deref() {
        Some("restate") => Ok(true),
        Some("embedded") => Ok(false),
        _ => Err(Error::bad_request("the arguments are embedded|restate [--once]")),
    }
}

pub fn required(name: &str) -> Result<String> {
    env::var(name).map_err(|error| Error::from(error).context(name))
}

pub fn address() -> Result<SocketAddr> {
    Ok(SocketAddr::from(([127, 0, 0, 1], required("PORT")?.parse()?)))
}

/// Serves `POST /run`. `answer` is given the question, and any idempotency key.
pub fn serve<F>(
    answer: impl Fn(Question, Option<String>) -> F + Clone + Send + Sync + 'static,
) -> Result<Server>
where
    F: Future<Output = Result<String>> + Send + 'static,
{
    let run = move |headers: HeaderMap, Json(question)| {
        let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
        answer(question, key.map(str::to_owned))
    };
    Ok(Listener::bind("PORT", address()?)?.serve(Router::new().route("/run", post(run))))
}
