//! `@ag-ui/client`, in a process of its own.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::support::process::{clean, tools};

pub struct Client {
    _node: Child,
    commands: ChildStdin,
    lines: Lines<BufReader<ChildStdout>>,
    /// Those of the latest run.
    pub events: Vec<Value>,
    /// As the last run left them, without the activities.
    pub messages: Vec<Value>,
}

impl Client {
    /// For the thread `a`.
    pub fn at(url: &str) -> Self {
        let mut node = Command::from(clean("node", &tools()));
        node.args(["--input-type=module", "--eval", include_str!("client.mjs"), url]);
        let mut node =
            node.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let commands = node.stdin.take().unwrap();
        let lines = BufReader::new(node.stdout.take().unwrap()).lines();
        Self { _node: node, commands, lines, events: Vec::new(), messages: Vec::new() }
    }

    /// Starts a run. Beside its parameters, `add` has new messages, and `reload` forgets all others.
    pub async fn run(&mut self, command: Value) {
        self.events.clear();
        self.commands.write_all(format!("{command}\n").as_bytes()).await.unwrap();
    }

    pub async fn resume(&mut self, interrupt: &Value, payload: Value) {
        let answer =
            json!({ "interruptId": interrupt["id"], "status": "resolved", "payload": payload });
        self.run(json!({ "resume": [answer] })).await;
    }

    /// Reads on to an event that has `text` in it.
    pub async fn sees(&mut self, text: &str) {
        loop {
            let line = self.next().await;
            assert!(line["event"].is_object(), "the run ended without {text}: {:#?}", self.events);
            if line["event"].to_string().contains(text) {
                return;
            }
        }
    }

    /// Reads on to the end of the run, and returns its last event.
    pub async fn end(&mut self) -> Value {
        let line = self.settled().await;
        assert!(line["threw"].is_null(), "{line}\n{:#?}", self.events);
        let last = self.events.last().unwrap().clone();
        assert!(last["type"] == "RUN_FINISHED" || last["type"] == "RUN_ERROR", "{last}");
        last
    }

    /// Closes the stream.
    pub async fn abort(&mut self) {
        self.run(json!({ "abort": true })).await;
        self.settled().await;
    }

    /// A short line for each message.
    pub fn story(&self) -> Vec<String> {
        let line = |message: &Value| {
            let calls = message["toolCalls"].as_array().into_iter().flatten().map(|call| {
                let [name, arguments] =
                    ["name", "arguments"].map(|it| call["function"][it].as_str().unwrap());
                format!("{name}({arguments})")
            });
            let words = message["content"].as_str().map(str::to_owned).into_iter().chain(calls);
            format!("{}: {}", message["role"].as_str().unwrap(), Vec::from_iter(words).join(" "))
        };
        self.messages.iter().map(line).collect()
    }

    pub fn count(&self, kind: &str) -> usize {
        self.events.iter().filter(|event| event["type"] == kind).count()
    }

    async fn settled(&mut self) -> Value {
        loop {
            let line = self.next().await;
            if let Some(messages) = line["messages"].as_array() {
                self.messages =
                    messages.iter().filter(|it| it["role"] != "activity").cloned().collect();
                return line;
            }
        }
    }

    async fn next(&mut self) -> Value {
        let line = self.lines.next_line().await.unwrap().expect("the client has exited");
        let line: Value = serde_json::from_str(&line).unwrap();
        assert!(line["warning"].is_null(), "{line}");
        self.events.extend(line.get("event").cloned());
        line
    }
}

pub fn user(id: &str, text: &str) -> Value {
    json!({ "id": id, "role": "user", "content": text })
}

pub fn tool_result(call: &str, text: &str) -> Value {
    json!({ "id": format!("result-{call}"), "role": "tool", "toolCallId": call, "content": text })
}

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "description": "Runs in the page.", "parameters": { "type": "object" } })
}
