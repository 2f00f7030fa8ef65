//! Forking, exporting, importing and erasing agents.

mod benchmarks;
mod erasing;
mod export_files;
mod fixtures;
mod forks;
mod moving;

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;
use crate::models::PNG;

fn picture(marker: &str) -> String {
    BASE64_STANDARD.encode([PNG, marker.repeat(3).as_bytes()].concat())
}

/// A program whose result is too long to show whole.
fn long_result<'a>(id: &'a str, marker: &str) -> (&'a str, &'a str, Value) {
    let source = format!("async () => 'x'.repeat(15000) + {marker:?} + 'y'.repeat(15000)");
    (id, "executeProgram", json!({ "source": source }))
}

fn read_result<'a>(id: &'a str, preview: &str) -> (&'a str, &'a str, Value) {
    let input = json!({ "ref": json_of(preview)["ref"], "offset": 14_990, "limit": 100 });
    (id, "readToolResult", input)
}

fn schedule(id: &str, message: &str, seconds: u64) -> Value {
    json!({ "scheduleId": id, "message": message, "delaySeconds": seconds, "whenBusy": "queue" })
}

/// What [`furnish`] has made.
struct Furnished {
    child: String,
    former_child: String,
    preview: String,
}

impl Agent<'_> {
    async fn chat(&self, message: &str, answer: &str) -> Value {
        self.finish(self.begin(message).await, answer).await
    }

    /// Gives the agent some of all that an agent can have, with `marker` in each.
    async fn furnish(&self, marker: &str) -> Furnished {
        let world = self.world;
        self.call("initialize", json!({ "name": format!("Name {marker}") })).await;
        self.call("updateProfile", json!({ "instructions": format!("Rules {marker}") })).await;
        self.call("createSchedule", schedule("later", &format!("Due {marker}"), 30_000_000)).await;
        let id = percent_encoding::percent_decode_str(&self.id).decode_utf8_lossy();
        let subscription = json!({ "agentId": id, "message": format!("Event {marker}") });
        let subscribe = http().post(format!("{}/Trigger/shop/subscribe", world.ingress));
        assert_eq!(subscribe.json(&subscription).send().await.unwrap().status(), 200);

        let attachments = json!([{ "name": format!("{marker}.png"), "data": picture(marker) }]);
        let message = json!({ "message": format!("Hello {marker}"), "attachments": attachments });
        let file = ("file", "writeFile", json!({ "path": "notes.txt", "content": marker }));
        let calls =
            [manage("memory", [remember(marker, marker)]), long_result("long", marker), file];
        let mut request = self.run(self.begin_with(message).await, &calls).await;
        let (preview, mut children) = (request.result("long").to_owned(), Vec::new());
        for id in ["kept", "gone"] {
            let task = json!({ "name": format!("{id} {marker}"), "initialMessage": marker });
            let below = self.run(request, &[(id, "createSubAgent", task)]).await;
            let below = self.run(below, &[manage("own", [remember(marker, marker)])]).await;
            below.say(&format!("Done {marker}"));
            request = world.model.next().await;
            children.push(json_of(request.result(id))["agentId"].as_str().unwrap().to_owned());
        }
        let [child, former_child] = children.try_into().unwrap();
        let dismiss = ("dismiss", "deleteSubAgent", json!({ "agentId": former_child }));
        self.finish(self.run(request, &[dismiss]).await, &format!("Answer {marker}")).await;
        Furnished { child, former_child, preview }
    }
}

/// Runs a command, which must succeed, and returns what it printed.
async fn outlast(world: &World, arguments: &[&str]) -> String {
    let (has_succeeded, output) = world.command(arguments).await;
    assert!(has_succeeded, "{arguments:?}: {output}");
    output
}

async fn outlast_fails(world: &World, arguments: &[&str], cause: &str) {
    let (has_succeeded, output) = world.command(arguments).await;
    assert!(!has_succeeded, "{arguments:?}: {output}");
    assert_contains(output, cause);
}

fn path(world: &World, name: &str) -> String {
    world.directory.path().join(name).to_str().unwrap().to_owned()
}

async fn export(world: &World, name: &str, flags: &[&str]) -> String {
    let file = path(world, name);
    outlast(world, &[&["export", &file], flags].concat()).await;
    file
}

async fn listed(world: &World) -> Value {
    each(&world.post("/Agents/list", json!({ "limit": 1000 })).await.1["agents"], "agentId")
}

fn lines_of(file: &str) -> Vec<Value> {
    fs::read_to_string(file).unwrap().lines().map(json_of).collect()
}

fn write_checked(file: &str, lines: impl IntoIterator<Item = Value>) {
    fs::write(file, crate::fuzz::imports::with_checks(lines)).unwrap();
}

/// A file with one agent, `long`, that has had so many turns of three entries each.
async fn write_long_history(world: &World, file: &str, turns: u64) {
    Agent::new(world, "pattern").chat("Question", "Answer. ".repeat(20).trim_end()).await;
    let lines = lines_of(&export(world, "pattern.jsonl", &["--agent", "pattern"]).await);
    let [header, head, turn @ .., end] = &lines[..] else { panic!("{lines:?}") };
    let mut head = head.clone();
    (head["agent"]["id"], head["agent"]["lastMessage"]) = ("long".into(), turns.into());
    let numbered = |number: u64| {
        turn.iter().cloned().map(move |mut line| {
            if let Some(it) = line.pointer_mut("/record/began/turn") {
                *it = format!("turn-{number}").into();
            } else if let Some(it) = line.pointer_mut("/record/message/number") {
                *it = number.into();
            }
            line
        })
    };
    let all = [header.clone(), head].into_iter().chain((1..=turns).flat_map(numbered));
    write_checked(file, all.chain([end.clone()]));
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|it| if it.is_dir() { files_under(&it) } else { vec![it] }).collect()
}
