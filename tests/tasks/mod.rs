//! The ready tasks, as `outlast.toml` sets them up and `outlast task` drives them.

mod candidates;
mod pipeline;
mod prospect;
mod recurring;
mod research;
mod settings;
mod watcher;

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::support::{
    Backend, assert_contains, eventually, outside::Request, process::outlast, world::World,
};

/// Results arrive in `world.mail`, and notices in `world.collector`.
const WEBHOOKS: &str =
    "results = { webhook_env = 'MAIL_URL' }\nnotices = { webhook_env = 'NOTICES_URL' }";

/// A service whose one task is called `t`.
async fn serving(backend: Backend, table: &str) -> World {
    serving_with(backend, table, |_, _| {}).await
}

async fn serving_with(
    backend: Backend,
    table: &str,
    prepare: impl FnOnce(&mut Command, &Path),
) -> World {
    World::start_with(backend, &outlast(), |serve| {
        let directory = serve.get_current_dir().unwrap().to_owned();
        let mail = serve.get_envs().find(|(name, _)| *name == "MAIL_URL").unwrap().1.unwrap();
        serve.env("NOTICES_URL", mail.to_str().unwrap().replace("/mail", "/v1/traces"));
        set_up(&directory, table);
        prepare(serve, &directory);
    })
    .await
}

fn set_up(directory: &Path, table: &str) {
    fs::write(directory.join("outlast.toml"), format!("[tasks.t]\n{table}")).unwrap();
}

/// What `outlast task ... --json` prints.
async fn task(world: &World, arguments: &[&str]) -> Value {
    let (_, output) = world.command(&[&["task"], arguments, &["--json"]].concat()).await;
    serde_json::from_str(&output).unwrap_or_else(|_| panic!("{arguments:?}: {output}"))
}

/// What a command that must fail says.
async fn refused(world: &World, arguments: &[&str]) -> String {
    let (succeeded, output) = world.command(arguments).await;
    assert!(!succeeded, "{arguments:?}: {output}");
    output
}

/// Waits for the end of the latest run.
async fn result(world: &World) -> Value {
    task(world, &["result", "t"]).await
}

/// Waits until the inbox has this many.
async fn inbox(world: &World, count: usize) -> Vec<Value> {
    eventually(async || {
        let (_, all) = world.post("/Agents/approvals", json!({})).await;
        all.as_array().cloned().filter(|all| all.len() == count)
    })
    .await
}

/// Answers a webhook's request, and returns its body.
fn accept(request: Request) -> Value {
    let body = request.body.clone();
    assert_eq!(request.headers["idempotency-key"], text(&body["key"]));
    request.respond(());
    body
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn read(world: &World, file: &str) -> String {
    fs::read_to_string(world.directory.path().join(file)).unwrap()
}
