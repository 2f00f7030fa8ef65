//! The `outlast` command: starting up, talking to what it serves, and writing a new project.

/// The new project's own test runs here too. `scripts/check-install` builds it as a project.
#[expect(dead_code, reason = "nothing here calls its `main`")]
#[path = "../crates/outlast-cli/templates/main.rs"]
mod template;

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

/// Whether `outlast new` succeeded, and all that it printed.
fn new(program: &Path, directory: &Path, arguments: &[&str]) -> (bool, String) {
    let output = clean(program, directory).arg("new").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Where the project takes the library from, which must be the same for its tests.
fn library_of(project: &Path) -> toml::Value {
    let manifest: toml::Table =
        fs::read_to_string(project.join("Cargo.toml")).unwrap().parse().unwrap();
    let mut for_tests = manifest["dev-dependencies"]["outlast"].clone();
    let features = for_tests.as_table_mut().unwrap().remove("features");
    assert_eq!(features, Some(vec!["testing"].into()));
    assert_eq!(for_tests, manifest["dependencies"]["outlast"]);
    for_tests
}

#[test]
fn a_new_project_depends_on_the_checkout_and_replaces_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let (project, new) =
        (directory.path().join("my-agent"), || new(&outlast(), directory.path(), &["my-agent"]));
    assert_contains(new().1, "cd my-agent && cargo test");

    let library = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("outlast");
    assert_eq!(library_of(&project)["path"].as_str(), library.canonicalize().unwrap().to_str());
    let read = |file| fs::read_to_string(project.join(file)).unwrap();
    assert_contains(read("Cargo.toml"), r#"name = "my-agent""#);
    assert_eq!(read("src/main.rs"), include_str!("../crates/outlast-cli/templates/main.rs"));
    assert_eq!(read("clippy.toml"), include_str!("../clippy.toml"));

    fs::write(project.join("src/main.rs"), "mine").unwrap();
    assert_eq!(new(), (false, "error: `my-agent` exists already; choose another name\n".into()));
    assert_eq!(read("src/main.rs"), "mine");
}

#[test]
fn a_new_project_takes_the_library_from_where_cargo_took_the_command() {
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let installed = root.path().join("bin/outlast");
    fs::create_dir(root.path().join("bin")).unwrap();
    fs::hard_link(outlast(), &installed).unwrap();

    let version = env!("CARGO_PKG_VERSION");
    let library = |name, source: &str| {
        let list = format!(
            "[v1]\n'other 1.0.0 (git+https://git.example/other#0)' = ['other']\n\
             'outlast-cli {version} ({source})' = ['outlast']"
        );
        fs::write(root.path().join(".crates.toml"), list).unwrap();
        assert!(new(&installed, root.path(), &[name]).0);
        json!(library_of(&root.path().join(name)))
    };
    assert_eq!(
        library("a", "git+https://ada:secret@git.example/outlast?branch=next#0a1b"),
        json!({ "git": "https://git.example/outlast", "rev": "0a1b" })
    );
    assert_eq!(
        library("b", "git+ssh://git@git.example/outlast#0a1b"),
        json!({ "git": "ssh://git@git.example/outlast", "rev": "0a1b" })
    );
    assert_eq!(
        library("c", "registry+https://github.com/rust-lang/crates.io-index"),
        json!({ "version": version })
    );
}

#[test]
fn a_new_project_can_be_given_a_checkout_with_any_name() {
    let directory = tempfile::tempdir().unwrap();
    let checkout = r#"Ada's "{name}" \ é"#;
    let library = directory.path().canonicalize().unwrap().join(checkout).join("crates/outlast");
    fs::create_dir_all(&library).unwrap();
    let new = || new(&outlast(), directory.path(), &["a", "--checkout", checkout]);
    assert_contains(new().1, "is not a checkout of Outlast");

    fs::write(library.join("Cargo.toml"), "").unwrap();
    assert!(new().0);
    assert_eq!(library_of(&directory.path().join("a"))["path"].as_str(), library.to_str());
}

#[test]
fn a_bad_name_for_a_project_is_explained_and_writes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let refuses = |name: &str, why| {
        let (succeeded, complaint) = new(&outlast(), directory.path(), &[name]);
        assert!(!succeeded);
        assert_contains(complaint, why);
    };
    for name in ["", "1st", "my agent", "a/b", ".", "a\"b", "café"] {
        refuses(name, "start with a letter, and use only");
    }
    refuses(&"a".repeat(65), "at most 64");
    refuses("outlast", "has that name");
    refuses("build", "has that name");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}
