//! The service as its users meet it: a process, spoken to over HTTP.

use std::{ops::Deref, path::Path, process::Command};

use outlast::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Backend, eventually, free_address, http,
    outside::Outside,
    process::{Process, clean, example, outlast},
    restate::RestateServer,
    wire::Wire,
};

pub struct World {
    pub process: Process,
    /// Change this before a restart to change the configuration.
    pub serve: Command,
    pub ingress: String,
    pub api: String,
    pub restate: Option<RestateServer>,
    pub directory: TempDir,
    backend: Backend,
    /// The flags that say where the service is.
    pub location: Vec<String>,
    pub outside: Outside,
}

impl World {
    /// `outlast serve`
    pub async fn start(backend: Backend) -> Self {
        Self::start_with(backend, &outlast(), |_| {}).await
    }

    /// The same service with one more tool, `sendEmail`, which is not safe to repeat.
    pub async fn with_mail(backend: Backend) -> Self {
        Self::start_with(backend, &example("own_tools"), |_| {}).await
    }

    pub async fn start_with(
        backend: Backend,
        program: &Path,
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        let (restate, outside) = (RestateServer::for_backend(backend).await, Outside::start());
        let (listen, address) = (free_address().to_string(), free_address().to_string());
        let (ingress, location) = match &restate {
            Some(it) => (
                it.ingress.clone(),
                vec![
                    "--restate",
                    &it.ingress,
                    "--restate-admin",
                    &it.admin,
                    "--endpoint",
                    &address,
                ],
            ),
            None => (format!("http://{address}"), vec!["--ingress", &address]),
        };
        let location = Vec::from_iter(location.into_iter().map(str::to_owned));

        let directory = TempDir::new().unwrap();
        let mut serve = clean(program, directory.path());
        serve
            .args(["serve", "--data", "data", "--listen", &listen])
            .args(&location)
            .envs(outside.variables());
        configure(&mut serve);

        let (process, api) = (Process::start(&mut serve), format!("http://{listen}"));
        let mut world =
            Self { process, serve, ingress, api, restate, directory, backend, location, outside };
        world.ready().await;
        world
    }

    async fn ready(&mut self) {
        eventually(async || {
            assert!(!self.process.has_exited(), "the service did not start");
            self.process.output().contains("Outlast is serving").then_some(())
        })
        .await;
        assert_eq!(
            http().get(format!("{}/api/health", self.api)).send().await.unwrap().status(),
            200
        );
        if let Some(restate) = &self.restate {
            restate.configure(self.backend).await;
        }
    }

    /// `kill -9`, and start again.
    pub async fn crash_and_restart(&mut self) {
        self.process.kill();
        self.process = Process::start(&mut self.serve);
        self.ready().await;
    }

    /// `kill -9`, and start another binary with the same settings.
    pub async fn swap(&mut self, program: &Path) {
        let mut serve = clean(program, self.directory.path());
        let variables = self.serve.get_envs().filter_map(|(name, value)| Some((name, value?)));
        serve.args(self.serve.get_args()).envs(variables);
        self.serve = serve;
        self.crash_and_restart().await;
    }

    pub fn client(&self) -> Client {
        match &self.restate {
            Some(restate) => {
                Client::connect_with_admin(&restate.ingress, None, &restate.admin, None)
            }
            None => Client::connect(&self.ingress, None),
        }
        .unwrap()
    }

    /// Runs another `outlast` command against this service. Returns whether it succeeded, and its output.
    pub async fn command(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = clean(outlast(), self.directory.path());
        command.args(arguments).args(&self.location);
        let output = tokio::process::Command::from(command).output().await.unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        let response =
            http().post(format!("{}{path}", self.ingress)).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Calls a handler of the agent `a`, which must succeed.
    pub async fn agent(&self, handler: &str, body: Value) -> Value {
        let (status, answer) = self.post(&format!("/Agent/a/{handler}"), body).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    pub async fn ask(&self, message: &str) -> Value {
        self.agent("ask", json!({ "message": message })).await
    }

    pub async fn steer(&self, message: &str) -> bool {
        self.agent("steer", json!({ "message": message })).await.as_bool().unwrap()
    }

    pub async fn interrupt(&self, reason: &str) -> bool {
        self.agent("interrupt", json!({ "reason": reason })).await.as_bool().unwrap()
    }

    pub async fn history(&self) -> Vec<Value> {
        self.history_of("a").await
    }

    pub async fn history_of(&self, agent: &str) -> Vec<Value> {
        let mut entries = Vec::new();
        loop {
            let (_, page) = self
                .post(
                    &format!("/AgentSession/{agent}/history"),
                    json!({ "fromSequence": entries.len() + 1, "limit": 100 }),
                )
                .await;
            let page = page["entries"].as_array().unwrap_or_else(|| panic!("{page}"));
            if page.is_empty() {
                return entries;
            }
            for numbered in page {
                assert_eq!(numbered["sequence"], entries.len() + 1);
                entries.push(numbered["entry"].clone());
            }
        }
    }

    /// The history without its progress entries, a short line to each.
    pub async fn story(&self) -> Vec<String> {
        self.history().await.iter().filter(|entry| entry["type"] != "progress").map(line).collect()
    }

    /// Waits for an entry whose line starts with `start`.
    pub async fn sees(&self, start: &str) -> Value {
        eventually(async || {
            self.history().await.into_iter().find(|entry| line(entry).starts_with(start))
        })
        .await
    }

    /// Waits for the end of this turn, counting from 0.
    pub async fn nth_answer(&self, turn: usize) -> Value {
        eventually(async || {
            self.history().await.into_iter().filter(|entry| entry["role"] == "assistant").nth(turn)
        })
        .await
    }

    pub async fn find_every_city<Never>(&self) -> Never {
        loop {
            self.weather.next().await.find_city();
        }
    }

    pub async fn switch_to(&mut self, wire: Wire) {
        self.serve.env("AGENT_MODEL", wire.model_name());
        self.crash_and_restart().await;
    }

    /// Starts a turn that waits on the sleep `nap`, and returns its id.
    pub async fn start_sleeping(&self, seconds: u64) -> String {
        let asked = self.ask("Nap").await;
        self.model.next().await.call(&[("nap", "sleep", json!({ "durationSeconds": seconds }))]);
        self.model.next().await.say("Too early.");
        self.sees("progress waiting").await;
        asked["turnId"].as_str().unwrap().to_owned()
    }

    pub async fn assert_next_message_works(&self) {
        assert_eq!(self.ask("Still there?").await["decision"], "start");
        let request = self.model.next().await;
        assert_eq!(request.last(), "Still there?");
        request.say("Still here.");
        self.sees("completed: Still here.").await;
    }
}

impl Deref for World {
    type Target = Outside;

    fn deref(&self) -> &Outside {
        &self.outside
    }
}

pub fn line(entry: &Value) -> String {
    let text = |field: &str| entry[field].as_str().unwrap_or("").to_owned();
    match (&*text("role"), &*text("type")) {
        ("user", _) => format!("{}: {}", text("delivery"), text("text")),
        ("assistant", _) => format!("{}: {}", text("status"), text("text")),
        (_, "progress") => format!("progress {}", text("phase")),
        (_, "activity") => format!("activity: {}", text("message")),
        (_, kind @ ("dispatch" | "steer")) => format!("{kind} {}", entry["queuedMessages"]),
        (_, "tools") => {
            let calls = entry["calls"].as_array().unwrap().iter().map(|call| {
                let words =
                    [&call["id"], &call["status"], &call["error"]["code"]].map(Value::as_str);
                let mut words = Vec::from_iter(words.into_iter().flatten());
                words.dedup();
                words.join(" ")
            });
            format!("{} {}", text("phase"), Vec::from_iter(calls).join(", "))
        }
        (_, kind) => kind.to_owned(),
    }
}
