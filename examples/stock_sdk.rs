//! A service written with Restate's own SDK, which asks an Outlast agent by RPC. It uses none of
//! Outlast's code, so the same calls work from any of Restate's SDKs.
//!
//! With `outlast serve --restate ...` running:
//!
//! ```sh
//! cargo run --example stock_sdk -- 127.0.0.1:9081
//! curl localhost:9070/deployments --json '{"uri": "http://127.0.0.1:9081"}'
//! curl localhost:8080/Desk/ticket --json '"What is the weather in Oslo?"'
//! ```

use restate_sdk::{context::RequestTarget, prelude::*};
use serde_json::{Value, json};

struct Desk;

#[service]
impl Desk {
    /// Gives each ticket an agent of its own, and returns that agent's answer.
    #[handler]
    async fn ticket(&self, ctx: Context<'_>, question: String) -> Result<String, TerminalError> {
        let agent = format!("ticket-{}", ctx.invocation_id());
        let call = |object, handler, input: Value| {
            ctx.request::<_, Json<Value>>(
                RequestTarget::object(object, &agent, handler),
                Json(input),
            )
            .call()
        };
        call("Agent", "ask", json!({ "message": question })).await?;

        let (mut revision, mut from) = (json!(0), json!(1));
        loop {
            let Json(page) =
                call("AgentSession", "history", json!({ "fromSequence": from })).await?;
            let mut entries =
                page["entries"].as_array().into_iter().flatten().map(|it| &it["entry"]);
            if let Some(answer) = entries.find(|entry| entry["role"] == "assistant") {
                let text = answer["text"].as_str().unwrap_or_default().to_owned();
                return if answer["status"] == "completed" {
                    Ok(text)
                } else {
                    Err(TerminalError::new(text))
                };
            }
            if page["nextSequence"] == from {
                revision = call("Agent", "watch", json!({ "afterRevision": revision })).await?.0["revision"].take();
            }
            from = page["nextSequence"].clone();
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), std::net::AddrParseError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:9081".into()).parse()?;
    HttpServer::new(Endpoint::builder().bind(Desk).build()).listen_and_serve(address).await;
    Ok(())
}
