//! Evals: conversations that any capable model should get right, graded by the shape of the history.
//!
//! The suite runs them on a script, which tests the service. `scripts/evals` runs them on a real
//! model, which tests the prompts too.

mod cases;
mod script;

use std::{env, panic::AssertUnwindSafe, process::Command, time::Duration};

use futures::{FutureExt, future::join_all};
use serde_json::json;

use crate::support::{Backend, addressed::Addressed, process::outlast, world::World};

/// Nothing that could reach beyond the service.
const TOOLS: [&str; 9] = [
    "getWeather",
    "sleep",
    "cancelOperation",
    "searchMemories",
    "readMemories",
    "manageMemory",
    "createSchedule",
    "listSchedules",
    "cancelSchedule",
];

on_both_engines!(on_a_script);

async fn on_a_script(backend: Backend) {
    let policy = |serve: &mut Command| _ = serve.env("GUARDRAIL_MODEL", "openai-compatible:policy");
    let world = World::start_with(backend, &outlast(), policy).await;
    let model = async {
        loop {
            script::reply(world.model.next().await);
        }
    };
    tokio::select! {
        () = grade(&world, "", Duration::from_secs(60)) => {}
        () = model => {}
    }
}

#[tokio::test]
#[ignore = "it spends money: run scripts/evals"]
async fn on_the_model_in_the_environment() {
    env::var("AGENT_MODEL").expect("set AGENT_MODEL to provider:model");
    let inherit = |serve: &mut Command| {
        // The weather stays scripted, and no setting may point the service at one that is in use.
        let weather = "OPEN_METEO_BASE_URL";
        let url =
            serve.get_envs().find(|(name, _)| *name == weather).unwrap().1.unwrap().to_owned();
        let is_for_models = |name: &str| {
            !["OUTLAST_", "RESTATE_", "MCP_", "SANDBOX_"].iter().any(|it| name.starts_with(it))
        };
        serve
            .env_clear()
            .envs(env::vars().filter(|(name, _)| is_for_models(name)))
            .env(weather, url);
    };
    let world = World::start_with(Backend::Sqlite, &outlast(), inherit).await;
    grade(&world, &env::var("CASES").unwrap_or_default(), Duration::from_mins(5)).await;
}

/// Runs the cases whose names hold `filter` side by side, each on a new agent.
async fn grade(world: &World, filter: &str, patience: Duration) {
    let chosen = Vec::from_iter(cases::ALL.iter().filter(|(name, _)| name.contains(filter)));
    assert!(!chosen.is_empty(), "no case has {filter:?} in its name");
    let runs = chosen.iter().map(async |(name, case)| {
        let agent = Addressed::new(world, name);
        let selected = |names: &[&str]| json!({ "mode": "selected", "names": names });
        let tools = json!({ "builtin": selected(&TOOLS), "dynamic": selected(&[]), "mcp": [] });
        agent.call("updateProfile", json!({ "tools": tools })).await;

        let run = AssertUnwindSafe(case(world, &agent)).catch_unwind();
        let failure = match tokio::time::timeout(patience, run).await {
            Ok(Ok(())) => return (true, format!("pass  {name}")),
            Ok(Err(_)) => "see its assertion above",
            Err(_) => "it ran out of time",
        };
        (false, format!("FAIL  {name}: {failure}\n      {}", agent.story().await.join("\n      ")))
    });
    let results = tokio::select! {
        results = join_all(runs) => results,
        never = world.find_every_city() => never,
    };
    results.iter().for_each(|(_, report)| println!("{report}"));
    let passed = results.iter().filter(|(passed, _)| *passed).count();
    println!("{passed} of {} passed", results.len());
    assert_eq!(passed, results.len());
}
