//! Five thousand tools, and none of them in the context. A deferred tool is offered only once the
//! model has found it with `searchTools`.
//!
//! ```sh
//! cargo run --example lesson -- 21
//! curl localhost:8080/Building/ask --json '"How warm is it in room 417?"'
//! ```

use outlast::{Agent, App, Context, Engine, Handler, Result, Tool, model::FromEnv};

const ASK: Handler<String, String> = Handler::new("Building", "ask");

const SENSORS: [(&str, &str, &str); 5] = [
    ("Temperature", "How warm it is", "21°C"),
    ("Humidity", "How damp the air is", "40%"),
    ("Occupancy", "How many people there are", "3"),
    ("Light", "How bright it is", "300 lux"),
    ("Noise", "How loud it is", "35 dB"),
];

fn sensors(room: u32) -> [Tool; 5] {
    SENSORS.map(|(name, meaning, reading)| {
        let read = move |_, ()| async move { Ok(reading) };
        Tool::new(format!("read{name}_{room}"), format!("{meaning} in room {room}."), read)
            .safe_to_repeat()
            .deferred()
    })
}

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv).tools((1..=1_000).flat_map(sensors)).build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
