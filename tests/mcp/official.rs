//! `server-everything` and `server-filesystem`, as published.

use std::fs;

use outlast::mcp::Server;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Rig, official};
use crate::support::{
    Backend, assert_contains, eventually, free_address, in_time,
    process::{Process, clean},
};

on_every_backend!(an_agent_reads_and_writes_files);

async fn an_agent_reads_and_writes_files(backend: Backend) {
    let folder = TempDir::new().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    fs::write(path("dot.png"), [0x89; 3_000]).unwrap();
    let files = Server::stdio("files", "node").args([official("filesystem"), path("")]);
    let rig = Rig::on(backend, [files]).await;

    let results = rig
        .turn(&[
            ("mcp__files__write_file", json!({ "path": path("a.txt"), "content": "\"Grüße\"\n" })),
            ("mcp__files__read_text_file", json!({ "path": path("a.txt") })),
            ("mcp__files__read_text_file", json!({ "path": path("none.txt") })),
            ("mcp__files__read_media_file", json!({ "path": path("dot.png") })),
        ])
        .await;
    assert_eq!(fs::read_to_string(path("a.txt")).unwrap(), "\"Grüße\"\n");
    assert_eq!(results[1], "\"Grüße\"\n");
    assert_contains(&results[2], r#""code":"tool_failed","message":"ENOENT"#);
    let image =
        json!({ "type": "image", "mimeType": "image/png", "omittedBase64Characters": 4_000 });
    assert_eq!(results[3].parse::<Value>().unwrap(), json!({ "content": [image] }));
    assert_contains(rig.note(), "- files: 14 tools");

    let read = rig.call("files", "read_text_file", json!({ "path": path("a.txt") })).await;
    assert_eq!(read.unwrap(), "\"Grüße\"\n");
    rig.mcp.close().await;
}

async fn everything_works(rig: &Rig) {
    let results = rig
        .turn(&[
            ("mcp__all__get-sum", json!({ "a": 2, "b": 3 })),
            ("mcp__all__get-structured-content", json!({ "location": "Chicago" })),
            ("mcp__all__get-tiny-image", json!({})),
            ("mcp__all__get-sum", json!({ "a": "two" })),
        ])
        .await;
    assert_eq!(results[0], "The sum of 2 and 3 is 5.");
    let weather = results[1].parse::<Value>().unwrap();
    let fields = Vec::from_iter(weather.as_object().unwrap().keys());
    assert_eq!(fields, ["temperature", "conditions", "humidity"]);
    assert_contains(&results[2], "omittedBase64Characters");
    assert!(results[2].len() < 500, "{}", results[2]);
    assert_contains(&results[3], "invalid_input");
    assert_eq!(rig.offered().len(), 13);
}

#[tokio::test]
async fn everything_works_over_stdio_and_sees_only_its_own_variables() {
    in_time(async {
        let all = Server::stdio("all", "node").args([official("everything")]);
        let rig = Rig::new([all.env("COLOUR", "${NO_SUCH_VARIABLE:-green}")]).await;
        everything_works(&rig).await;

        let seen = rig.call("all", "get-env", json!({})).await.unwrap();
        let seen = seen.as_str().unwrap().parse::<Value>().unwrap();
        assert_eq!(seen["COLOUR"], "green");
        assert_eq!(seen["PATH"], std::env::var("PATH").unwrap());
        // The tests cannot have got this far without it.
        assert!(seen.get("OUTLAST_TEST_TOOLS").is_none(), "{seen}");
        rig.mcp.close().await;
    })
    .await;
}

#[tokio::test]
async fn everything_works_over_http_and_across_its_restart() {
    in_time(async {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let mut command = clean("node", folder.path());
        command
            .args([&official("everything"), "streamableHttp"])
            .env("PORT", address.port().to_string());
        let mut start = async || {
            let process = Process::start(&mut command);
            eventually(async || std::net::TcpStream::connect(address).ok()).await;
            process
        };
        let process = start().await;
        let rig = Rig::new([Server::http("all", format!("http://{address}/mcp"))]).await;
        everything_works(&rig).await;

        let echo = async || rig.call("all", "echo", json!({ "message": "hi" })).await.unwrap();
        assert_eq!(echo().await, "Echo: hi");
        drop(process);
        let _process = start().await;
        assert_eq!(echo().await, "Echo: hi");
    })
    .await;
}
