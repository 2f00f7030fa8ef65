//! The agent library, through its public API and its own testing kit.

mod approvals;
mod budgets;
mod compaction;
mod controls;
mod conversations;
mod delegation;
mod edges;
mod engines;
mod hooks;
mod programs;
mod search;
mod services;
mod skills;
mod tools;

use std::time::Duration;

use outlast::{
    Agent, AgentBuilder, App, Context, Handler, Outcome, ProgressEvent, Result, Tool,
    model::{Reply, ToolCall},
    testing::{Script, World},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::Effects;

const RUN: Handler<(), Value> = Handler::new("Test", "run");
const MINUTE: Duration = Duration::from_mins(1);

#[derive(Serialize, Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Amount {
    #[schemars(range(max = 1000))]
    amount: u32,
}

fn agent(model: &Script) -> AgentBuilder {
    Agent::builder(model.clone())
}

/// Notes each amount that it is run with.
fn pay(effects: &Effects) -> Tool {
    let effects = effects.clone();
    Tool::new("pay", "Pays.", move |_, Amount { amount }| {
        effects.add(amount);
        std::future::ready(Ok(format!("Paid {amount}.")))
    })
}

/// Takes `amount` minutes.
fn slow(name: &str) -> Tool {
    Tool::new(name, "Takes a while.", async |_, Amount { amount }| {
        tokio::time::sleep(MINUTE * amount).await;
        Ok(format!("Took {amount}."))
    })
}

fn amount(amount: u32) -> Value {
    json!({ "amount": amount })
}

fn calling(name: &str, arguments: Value) -> Reply {
    Reply::calls([ToolCall {
        id: String::new(),
        name: name.into(),
        arguments: arguments.to_string(),
    }])
}

/// The status and code of a result that is not a success.
fn code(result: &str) -> String {
    let result: Value =
        serde_json::from_str(result).unwrap_or_else(|_| panic!("it succeeded: {result}"));
    format!("{} {}", result["status"].as_str().unwrap(), result["code"].as_str().unwrap_or(""))
        .trim()
        .into()
}

/// A world whose one handler is `code`.
async fn handler<O: Serialize, F>(
    agent: AgentBuilder,
    code: impl Fn(Context, Agent) -> F + Clone + Send + Sync + 'static,
) -> World
where
    F: Future<Output = Result<O>> + Send + 'static,
{
    let agent = agent.build().unwrap();
    World::of(move || {
        let code = code.clone();
        App::new(agent.clone()).bind(RUN, move |ctx, agent, ()| {
            let output = code(ctx, agent);
            async { Ok(json!(output.await?)) }
        })
    })
    .await
}

/// One run in a handler, from start to end.
async fn run(agent: AgentBuilder) -> Result<Outcome> {
    let mut world = handler(agent, |ctx, agent| agent.run(&ctx, "Go")).await;
    Ok(serde_json::from_value(world.call(RUN, &()).await?)?)
}

async fn answer(agent: AgentBuilder) -> String {
    run(agent).await.unwrap().into_text().unwrap()
}

/// Notes each event as JSON, once however often it is replayed.
fn listening(agent: AgentBuilder, events: &Effects) -> AgentBuilder {
    let events = events.clone();
    agent.on_progress(move |ctx, event: ProgressEvent| events.step(&ctx, json!(event)))
}

fn types(events: &Effects) -> Vec<String> {
    let kind = |event: String| {
        serde_json::from_str::<Value>(&event).unwrap()["type"].as_str().unwrap().into()
    };
    events.all().into_iter().map(kind).collect()
}

#[track_caller]
fn refusal(agent: AgentBuilder) -> String {
    agent.build().err().expect("it was built").to_string()
}
