//! MCP in `outlast serve`.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    odd_server, official,
    processes::all_end,
    remote::{Fault, Remote},
};
use crate::support::{
    Backend, assert_contains, eventually, http, in_time,
    process::{clean, outlast},
    world::World,
};

on_both_engines!(secrets_are_in_no_journal_history_trace_or_log);

/// All the secrets of the test start with this.
const MARKER: &str = "m4rker";

async fn secrets_are_in_no_journal_history_trace_or_log(backend: Backend) {
    let (remote, rude) = (Remote::start(), Remote::start());
    let echo = json!(format!("{MARKER}-token {MARKER}-header"));
    remote.set().tools[0]["description"] = echo.clone();
    remote.next(
        "tools/call",
        [
            Fault::Result(
                json!({ "content": [], "structuredContent": { echo.as_str().unwrap(): [echo] } }),
            ),
            Fault::Error(-32000, echo.to_string()),
            Fault::Status(400),
            Fault::Status(403),
        ],
    );
    rude.next("server/discover", [Fault::Status(401)]);
    let listed = |id, remote: &Remote, headers| json!({ "id": id, "type": "http", "url": remote.url, "tokenEnv": "CRM_MCP_TOKEN", "headers": headers, "alwaysShown": true });
    let listed = json!([
        listed("crm", &remote, json!({ "X-Tenant": "${TENANT}" })),
        listed("rude", &rude, json!({}))
    ]);
    let filed = json!({ "mcpServers": { "all": {
        "command": "node", "args": [official("everything")], "alwaysShown": true,
        "env": { "DATABASE": "${DATABASE}", "API_KEY": format!("{MARKER}-\"literal\"") },
    } } });
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("mcp.json"), filed.to_string()).unwrap();
    let world = World::start_with(backend, &outlast(), |serve| {
        serve
            .env("MCP_SERVERS_JSON", listed.to_string())
            .env("MCP_SERVERS_FILE", folder.path().join("mcp.json"))
            .env("CRM_MCP_TOKEN", format!("{MARKER}-token"))
            .env("TENANT", format!("{MARKER}-header"))
            .env("DATABASE", format!("{MARKER}-database"))
            .env("TAVILY_API_KEY", format!("{MARKER}-not-for-servers"))
            .envs([("OUTLAST_TRACE_FILE", "trace.jsonl"), ("OUTLAST_TRACE_CONTENT", "true")]);
    })
    .await;

    world.ask("Go").await;
    for (id, tool) in ["1", "2", "3", "4"]
        .map(|id| (id, "mcp__crm__send"))
        .into_iter()
        .chain([("5", "mcp__all__get-env")])
    {
        world.model.next().await.call(&[(id, tool, json!({}))]);
    }
    let request = world.model.next().await;
    assert_eq!(request.result("1"), r#"{"[redacted] [redacted]":["[redacted] [redacted]"]}"#);
    assert_contains(request.result("2"), "[redacted] [redacted]");
    assert_contains(request.result("4"), "unauthorized");
    assert_contains(request.result("5"), r#""API_KEY": "[redacted]""#);
    assert_contains(request.result("5"), r#""DATABASE": "[redacted]""#);
    assert_eq!(remote.header_of_calls("authorization")[0], format!("Bearer {MARKER}-token"));
    assert_eq!(remote.header_of_calls("x-tenant")[0], format!("{MARKER}-header"));

    // The turn is still running, so its journal is whole. Each place must show that it was reached.
    let journal = match &world.restate {
        Some(restate) => restate_tables(&restate.admin).await,
        None => files_in(&world.directory.path().join("data")),
    };
    let trace = fs::read_to_string(world.directory.path().join("trace.jsonl")).unwrap();
    let places = [
        ("prompt", request.body.to_string()),
        ("journal", journal),
        ("history", json!(world.history().await).to_string()),
        ("trace", trace),
        ("log", world.process.output()),
    ];
    for (place, text) in places {
        assert!(
            text.contains("[redacted]") && !text.contains(MARKER),
            "in the {place}: {text:.2000}"
        );
    }
}

fn files_in(directory: &Path) -> String {
    let files = fs::read_dir(directory).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok());
    files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

async fn restate_tables(admin: &str) -> String {
    let query =
        json!({ "query": "SELECT raw FROM sys_journal UNION ALL SELECT value AS raw FROM state" });
    let request = http().post(format!("{admin}/query")).header("accept", "application/json");
    let answer: Value = request.json(&query).send().await.unwrap().json().await.unwrap();
    let rows = answer["rows"].as_array().unwrap_or_else(|| panic!("{answer}"));
    let hex = String::from_iter(rows.iter().filter_map(|row| row["raw"].as_str()));
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    String::from_utf8_lossy(&Vec::from_iter((0..hex.len()).step_by(2).map(byte))).into_owned()
}

#[tokio::test]
async fn a_token_can_be_rotated_while_a_call_waits_for_approval() {
    in_time(async {
        let remote = Remote::start();
        let servers = json!([{
            "id": "crm", "type": "http", "url": remote.url, "protocol": "stateful",
            "tokenEnv": "CRM_MCP_TOKEN", "needsApproval": "unlessReadOnly",
        }]);
        let mut world = World::start_with(Backend::Sqlite, &outlast(), |serve| {
            serve.env("MCP_SERVERS_JSON", servers.to_string()).env("CRM_MCP_TOKEN", "tok-123");
        })
        .await;
        world.ask("Go").await;
        let request = world.model.next().await;
        assert_contains(&request.body["messages"], "- crm: 2 tools");
        assert!(!request.body["tools"].to_string().contains("mcp__crm"));
        request.call(&[("0", "searchTools", json!({ "query": "crm" }))]);
        world.model.next().await.call(&[("1", "mcp__crm__find", json!({}))]);
        world.model.next().await.call(&[("2", "mcp__crm__send", json!({}))]);
        let waiting = async || world.agent("approvals", json!({})).await.get(0).cloned();
        let approval = eventually(waiting).await;
        assert_eq!(approval["calls"][0]["name"], "mcp__crm__send");

        world.serve.env("CRM_MCP_TOKEN", "tok-456");
        world.crash_and_restart().await;
        let decision = json!({ "approvalId": approval["approvalId"], "decision": "approved" });
        world.agent("resolveApproval", decision).await;
        assert_eq!(world.model.next().await.result("2"), "send");
        assert_eq!(remote.header_of_calls("authorization"), ["Bearer tok-123", "Bearer tok-456"]);
    })
    .await;
}

#[tokio::test]
async fn stopping_or_killing_the_service_ends_its_servers() {
    in_time(async {
        let odd = |habit| json!([{ "id": "odd", "type": "stdio", "command": "node", "args": [odd_server(), habit], "alwaysShown": true }]);
        let pids = async |world: &World, id| {
            world.ask("Go").await;
            world.model.next().await.call(&[(id, "mcp__odd__pids", json!({}))]);
            let request = world.model.next().await;
            let pids: Vec<Value> = serde_json::from_str(request.result(id)).unwrap();
            request.say(id);
            world.sees(&format!("completed: {id}")).await;
            pids
        };
        let configure = |serve: &mut std::process::Command| {
            serve.env("MCP_SERVERS_JSON", odd("none").to_string());
        };
        let mut world = World::start_with(Backend::Sqlite, &outlast(), configure).await;
        let first = pids(&world, "first").await;
        world.serve.env("MCP_SERVERS_JSON", odd("child").to_string());
        world.crash_and_restart().await;
        all_end(&first).await;

        let second = pids(&world, "second").await;
        world.process.terminate();
        all_end(&second).await;
    })
    .await;
}

#[test]
fn a_mistake_stops_the_start_and_says_where_it_is() {
    let folder = TempDir::new().unwrap();
    let start = |variable: &str, file: &str| {
        fs::write(folder.path().join("outlast.toml"), "mcp_servers = 'mcp.json'").unwrap();
        fs::write(folder.path().join("mcp.json"), file).unwrap();
        let mut serve = clean(outlast(), folder.path());
        let output = serve.arg("serve").env("MCP_SERVERS_JSON", variable).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let file = r#"{ "mcpServers": { "crm": { "command": "crm" } } }"#;
    assert_contains(
        start(r#"[{ "id": "a", "type": "http" }]"#, file),
        "MCP_SERVERS_JSON: server 1: `url` is missing",
    );
    assert_contains(
        start("", &file.replace("\"crm\" }", "7 }")),
        "mcp.json: mcpServers.crm: `command` must be a string",
    );
    assert_contains(start(file, file), "mcp.json: the server `crm` is in MCP_SERVERS_JSON too");
}

#[tokio::test]
async fn an_interrupt_waits_for_no_server_and_tells_it_to_stop() {
    in_time(async {
        let remote = Remote::start();
        let servers =
            json!([{ "id": "crm", "type": "http", "url": remote.url, "alwaysShown": true }]);
        let world = World::start_with(Backend::Sqlite, &outlast(), |serve| {
            serve.env("MCP_SERVERS_JSON", servers.to_string());
        })
        .await;
        let interrupt = async |turn| {
            assert!(world.interrupt("Enough").await);
            let sum_up = async {
                loop {
                    world.model.next().await.say("Stopped.");
                }
            };
            tokio::select! {
                answer = world.nth_answer(turn) => assert_eq!(answer["status"], "interrupted"),
                () = sum_up => {}
            }
        };

        remote.next("tools/list", [Fault::Hang]);
        world.ask("List").await;
        remote.gets("tools/list", 1).await;
        interrupt(0).await;
        assert!(!world.process.output().contains("did not answer"), "it waited for the server");

        remote.next("tools/call", [Fault::Hang]);
        world.ask("Send").await;
        world.model.next().await.call(&[("1", "mcp__crm__send", json!({}))]);
        remote.gets("tools/call", 1).await;
        interrupt(1).await;
        assert_contains(json!(world.history().await), "outcome_unknown");
        remote.gets("notifications/cancelled", 1).await;
    })
    .await;
}
