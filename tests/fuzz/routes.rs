//! Requests to both listeners. Each gets an answer, which is never the service's own failure.

use percent_encoding::{CONTROLS, percent_encode};
use serde_json::{Value, json};

use super::{Mutator, assert_has_not_panicked, by_hand, mutators, with_any_answer};
use crate::support::{Backend, in_time, world::World};

/// Good requests, none of which waits for long. `done` is an invocation that has finished.
fn examples(agent: &str, done: &str) -> Vec<(String, Value)> {
    let schedule = |when: Value| {
        let mut spec = json!({ "scheduleId": "s", "message": "Due", "whenBusy": "queue" });
        spec.as_object_mut().unwrap().extend(when.as_object().unwrap().clone());
        spec
    };
    let all = json!({ "mode": "all" });
    let profile = json!({
        "instructions": "Be brief.", "contextWindow": 90_000, "effort": "low",
        "budget": { "steps": 5, "toolCalls": 5, "tokens": 9_000, "seconds": 60, "depth": 1 },
        "tools": { "builtin": all, "mcp": [{ "serverId": "crm", "tools": all }] },
    });
    let (hello, none) = (json!({ "message": "Hi", "budget": { "seconds": 9 } }), Value::Null);
    let awakeable = done.replace("inv_", "sign_") + "_1";
    let examples = [
        ("POST /Agent/@/ask", &hello),
        ("POST /Agent/@/ask/send?delay=PT90S", &hello),
        ("POST /restate/send/Agent/@/ask?delay=1h%2030m", &hello),
        ("POST /restate/call/Agent/@/interrupt", &json!({ "reason": "Stop", "message": "Hi" })),
        ("POST /Agent/@/updateProfile", &profile),
        (
            "POST /Agent/@/createSchedule",
            &schedule(json!({ "delaySeconds": 9_000, "repeatEverySeconds": 9_000 })),
        ),
        (
            "POST /Agent/@/createSchedule",
            &schedule(json!({ "cron": "0 9 29 2 *", "timeZone": "Asia/Tokyo" })),
        ),
        ("POST /Agent/@/createSchedule", &schedule(json!({ "at": "2030-01-31T09:00:00" }))),
        ("POST /Agent/@/withdraw", &json!({ "messageId": 1 })),
        ("POST /Agent/@/readMemories", &json!({ "ids": ["mem0", "mem1"] })),
        ("POST /Agent/@/listFiles", &json!({ "path": "." })),
        ("POST /Agent/@-fork/fork", &json!({ "from": "first", "after": done, "name": "Fork" })),
        ("POST /AgentSession/@/history", &json!({ "fromSequence": 1, "limit": 10 })),
        ("POST /Agents/list", &json!({ "after": "a", "status": "idle", "limit": 10 })),
        ("POST /Trigger/@/subscribe", &json!({ "agentId": agent, "message": "Look" })),
        ("GET /restate/health", &none),
        (&format!("GET /restate/invocation/{done}/attach"), &none),
        (&format!("GET /restate/output/{done}"), &none),
        ("GET /restate/invocation/Agent/@/ask/key/output", &none),
        ("GET /restate/workflow/TaskGate/@/output", &none),
        (&format!("POST /restate/awakeables/{awakeable}/resolve"), &hello),
        ("GET /restate/admin/invocations?limit=5", &none),
        (&format!("PATCH /restate/admin/invocations/{done}/cancel"), &none),
        ("POST /api/agent/@/ask", &hello),
        ("POST /api/agents/list", &json!({ "limit": 10 })),
        ("GET /api/agent/@/file?path=notes.txt", &none),
        ("POST /api/triggers/@?id=7&event=push", &hello),
    ];
    examples.iter().map(|(line, body)| (line.replace('@', agent), (*body).clone())).collect()
}

struct Request {
    is_for_api: bool,
    method: String,
    target: String,
    key: Vec<u8>,
    body: Vec<u8>,
}

impl Request {
    fn mutated(examples: &[(String, Value)], mutator: &mut Mutator) -> Self {
        let (line, mut json) = mutator.pick(examples).clone();
        let (mut method, target) = line.split_once(' ').unwrap();
        let mut segments = Vec::from_iter(target.split('/').skip(1).map(Vec::from));
        let (mut key, mut damages) = (b"key".to_vec(), 0);
        for _ in mutator.times() {
            let at = mutator.below(segments.len());
            match mutator.below(12) {
                0 => method = *mutator.pick(&["GET", "POST", "PATCH", "DELETE"]),
                1 => mutator.bytes(&mut key),
                2 => damages += 1,
                3 => mutator.list(&mut segments),
                4 => {
                    let others = Vec::from_iter(mutator.pick(examples).0.split('/'));
                    segments.insert(at, mutator.pick(&others).as_bytes().into());
                }
                5..8 => segments.get_mut(at).into_iter().for_each(|it| mutator.bytes(it)),
                _ => mutator.json(&mut json),
            }
        }
        let mut body = if json.is_null() { Vec::new() } else { json.to_string().into() };
        (0..damages).for_each(|_| mutator.bytes(&mut body));

        // What HTTP itself forbids never reaches our code.
        const FORBIDDEN: &percent_encoding::AsciiSet =
            &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');
        key.retain(|byte| !byte.is_ascii_control());
        // With the key of a delayed send, a call would rightly wait for it.
        key.extend(mutator.seed.to_string().bytes());
        Self {
            is_for_api: target.starts_with("/api/"),
            method: method.into(),
            target: format!(
                "/{:.60000}",
                percent_encode(&segments.join(&b'/'), FORBIDDEN).to_string()
            ),
            key,
            body,
        }
    }

    async fn send(&self, world: &World) -> (u16, String) {
        let Self { is_for_api, method, target, key, body } = self;
        let server = if *is_for_api { &world.api } else { &world.ingress };
        by_hand::send(server, &format!("{method} {target}"), Some(key), (body.len(), &body[..]))
            .await
    }
}

#[tokio::test]
async fn any_request_succeeds_or_is_told_what_is_wrong_with_it() {
    let world = World::start(Backend::Sqlite).await;
    with_any_answer(&world, async {
        let (_, first) = world.post("/Agent/first/askAndWait", json!({ "message": "Hi" })).await;
        let done = first["turnId"].as_str().unwrap();
        for mut mutator in mutators(400) {
            let examples = examples(&format!("agent-{}", mutator.seed / 50), done);
            let request = Request::mutated(&examples, &mut mutator);
            let (status, answer) = in_time(request.send(&world)).await;
            let names_the_cause =
                serde_json::from_str::<Value>(&answer).is_ok_and(|it| it["message"].is_string());
            let Request { method, target, body, .. } = request;
            assert!(
                status < 300 || (status < 500 && names_the_cause),
                "{method} {target} {}: {status} {answer}",
                String::from_utf8_lossy(&body),
            );
            assert_has_not_panicked(&world);
        }
    })
    .await;
}
