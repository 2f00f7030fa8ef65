//! One budget for a turn and all the tasks under it.

use std::{cell::Cell, fs, process::Command};

use serde_json::{Value, json};

use super::{is_for_summary, offers, playing, spawn};
use crate::support::{
    Backend, addressed::Addressed, outside::Request, process::outlast, world::World,
};

on_both_engines!(a_tree_keeps_to_one_budget);

/// Each reply has 3 tokens of output, and so costs three cents.
const PRICES: &str = "[prices.\"openai-compatible:scripted\"]\ninput = 0\noutput = 10000\n";

async fn a_tree_keeps_to_one_budget(backend: Backend) {
    let priced = |serve: &mut Command| {
        fs::write(serve.get_current_dir().unwrap().join("outlast.toml"), PRICES).unwrap();
    };
    let world = World::start_with(backend, &outlast(), priced).await;
    what_a_task_leaves_goes_to_the_next(&world).await;

    let (outcome, steps, _) = spawn_for_ever(&world, json!({ "steps": 24 })).await;
    assert_eq!([&outcome["status"], &outcome["cause"]], ["stopped", "step_limit"]);
    assert_eq!((steps, &outcome["totalSteps"]), (24, &json!(24)));

    let (outcome, _, replies) = spawn_for_ever(&world, json!({ "tokens": 130 })).await;
    assert_eq!(
        [&outcome["cause"], &outcome["usage"]["input"]],
        [&json!("token_limit"), &json!(10 * replies)]
    );
    assert_overshoot_is_bounded(&world, "tokens", replies, 10).await;

    let (outcome, _, replies) = spawn_for_ever(&world, json!({ "dollars": 0.3 })).await;
    assert_eq!(outcome["cause"], "cost_limit");
    assert!((outcome["usage"]["cost"].as_f64().unwrap() - 0.03 * replies as f64).abs() < 1e-9);
    assert_overshoot_is_bounded(&world, "dollars", replies, 10).await;
}

fn idle_call(request: Request) {
    request.call(&[("", "searchMemories", json!({ "query": "anything" }))]);
}

async fn what_a_task_leaves_goes_to_the_next(world: &World) {
    let greedy_steps = Cell::new(0);
    let reply = |request: Request| {
        let is_task =
            |task: &str| request.body.to_string().contains(&format!(r"created you]\n{task}"));
        if is_for_summary(&request) || is_task("Be quick") {
            request.say("Little.");
        } else if is_task("Use it all") {
            greedy_steps.update(|steps| steps + 1);
            idle_call(request);
        } else if request.last() == "Go" {
            request.call(&[spawn("quick", "Be quick")]);
        } else if request.last().contains("step_limit") {
            request.say("Both have reported.");
        } else {
            request.call(&[spawn("greedy", "Use it all")]);
        }
    };
    let (lead, ask) =
        (Addressed::new(world, "lead"), json!({ "message": "Go", "budget": { "steps": 10 } }));
    let outcome = playing(world, reply, lead.call("askAndWait", ask)).await;

    // The first was granted 8 and used 1. Of the 7 that were then left, the parent kept one back.
    assert_eq!(greedy_steps.get(), 6);
    assert_eq!(outcome["response"], "Both have reported.");
    assert_eq!(outcome["totalSteps"], 10);
}

/// Every agent that can starts three more, at each step. Gives the outcome, and the number of steps
/// and of all replies. The top agent is named after the limit.
async fn spawn_for_ever(world: &World, budget: Value) -> (Value, u64, u64) {
    let top = Addressed::new(world, budget.as_object().unwrap().keys().next().unwrap());
    let (mut steps, before) = (0, world.model.count());
    let reply = |request: Request| {
        steps += u64::from(!is_for_summary(&request));
        if is_for_summary(&request) {
            request.say("Out of budget.");
        } else if offers(&request, "createSubAgent") {
            request.call(&["a", "b", "c"].map(|id| spawn(id, "Multiply")));
        } else {
            idle_call(request);
        }
    };
    let ask = json!({ "message": "Multiply", "budget": budget });
    let outcome = playing(world, reply, top.call("askAndWait", ask)).await;
    (outcome, steps, (world.model.count() - before) as u64)
}

/// By no more than one reply for each agent that could run at once, at the bottom of the tree.
async fn assert_overshoot_is_bounded(world: &World, top: &str, replies: u64, affordable: u64) {
    let (mut unvisited, mut leaves) = (vec![Addressed::new(world, top)], 0);
    while let Some(agent) = unvisited.pop() {
        assert!(agent.call("status", json!({})).await["turnId"].is_null());
        let children = agent.children().await;
        leaves += u64::from(children.is_empty());
        unvisited.extend(children);
    }
    assert!(
        (affordable..=affordable + leaves).contains(&replies),
        "{replies} replies, {leaves} leaves"
    );
}
