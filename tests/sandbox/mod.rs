//! Sandboxes and web search. Files, processes and bubblewrap are real; Modal and Tavily are not.

mod commands;
mod files;
mod modal;
mod ownership;
mod web_search;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::{Backend, eventually, outside::Request, process::outlast, world::World};

/// The service's agent `a`, with the test in the model's place.
struct Agent {
    world: World,
    /// The model call that waits for the test's reply, if a turn has got to one.
    asked: Option<Request>,
    calls: usize,
    answers: usize,
}

impl Agent {
    async fn start(backend: Backend) -> Self {
        Self::start_with(backend, |_| {}).await
    }

    async fn start_with(backend: Backend, configure: impl FnOnce(&mut Command)) -> Self {
        let world = World::start_with(backend, &outlast(), configure).await;
        Self { world, asked: None, calls: 0, answers: 0 }
    }

    /// Makes these calls in one reply, starting a turn if need be. Returns their ids.
    async fn begin(&mut self, calls: &[(&str, Value)]) -> Vec<String> {
        let request = self.request().await;
        let ids = Vec::from_iter((0..calls.len()).map(|index| format!("c{}", self.calls + index)));
        self.calls += calls.len();
        let calls = calls.iter().zip(&ids).map(|((name, input), id)| (&**id, *name, input.clone()));
        request.call(&Vec::from_iter(calls));
        ids
    }

    async fn request(&mut self) -> Request {
        if let Some(request) = self.asked.take() {
            return request;
        }
        self.world.ask("Work").await;
        self.world.model.next().await
    }

    /// Waits for the results of those calls. One that is not JSON comes as a string.
    async fn results(&mut self, ids: &[String]) -> Vec<Value> {
        let request = self.asked.insert(self.world.model.next().await);
        let texts = ids.iter().map(|id| request.result(id));
        texts.map(|text| serde_json::from_str(text).unwrap_or_else(|_| text.into())).collect()
    }

    async fn call_all(&mut self, calls: &[(&str, Value)]) -> Vec<Value> {
        let ids = self.begin(calls).await;
        self.results(&ids).await
    }

    async fn call(&mut self, call: (&str, Value)) -> Value {
        self.call_all(&[call]).await.remove(0)
    }

    /// What a command prints. It must succeed.
    async fn sh(&mut self, script: &str) -> String {
        let result = self.call(run(script)).await;
        assert_eq!(result["exitCode"], 0, "{script}: {result}");
        result["stdout"].as_str().unwrap().to_owned()
    }

    async fn answer(&mut self) {
        self.request().await.say("Done.");
        assert_eq!(self.ending().await, "completed");
    }

    async fn ending(&mut self) -> Value {
        self.answers += 1;
        self.world.nth_answer(self.answers - 1).await["status"].clone()
    }

    async fn interrupt(&mut self) {
        assert!(self.world.interrupt("Stop").await);
        self.world.model.next().await.say("Stopped.");
        assert_eq!(self.ending().await, "interrupted");
    }

    fn data(&self) -> PathBuf {
        self.world.directory.path().join("data")
    }

    fn workspace(&self) -> PathBuf {
        workspaces(&self.data()).pop().expect("there is no sandbox")
    }
}

fn run(script: &str) -> (&'static str, Value) {
    ("executeCommand", json!({ "command": script, "cwd": null, "timeoutSeconds": null }))
}

fn list(path: &str) -> (&'static str, Value) {
    ("listFiles", json!({ "path": path }))
}

fn read(path: &str) -> (&'static str, Value) {
    ("readFile", json!({ "path": path }))
}

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("writeFile", json!({ "path": path, "content": content }))
}

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("editFile", json!({ "path": path, "oldText": old, "newText": new }))
}

fn codes(results: &[Value]) -> Vec<&str> {
    results.iter().map(|result| result["code"].as_str().unwrap_or("ok")).collect()
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn workspaces(data: &Path) -> Vec<PathBuf> {
    entries(&data.join("sandboxes")).iter().flat_map(|volume| entries(volume)).collect()
}

/// A command that would run for long, and that no other test's can be taken for.
pub struct Sleep(pub String);

impl Sleep {
    pub fn new() -> Self {
        Self(format!("sleep 600.{}", rand::random::<u32>()))
    }

    /// The command lines of the processes that run it, or were given it to run.
    fn processes(&self) -> Vec<String> {
        let lines =
            entries(Path::new("/proc")).into_iter().flat_map(|it| fs::read(it.join("cmdline")));
        let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
        lines.filter(|line| line.contains(&self.0)).collect()
    }

    pub async fn starts(&self) {
        eventually(async || self.processes().into_iter().find(|line| line.trim() == self.0)).await;
    }

    async fn is_gone(&self) {
        eventually(async || self.processes().is_empty().then_some(())).await;
    }
}
