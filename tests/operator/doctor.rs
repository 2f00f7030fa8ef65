//! `outlast doctor`

use axum::http::StatusCode;

use super::*;
use crate::support::free_address;

/// Plays the models, of which `gone` is unknown, and an MCP server with one tool.
async fn answer_all(outside: &Outside) -> (bool, String) {
    loop {
        let request = outside.model.next().await;
        let id = request.body["id"].clone();
        let result = |result| Json(json!({ "jsonrpc": "2.0", "id": id, "result": result }));
        match (&*request.path, request.body["method"].as_str()) {
            ("/v1/embeddings", _) => embed(request),
            ("/mcp", Some("initialize")) => request.respond(result(json!({
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "crm", "version": "1" },
            }))),
            ("/mcp", Some("tools/list")) => request.respond(result(
                json!({ "tools": [{ "name": "find", "inputSchema": { "type": "object" } }] }),
            )),
            ("/mcp", Some(_)) => request.respond(StatusCode::ACCEPTED),
            ("/mcp", None) => request.respond(StatusCode::METHOD_NOT_ALLOWED),
            _ if request.body["model"] == "gone" => request.refuse(404, "no gone for sk-marker"),
            _ => request.say("OK"),
        }
    }
}

async fn examine(outside: &Outside, mut doctor: Command) -> (bool, String) {
    doctor.arg("doctor").envs(outside.variables()).env("OPENAI_COMPATIBLE_API_KEY", "sk-marker");
    tokio::select! {
        report = run(doctor) => report,
        never = answer_all(outside) => never,
    }
}

#[tokio::test]
async fn it_tries_each_model_and_server_and_creates_nothing() {
    let (outside, directory) = (Outside::start(), TempDir::new().unwrap());
    let file = format!(
        "fallback = ['openai-compatible:gone']
        embedding_model = 'openai-compatible:small'
        trace_file = 'spans.jsonl'
        mcp.crm = {{ url = '{}/mcp', protocol = 'stateful' }}
        mcp.dead = {{ command = './absent' }}",
        outside.url
    );
    fs::write(directory.path().join("outlast.toml"), file).unwrap();
    let (is_well, report) = examine(&outside, clean(outlast(), directory.path())).await;
    for line in [
        "ok    settings",
        "ok    model openai-compatible:scripted",
        "FAIL  model openai-compatible:gone",
        "check outlast.toml: `fallback`, OPENAI_COMPATIBLE_API_KEY",
        "ok    embedding model openai-compatible:small",
        "ok    MCP server crm: tools: 1",
        "FAIL  MCP server dead",
        "sandbox: local",
    ] {
        assert_contains(&report, line);
    }
    assert!(!is_well && !report.contains("sk-marker"), "{report}");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn it_works_beside_the_service_and_asks_a_model_once() {
    let world = serving(&[]).await;
    let mut doctor = clean(outlast(), world.directory.path());
    doctor.args(world.serve.get_args().skip(1)).env("SANDBOX_BUBBLEWRAP", "./absent");
    doctor.env("GUARDRAIL_MODEL", "openai-compatible:scripted");
    let (is_well, report) = examine(&world, doctor).await;
    assert_eq!((is_well, world.model.count()), (true, 1), "{report}");
    assert_contains(report, "note  sandbox: local; each command needs your approval");
    world.assert_next_message_works().await;
}

#[tokio::test]
async fn wrong_settings_and_a_silent_model_fail_it() {
    let directory = TempDir::new().unwrap();
    let nowhere = format!("http://{}", free_address());
    for (model, line) in [("x", "FAIL  settings: AGENT_MODEL"), ("ollama:x", "no answer from")] {
        let mut doctor = clean(outlast(), directory.path());
        doctor.arg("doctor").env("AGENT_MODEL", model).env("OLLAMA_BASE_URL", &nowhere);
        let (is_well, report) = run(doctor).await;
        assert!(!is_well);
        assert_contains(report, line);
    }
}
