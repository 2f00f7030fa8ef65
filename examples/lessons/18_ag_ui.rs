//! A session behind AG-UI, for any front end that speaks it. The answer streams, a refund waits for
//! approval as an interrupt, and the tools that the front end offers run there.
//!
//! ```sh
//! cargo run --example lesson -- 18
//! curl -N localhost:3000/ag-ui --json '{"threadId": "ada", "runId": "1",
//!     "messages": [{"id": "m1", "role": "user", "content": "Refund order 7."}]}'
//! curl -N localhost:3000/ag-ui --json '{"threadId": "ada", "runId": "2", "messages": [],
//!     "resume": [{"interruptId": "...", "status": "resolved", "payload": {"approved": true}}]}'
//! ```

use axum::Router;
use outlast::{
    Agent, App, Engine, Result, Tool, ToolContext, ToolError, ag_ui,
    http::{Access, Listener},
    live::Live,
    model::FromEnv,
    session::Session,
    shutdown_signal, variable,
};
use schemars::JsonSchema;
use serde::Deserialize;

const SHOP: Session = Session::new("Shop", "ShopSession");

#[derive(Deserialize, JsonSchema)]
struct Refund {
    order: u32,
}

async fn refund(_: ToolContext, Refund { order }: Refund) -> Result<&'static str, ToolError> {
    println!("Refunded order {order}");
    Ok("Refunded.")
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let address = variable("AG_UI_LISTEN").unwrap_or("127.0.0.1:3000".into()).parse()?;
    let (listener, stop) = (Listener::bind("AG_UI_LISTEN", address)?, shutdown_signal()?);

    let live = Live::new();
    let refund = Tool::new("refund", "Refunds an order.", refund).needs_approval();
    let agent = Agent::builder(FromEnv).tools([refund]).live(&live).build()?;
    let running = SHOP.bind(App::new(()), agent).start(Engine::from_env()?).await?;

    let routes =
        Router::new().route("/ag-ui", ag_ui::endpoint(&live.watch(SHOP, running.client())));
    let _server = listener.serve(Access::new(address, None)?.guard(routes));
    eprintln!("Listening on {address}");
    stop.await;
    running.shutdown().await;
    Ok(())
}
