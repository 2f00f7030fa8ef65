//! A lesson as its reader meets it: a process, spoken to over HTTP.

use std::{env, ops::Deref, pin::pin, process::Command};

use serde_json::Value;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::support::{
    Backend, eventually, free_address, http,
    outside::{Outside, Queue, Request},
    process::{Process, clean, example, tools},
    restate::RestateServer,
};

pub const LESSONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/lessons");

pub struct Lesson {
    process: Process,
    command: Command,
    ingress: String,
    /// Where the process itself listens.
    address: String,
    /// Where it serves AG-UI, if it does.
    pub ag_ui: String,
    outside: Outside,
    _restate: Option<RestateServer>,
    _directory: TempDir,
}

/// A call that has been made, and has yet to be awaited.
pub struct Pending(JoinHandle<(u16, Value)>);

impl Pending {
    pub async fn succeeds(self) -> Value {
        let (status, body) = self.0.await.unwrap();
        assert!(matches!(status, 200 | 202), "{status}: {body}");
        body
    }
}

impl Lesson {
    pub async fn start(number: &str, backend: Backend) -> Self {
        let (restate, outside) = (RestateServer::for_backend(backend).await, Outside::start());
        let (directory, address) = (TempDir::new().unwrap(), free_address().to_string());
        let ag_ui = free_address().to_string();
        let (hermes, usual) = (crate::outside_agents::BIN, env::var("PATH").unwrap());
        let path = format!("{hermes}:{}/node_modules/.bin:{usual}", tools().display());
        let mut command = clean(example("lesson"), directory.path());
        command
            .arg(number)
            .envs(outside.variables())
            .env("PATH", path)
            .env("AG_UI_LISTEN", &ag_ui)
            .env("DOCS_DIR", format!("{LESSONS}/../../docs"))
            .env("SKILLS_DIR", format!("{LESSONS}/skills"));
        match &restate {
            Some(restate) => command
                .env("RESTATE_INGRESS_URL", &restate.ingress)
                .env("RESTATE_ADMIN_URL", &restate.admin)
                .env("OUTLAST_ENDPOINT", &address),
            None => command.env("OUTLAST_INGRESS", &address),
        };
        let ingress = restate.as_ref().map_or(format!("http://{address}"), |it| it.ingress.clone());

        let mut process = Process::start(&mut command);
        eventually(async || {
            assert!(!process.has_exited(), "the lesson did not start");
            let health = http().get(format!("{ingress}/restate/health")).send().await.ok()?;
            health.json::<Value>().await.ok()?["services"].get(0).map(drop)
        })
        .await;
        if let Some(restate) = &restate {
            restate.configure(backend).await;
        }
        Self {
            process,
            command,
            ingress,
            address,
            ag_ui,
            outside,
            _restate: restate,
            _directory: directory,
        }
    }

    /// `kill -9`, and start again. What it had printed is gone.
    pub async fn crash_and_restart(&mut self) {
        self.process.kill();
        // To register again would turn forced replay off.
        self.process = Process::start(self.command.env_remove("RESTATE_ADMIN_URL"));
        eventually(async || tokio::net::TcpStream::connect(&self.address).await.ok()).await;
    }

    /// The lines that its tools have printed.
    pub fn printed(&self) -> Vec<String> {
        self.process
            .output()
            .lines()
            .filter(|line| !line.starts_with("Listening on"))
            .map(str::to_owned)
            .collect()
    }

    /// A body of `null` is left out.
    pub fn begin(&self, target: &str, body: impl Into<Value>) -> Pending {
        let request = http().post(format!("{}/{target}", self.ingress));
        let request = match body.into() {
            Value::Null => request,
            body => request.json(&body),
        };
        Pending(tokio::spawn(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap_or_default())
        }))
    }

    pub async fn call(&self, target: &str, body: impl Into<Value>) -> Value {
        self.begin(target, body).succeeds().await
    }

    pub async fn status_of(&self, target: &str, body: impl Into<Value>) -> u16 {
        self.begin(target, body).0.await.unwrap().0
    }

    /// Waits for the result of a call that was made with `/send`.
    pub async fn result_of(&self, sent: &Value) -> Value {
        let id = sent["invocationId"].as_str().unwrap();
        let attach = http().get(format!("{}/restate/invocation/{id}/attach", self.ingress));
        attach.send().await.unwrap().json().await.unwrap()
    }

    /// Has `model` answer each request, in whatever order they come, until `call` has succeeded.
    pub async fn answer_until(&self, call: Pending, mut model: impl FnMut(Request)) -> Value {
        let mut result = pin!(call.succeeds());
        loop {
            tokio::select! {
                result = &mut result => return result,
                request = self.next() => model(request),
            }
        }
    }
}

/// The model's requests.
impl Deref for Lesson {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.outside.model
    }
}
