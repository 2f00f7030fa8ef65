//! Settings, starting and stopping.

use std::{fs, net::TcpStream};

use tempfile::TempDir;

use super::{App, KEY, command, plays, run, started};
use crate::support::{Backend, assert_contains, eventually, free_address};

on!(bad_settings_and_newer_data_stop_the_start: sqlite = Sqlite);
on!(sigterm_lets_an_open_turn_finish: sqlite = Sqlite);

async fn bad_settings_and_newer_data_stop_the_start(_: Backend) {
    let directory = TempDir::new().unwrap();
    let (dotenv, address) = (directory.path().join(".env"), free_address().to_string());
    let complaint = async |variables: &[(&str, &str)]| {
        let mut command = command(directory.path());
        command.env("AGENT_SERVICE_ADDR", &address).envs(variables.iter().copied());
        let output = tokio::process::Command::from(command).output().await.unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && !complaint.contains(KEY), "{complaint}");
        assert_eq!(complaint.lines().count(), 1, "{complaint}");
        complaint
    };
    assert_contains(complaint(&[]).await, "set OPENROUTER_API_KEY");
    fs::write(&dotenv, format!("OPENROUTER_API_KEY {KEY}")).unwrap();
    assert_contains(complaint(&[]).await, ".env: write each line as");

    fs::write(&dotenv, format!("\u{feff}OPENROUTER_API_KEY={KEY}\r\n")).unwrap();
    for variable in [
        ("AGENT_SERVICE_ADDR", "3000"),
        ("AGENT_SERVICE_ADDR", "0.0.0.0:3000"),
        ("AGENT_SERVICE_RESTATE_ADDR", "here"),
        ("AGENT_SERVICE_DURABILITY", "strong"),
        ("OPENROUTER_MODEL_VARIANT", "extreme"),
        ("RESTATE_INGRESS_URL", "127.0.0.1:8080"),
    ] {
        assert_contains(complaint(&[variable]).await, variable.0);
    }
    let running = started(command(directory.path()).env("AGENT_SERVICE_ADDR", &address)).await;
    assert_contains(complaint(&[]).await, "choose another AGENT_SERVICE_ADDR");
    drop(running);

    let tables = rusqlite::Connection::open(directory.path().join(".agent-service/chats.db"));
    tables.unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert_contains(complaint(&[]).await, "format 99 needs a newer board-chat");
}

async fn sigterm_lets_an_open_turn_finish(backend: Backend) {
    let mut app = App::start(backend).await;
    let chat = app.new_chat().await;
    let mut lines = app.say(&chat, "t", "X........").await;
    let request = app.model().await;
    app.process.terminate();
    eventually(async || TcpStream::connect(app.url.trim_start_matches("http://")).err()).await;
    run(request, &plays(4));
    lines.until("done").await;
    eventually(async || app.process.has_exited().then_some(())).await;

    app.crash_and_restart().await;
    assert_eq!(app.rows(&chat).await.last().unwrap(), "assistant: I took 4.");
}
