//! A model that does what the last message names, and fails one call in eight.

use serde_json::{Value, json};

use super::pause;
use crate::support::outside::{Outside, Request, chunk, event};

pub const JOBS: [&str; 11] = [
    "chat",
    "approval",
    "program",
    "long result",
    "command",
    "stuck command",
    "delegate",
    "schedule",
    "remember",
    "nap",
    "weather",
];

pub async fn play<Never>(outside: &Outside, lingering_command: String) -> Never {
    loop {
        tokio::select! {
            request = outside.weather.next() => request.find_city(),
            request = outside.model.next() => {
                let job = request.messages().last().unwrap()["content"].as_str().unwrap_or("");
                let calls = calls_for(job, &lingering_command);
                tokio::spawn(answer(request, calls));
            }
        }
    }
}

fn calls_for(job: &str, lingering_command: &str) -> Vec<(&'static str, &'static str, Value)> {
    let call = |name, arguments| ("", name, arguments);
    let program = |source: &str| call("executeProgram", json!({ "source": source }));
    let child = |task| call("createSubAgent", json!({ "name": task, "initialMessage": task }));
    match job {
        "approval" => vec![call("humanApproval", json!({ "question": "May I?" }))],
        "program" => vec![program(
            "async (tools) => Promise.all(['a', 'b'].map((path) => tools.writeFile({ path, content: path })))",
        )],
        "long result" => vec![program("async () => 'long '.repeat(20000)")],
        "command" => {
            let command = format!("{lingering_command} & seq 500 | tee numbers");
            vec![call("executeCommand", json!({ "command": command }))]
        }
        "stuck command" => {
            vec![call(
                "executeCommand",
                json!({ "command": lingering_command, "timeoutSeconds": 2 }),
            )]
        }
        "delegate" => vec![child("command"), child("approval")],
        "schedule" => vec![call(
            "createSchedule",
            json!({
                "scheduleId": "tick", "message": "chat", "whenBusy": "queue",
                "delaySeconds": 1, "repeatEverySeconds": 30,
            }),
        )],
        "remember" => {
            let change = json!({ "operation": "create", "description": "Tea", "content": "Green" });
            vec![call("manageMemory", json!({ "changes": [change] }))]
        }
        "nap" => vec![call("sleep", json!({ "durationSeconds": 3 }))],
        "weather" => vec![call("getWeather", json!({ "city": "Berlin" }))],
        _ => Vec::new(),
    }
}

async fn answer(request: Request, calls: Vec<(&str, &str, Value)>) {
    pause(0..200).await;
    let words = || event(chunk(json!({ "content": "Some words. ".repeat(10) })));
    match rand::random_range(0..40) {
        0 => request.refuse(500, "overloaded"),
        1 => request.refuse(429, "slow down"),
        2 => drop(request.stream().send(words().into())),
        3 => drop(request.stream().send((words() + "data: {\"choices\n\n").into())),
        4 => request.say(""),
        _ if !calls.is_empty() => request.call(&calls),
        _ => {
            let stream = request.stream();
            for _ in 0..8 {
                let _ = stream.send(words().into());
                pause(0..100).await;
            }
            let _ = stream.send("data: [DONE]\n\n".into());
        }
    }
}
