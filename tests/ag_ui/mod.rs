//! AG-UI at the service's `/api/ag-ui`, driven by the protocol's own client.

pub mod client;
mod client_tools;
mod errors;

use axum::body::Bytes;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use self::client::{Client, tool, tool_result, user};
use crate::support::{
    Backend, assert_contains,
    outside::{chunk, event},
    world::World,
};

on_both_engines!(a_turn_has_an_approval_a_client_tool_and_a_reconnect);
on!(a_failed_or_steered_attempt_leaves_nothing_behind: sqlite = Sqlite);
on!(a_reconnect_drops_the_half_answer_that_a_crash_has_lost: sqlite = Sqlite);
on!(a_resent_message_starts_one_turn: sqlite = Sqlite);
on!(a_sub_agents_approval_is_an_interrupt: sqlite = Sqlite);
on!(an_interrupted_or_cancelled_turn_ends_its_run: sqlite = Sqlite);

async fn start(backend: Backend) -> (World, Client) {
    let world = World::start(backend).await;
    let client = Client::at(&format!("{}/api/ag-ui", world.api));
    (world, client)
}

struct Reply(UnboundedSender<Bytes>);

impl Reply {
    async fn next(world: &World) -> Self {
        Self(world.model.next().await.stream())
    }

    fn add(&self, field: &str, value: impl Into<Value>) -> &Self {
        self.0.send(event(chunk(json!({ field: value.into() }))).into()).unwrap();
        self
    }

    fn end(&self) {
        self.0.send("data: [DONE]\n\n".into()).unwrap();
    }
}

async fn a_turn_has_an_approval_a_client_tool_and_a_reconnect(backend: Backend) {
    let (mut world, mut client) = start(backend).await;
    let tools = [tool("paint"), tool("getWeather")];
    client.run(json!({ "add": [user("m1", "Paint it")], "tools": tools })).await;
    let request = world.model.next().await;
    assert_eq!(request.body["tools"].to_string().matches("Runs in the page.").count(), 1);
    let reply = Reply(request.stream());
    reply.add("reasoning", "Ask first. ").add("content", "One ");
    client.sees("One").await;
    let function = json!({ "name": "humanApproval", "arguments": r#"{"question":"Red?"}"# });
    reply
        .add("content", "moment. ")
        .add("tool_calls", json!([{ "index": 0, "id": "ok", "function": function }]));
    client.sees(r#""kind":"arguments""#).await;
    reply.end();
    world.model.next().await.say("Too early.");
    let interrupt = client.end().await["outcome"]["interrupts"][0].clone();
    assert_eq!(interrupt["message"], "Red?");
    assert_eq!(client.count("MESSAGES_SNAPSHOT"), 0);

    client.resume(&interrupt, json!({ "decision": "approved" })).await;
    let long = json!({ "colour": "red".repeat(2_000) });
    world.model.next().await.call(&[("p1", "paint", long.clone()), ("p2", "paint", json!({}))]);
    assert_eq!(client.end().await["outcome"]["type"], "success");
    assert!(client.events.last().unwrap()["outcome"]["pendingToolCallIds"][0].is_string());
    assert_contains(client.story().pop().unwrap(), &format!("paint({long})"));
    assert_eq!(world.agent("approvals", json!({})).await, json!([]));

    world.crash_and_restart().await;
    let failed = json!({ "id": "r2", "role": "tool", "toolCallId": "p2", "content": "", "error": "No brush." });
    client.run(json!({ "add": [tool_result("p1", "Painted."), failed] })).await;
    let request = world.model.next().await;
    assert_eq!(request.result("p1"), "Painted.");
    assert_contains(request.result("p2"), "No brush.");
    let reply = Reply(request.stream());
    reply.add("content", "It is");
    client.sees("It is").await;
    assert_eq!(client.count("TOOL_CALL_RESULT"), 0);
    client.abort().await;

    client.run(json!({})).await;
    client.sees("It is").await;
    reply.add("content", " red.").end();
    assert_eq!(client.end().await["result"]["status"], "completed");
    let story = [
        "user: Paint it",
        "reasoning: Ask first.",
        r#"assistant: One moment. humanApproval({"question":"Red?"})"#,
        "tool: It was approved.",
        &format!("assistant: paint({long}) paint({{}})"),
        "tool: Painted.",
        r#"tool: {"status":"failed","error":{"code":"tool_failed","message":"No brush."}}"#,
        "assistant: It is red.",
    ];
    assert_eq!(client.story(), story);

    let followed = client.messages.clone();
    client.run(json!({ "reload": true })).await;
    assert!(client.end().await["outcome"].is_null());
    assert_eq!((client.messages, world.model.count()), (followed, 4));
}

async fn a_failed_or_steered_attempt_leaves_nothing_behind(backend: Backend) {
    let (world, mut client) = start(backend).await;
    client.run(json!({ "add": [user("m1", "Add up")] })).await;
    let reply = Reply::next(&world).await;
    reply.add("reasoning", "Hmm").add("content", "The tot");
    client.sees("The tot").await;
    drop(reply);

    let reply = Reply::next(&world).await;
    reply.add("reasoning", "Again").add("content", "Total: 7");
    client.sees("Total: 7").await;
    reply.end();
    client.end().await;
    assert_eq!(client.story(), ["user: Add up", "reasoning: Again", "assistant: Total: 7"]);

    client.run(json!({ "add": [user("m2", "And tax?")] })).await;
    let reply = Reply::next(&world).await;
    reply.add("content", "8");
    client.sees(r#""delta":"8""#).await;
    world.steer("In words").await;
    world.model.next().await.say("Eight.");
    client.end().await;
    assert_eq!(client.story()[3..], ["user: And tax?", "user: In words", "assistant: Eight."]);

    // The half of an answer that the client has left with is made whole by its next message.
    client.run(json!({ "add": [user("m3", "Why?")] })).await;
    let reply = Reply::next(&world).await;
    reply.add("content", "It is");
    client.sees("It is").await;
    client.abort().await;
    reply.add("content", " the law.").end();
    world.sees("completed: It is the law.").await;
    client.run(json!({ "add": [user("m4", "Thanks")] })).await;
    world.model.next().await.say("Welcome.");
    client.end().await;
    assert_eq!(
        client.story()[7..],
        ["assistant: It is the law.", "user: Thanks", "assistant: Welcome."]
    );
}

async fn a_reconnect_drops_the_half_answer_that_a_crash_has_lost(backend: Backend) {
    let (mut world, mut client) = start(backend).await;
    let pdf = json!({ "type": "data", "mimeType": "application/pdf", "value": "JVBERi0xLjQK" });
    let content =
        json!([{ "type": "text", "text": "Add up" }, { "type": "document", "source": pdf }]);
    client.run(json!({ "add": [{ "id": "m1", "role": "user", "content": content }] })).await;
    let request = world.model.next().await;
    assert_contains(&request.body, "JVBERi0xLjQK");
    let reply = Reply(request.stream());
    reply.add("reasoning", "Hmm").add("content", "The tot");
    client.sees("The tot").await;
    client.abort().await;

    world.crash_and_restart().await;
    client.run(json!({})).await;
    let reply = Reply::next(&world).await;
    reply.add("content", "Total: 7");
    client.sees("Total: 7").await;
    reply.end();
    client.end().await;
    assert_eq!(client.story(), ["user: Add up", "reasoning: ", "assistant: Total: 7"]);
}

async fn a_resent_message_starts_one_turn(backend: Backend) {
    let (world, mut client) = start(backend).await;
    let send = json!({ "reload": true, "add": [user("m1", "Hello")] });
    client.run(send.clone()).await;
    let request = world.model.next().await;
    client.sees("thinking").await;
    client.abort().await;

    client.run(send.clone()).await;
    client.sees("thinking").await;
    request.say("Hi.");
    let first = client.end().await;
    client.run(send).await;
    assert_eq!(client.end().await["result"], first["result"]);
    assert_eq!(client.story(), ["user: Hello", "assistant: Hi."]);
    assert_eq!(world.story().await, ["turn: Hello", "completed: Hi."]);

    // One that is queued is followed to its own answer.
    world.ask("First").await;
    let request = world.model.next().await;
    client.run(json!({ "add": [user("m2", "Second")] })).await;
    crate::support::eventually(async || world.agent("queue", json!({})).await.get(0).map(drop))
        .await;
    request.say("One.");
    world.model.next().await.say("Two.");
    client.end().await;
    assert_eq!(client.story()[2..], ["user: Second", "assistant: One.", "assistant: Two."]);
}

async fn a_sub_agents_approval_is_an_interrupt(backend: Backend) {
    let (world, mut client) = start(backend).await;
    client.run(json!({ "add": [user("m1", "Delegate")] })).await;
    let child = json!({ "name": "Scout", "initialMessage": "Look" });
    world.model.next().await.call(&[("sub", "createSubAgent", child)]);
    world.model.next().await.call(&[("ok", "humanApproval", json!({ "question": "May I?" }))]);
    world.model.next().await.say("Too early.");
    let interrupt = client.end().await["outcome"]["interrupts"][0].clone();
    assert_eq!(interrupt["message"], "May I?");
    assert!(interrupt["metadata"]["agentId"].is_string());

    client.run(json!({ "reload": true })).await;
    assert_eq!(client.end().await["outcome"]["interrupts"], json!([interrupt]));
    client.resume(&interrupt, json!({ "approved": false, "reason": "Not now." })).await;
    let request = world.model.next().await;
    assert_contains(request.last(), "It was not approved. Reason: Not now.");
    request.say("Refused.");
    world.model.next().await.say("The scout may not.");
    client.end().await;
    let story = client.story();
    assert_contains(&story[2], "Refused.");
    assert_eq!(story[3..], ["assistant: The scout may not."]);
}

async fn an_interrupted_or_cancelled_turn_ends_its_run(backend: Backend) {
    let (world, mut client) = start(backend).await;
    client.run(json!({ "add": [user("m1", "Paint")], "tools": [tool("paint")] })).await;
    world.model.next().await.call(&[("p", "paint", json!({}))]);
    assert_eq!(client.end().await["outcome"]["pendingToolCallIds"], json!(["p"]));

    client
        .run(json!({ "add": [user("m2", "Leave it")], "forwardedProps": { "mode": "steer" } }))
        .await;
    let request = world.model.next().await;
    assert_contains(request.result("p"), "outcome_unknown");
    request.call(&[("q", "paint", json!({}))]);
    assert_eq!(client.end().await["outcome"]["pendingToolCallIds"], json!(["q"]));

    client
        .run(json!({ "add": [user("m3", "Stop")], "forwardedProps": { "mode": "interrupt" } }))
        .await;
    world.model.next().await.say("Stopped.");
    assert_eq!(client.end().await["result"]["status"], "interrupted");
    assert_eq!(world.agent("clientToolCalls", json!({})).await, json!([]));

    client.run(json!({ "add": [user("m4", "Again")] })).await;
    let request = world.model.next().await;
    assert!(!request.body["tools"].to_string().contains("paint"));
    let turn = world.agent("status", json!({})).await["turnId"].clone();
    world.client().cancel(&serde_json::from_value(turn.clone()).unwrap()).await.unwrap();
    assert_eq!(client.end().await["result"], json!({ "turnId": turn, "status": "interrupted" }));
}
