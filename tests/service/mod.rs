//! The agent service's handlers, over HTTP. Each test tells several stories, each with an agent of its own.

mod approvals;
mod choices;
mod context;
mod grants;
mod guardrails;
mod identity;
mod lifecycle;
mod memory;
mod messages;
mod profile;
mod programs;

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    Backend, assert_contains, eventually, http,
    outside::Request,
    process::example,
    world::{World, line},
};

/// The service with `sendEmail`, and with `settings` as its `outlast.toml`.
async fn serve(backend: Backend, settings: &str) -> World {
    World::start_with(backend, &example("own_tools"), |serve| write_settings(serve, settings)).await
}

fn write_settings(serve: &Command, settings: &str) {
    fs::write(serve.get_current_dir().unwrap().join("outlast.toml"), settings).unwrap();
}

struct Agent<'a> {
    world: &'a World,
    /// As it is written in a URL.
    id: String,
}

impl<'a> Agent<'a> {
    fn new(world: &'a World, id: &str) -> Self {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        Self { world, id: id.bytes().map(escape).collect() }
    }

    async fn with_profile(world: &'a World, id: &str, profile: Value) -> Self {
        let agent = Self::new(world, id);
        agent.call("updateProfile", profile).await;
        agent
    }

    /// `null` stands for no body, each way.
    async fn post(&self, handler: &str, body: Value) -> (u16, Value) {
        let request = http().post(format!("{}/Agent/{}/{handler}", self.world.ingress, self.id));
        let request = if body.is_null() { request } else { request.json(&body) };
        let response = request.send().await.unwrap();
        let (status, bytes) = (response.status().as_u16(), response.bytes().await.unwrap());
        (status, if bytes.is_empty() { Value::Null } else { json_of(&bytes) })
    }

    async fn call(&self, handler: &str, body: Value) -> Value {
        let (status, answer) = self.post(handler, body).await;
        assert_eq!(status, 200, "{handler}: {answer}");
        answer
    }

    async fn read(&self, handler: &str) -> Value {
        self.call(handler, Value::Null).await
    }

    async fn refuses(&self, handler: &str, body: Value, status: u16, cause: &str) {
        let (got, answer) = self.post(handler, body).await;
        assert_eq!(got, status, "{handler}, {cause}: {:.500}", answer.to_string());
        assert_contains(answer["message"].as_str().unwrap(), cause);
    }

    async fn ask(&self, message: &str) -> Value {
        self.call("ask", json!({ "message": message })).await
    }

    async fn steer(&self, message: &str) {
        assert_eq!(self.call("steer", json!({ "message": message })).await, true);
    }

    async fn interrupt(&self) {
        assert_eq!(self.call("interrupt", json!({ "reason": "Enough" })).await, true);
    }

    /// Starts a turn, and returns its first request to the model.
    async fn begin(&self, message: &str) -> Request {
        self.begin_with(json!({ "message": message })).await
    }

    async fn begin_with(&self, message: Value) -> Request {
        assert_eq!(self.call("ask", message).await["decision"], "start");
        self.world.model.next().await
    }

    /// Has the model make these calls, and returns the request that follows.
    async fn run(&self, request: Request, calls: &[(&str, &str, Value)]) -> Request {
        request.call(calls);
        self.world.model.next().await
    }

    /// Has the model answer with a text that it has not used before, and waits for the turn's end.
    async fn finish(&self, request: Request, answer: &str) -> Value {
        request.say(answer);
        self.sees(&format!("completed: {answer}")).await
    }

    async fn history(&self) -> Vec<Value> {
        self.world.history_of(&self.id).await
    }

    async fn story(&self) -> Vec<String> {
        self.history().await.iter().filter(|entry| entry["type"] != "progress").map(line).collect()
    }

    async fn sees(&self, start: &str) -> Value {
        let is_wanted = |entry: &Value| line(entry).starts_with(start);
        eventually(async || self.history().await.into_iter().find(is_wanted)).await
    }

    /// Waits for one, and returns the oldest.
    async fn approval(&self) -> Value {
        eventually(async || self.read("approvals").await.get(0).cloned()).await
    }

    async fn decide(&self, approval: &Value, decision: &str) -> Value {
        let id = &approval["approvalId"];
        let decision = json!({ "approvalId": id, "decision": decision, "reason": "Ann says so." });
        self.call("resolveApproval", decision).await
    }

    async fn version(&self, topic: &str) -> u64 {
        self.read("notifications").await["versions"][topic].as_u64().unwrap()
    }

    /// Fails unless `change` announces itself under `topic`.
    async fn announcing<T>(&self, topic: &str, change: impl Future<Output = T>) -> T {
        let before = self.version(topic).await;
        let result = change.await;
        assert!(self.version(topic).await > before, "{topic} has not moved");
        result
    }
}

fn json_of(text: impl AsRef<[u8]>) -> Value {
    let text = text.as_ref();
    serde_json::from_slice(text)
        .unwrap_or_else(|_| panic!("not JSON: {}", String::from_utf8_lossy(text)))
}

/// One field of each item.
fn each(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn offered(request: &Request) -> Vec<&str> {
    let tools = request.body["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

fn texts(request: &Request) -> Vec<&str> {
    request.messages().iter().map(|message| message["content"].as_str().unwrap_or("")).collect()
}

#[track_caller]
fn assert_lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "did not expect {part:?} in: {text}");
}

fn only(names: &[&str]) -> Value {
    json!({ "mode": "selected", "names": names })
}

/// The default grants, but for `changes`.
fn grants(changes: Value) -> Value {
    let mut tools = json!({ "builtin": { "mode": "all" }, "dynamic": only(&[]), "mcp": [] });
    tools.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({ "tools": tools })
}

fn mail(to: &str) -> (&str, &str, Value) {
    (to, "sendEmail", json!({ "to": to, "text": "Hi" }))
}

fn program<'a>(id: &'a str, source: &str) -> (&'a str, &'a str, Value) {
    (id, "executeProgram", json!({ "source": source }))
}

fn remember(description: &str, content: &str) -> Value {
    json!({ "operation": "create", "id": null, "description": description, "content": content })
}

fn manage(id: &str, changes: impl IntoIterator<Item = Value>) -> (&str, &str, Value) {
    (id, "manageMemory", json!({ "changes": Value::from_iter(changes) }))
}
