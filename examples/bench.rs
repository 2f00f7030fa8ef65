//! The agent that the benchmark drives: `bench embedded` or `bench restate`, and then `--once` to
//! make its tool at-most-once. It uses the public API, with default durability and streaming.
//!
//! It reads `MODEL_URL`, `PORT`, `DATA_DIR` and, on Restate, `RESTATE_INGRESS_URL`.

use std::{env, net::SocketAddr};

use axum::{Json, Router, extract::State, http::HeaderMap, routing::post};
use base64::{Engine as _, prelude::BASE64_URL_SAFE};
use outlast::{
    Agent, App, Client, Context, Embedded, Error, Handler, Restate, Result, Target, Tool,
    ToolContext, ToolError, http::Listener, model::ProviderModel, shutdown_signal,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shake::{Shake128, digest::ExtendableOutput};

const RUN: Handler<Question, String> = Handler::new("Bench", "run");

#[derive(Serialize, Deserialize)]
struct Question {
    message: String,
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

async fn run(ctx: Context, agent: Agent, question: Question) -> Result<String> {
    agent.run(&ctx, question.message).text().await
}

async fn post_run(
    State(client): State<Client>,
    headers: HeaderMap,
    Json(question): Json<Question>,
) -> Result<String> {
    let mut target = Target::from(RUN);
    if let Some(key) = headers.get("idempotency-key") {
        target = target.idempotency_key(key.to_str()?);
    }
    client.call(target, &question).await
}

fn required(name: &str) -> Result<String> {
    env::var(name).map_err(|error| Error::from(error).context(name))
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut tool = Tool::new("lookup", "Looks up a key.", lookup);
    if !env::args().any(|argument| argument == "--once") {
        tool = tool.safe_to_repeat();
    }
    let model = ProviderModel::new("openai-compatible:scripted").base_url(required("MODEL_URL")?);
    // The scripted model has no window, and the contract has every request hold the whole turn.
    let agent =
        Agent::builder(model).tools([tool]).max_steps(201).without_previews().without_compaction();
    let app = App::new(agent.build()?).bind(RUN, run);
    let address = SocketAddr::from(([127, 0, 0, 1], required("PORT")?.parse()?));

    match env::args().nth(1).as_deref() {
        Some("restate") => {
            app.serve(Restate::new(required("RESTATE_INGRESS_URL")?).endpoint(address)).await
        }
        Some("embedded") => {
            let signal = shutdown_signal()?;
            let running = app.start(Embedded::new(required("DATA_DIR")?)).await?;
            let routes = Router::new().route("/run", post(post_run)).with_state(running.client());
            let _server = Listener::bind("PORT", address)?.serve(routes);
            signal.await;
            running.shutdown().await;
            Ok(())
        }
        _ => Err(Error::bad_request("usage: bench embedded|restate [--once]")),
    }
}
