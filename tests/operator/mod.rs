//! What an operator and a client see: settings, the doctor, listeners, metrics and search.

mod client;
mod doctor;
mod listeners;
mod metrics;
mod search;
mod settings;

use std::{fs, process::Command};

use axum::Json;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Backend, assert_contains, http, in_time,
    outside::{Outside, Request},
    process::{clean, outlast},
    world::World,
};

async fn serving(variables: &[(&str, &str)]) -> World {
    World::start_with(Backend::Sqlite, &outlast(), |serve| {
        serve.envs(variables.iter().copied());
    })
    .await
}

/// Whether it succeeded, and all that it printed.
async fn run(command: Command) -> (bool, String) {
    let output = in_time(tokio::process::Command::from(command).kill_on_drop(true).output()).await;
    let output = output.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A vector with one axis for each of two topics, and one for all else.
fn vector(text: &str) -> Vec<f32> {
    let topics = [["car", "vehicle"], ["bill", "Invoice"]];
    let axis = topics.iter().position(|words| words.iter().any(|word| text.contains(word)));
    Vec::from_iter((0..3).map(|it| if it == axis.unwrap_or(2) { 3.0 } else { 0.0 }))
}

/// Answers out of order and leaves out an index of zero, as providers may.
fn embed(request: Request) {
    let texts = request.body["input"].as_array().unwrap().iter().enumerate().rev();
    let data = Value::from_iter(texts.map(|(index, text)| {
        let embedding = vector(text.as_str().unwrap());
        match index {
            0 => json!({ "embedding": embedding }),
            _ => json!({ "embedding": embedding, "index": index }),
        }
    }));
    request.respond(Json(json!({ "data": data })));
}
