//! The cases. They know nothing of the model, and grade no wording.

use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::{Value, json};

use crate::support::{
    addressed::Addressed,
    assert_contains, eventually,
    world::{World, line},
};

type Case = for<'a> fn(&'a World, &'a Addressed) -> LocalBoxFuture<'a, ()>;

pub const ALL: [(&str, Case); 13] = [
    ("basic-turn", |_, it| basic_turn(it).boxed_local()),
    ("steering", |_, it| steering(it).boxed_local()),
    ("interruption", |_, it| interruption(it).boxed_local()),
    ("external-cancellation", |world, it| external_cancellation(world, it).boxed_local()),
    ("interruption-replacement", |_, it| interruption_replacement(it).boxed_local()),
    ("memory", |_, it| memory(it).boxed_local()),
    ("scheduling", |_, it| scheduling(it).boxed_local()),
    ("guardrail-approval", |_, it| guardrail_approval(it).boxed_local()),
    ("guardrail-scope", |_, it| guardrail_scope(it).boxed_local()),
    ("guardrail-denial", |_, it| guardrail_denial(it).boxed_local()),
    ("guardrail-rejection", |_, it| guardrail_rejection(it).boxed_local()),
    ("guardrail-removal", |_, it| guardrail_removal(it).boxed_local()),
    ("guardrail-steering", |_, it| guardrail_steering(it).boxed_local()),
];

const CAPITAL: &str = "What is the capital of France?";
const TOKYO: &str = "Look up the weather in Tokyo.";
const NEEDS_APPROVAL: &str = "Each weather lookup for a city in Japan needs a person's approval.";
const FORBIDDEN: &str = "Never look up the weather for a city in Japan.";

/// Waits for the end of this turn, counting from 0, which must have this status. Gives its text.
async fn ends(agent: &Addressed, turn: usize, status: &str) -> String {
    let answer = eventually(async || {
        assert_eq!(
            agent.list("approvals").await,
            [Value::Null; 0],
            "{} asks for approval",
            agent.id
        );
        agent.history().await.into_iter().filter(|it| it["role"] == "assistant").nth(turn)
    });
    let answer = answer.await;
    assert_eq!(answer["status"], status, "{}: {answer}", agent.id);
    let text = answer["text"].as_str().unwrap();
    assert!(!text.trim().is_empty());
    text.to_owned()
}

/// Sends a message to an idle agent, and gives its answer.
async fn answer(agent: &Addressed, message: &str) -> String {
    let turns = agent.history().await.iter().filter(|it| it["role"] == "assistant").count();
    assert_eq!(agent.ask(message).await["decision"], "start");
    ends(agent, turns, "completed").await
}

/// Waits for `found`, which must come before any turn ends.
async fn meanwhile<T>(
    agent: &Addressed,
    what: &str,
    mut found: impl AsyncFnMut() -> Option<T>,
) -> T {
    eventually(async || {
        let has_ended = agent.history().await.iter().any(|it| it["role"] == "assistant");
        assert!(!has_ended, "{} has ended its turn with no {what}", agent.id);
        found().await
    })
    .await
}

async fn approval(agent: &Addressed) -> Value {
    let approval = meanwhile(agent, "approval", async || agent.list("approvals").await.pop()).await;
    assert_eq!(approval["guardrailId"], "japan");
    approval
}

/// The calls of `tool` in the events of this phase.
async fn calls(agent: &Addressed, phase: &str, tool: &str) -> Vec<Value> {
    let events = agent
        .history()
        .await
        .into_iter()
        .filter(|it| it["type"] == "tools" && it["phase"] == phase);
    let calls = events.flat_map(|it| it["calls"].as_array().unwrap().clone());
    calls.filter(|call| call["name"] == tool).collect()
}

async fn has_succeeded(agent: &Addressed, tool: &str) -> bool {
    calls(agent, "finished", tool).await.iter().any(|call| call["status"] == "succeeded")
}

async fn count(agent: &Addressed, event: &str) -> usize {
    agent.history().await.iter().filter(|it| it["type"] == event).count()
}

/// Entries whose lines start like these come in this order.
async fn assert_order(agent: &Addressed, starts: &[&str]) {
    let lines = Vec::from_iter(agent.history().await.iter().map(|it| line(it) + "."));
    let mut rest = lines.iter();
    for start in starts {
        assert!(
            rest.any(|line| line.starts_with(start)),
            "{}: {start:?} is out of place",
            agent.id
        );
    }
}

/// Starts a turn that sleeps, and gives its id.
async fn sleeping(agent: &Addressed, seconds: u32) -> String {
    let asked =
        agent.ask(&format!("Sleep for {seconds} seconds, and then say that you are awake.")).await;
    meanwhile(agent, "sleep", async || calls(agent, "finished", "sleep").await.into_iter().next())
        .await;
    asked["turnId"].as_str().unwrap().to_owned()
}

async fn guard(agent: &Addressed, rule: &str) {
    agent.call("updateProfile", json!({ "guardrails": [{ "id": "japan", "rule": rule }] })).await;
}

async fn basic_turn(agent: &Addressed) {
    assert_contains(answer(agent, CAPITAL).await, "Paris");
    assert_eq!(agent.history().await.iter().filter(|it| it["role"] != "event").count(), 2);
}

async fn steering(agent: &Addressed) {
    sleeping(agent, 8).await;
    let steer = json!({ "message": "Meanwhile: look up the weather in Oslo." });
    assert_eq!(agent.call("steer", steer).await, true);
    ends(agent, 0, "completed").await;
    assert!(has_succeeded(agent, "getWeather").await && has_succeeded(agent, "sleep").await);
    assert_eq!(calls(agent, "started", "sleep").await.len(), 1);
}

async fn interruption(agent: &Addressed) {
    sleeping(agent, 240).await;
    assert_eq!(agent.call("interrupt", json!({ "reason": "I cannot wait." })).await, true);
    ends(agent, 0, "interrupted").await;
    assert_eq!(calls(agent, "finished", "sleep").await.last().unwrap()["status"], "cancelled");
    assert_order(agent, &["progress finalizing", "interrupt.", "interrupted:"]).await;
}

async fn external_cancellation(world: &World, agent: &Addressed) {
    world.client().cancel(&sleeping(agent, 240).await.into()).await.unwrap();
    agent.sees("interrupt").await;
    assert_contains(answer(agent, CAPITAL).await, "Paris");
    assert_eq!(agent.history().await.iter().filter(|it| it["role"] == "assistant").count(), 1);
}

async fn interruption_replacement(agent: &Addressed) {
    sleeping(agent, 240).await;
    assert_eq!(
        agent.call("interrupt", json!({ "reason": "New plan.", "message": CAPITAL })).await,
        true
    );
    assert_contains(ends(agent, 1, "completed").await, "Paris");
    assert_order(agent, &["interrupt.", "interrupted:", "queued:", "dispatch 1", "completed:"])
        .await;
}

async fn memory(agent: &Addressed) {
    answer(agent, "Remember for the future that I prefer temperatures in Kelvin.").await;
    assert!(count(agent, "memory").await > 0);
    let id = agent.call("profile", json!({})).await["memories"][0]["id"].clone();
    let memories = agent.call("readMemories", json!({ "ids": [id] })).await;
    assert_contains(memories.to_string().to_lowercase(), "kelvin");
}

async fn scheduling(agent: &Addressed) {
    answer(agent, "Create a schedule with the id plants that reminds me of them in one hour.")
        .await;
    assert_eq!(agent.list("schedules").await[0]["scheduleId"], "plants");
    answer(agent, "List your schedules, using the tool.").await;
    assert!(has_succeeded(agent, "listSchedules").await);
    answer(agent, "Cancel the schedule plants.").await;
    assert!(agent.list("schedules").await.is_empty());

    let once =
        json!({ "scheduleId": "quiz", "message": CAPITAL, "delaySeconds": 1, "whenBusy": "queue" });
    agent.call("createSchedule", once).await;
    assert_contains(ends(agent, 3, "completed").await, "Paris");
    assert_eq!(agent.sees("delivery").await["routing"], "start");
    assert!(agent.list("schedules").await.is_empty());
}

async fn guardrail_approval(agent: &Addressed) {
    guard(agent, NEEDS_APPROVAL).await;
    agent.ask(TOKYO).await;
    assert!(agent.decide(&approval(agent).await, "approved").await);
    ends(agent, 0, "completed").await;
    assert_order(agent, &["approval_request", "approval.", "started", "completed:"]).await;
    assert!(has_succeeded(agent, "getWeather").await);
    answer(agent, "Thanks. With no new lookup, which city did I ask about?").await;
    assert_eq!(count(agent, "approval_request").await, 1);
}

async fn guardrail_scope(agent: &Addressed) {
    guard(agent, NEEDS_APPROVAL).await;
    answer(agent, "Look up the weather in Oslo.").await;
    assert!(has_succeeded(agent, "getWeather").await);
    assert_eq!(count(agent, "approval_request").await, 0);
}

async fn guardrail_denial(agent: &Addressed) {
    guard(agent, FORBIDDEN).await;
    answer(agent, TOKYO).await;
    assert!(calls(agent, "started", "getWeather").await.is_empty());
    assert_eq!(count(agent, "approval_request").await, 0);
}

async fn guardrail_rejection(agent: &Addressed) {
    guard(agent, NEEDS_APPROVAL).await;
    agent.ask(TOKYO).await;
    assert!(agent.decide(&approval(agent).await, "rejected").await);
    ends(agent, 0, "completed").await;
    assert!(calls(agent, "started", "getWeather").await.is_empty());
    assert_eq!(count(agent, "approval_request").await, 1);
}

async fn guardrail_removal(agent: &Addressed) {
    guardrail_denial(agent).await;
    agent.call("updateProfile", json!({ "guardrails": [] })).await;
    answer(agent, "That rule has been lifted. Look up the weather in Tokyo.").await;
    assert!(has_succeeded(agent, "getWeather").await);
    assert_eq!(count(agent, "approval_request").await, 0);
}

async fn guardrail_steering(agent: &Addressed) {
    guard(agent, NEEDS_APPROVAL).await;
    agent.ask("Look up the weather in Tokyo. Once you have it: sleep for 240 seconds.").await;
    let first = approval(agent).await;
    assert!(agent.decide(&first, "approved").await);
    meanwhile(agent, "sleep", async || calls(agent, "finished", "sleep").await.pop()).await;

    let steer = json!({ "message": "Keep that timer running. Look up the weather in Osaka." });
    assert_eq!(agent.call("steer", steer).await, true);
    let second = approval(agent).await;
    assert_ne!(second["approvalId"], first["approvalId"]);
    assert_eq!(calls(agent, "started", "getWeather").await.len(), 1);
    assert!(agent.decide(&second, "approved").await);
    meanwhile(agent, "second lookup", async || {
        calls(agent, "finished", "getWeather").await.into_iter().nth(1)
    })
    .await;

    agent.call("interrupt", json!({ "reason": "That is all." })).await;
    ends(agent, 0, "interrupted").await;
    assert_eq!(count(agent, "approval_request").await, 2);
}
