//! What a tool, a program or a file in the sandbox can reach.

use serde_json::{Value, json};

use super::{
    Case,
    replies::{filler, flood},
};
use crate::support::world::World;

/// In order, since the first makes the file for some of the others. That has no blocks on disk.
fn calls() -> Vec<(&'static str, Value, &'static str)> {
    let long = "x".repeat(1 << 20);
    let command = |command: &str, words| ("executeCommand", json!({ "command": command }), words);
    let program = |body: &str, words| {
        ("executeProgram", json!({ "source": format!("async (tools) => {{ {body} }}") }), words)
    };
    let memories = |count, description: &str, content: &str, words| {
        let one = json!({ "operation": "create", "description": description, "content": content });
        ("manageMemory", json!({ "changes": vec![one; count] }), words)
    };
    vec![
        command("truncate --size 100G huge", "exitCode"),
        ("readFile", json!({ "path": "huge" }), "readToolResult"),
        ("editFile", json!({ "path": "huge", "oldText": "a", "newText": "b" }), "8388608 bytes"),
        command("yes | head --bytes 500M", "readToolResult"),
        command("yes | head --bytes 1M > lines", "exitCode"),
        (
            "editFile",
            json!({ "path": "lines", "oldText": "y", "newText": long, "replaceAll": true }),
            "8388608 bytes",
        ),
        ("executeCommand", json!({ "command": "true", "timeoutSeconds": u32::MAX }), "3600"),
        ("sleep", json!({ "durationSeconds": u64::MAX }), "invalid_input"),
        ("webSearch", json!({ "query": "Tea" }), "invalid_reply"),
        ("getWeather", json!({ "city": "Berlin" }), "over 1 MiB"),
        program(&format!("'{long}'"), "/source"),
        program("return 'x'.repeat(9e6)", "64000"),
        program("for (const all = []; ; ) all.push('x'.repeat(1e6) + all.length)", "memory"),
        program("return new Array(4e9).fill(0)", "program_error"),
        program("const deeper = () => 1 + deeper(); deeper()", "stack"),
        program(
            "await Promise.all(Array.from({ length: 5000 }, () => tools.listSchedules({})))",
            "128 calls",
        ),
        program("await tools.writeFile({ path: 'a', content: 'x'.repeat(6e6) })", "program_error"),
        memories(1, &long, "Green", "2 KiB"),
        memories(1, "Tea", &long, "64 KiB"),
        memories(5_000, "Tea", "Green", "100 changes"),
        ("createSubAgent", json!({ "name": long }), "/name"),
        ("createSubAgent", json!({ "name": "Ann", "initialMessage": long }), "/initialMessage"),
        ("createSubAgent", json!({ "name": "Ann", "instructions": long }), "/instructions"),
        (
            "createSubAgent",
            json!({ "name": "Ann", "guardrails": vec![json!({ "id": "g", "rule": "No" }); 5_000] }),
            "/guardrails",
        ),
    ]
}

pub fn cases(world: &World) -> impl Iterator<Item = Case<'_>> {
    let calls = calls().into_iter().map(move |(tool, input, words)| -> Case<'_> {
        (format!("{tool} {:.80}", input.to_string()), words, Box::pin(call(world, tool, input, 1)))
    });
    let download = async {
        world.post("/Agent/tools/readFile", json!({ "path": "huge" })).await.1.to_string()
    };
    let others: [Case<'_>; 2] = [
        ("a download".into(), "10 MiB", Box::pin(download)),
        (
            "the calls of a reply".into(),
            "1000 tool calls",
            Box::pin(call(world, "listSchedules", json!({}), 3_000)),
        ),
    ];
    calls.chain(others)
}

/// Has the model make a call so many times in one reply, and returns what it is told.
async fn call(world: &World, tool: &str, input: Value, times: usize) -> String {
    let (mut calls, mut told) = (Some(vec![("", tool, input); times]), String::new());
    let outside = async {
        loop {
            let request = tokio::select! {
                request = world.model.next() => request,
                request = world.weather.next() => request,
            };
            if !request.path.ends_with("/chat/completions") {
                flood(request, (200, "application/json"), "", filler);
            } else if request.body["tools"].is_null() {
                request.say("A summary.");
            } else if let Some(calls) = calls.take() {
                request.call(&calls);
            } else {
                told = request.last().to_owned();
                request.say("Noted.");
            }
        }
    };
    tokio::select! {
        (_, outcome) = world.post("/Agent/tools/askAndWait", json!({ "message": "Go" })) => {
            assert_eq!(outcome["status"], "completed", "{outcome}");
        }
        never = outside => never,
    }
    told
}
