//! What a request can reach.

use serde_json::{Value, json};

use super::Case;
use crate::{fuzz::by_hand, support::world::World};

/// A path, a body, and words of the answer. `[item, MANY]` is a great many of that item.
#[rustfmt::skip]
const BODIES: &[(&str, &str, &str)] = &[
    ("/Agent/r/initialize", r#"{"name": LONG}"#, "413"),
    ("/Agent/r/ask", r#"{"message": LONG}"#, "413"),
    ("/Agent/r/ask", r#"{"message": "Hi", "model": LONG}"#, "413"),
    ("/Agent/r/ask", r#"{"message": "Hi", "attachments": [{"data": "JVBERi0xLjcg"}, MANY]}"#, "413"),
    ("/Agent/r/ask", r#"{"message": "Hi", "attachments": [{"data": PDF}]}"#, "413"),
    ("/Agent/r/ask", r#"{"message": "Hi", "budget": LONG}"#, "400"),
    ("/Agent/r/status", r#"{"unused": ZEROS}"#, "isLive"),
    ("/api/agent/r/ask", r#"{"unused": ZEROS}"#, "missing field `message`"),
    ("/Agent/r/steer", r#"{"message": LONG}"#, "413"),
    ("/Agent/r/interrupt", r#"{"reason": LONG}"#, "413"),
    ("/Agent/r/resolveApproval", r#"{"approvalId": "a", "decision": "rejected", "reason": LONG}"#, "413"),
    ("/Agent/r/resolveClientTool", r#"{"toolCallId": "a", "outcome": {"status": "succeeded", "result": LONG}}"#, "413"),
    ("/Agent/r/deliver", r#"{"source": LONG, "message": "Hi", "whenBusy": "queue"}"#, "413"),
    ("/Agent/r/deliver", r#"{"source": "s", "sourceId": LONG, "message": "Hi", "whenBusy": "queue"}"#, "413"),
    ("/Agent/r/updateProfile", r#"{"instructions": LONG}"#, "413"),
    ("/Agent/r/updateProfile", r#"{"guardrails": [{"id": "g", "rule": LONG}]}"#, "413"),
    ("/Agent/r/updateProfile", r#"{"guardrails": [{"id": LONG, "rule": "No"}]}"#, "413"),
    ("/Agent/r/updateProfile", r#"{"guardrails": [{"id": "g", "rule": "No"}, MANY]}"#, "400"),
    ("/Agent/r/updateProfile", r#"{"tools": {"builtin": {"mode": "selected", "names": [LONG]}, "dynamic": ALL, "mcp": []}}"#, "413"),
    ("/Agent/r/updateProfile", r#"{"tools": {"builtin": {"mode": "selected", "names": ["a", MANY]}, "dynamic": ALL, "mcp": []}}"#, "400"),
    ("/Agent/r/updateProfile", r#"{"tools": {"builtin": ALL, "dynamic": ALL, "mcp": [{"serverId": LONG, "tools": {"mode": "all"}}]}}"#, "413"),
    ("/Agent/r/updateProfile", r#"{"tools": {"builtin": ALL, "dynamic": ALL, "mcp": [{"serverId": "s", "tools": {"mode": "all"}}, MANY]}}"#, "400"),
    ("/Agent/r/searchMemories", r#"{"query": LONG}"#, "413"),
    ("/Agent/r/readMemories", r#"{"ids": ["mem0", MANY]}"#, "400"),
    ("/Agent/r/createSchedule", r#"{"scheduleId": LONG, "message": "Hi", "whenBusy": "queue", "delaySeconds": 9}"#, "413"),
    ("/Agent/r/createSchedule", r#"{"scheduleId": "s", "message": LONG, "whenBusy": "queue", "delaySeconds": 9}"#, "413"),
    ("/Agent/r/createSchedule", r#"{"scheduleId": "s", "message": "Hi", "whenBusy": "queue", "delaySeconds": 18446744073709551615}"#, "400"),
    ("/Agent/r/createSchedule", r#"{"scheduleId": "s", "message": "Hi", "whenBusy": "queue", "at": "9999-12-01T00:00:00"}"#, "400"),
    ("/AgentSession/r/history", r#"{"limit": 4294967295}"#, "400"),
    ("/Agents/list", r#"{"limit": 4294967295}"#, "400"),
    ("/Trigger/t/subscribe", r#"{"agentId": "r", "message": LONG}"#, "413"),
    ("/Trigger/t/fire", r#"{"payload": LONG}"#, "413"),
    ("/Trigger/t/fire", r#"{"payload": [0, MANY]}"#, "413"),
    ("/Trigger/t/fire", r#"{"id": LONG, "payload": 1}"#, "413"),
    ("/Trigger/t/fire", r#"{"eventType": LONG, "payload": 1}"#, "413"),
    ("/Trigger/KEY/fire", r#"{"payload": 1}"#, "413"),
    ("/Agent/KEY/ask", r#"{"message": "Hi"}"#, "400"),
    ("/api/triggers/t", "LONG", "413"),
    ("/api/ag-ui", r#"{"threadId": LONG, "runId": "r", "messages": []}"#, "413"),
    ("/api/ag-ui", r#"{"threadId": "r", "runId": "r", "messages": [], "resume": [{"interruptId": "i", "status": "cancelled"}, MANY]}"#, "413"),
    ("/api/ag-ui", r#"{"threadId": "r", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}], "tools": [{"name": "t", "description": LONG, "parameters": {}}]}"#, "128 tools"),
];

/// A word in a body, and what stands in its place: a start, a piece so many times, and an end.
const FILLERS: [(&str, &str, &str, usize, &str); 3] = [
    ("LONG", "\"", "x", 2 << 20, "\""),
    ("PDF", "\"JVBERi0xLjcg", "AAAA", 15 << 18, "\""),
    ("ZEROS", "[", "0,", 5 << 20, "0]"),
];

const TAKE_A_BODY: [&str; 4] =
    ["/Agent/r/ask", "/api/agent/r/ask", "/api/triggers/t", "/api/ag-ui"];

fn expand(body: &str) -> String {
    let body = body.replace("ALL", r#"{"mode": "all"}"#);
    let body = match body.split_once(", MANY") {
        Some((before, after)) => {
            let item = format!(",{}", before.rsplit_once('[').unwrap().1);
            [before, &item.repeat((1 << 20) / item.len()), after].concat()
        }
        None => body,
    };
    let (word, start, piece, times, end) =
        FILLERS.into_iter().find(|(word, ..)| body.contains(word)).unwrap_or(("\0", "", "", 0, ""));
    body.replace(word, &[start, &piece.repeat(times), end].concat())
}

pub fn cases(world: &World) -> impl Iterator<Item = Case<'_>> {
    let server = |path: &str| if path.starts_with("/api/") { &world.api } else { &world.ingress };
    let finite = BODIES.iter().map(move |&(path, body, words)| -> Case<'_> {
        let post = async move {
            let (start, body) =
                (format!("POST {}", path.replace("KEY", &"k".repeat(50_000))), expand(body));
            refusal(by_hand::send(server(path), &start, None, (body.len(), body.as_bytes())).await)
        };
        (format!("{path} {body}"), words, Box::pin(post))
    });
    let endless = TAKE_A_BODY.into_iter().map(move |path| -> Case<'_> {
        let post = async move {
            let body = (1 << 50, tokio::io::repeat(b' '));
            refusal(by_hand::send(server(path), &format!("POST {path}"), None, body).await)
        };
        (format!("an endless body to {path}"), "413", Box::pin(post))
    });
    let schedule = |number: u32| {
        let id = number.to_string();
        json!({ "scheduleId": id, "message": "Hi", "whenBusy": "queue", "delaySeconds": 999_999 })
    };
    let repeated = [
        pile_up(world, "queued/ask", "32", |_| json!({ "message": "Hi" })),
        pile_up(world, "waiting/ask", "2560 KiB", |_| json!({ "message": "x".repeat(500_000) })),
        pile_up(world, "scheduled/createSchedule", "32", schedule),
    ];
    finite.chain(endless).chain(repeated)
}

/// The status comes first, unless the answer is a plain error.
fn refusal((status, body): (u16, String)) -> String {
    match serde_json::from_str::<Value>(&body) {
        Ok(error) if error["message"].is_string() => format!("{status} {}", error["message"]),
        _ if status == 200 => body,
        _ => format!("an error that is not JSON: {body}"),
    }
}

/// Calls a handler of a busy agent for as long as it accepts.
fn pile_up<'a>(
    world: &'a World,
    handler: &'static str,
    words: &'static str,
    input: fn(u32) -> Value,
) -> Case<'a> {
    let pile_up = async move {
        let agent = format!("{}/Agent/{}", world.ingress, handler.split_once('/').unwrap().0);
        let post = |handler| crate::support::http().post(format!("{agent}/{handler}"));
        post("ask").json(&json!({ "message": "Think" })).send().await.unwrap();
        let _thinking = world.model.next().await;
        for number in 0.. {
            let (status, answer) = world.post(&format!("/Agent/{handler}"), input(number)).await;
            if status != 200 || answer["accepted"] == false {
                post("erase").send().await.unwrap().error_for_status().unwrap();
                return answer.to_string();
            }
        }
        unreachable!()
    };
    (format!("/Agent/{handler}, again and again"), words, Box::pin(pile_up))
}
