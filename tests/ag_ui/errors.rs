//! Each way in which a request or a run can fail.

use serde_json::{Value, json};

use super::client::{tool, user};
use crate::support::{Backend, assert_contains, eventually, http, world::World};

on!(each_failure_has_its_code: sqlite = Sqlite);

async fn post(world: &World, mut fields: Value) -> reqwest::Response {
    for (name, value) in [("threadId", json!("a")), ("runId", json!("r")), ("messages", json!([]))]
    {
        fields.as_object_mut().unwrap().entry(name).or_insert(value);
    }
    http().post(format!("{}/api/ag-ui", world.api)).json(&fields).send().await.unwrap()
}

async fn last_event(response: reqwest::Response) -> Value {
    assert_eq!(response.headers()["cache-control"], "private, no-store");
    let body = response.text().await.unwrap();
    let events = body.lines().filter_map(|line| line.strip_prefix("data: "));
    let mut events = Vec::<Value>::from_iter(events.map(|it| serde_json::from_str(it).unwrap()));
    assert_eq!(events[0], json!({ "type": "RUN_STARTED", "threadId": "a", "runId": "r" }));
    events.pop().unwrap()
}

async fn each_failure_has_its_code(backend: Backend) {
    let world = World::start(backend).await;
    for (fields, cause) in [
        (json!({ "threadId": " " }), "threadId"),
        (json!({ "messages": [{ "id": "m", "role": "wizard" }] }), "messages[0].role"),
        (json!({ "resume": [{ "interruptId": "i", "status": "maybe" }] }), "resume[0].status"),
    ] {
        let response = post(&world, fields).await;
        assert_eq!(response.status(), 400);
        assert_contains(response.text().await.unwrap(), cause);
    }

    let answer = |status, payload| json!({ "resume": [{ "interruptId": "i", "status": status, "payload": payload }] });
    let in_mode =
        |mode| json!({ "messages": [user(mode, "Hi")], "forwardedProps": { "mode": mode } });
    let offering = |id, tools: Vec<Value>| json!({ "messages": [user(id, "Hi")], "tools": tools });
    let linked = json!([{ "type": "text", "text": "Hi" }, { "type": "image", "source": { "type": "url", "value": "cat.png" } }]);
    for (fields, code) in [
        (json!({ "messages": [user("m", " ")] }), "empty_message"),
        (
            json!({ "messages": [{ "id": "m", "role": "user", "content": linked }] }),
            "unsupported_content",
        ),
        (in_mode("shout"), "invalid_mode"),
        (in_mode("interrupt"), "not_running"),
        (answer("resolved", json!({ "approved": "yes" })), "invalid_answer"),
        (answer("resolved", json!({ "approved": true, "decision": "rejected" })), "invalid_answer"),
        (answer("resolved", json!({ "approved": true })), "unknown_interrupt"),
        (offering("name", vec![tool("no spaces")]), "http_400"),
        (offering("twins", vec![tool("a"), tool("a")]), "http_400"),
        (offering("many", (0..129).map(|n| tool(&format!("t{n}"))).collect()), "http_413"),
    ] {
        assert_eq!(last_event(post(&world, fields).await).await["code"], code);
    }
    assert_eq!(
        last_event(post(&world, answer("cancelled", json!({}))).await).await["type"],
        "RUN_FINISHED"
    );
    assert!(world.history().await.is_empty());

    let failing = post(&world, offering("first", vec![tool("paint")])).await;
    world.model.next().await.call(&[("p", "paint", json!({}))]);
    assert_eq!(
        last_event(failing).await["outcome"],
        json!({ "type": "success" }),
        "it named no version"
    );
    let result = json!({ "id": "r", "role": "tool", "toolCallId": "p", "content": "Done." });
    let failing = post(&world, json!({ "messages": [result] })).await;
    let request = world.model.next().await;

    let queued = post(&world, json!({ "messages": [user("second", "Hi")] })).await;
    let waiting = eventually(async || world.agent("queue", json!({})).await.get(0).cloned()).await;
    world.agent("withdraw", json!({ "messageId": waiting["messageId"] })).await;
    request.refuse(401, "Wrong key.");
    let failure = last_event(failing).await;
    assert_eq!(failure["code"], "turn_failed");
    assert_contains(&failure["message"], "Wrong key.");
    assert_eq!(last_event(queued).await["code"], "message_withdrawn");
}
