//! Handlers that offer themselves as tools, with a label. The agent looks for them at each turn. On
//! Restate it finds those of every service, in any language, and needs `RESTATE_ADMIN_URL`.
//!
//! ```sh
//! cargo run --example lesson -- 28
//! curl localhost:8080/Concierge/ask --json '"Reserve the room Atlas for Ada."'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, KeyedHandler, Result, discovery::Discovery,
    model::FromEnv,
};

const ASK: Handler<String, String> = Handler::new("Concierge", "ask");

const RESERVE: KeyedHandler<String, String> = Handler::exclusive("Room", "reserve")
    .describe("Reserves a meeting room. The input is the name of the person.")
    .metadata(&[("restate.dev/agent", "reserveRoom")])
    .with_schemas();

/// With no label, it is no tool.
const RELEASE: KeyedHandler<(), ()> = Handler::exclusive("Room", "release");

async fn reserve(ctx: Context, _: Agent, person: String) -> Result<String> {
    let holder = ctx.get("holder").await?.unwrap_or(person);
    ctx.set("holder", &holder);
    Ok(format!("{} is held by {holder}.", ctx.key()))
}

async fn release(ctx: Context, _: Agent, _: ()) -> Result<()> {
    ctx.clear("holder");
    Ok(())
}

async fn ask(ctx: Context, agent: Agent, request: String) -> Result<String> {
    agent.run(&ctx, request).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let rooms = Discovery::only(|handler| handler.service == "Room");
    let agent = Agent::builder(FromEnv).discover(rooms).build()?;
    let app = App::new(agent).bind(ASK, ask).bind(RESERVE, reserve).bind(RELEASE, release);
    app.serve(Engine::from_env()?).await
}
