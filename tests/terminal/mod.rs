//! The terminal: `outlast chat` on a real pseudo-terminal, and the commands for scripts on pipes.

mod alone;
mod approvals;
mod chat;
pub mod pty;
mod scripts;

use std::process::{Command, Stdio};

use outlast_service::agent::profile::UPDATE_PROFILE;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::{
    outside::{Outside, Writing},
    process::{clean, outlast},
    world::World,
};

/// It sets the title and the clipboard, clears the screen, and turns a line around.
const HOSTILE: &str = "\u{1b}]0;owned\u{7}\u{1b}]52;c;aGk=\u{7}\u{9b}2J\u{1b}[2J\u{202e}\r\u{8}";

#[track_caller]
fn assert_harmless(output: &str) {
    for part in ["\u{1b}]", "\u{7}", "\u{9b}", "\u{1b}[2J", "\u{202e}", "\u{8}"] {
        assert!(!output.contains(part), "{part:?} got through in {output:?}");
    }
}

/// An `outlast` command that talks to the world's service.
fn command(world: &World, arguments: &[&str]) -> Command {
    let address = |url: &str| url.trim_start_matches("http://").to_owned();
    let mut command = clean(outlast(), world.directory.path());
    command.args(arguments).args(["--data", "data", "--listen", &address(&world.api)]);
    match world.restate {
        Some(_) => command.args(["--restate", &world.ingress]),
        None => command.args(["--ingress", &address(&world.ingress)]),
    };
    command
}

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// Starts `command` at once, on pipes.
fn run(command: Command, stdin: &str) -> impl Future<Output = Ran> + use<> {
    let (mut command, stdin) = (tokio::process::Command::from(command), stdin.to_owned());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    let running = tokio::spawn(async move {
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).await.unwrap();
        child.wait_with_output().await.unwrap()
    });
    async {
        let output = running.await.unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }
}

async fn add_guardrail(world: &World) {
    let update = json!({ "guardrails": [{ "id": "g", "rule": "Ask before any call." }] });
    let update = serde_json::from_value(update).unwrap();
    world.client().call(UPDATE_PROFILE.key("a"), &update).await.unwrap();
}

/// The model calls a tool, and the guardrail wants that approved.
async fn propose(world: &World, tool: &str, input: Value) {
    world.model.next().await.call(&[("call", tool, input)]);
    let ruling =
        json!({ "decision": "require_approval", "guardrailId": "g", "approvalQuestion": "Go on?" });
    world.model.next().await.say(&ruling.to_string());
}

/// The model asks a person, and then has nothing to do but wait.
async fn ask_a_person(outside: &Outside, question: &str) {
    outside.model.next().await.call(&[("may", "humanApproval", json!({ "question": question }))]);
    outside.model.next().await.say("Too early.");
}
