//! The real Hermes, with the test in its model's place.

use std::{fs, pin::pin, time::Duration};

use outlast::outside::{FailureKind, Hermes, OutsideAgent};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    outside_agents::{RUN, Ran, app},
    support::{
        Backend,
        app::Served,
        assert_contains, eventually,
        outside::{Outside, Request},
        process::tools,
    },
};

struct Rig {
    served: Served,
    outside: Outside,
    directory: TempDir,
    _home: TempDir,
}

impl Rig {
    async fn start(backend: Backend, toolset: &str) -> Self {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert_eq!(routes.lines().skip(1).count(), 0, "Hermes must have only loopback");

        let (outside, [home, directory]) =
            (Outside::start(), [(); 2].map(|()| TempDir::new().unwrap()));
        let config = json!({
            "model": {
                "provider": "custom", "default": "scripted", "context_length": 128_000,
                "base_url": format!("{}/v1", outside.url), "api_key": "key-marker",
            },
            "model_catalog": { "enabled": false },
            "security": { "tirith_enabled": false, "allow_lazy_installs": false },
            "memory": { "memory_enabled": false, "user_profile_enabled": false },
            "curator": { "enabled": false },
            "compression": { "enabled": false },
        });
        fs::write(home.path().join("config.yaml"), config.to_string()).unwrap();
        // No setting stops it from fetching these lists, but a fresh copy does.
        fs::create_dir(home.path().join("cache")).unwrap();
        for list in ["models_dev_cache.json", "cache/openrouter_model_metadata.json"] {
            fs::write(home.path().join(list), r#"{"none": {}}"#).unwrap();
        }
        let hermes = OutsideAgent::hermes(Hermes {
            command: vec![tools().join("hermes/bin/hermes").display().to_string()],
            home: Some(home.path().into()),
            toolsets: vec![toolset.into()],
            ..Hermes::default()
        });
        let hermes = hermes.unwrap().directory(directory.path()).timeout(Duration::from_mins(4));
        Self { served: Served::start(backend, app(&hermes)).await, outside, directory, _home: home }
    }

    /// It also probes for other kinds of server.
    async fn asked(&self) -> Request {
        loop {
            match self.outside.model.next().await {
                request if request.path == "/v1/chat/completions" => return request,
                probe => probe.refuse(404, "Not found."),
            }
        }
    }

    async fn run(&self, prompt: &str, mut model: impl AsyncFnMut(Request)) -> Ran {
        let prompt = prompt.to_owned();
        let mut run = pin!(self.served.call(RUN, &prompt));
        loop {
            tokio::select! {
                ran = &mut run => return ran.unwrap(),
                request = self.asked() => model(request).await,
            }
        }
    }
}

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn hermes_completes_a_task_with_one_of_its_tools() {
    for backend in [Backend::Sqlite, Backend::Restate] {
        let rig = Rig::start(backend, "file").await;
        let (prompt, note) =
            ("--help me: write 'héllo' $(here)", json!({ "path": "note", "content": "héllo" }));
        let ran = rig.run(prompt, async |request| match request.last() == prompt {
            true => request.call(&[("write", "write_file", note.clone())]),
            false => request.say("It is written."),
        });
        let answer = ran.await.unwrap();
        println!("{backend:?}: {answer:?}");
        assert_eq!(answer.text, "It is written.");
        assert_eq!(fs::read_to_string(rig.directory.path().join("note")).unwrap(), "héllo");
        assert_eq!((answer.usage.input, answer.usage.output, answer.usage.cost), (20, 6, None));
        assert!(answer.session.is_some());
    }
}

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn a_401_from_its_model_is_a_failure() {
    let rig = Rig::start(Backend::Sqlite, "todo").await;
    let failure =
        rig.run("Hello", async |it| it.refuse(401, "Incorrect API key")).await.unwrap_err();
    println!("{failure:?}");
    assert_eq!(failure.kind, FailureKind::Failed);
    // So it exited with 0, and only its usage file gave it away.
    assert_contains(&failure, "did not finish");
    assert_contains(&failure, "401");
}

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn a_silent_run_outlasts_restates_timeouts() {
    let rig = Rig::start(Backend::Restate, "todo").await;
    // Together, these would end an attempt that said nothing for 35 seconds.
    let impatient = json!({ "inactivity_timeout": "30s", "abort_timeout": "5s" });
    rig.served.restate.as_ref().unwrap().change_every_service(impatient).await;
    let ran = rig.run("Take your time.", async |request| {
        tokio::time::sleep(Duration::from_secs(70)).await;
        request.say("Done at last.");
    });
    assert_eq!(ran.await.unwrap().text, "Done at last.");
}

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn cancelling_ends_a_command_that_hermes_has_started() {
    let rig = Rig::start(Backend::Sqlite, "terminal").await;
    let sent = rig.served.send(RUN, &"Wait.".into()).await.unwrap();
    let command = json!({ "command": "sh -c 'echo $$ >pid; exec sleep 600'" });
    rig.asked().await.call(&[("wait", "terminal", command)]);
    let id = async || {
        fs::read_to_string(rig.directory.path().join("pid")).ok()?.trim().parse::<u32>().ok()
    };
    let stat = format!("/proc/{}/stat", eventually(id).await);
    rig.served.cancel(&sent).await.unwrap();
    let is_alive = || fs::read_to_string(&stat).is_ok_and(|it| !it.contains(") Z"));
    crate::support::in_time(eventually(async || (!is_alive()).then_some(()))).await;
}
