//! The example application, as a process.

mod game;
mod routes;
mod starting;
mod streams;

use std::{path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Backend, eventually, free_address, http,
    outside::{Outside, Request, Writing},
    process::{Process, clean, example},
    restate::RestateServer,
};

const KEY: &str = "sk-or-not-a-real-key";

struct App {
    process: Process,
    command: Command,
    url: String,
    outside: Outside,
    backend: Backend,
    restate: Option<RestateServer>,
    directory: TempDir,
}

fn command(directory: &Path) -> Command {
    clean(example("board-chat"), directory)
}

async fn started(command: &mut Command) -> Process {
    let mut process = Process::start(command);
    eventually(async || {
        assert!(!process.has_exited(), "the application did not start");
        process.output().contains("Play at").then_some(())
    })
    .await;
    process
}

impl App {
    async fn start(backend: Backend) -> Self {
        let (restate, outside) = (RestateServer::for_backend(backend).await, Outside::start());
        let (directory, address) = (TempDir::new().unwrap(), free_address());
        let mut command = command(directory.path());
        command
            .env("OPENROUTER_API_KEY", KEY)
            .env("OPENROUTER_BASE_URL", format!("{}/v1", outside.url))
            .env("AGENT_SERVICE_ADDR", address.to_string());
        if let Some(restate) = &restate {
            command
                .args(["--durability", "restate"])
                .env("AGENT_SERVICE_RESTATE_ADDR", free_address().to_string())
                .env("RESTATE_INGRESS_URL", &restate.ingress)
                .env("RESTATE_ADMIN_URL", &restate.admin);
        }
        let (process, url) = (started(&mut command).await, format!("http://{address}"));
        let app = Self { process, command, url, outside, backend, restate, directory };
        app.configure().await;
        app
    }

    async fn configure(&self) {
        if let Some(restate) = &self.restate {
            restate.configure(self.backend).await;
        }
    }

    /// `kill -9`, and start again.
    async fn crash_and_restart(&mut self) {
        self.process.kill();
        self.process = started(&mut self.command).await;
        self.configure().await;
    }

    async fn model(&self) -> Request {
        self.outside.model.next().await
    }

    /// A GET if `body` is null.
    async fn request(&self, path: &str, body: Value) -> reqwest::Response {
        let url = format!("{}{path}", self.url);
        let request = if body.is_null() { http().get(url) } else { http().post(url).json(&body) };
        request.send().await.unwrap()
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.request(path, body).await;
        let (status, answer) = (response.status(), response.json().await.unwrap());
        assert_eq!(status, 200, "{answer}");
        answer
    }

    async fn get(&self, path: &str) -> Value {
        self.post(path, Value::Null).await
    }

    /// The status and the error.
    async fn refusal(&self, path: &str, body: Value) -> String {
        let response = self.request(path, body).await;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap());
        format!("{} {}", status.as_u16(), text(&answer["error"]))
    }

    /// Returns its path.
    async fn new_chat(&self) -> String {
        path_of(&self.post("/api/chats", json!({})).await)
    }

    async fn stream(&self, path: &str, body: Value) -> Lines {
        let response = self.request(path, body).await;
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        Lines { response, unread: Vec::new(), read: Vec::new() }
    }

    /// Posts a message whose text and turn id are both `turn`.
    async fn say(&self, chat: &str, turn: &str, cells: &str) -> Lines {
        self.stream(&format!("{chat}/messages"), message(turn, cells)).await
    }

    /// A whole turn, in which the agent plays `cell`.
    async fn exchange(&self, chat: &str, turn: &str, cells: &str, cell: u8) -> Lines {
        let mut lines = self.say(chat, turn, cells).await;
        run(self.model().await, &plays(cell));
        lines.until("done").await;
        lines
    }

    /// A short line for each.
    async fn rows(&self, chat: &str) -> Vec<String> {
        let rows = self.get(&format!("{chat}/messages")).await;
        let line = |row: &Value| match (text(&row["kind"]), &row["payload"]) {
            ("message", _) => format!("{}: {}", text(&row["role"]), text(&row["text"])),
            ("reasoning", _) => format!("reasoning: {}", text(&row["text"])),
            (_, call) => format!("{} {}", text(&call["name"]), text(&call["phase"])),
        };
        rows.as_array().unwrap().iter().map(line).collect()
    }

    /// As [`board`] takes them.
    async fn cells(&self, chat: &str) -> String {
        let board = self.get(&format!("{chat}/board")).await;
        board["cells"].as_array().unwrap().iter().map(|it| it.as_str().unwrap_or(".")).collect()
    }

    fn tables(&self) -> rusqlite::Connection {
        let file = if self.restate.is_some() { "chats-on-restate.db" } else { "chats.db" };
        rusqlite::Connection::open(self.directory.path().join(".agent-service").join(file)).unwrap()
    }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

fn path_of(chat: &Value) -> String {
    format!("/api/chats/{}", text(&chat["id"]))
}

/// From `X`, `O` and `.`.
fn board(cells: &str) -> Value {
    let turn = if cells.matches('X').count() > cells.matches('O').count() { "O" } else { "X" };
    let cells = Vec::from_iter(cells.chars().map(|cell| (cell != '.').then_some(cell)));
    json!({ "cells": cells, "turn": turn })
}

fn message(turn: &str, cells: &str) -> Value {
    json!({ "text": turn, "turn_id": turn, "board": board(cells) })
}

fn plays(cell: u8) -> String {
    format!("await tools.play_move({{ cell: {cell} }}); finish('I took {cell}.')")
}

/// Answers with a program that has this body.
fn run(request: Request, body: &str) {
    end_with(&Writing(request.stream()), body);
}

fn end_with(reply: &Writing, body: &str) {
    let arguments = json!({ "source": format!("async (tools) => {{ {body} }}") }).to_string();
    let function = json!({ "name": "executeProgram", "arguments": arguments });
    let id = format!("call_{}", rand::random::<u32>());
    reply.delta(json!({ "tool_calls": [{ "index": 0, "id": id, "function": function }] })).end();
}

/// A turn's stream.
struct Lines {
    response: reqwest::Response,
    unread: Vec<u8>,
    read: Vec<Value>,
}

impl Lines {
    /// Reads up to the next line of this [`kind`], and checks that nothing follows `done`.
    async fn until(&mut self, wanted: &str) -> Value {
        loop {
            let line = self.next().await;
            let line = line.unwrap_or_else(|| panic!("no {wanted} in {:#?}", self.read));
            if wanted == "done" && kind(&line) == wanted {
                assert_eq!(self.next().await, None);
            }
            if kind(&line) == wanted {
                return line;
            }
        }
    }

    async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = Vec::from_iter(self.unread.drain(..=end));
                self.read.push(serde_json::from_slice(&line).unwrap());
                return self.read.last().cloned();
            }
            self.unread.extend(self.response.chunk().await.unwrap()?);
        }
    }

    fn kinds(&self) -> Vec<&str> {
        self.read.iter().map(kind).collect()
    }

    fn events(&self) -> Vec<&Value> {
        self.read.iter().filter_map(|line| line.get("event")).collect()
    }

    fn activities(&self, wanted: &str) -> Vec<&Value> {
        let lines = self.read.iter().filter(|line| kind(line) == wanted);
        lines.map(|line| &line["event"]["activity"]).collect()
    }

    fn reasoning(&self) -> String {
        self.activities("reasoning_delta").iter().map(|it| text(&it["text"])).collect()
    }
}

/// The innermost type.
fn kind(line: &Value) -> &str {
    let types = [&line["event"]["activity"], &line["event"], line].map(|it| it["type"].as_str());
    types.into_iter().flatten().next().unwrap()
}
