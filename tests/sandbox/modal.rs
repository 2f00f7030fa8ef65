//! The real sidecar and the real SDK's signatures, against `modal_stand_in.py`. Nothing reaches Modal.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use outlast::{
    App, CallContext, Context, Tool,
    sandbox::{Local, Modal, Sandboxes},
    testing::Script,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Agent, Sleep, codes, edit, entries, list,
    ownership::{DESTROY, RUN, app},
    read, run, write,
};
use crate::support::{Backend, app::Served, assert_contains, process::tools};

/// `printf 'team\0a' | sha256sum`
const NAME: &str = "restate-agent-da80f1937c3de4f3f5e34b2073882d46";
const SECRET: &str = "marker-secret";

on_both_engines!(a_turn_shares_one_container_and_files_outlast_it);
on_both_engines!(every_way_out_of_a_turn_ends_the_container);
on_both_engines!(failures_are_told_and_not_remembered);
on_both_engines!(a_caller_takes_over_from_one_that_is_stopped);
on_both_engines!(a_sandbox_keeps_its_provider_until_it_is_destroyed);

struct StandIn(TempDir);

impl StandIn {
    fn new() -> Self {
        let stand_in = Self(TempDir::new().unwrap());
        let python = tools().join("modal/bin/python");
        assert!(python.exists(), "Modal's SDK is not installed; run the tests with scripts/test");
        let source =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/sandbox/modal_stand_in.py");
        let launcher =
            format!("#!/bin/sh\nexec {python:?} -I {source:?} {:?} \"$@\"", stand_in.0.path());
        fs::write(stand_in.python(), launcher).unwrap();
        fs::set_permissions(stand_in.python(), fs::Permissions::from_mode(0o755)).unwrap();
        stand_in
    }

    fn python(&self) -> PathBuf {
        self.0.path().join("python")
    }

    async fn agent(&self, backend: Backend) -> Agent {
        Agent::start_with(backend, |serve| {
            serve.env("SANDBOX_MODAL_PYTHON", self.python()).envs([
                ("SANDBOX_PROVIDER", "modal"),
                ("MODAL_TOKEN_ID", "id"),
                ("MODAL_TOKEN_SECRET", SECRET),
                ("MODAL_SANDBOX_NAMESPACE", "team"),
                ("MODAL_SANDBOX_TIMEOUT_MS", "90500"),
            ]);
        })
        .await
    }

    fn calls(&self, name: &str) -> Vec<Value> {
        let calls = fs::read_to_string(self.0.path().join("calls")).unwrap_or_default();
        let calls = calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        calls.filter(|call| call["call"] == name).collect()
    }

    fn named(&self, start: &str) -> Vec<PathBuf> {
        let mut all = entries(self.0.path());
        all.retain(|path| path.file_name().unwrap().to_str().unwrap().starts_with(start));
        all
    }

    fn containers(&self) -> usize {
        self.named("container-").len()
    }

    fn fail_next(&self, call: &str, exception: &str) {
        fs::write(self.0.path().join(format!("fail-{call}")), exception).unwrap();
    }
}

async fn a_turn_shares_one_container_and_files_outlast_it(backend: Backend) {
    let modal = StandIn::new();
    let mut agent = modal.agent(backend).await;
    agent.answer().await;
    assert!(modal.named("calls").is_empty(), "a turn with no sandbox call asks nothing of Modal");

    let (odd, sleep) = ("d/it's $(odd)\n", Sleep::new());
    let script = format!("{} & echo ok; echo oops >&2; exit 3", sleep.0);
    let results = agent.call_all(&[write(odd, "héllo"), run(&script)]).await;
    assert_eq!(results[1], json!({ "exitCode": 3, "stdout": "ok\n", "stderr": "oops\n" }));
    sleep.is_gone().await;
    let created = json!({
        "call": "create",
        "args": ["sleep", "infinity"],
        "app": "restate-agent-sandboxes",
        "name": NAME,
        "image": "mcr.microsoft.com/devcontainers/universal:noble",
        "timeout": 91,
        "block_network": true,
        "volumes": { "/workspace": NAME },
    });
    assert_eq!(modal.calls("create"), [created]);
    agent.answer().await;
    assert_eq!(modal.containers(), 0);

    symlink("../absent", modal.0.path().join(NAME).join("out")).unwrap();
    let results = agent
        .call_all(&[edit(odd, "héllo", "bye"), list("."), write("out", "x"), read("absent")])
        .await;
    assert_eq!(codes(&results), ["ok", "ok", "outside_workspace", "not_found"]);
    assert_eq!(results[1], json!(["d/", "out"]));

    // Modal ends a container that has reached its lifetime.
    fs::remove_file(&modal.named("container-")[0]).unwrap();
    let in_d = ("executeCommand", json!({ "command": "cat it*", "cwd": "d" }));
    assert_eq!(agent.call(in_d).await["stdout"], "bye");
    assert_eq!(modal.calls("create").len(), 3);
}

async fn every_way_out_of_a_turn_ends_the_container(backend: Backend) {
    let (modal, sleep) = (StandIn::new(), Sleep::new());
    let mut agent = modal.agent(backend).await;
    agent.begin(&[run(&sleep.0)]).await;
    sleep.starts().await;
    agent.interrupt().await;
    sleep.is_gone().await;
    assert_eq!((modal.calls("write_eof").len(), modal.containers()), (1, 0));

    // The invocation that ends a killed turn has made no call itself.
    let turn = agent.world.ask("Work").await["turnId"].clone();
    agent.asked = Some(agent.world.model.next().await);
    agent.begin(&[run(&sleep.0)]).await;
    sleep.starts().await;
    agent.world.client().kill(&serde_json::from_value(turn).unwrap()).await.unwrap();
    assert_eq!(agent.ending().await, "failed");
    sleep.is_gone().await;
    assert_eq!((modal.calls("terminate").len(), modal.containers()), (2, 0));
}

async fn failures_are_told_and_not_remembered(backend: Backend) {
    let modal = StandIn::new();
    let mut agent = modal.agent(backend).await;
    modal.fail_next("create", "AuthError");
    let refused = agent.call(run("echo ran >>runs")).await;
    assert_eq!(refused["code"], "sandbox_unavailable");
    assert_contains(&refused["message"], "AuthError: refused [secret]");

    modal.fail_next("wait", "ConnectionError");
    assert_eq!(agent.call(run("true")).await["code"], "outcome_unknown");
    assert_eq!(modal.calls("exec").len(), 1, "a command is not tried again");
    modal.fail_next("exec", "ConnectionError");
    assert_eq!(agent.call(list(".")).await, json!([]), "a listing is");

    // A restart forgets all but what the journal says: that this turn has used its sandbox.
    agent.world.crash_and_restart().await;
    agent.world.model.next().await.refuse(400, "No.");
    assert_eq!(agent.ending().await, "failed");
    assert_eq!(modal.containers(), 0);
    for stored in entries(&agent.data()).iter().flat_map(fs::read) {
        assert!(!String::from_utf8_lossy(&stored).contains(SECRET));
    }
}

async fn a_caller_takes_over_from_one_that_is_stopped(backend: Backend) {
    let modal = StandIn::new();
    modal.fail_next("create", "hang");
    let armed = modal.0.path().join("fail-create");
    let list_twice = move |cx: CallContext, _: serde_json::Map<String, Value>| {
        let armed = armed.clone();
        async move {
            let (tool, input) = list(".");
            let hangs = cx.step("hangs", async move {
                while armed.exists() {
                    tokio::time::sleep(Duration::from_millis(15)).await;
                }
                Ok(())
            });
            let call = || {
                let (cx, input) = (cx.clone(), input.clone());
                async move { cx.call_tool::<Value>(tool, &input).await }
            };
            let first = cx.spawn(call());
            hangs.await?;
            let second = cx.spawn(call());
            cx.sleep(Duration::from_millis(50)).await?;
            drop(first);
            second.await
        }
    };
    let model = Script::new().calls("listTwice", json!({})).says("Listed.");
    let agent = outlast::Agent::builder(model.clone())
        .tools([Tool::durable("listTwice", "Lists twice.", list_twice)])
        .sandbox(Sandboxes::new(Modal::new().python(modal.python())));
    let app = App::new(agent.build().unwrap())
        .bind(RUN, async |ctx: Context, agent, task| agent.run(&ctx, task).text().await);
    Served::start(backend, app).await.call(RUN.key("a"), &"List".to_owned()).await.unwrap();
    assert_eq!(model.last_request().results(), ["[]"]);
    assert_eq!((modal.calls("create").len(), modal.containers()), (2, 0));
}

async fn a_sandbox_keeps_its_provider_until_it_is_destroyed(backend: Backend) {
    let (stand_in, data) = (StandIn::new(), TempDir::new().unwrap());
    let (modal, local) = (Modal::new().python(stand_in.python()), Local::new(&data));
    let mut served = Served::start(backend, app(Sandboxes::new(modal.clone()))).await;
    served.call(RUN.key("old"), &"echo remote >place".to_owned()).await.unwrap();

    let place = "cat place || pwd".to_owned();
    served.restart(app(Sandboxes::new(local.clone()))).await;
    assert_contains(served.call(RUN.key("old"), &place).await.unwrap(), "the provider `modal`");

    served.restart(app(Sandboxes::new(local).also(modal.namespace("changed")))).await;
    assert_eq!(served.call(RUN.key("old"), &place).await.unwrap(), "> remote");
    assert_eq!(served.call(RUN.key("new"), &place).await.unwrap(), "> /workspace");

    assert_eq!(stand_in.named("restate-agent-").len(), 1);
    served.call(DESTROY.key("old"), &()).await.unwrap();
    assert!(stand_in.named("restate-agent-").is_empty());
    assert_eq!(served.call(RUN.key("old"), &place).await.unwrap(), "> /workspace");
}
