//! The `outlast` command: starting up, and talking to what it serves.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::support::{
    Backend, assert_contains, free_address, hold_a_port,
    process::{clean, outlast},
    world::World,
};

on_both_engines!(
    ask_prints_the_answer_of_the_turn_that_took_it,
    the_curl_lines_in_the_readme_work,
    invocations_are_listed_and_killed
);

async fn ask_prints_the_answer_of_the_turn_that_took_it(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("First").await;
    let first = world.model.next().await;

    let (printed, ()) =
        tokio::join!(world.command(&["ask", "--agent", "a", "Second", "question"]), async {
            // The sleep keeps the first turn going while the command starts.
            first.call(&[("nap", "sleep", json!({ "durationSeconds": 1 }))]);
            world.model.next().await.say("Too early.");
            world.model.next().await.say("Not yours.");
            world.model.next().await.say("Yours.\u{1b}[2J");
        });
    assert_eq!(printed, (true, "Yours.\u{fffd}[2J\n".into()));
}

async fn the_curl_lines_in_the_readme_work(backend: Backend) {
    let world = World::start(backend).await;
    let readme = include_str!("../README.md")
        .replace("localhost:8080", &world.ingress)
        .replace("/demo/", "/a/");
    let lines = Vec::from_iter(readme.lines().filter(|line| line.starts_with("curl ")));
    let [ask, steer, interrupt, history] = lines[..] else { panic!("{lines:#?}") };
    let run = async |line: &str| {
        let mut shell = clean("sh", world.directory.path());
        shell.args(["-c", line]);
        String::from_utf8(tokio::process::Command::from(shell).output().await.unwrap().stdout)
            .unwrap()
    };

    assert_contains(run(ask).await, r#""decision":"start""#);
    let _first = world.model.next().await;
    assert_eq!(run(steer).await, "true");
    let _second = world.model.next().await;
    assert_eq!(run(interrupt).await, "true");
    world.model.next().await.say("Stopped.");
    world.sees("interrupted").await;
    assert_contains(run(history).await, r#""text":"Stopped.""#);
}

async fn invocations_are_listed_and_killed(backend: Backend) {
    let world = World::start(backend).await;
    let turn = world.start_sleeping(3600).await;
    let (_, listing) = world.command(&["invocations"]).await;
    assert_contains(
        listing.lines().find(|line| line.starts_with(&turn)).unwrap(),
        "AgentSession/a/doTurn",
    );

    assert_eq!(world.command(&["invocations", "kill", &turn]).await, (true, String::new()));
    world.sees("failed").await;
    assert_eq!(world.story().await[3], "finished nap cancelled");
    world.assert_next_message_works().await;
    assert!(!world.command(&["invocations", "cancel", "nonsense"]).await.0);
}

fn no_model(serve: &mut Command) {
    serve.env_remove("AGENT_MODEL");
    for provider in outlast::model::providers() {
        serve.env_remove(provider.key_variable);
    }
}

#[tokio::test]
async fn with_no_key_the_demo_drives_the_real_tools_and_says_what_it_is() {
    let world = World::start_with(Backend::Sqlite, &outlast(), no_model).await;
    let ((succeeded, answer), ()) = tokio::join!(
        world.command(&["ask", "Weather in Oslo and New York? Then sleep 1 second."]),
        async {
            world.weather.next().await.find_city();
            world.weather.next().await.find_city();
        }
    );
    assert!(succeeded);
    for part in ["overcast in Oslo", "overcast in New York", "Slept for 1 second"] {
        assert_contains(&answer, part);
    }
    for text in [answer, world.command(&["ask", "Hello"]).await.1, world.process.output()] {
        assert_contains(&text, "not a real model");
        assert_contains(&text, "AGENT_MODEL");
    }
}

#[tokio::test]
async fn a_key_alone_chooses_its_provider() {
    let world = World::start_with(Backend::Sqlite, &outlast(), |serve| {
        no_model(serve);

        // As Notepad saves it.
        fs::write(
            serve.get_current_dir().unwrap().join(".env"),
            "\u{feff}# Keys\r\nOPENAI_API_KEY=sk-marker\r\n",
        )
        .unwrap();
    })
    .await;
    world.ask("Hello").await;
    let request = world.model.next().await;
    assert_eq!(request.headers["authorization"], "Bearer sk-marker");
    assert_eq!((&*request.path, &request.body["model"]), ("/v1/responses", &json!("gpt-5.6-luna")));

    for file in fs::read_dir(world.directory.path().join("data")).unwrap() {
        assert!(
            !String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap())
                .contains("sk-marker")
        );
    }
}

/// The one line with which `serve` refuses to start.
fn refusal(directory: &Path, configure: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let mut serve = clean(outlast(), directory);
    serve
        .arg("serve")
        .envs(["OUTLAST_LISTEN", "OUTLAST_INGRESS"].map(|name| (name, free_address().to_string())));
    let output = configure(&mut serve).output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), complaint.lines().count()), (Some(1), 1), "{complaint}");
    complaint
}

#[test]
fn wrong_settings_stop_the_start_with_one_line() {
    let directory = tempfile::tempdir().unwrap();
    let with = |name, value| refusal(directory.path(), |serve| serve.env(name, value));
    assert_contains(with("AGENT_MODEL", "xai:grok"), "set XAI_API_KEY");
    assert_contains(
        with("AGENT_MODEL", "openai-compatible:qwen3:32b"),
        "set OPENAI_COMPATIBLE_BASE_URL",
    );
    assert_contains(with("AGENT_MODEL", "gpt-5"), "provider:model");
    assert_contains(with("AGENT_MAX_STEPS", "0"), "AGENT_MAX_STEPS cannot be `0`");
    assert_contains(with("OUTLAST_LISTEN", "0.0.0.0:0"), "set OUTLAST_TOKEN");
    assert_contains(with("OUTLAST_INGRESS", "0.0.0.0:0"), "set OUTLAST_TOKEN");

    let (_held, busy) = hold_a_port();
    for flag in ["--listen", "--ingress"] {
        assert_contains(
            refusal(directory.path(), |serve| serve.args([flag, &busy.to_string()])),
            &format!("{busy} is already in use"),
        );
    }
    fs::write(directory.path().join("outlast.toml"), "max_steps = 5\nmodle = 'demo'").unwrap();
    assert_contains(
        refusal(directory.path(), |serve| serve),
        "outlast.toml: line 2, `modle`: unknown field",
    );
}

#[tokio::test]
async fn a_data_directory_in_use_or_of_a_newer_format_stops_the_start() {
    let mut world = World::start(Backend::Sqlite).await;
    let second =
        |world: &World| refusal(world.directory.path(), |serve| serve.args(["--data", "data"]));
    assert_contains(second(&world), "another process is using it");

    world.process.kill();
    let database =
        rusqlite::Connection::open(world.directory.path().join("data/outlast.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    assert_contains(second(&world), "it is in format 99");
}

#[tokio::test]
async fn a_backup_of_a_running_service_carries_its_turns_on() {
    let mut world = World::start(Backend::Sqlite).await;
    world.start_sleeping(3600).await;
    assert_eq!(world.command(&["backup", "--data", "data", "copy"]).await, (true, String::new()));
    assert_contains(
        world.command(&["backup", "--data", "data", "copy"]).await.1,
        "there is a database there already",
    );

    world.process.kill();
    fs::remove_dir_all(world.directory.path().join("data")).unwrap();
    fs::rename(world.directory.path().join("copy"), world.directory.path().join("data")).unwrap();
    world.crash_and_restart().await;
    world.interrupt("Enough").await;
    world.model.next().await.say("Stopped.");
    world.sees("interrupted: Stopped.").await;
}
