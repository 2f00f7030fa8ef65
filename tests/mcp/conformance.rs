//! The client scenarios of the MCP conformance suite. `scripts/interop` runs them.

use std::{fs, path::Path, process::Stdio};

use outlast::mcp::Server;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{LIST, Rig};
use crate::support::{
    eventually, in_time,
    process::{clean, tools},
};

const OLD: &str = "2025-11-25";
const NEW: &str = "2026-07-28";
/// `docs/mcp.md` says why the others are not here.
const SCENARIOS: [(&str, &[&str]); 9] = [
    ("initialize", &["2025-06-18", OLD]),
    ("tools_call", &["2025-06-18", OLD, NEW]),
    ("sse-retry", &[OLD]),
    ("request-metadata", &[NEW]),
    ("http-standard-headers", &[NEW]),
    ("http-custom-headers", &[NEW]),
    ("http-invalid-tool-headers", &[NEW]),
    ("json-schema-ref-no-deref", &[NEW]),
    ("json-schema-2020-12-preservation", &[OLD, NEW]),
];

/// The suite starts a client program. This one says what it was given, and waits while the test acts for it.
const STAND_IN: &str = r#"printf '%s\n%s' "$1" "$MCP_CONFORMANCE_CONTEXT" > partial && mv partial given
while [ -f given ]; do sleep 0.05; done"#;

#[tokio::test]
#[ignore = "scripts/interop installs the suite"]
async fn client_scenarios_pass() {
    let mut failed = Vec::new();
    for (scenario, versions) in SCENARIOS {
        for version in versions {
            let (passed, report) = in_time(run(scenario, version)).await;
            let summary = report.lines().rfind(|line| line.starts_with("Passed")).unwrap_or("");
            println!("{scenario} on {version}: {summary}");
            failed.extend((!passed).then_some(report));
        }
    }
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

async fn run(scenario: &str, version: &str) -> (bool, String) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("client.sh"), STAND_IN).unwrap();
    let mut suite = clean(tools().join("node22/bin/node"), folder.path());
    suite
        .arg(tools().join("conformance/node_modules/.bin/conformance"))
        .args([
            "client",
            "--command",
            "sh client.sh",
            "--scenario",
            scenario,
            "--spec-version",
            version,
        ])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let suite = tokio::process::Command::from(suite).kill_on_drop(true).spawn().unwrap();
    let given = folder.path().join("given");
    let (output, ()) = tokio::join!(suite.wait_with_output(), act_as_client(&given));
    let output = output.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Lists the tools, and calls them as the scenario asks, or else each in turn.
async fn act_as_client(given: &Path) {
    let text = eventually(async || fs::read_to_string(given).ok()).await;
    let (url, context) = text.split_once('\n').unwrap();
    let rig = Rig::new([Server::http("suite", url)]).await;
    let tools = rig.served.call(LIST, &"suite".into()).await.unwrap_or_default();

    let asked = context.parse::<Value>().ok().and_then(|it| it["toolCalls"].as_array().cloned());
    let first_schema =
        tools.iter().find(|it| it.name.ends_with("_tool")).map(|it| &it.input_schema);
    let arguments = json!({ "a": 2, "b": 3, "region": "eu", "schema": first_schema });
    let each =
        || tools.iter().map(|it| json!({ "name": it.name, "arguments": arguments })).collect();
    for call in asked.unwrap_or_else(each) {
        // The suite judges what it was sent.
        let _ = rig.call("suite", call["name"].as_str().unwrap(), call["arguments"].clone()).await;
    }
    rig.mcp.close().await;
    fs::remove_file(given).unwrap();
}
