//! A hook holds a tool to a limit that the model can neither see nor change. The limit comes with
//! the request, and reaches the hook as the run's data.
//!
//! ```sh
//! cargo run --example lesson -- 13
//! curl localhost:8080/GuardedBooking/ask --json '{"message": "A suite, 3 nights", "dollars": 500}'
//! ```

use std::sync::Mutex;

use outlast::{
    Agent, App, Context, Engine, Handler, Result, Tool, ToolContext, ToolError, TurnContext,
    Verdict, model::FromEnv,
};
use schemars::JsonSchema;
use serde::Deserialize;

const ASK: Handler<Request, String> = Handler::new("GuardedBooking", "ask");

#[derive(Deserialize)]
struct Request {
    message: String,
    dollars: u32,
}

/// What is left to spend. Hooks are replayed in order, so it comes out the same after a crash.
struct Allowance(Mutex<u32>);

#[derive(Deserialize, JsonSchema)]
struct Booking {
    room: Room,
    nights: u8,
}

#[derive(Debug, Deserialize, JsonSchema)]
enum Room {
    Single,
    Suite,
}

async fn within_allowance(cx: TurnContext, booking: Booking) -> Result<Verdict> {
    let rate = match booking.room {
        Room::Single => 90,
        Room::Suite => 400,
    };
    let price = rate * u32::from(booking.nights);
    let mut left = cx.data::<Allowance>()?.0.lock().unwrap();
    if price > *left {
        return Ok(Verdict::reject(format!("${price} is more than the traveller may spend.")));
    }
    *left -= price;
    Ok(Verdict::Allow)
}

async fn book(_: ToolContext, booking: Booking) -> Result<&'static str, ToolError> {
    println!("Booked: {:?}, nights: {}", booking.room, booking.nights);
    Ok("Booked.")
}

async fn ask(ctx: Context, agent: Agent, request: Request) -> Result<String> {
    agent.run(&ctx, request.message).data(Allowance(request.dollars.into())).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let book = Tool::new("book", "Books a hotel room.", book).before(within_allowance);
    let agent = Agent::builder(FromEnv).tools([book]).build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
