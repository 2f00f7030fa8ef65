//! Agents that work with others, or that something other than a person wakes.
//!
//! Restate is slow to start, so a test tells several stories, each about an agent of its own.

mod budgets;
mod calendar;
mod delegating;
mod lists;
mod schedules;
mod stopping;
mod triggers;

use serde_json::{Value, json};

use crate::support::{addressed::Addressed, outside::Request, world::World};

/// A call that creates a sub-agent, which is named as the call is, and gives it a task.
fn spawn<'a>(id: &'a str, task: &str) -> (&'a str, &'static str, Value) {
    (id, "createSubAgent", json!({ "name": id, "initialMessage": task }))
}

fn message<'a>(id: &'a str, child: &Addressed, task: &str) -> (&'a str, &'static str, Value) {
    (id, "messageSubAgent", json!({ "agentId": child.id, "message": task }))
}

fn offers(request: &Request, tool: &str) -> bool {
    request.body["tools"].as_array().into_iter().flatten().any(|it| it["function"]["name"] == tool)
}

fn is_for_summary(request: &Request) -> bool {
    request.body.get("tools").is_none()
}

fn result(request: &Request, call: &str) -> Value {
    serde_json::from_str(request.result(call)).unwrap()
}

/// The next request to the model, whose last message must hold `words`.
async fn asked(world: &World, words: &str) -> Request {
    let [request] = asked_together(world, [words]).await;
    request
}

/// The same for several that come in any order. None is answered until all have come.
async fn asked_together<const N: usize>(world: &World, words: [&str; N]) -> [Request; N] {
    let mut found = [const { None }; N];
    for _ in 0..N {
        let request = world.model.next().await;
        let place = (0..N).find(|&it| found[it].is_none() && request.last().contains(words[it]));
        let place = place.unwrap_or_else(|| panic!("{:?} has none of {words:?}", request.last()));
        found[place] = Some(request);
    }
    found.map(Option::unwrap)
}

/// Awaits `work`, while the model answers each request with `reply`.
async fn playing<T>(
    world: &World,
    mut reply: impl FnMut(Request),
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            output = &mut work => return output,
            request = world.model.next() => reply(request),
        }
    }
}

/// Has `top` start a child, and that a grandchild. Gives those, and the grandchild's first request.
async fn three_generations(world: &World, top: &Addressed) -> ([Addressed; 2], Request) {
    top.ask("Delegate").await;
    asked(world, "Delegate").await.call(&[spawn("child", "Pass it on")]);
    asked(world, "Pass it on").await.call(&[spawn("grandchild", "Do the work")]);
    let working = asked(world, "Do the work").await;
    let child = first_child(top).await;
    let grandchild = first_child(&child).await;
    ([child, grandchild], working)
}

async fn first_child(parent: &Addressed) -> Addressed {
    crate::support::eventually(async || parent.children().await.into_iter().next()).await
}

/// Starts a turn, and fills the queue behind it. Gives that turn's request.
async fn fill_queue(world: &World, agent: &Addressed) -> Request {
    agent.ask("Keep busy").await;
    let busy = asked(world, "Keep busy").await;
    futures::future::join_all((0..32).map(|_| agent.ask("Filler"))).await;
    assert_eq!(agent.post("ask", json!({ "message": "One too many" })).await.0, 429);
    busy
}

/// The `sourceId` of each delivery in the history.
async fn deliveries(agent: &Addressed) -> Vec<String> {
    let all = agent.history().await.into_iter().filter(|entry| entry["type"] == "delivery");
    all.map(|entry| entry["sourceId"].as_str().unwrap().to_owned()).collect()
}
