//! A real Restate server.

use std::{env::consts, fs, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Backend, eventually, free_address, http,
    process::{Process, clean, tools},
};

pub struct RestateServer {
    pub process: Process,
    command: Command,
    _data: TempDir,
    pub ingress: String,
    pub admin: String,
}

impl RestateServer {
    pub async fn for_backend(backend: Backend) -> Option<Self> {
        match backend {
            Backend::Sqlite => None,
            _ => Some(Self::start(&[]).await),
        }
    }

    pub async fn start(settings: &[(&str, &str)]) -> Self {
        let server = Self::launch(settings);
        server.ready().await;
        server
    }

    /// Three nodes, configured as docs/restate.md says.
    pub async fn cluster() -> [Self; 3] {
        let fabric = [(); 3].map(|()| free_address());
        let addresses = json!(fabric.map(|address| format!("http://{address}"))).to_string();
        let nodes = [0, 1, 2].map(|node| {
            Self::launch(&[
                ("RESTATE_CLUSTER_NAME", "outlast"),
                ("RESTATE_NODE_NAME", &format!("node-{node}")),
                ("RESTATE_BIND_PORT", &fabric[node].port().to_string()),
                ("RESTATE_ADVERTISED_ADDRESS", &format!("http://{}", fabric[node])),
                ("RESTATE_DEFAULT_REPLICATION", "2"),
                ("RESTATE_DEFAULT_NUM_PARTITIONS", "3"),
                ("RESTATE_AUTO_PROVISION", &(node == 0).to_string()),
                ("RESTATE_METADATA_CLIENT__ADDRESSES", &addresses),
            ])
        });
        for node in &nodes {
            node.ready_for_calls().await;
        }
        nodes
    }

    fn launch(settings: &[(&str, &str)]) -> Self {
        assert_no_network();
        let os = consts::OS.replace("macos", "darwin");
        let arch = consts::ARCH.replace("x86_64", "x64").replace("aarch64", "arm64");
        let program = tools()
            .join("node_modules")
            .join(format!("@restatedev/restate-server-{os}-{arch}/bin/restate-server"));

        let data = TempDir::new().unwrap();
        let [fabric, ingress, admin] = [(); 3].map(|()| free_address());
        let mut command = clean(program, data.path());
        command
            .args(["--no-logo", "--base-dir", "."])
            .env("RESTATE_LISTEN_MODE", "tcp")
            .env("RESTATE_BIND_IP", "127.0.0.1")
            .env("RESTATE_ADVERTISED_HOST", "127.0.0.1")
            .env("RESTATE_BIND_PORT", fabric.port().to_string())
            .env("RESTATE_INGRESS__BIND_PORT", ingress.port().to_string())
            .env("RESTATE_ADMIN__BIND_PORT", admin.port().to_string())
            .env("RESTATE_DISABLE_TELEMETRY", "true")
            .env("RESTATE_DEFAULT_NUM_PARTITIONS", "1")
            .env("RESTATE_ROCKSDB_TOTAL_MEMORY_SIZE", "256 MiB")
            .env("RUST_LOG", "warn")
            .envs(settings.iter().copied());
        let (ingress, admin) = (format!("http://{ingress}"), format!("http://{admin}"));
        Self { process: Process::start(&mut command), command, _data: data, ingress, admin }
    }

    pub async fn ready(&self) {
        eventually(async || {
            http()
                .get(format!("{}/services", self.admin))
                .send()
                .await
                .ok()?
                .error_for_status()
                .ok()
        })
        .await;
    }

    /// The partitions start a moment after the admin API.
    pub async fn ready_for_calls(&self) {
        let query = json!({ "query": "SELECT count(*) FROM sys_invocation" });
        let ask = || {
            http()
                .post(format!("{}/query", self.admin))
                .header("accept", "application/json")
                .json(&query)
        };
        eventually(async || {
            ask().send().await.ok()?.json::<Value>().await.ok()?.get("rows").map(drop)
        })
        .await;
    }

    pub fn restart(&mut self) {
        self.process = Process::start(&mut self.command);
    }

    pub async fn services(&self) -> Vec<Value> {
        let listing: Value = http()
            .get(format!("{}/services", self.admin))
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        listing["services"].as_array().unwrap().clone()
    }

    pub async fn change_every_service(&self, settings: Value) {
        for service in self.services().await {
            let url = format!("{}/services/{}", self.admin, service["name"].as_str().unwrap());
            http().patch(url).json(&settings).send().await.unwrap().error_for_status().unwrap();
        }
    }

    /// To be called after each registration, which puts the timeouts back.
    pub async fn configure(&self, backend: Backend) {
        if backend == Backend::Replaying {
            self.change_every_service(json!({ "inactivity_timeout": "0s" })).await;
        }
    }
}

/// The server looks online for a newer release at every start.
fn assert_no_network() {
    if cfg!(target_os = "linux") {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            routes.lines().count() <= 1,
            "run the tests with scripts/test, which cuts off the network"
        );
    }
}
