//! Servers described in JSON.

use outlast::mcp::{Mcp, Server};
use serde_json::json;

use super::{Rig, remote::Remote};
use crate::support::{assert_contains, in_time};

#[tokio::test]
async fn files_from_other_programs_are_read() {
    in_time(async {
        let remote = Remote::start();
        let file = "\u{feff}{ // Mine.\r\n\"theme\": \"dark\", \"mcpServers\": {
            \"a\": { \"type\": \"streamableHttp\", \"url\": \"URL\", \"autoApprove\": [], \"timeout\": 60, },
            \"b\": { \"httpUrl\": \"URL\", \"headers\": { \"X-Seat\": 7 }, \"excludeTools\": [\"send\"] },
            \"c\": { \"serverUrl\": \"URL\", \"tools\": [\"send\"], \"args\": [], \"env\": null },
            \"d\": { \"type\": \"sse\", \"url\": \"URL\", \"disabled\": true }
        } }";
        let rig = Rig::new(Server::from_json(&file.replace("URL", &remote.url)).unwrap()).await;
        rig.turn(&[("mcp__b__find", json!({}))]).await;
        assert_eq!(rig.offered(), ["mcp__a__find", "mcp__a__send", "mcp__b__find", "mcp__c__send"]);
        assert_eq!(remote.header_of_calls("x-seat"), ["7"]);
    })
    .await;
}

#[test]
fn a_mistake_names_its_field_and_never_repeats_a_value() {
    let in_file = |entry: &str| format!(r#"{{ "mcpServers": {{ "crm": {{ {entry} }} }} }}"#);
    let url = r#""url": "http://localhost/hush""#;
    let listed = |rest: &str| format!(r#"{{ "id": "hush", "type": "http", {url}{rest} }}"#);
    let mistakes = [
        (in_file(""), "mcpServers.crm: it needs `command` or `url`"),
        (in_file(r#""url": "ftp://hush""#), "`url` is not a URL"),
        (in_file(r#""url": "http://me:hush@localhost""#), "`url` has a user name"),
        (in_file(&format!(r#"{url}, "type": "sse""#)), "the old SSE transport"),
        (in_file(&format!(r#"{url}, "type": "stdio""#)), "`command` is missing"),
        (in_file(&format!(r#"{url}, "needsAproval": true"#)), "`needsAproval` is not a field"),
        (in_file(&format!(r#"{url}, "needsApproval": "hush""#)), "`needsApproval` must be"),
        (
            in_file(&format!(r#"{url}, "headers": {{ "A": "hush\n!" }}"#)),
            "`headers.a` is not one line",
        ),
        (
            in_file(&format!(r#"{url}, "env": {{ "A": "hush" }}"#)),
            "`env` needs a server with a `command`",
        ),
        (in_file(&format!("{url}, {url}")), "\"url\" is there twice at line 1"),
        (in_file(r#""command": "x", "args": "hush""#), "`args` must be an array"),
        (in_file(r#""command": "x", "env": { "A": "${input:hush}" }"#), "`env.A` has a reference"),
        (in_file(r#""command": hush"#), "it is not valid JSON: expected value at line 1"),
        (r#"{ "crm": { "command": "hush" } }"#.into(), "it has no `mcpServers`"),
        (format!("[{}]", listed(r#", "tokenEnv": "hush""#)), "server 1: `tokenEnv` must name"),
        (format!("[{}]", listed(r#", "tokenEnv": "OPENAI_API_KEY""#)), "`tokenEnv` must name"),
        (format!("[{}]", listed(r#", "protocol": "hush""#)), "`protocol` must be"),
        (format!("[{}]", listed(r#", "token": "hush""#)), "`token` is not a field"),
        (format!("[{0}, {0}]", listed("")), "server 2: `id` is that of another server"),
        (format!(r#"[{{ "id": "crm", {url} }}]"#), "`type` must be"),
        (format!("[{}]", vec![listed(""); 33].join(",")), "more than 32 servers"),
    ];
    for (json, expected) in mistakes {
        let error = Server::from_json(&json).err().unwrap_or_else(|| panic!("accepted {json}"));
        assert_contains(&error, expected);
        assert!(!error.message().contains("hush"), "{error}");
    }
}

#[test]
fn servers_made_in_code_are_checked_too() {
    let http = || Server::http("crm", "http://localhost/mcp");
    let mistakes = [
        (vec![http(), http()], "the MCP server `crm`: `id` is that of another server"),
        (vec![http().args(["x"])], "`args` needs a server with a `command`"),
        (vec![http().header("Authorization", "x").token_from_env("X")], "there is a token too"),
        (
            vec![Server::stdio("crm", "x").token_from_env("X")],
            "a token needs a server with a `url`",
        ),
        (vec![Server::stdio(" ", "x")], "`id` must be"),
    ];
    for (servers, expected) in mistakes {
        assert_contains(Mcp::new(servers).err().unwrap(), expected);
    }
}
