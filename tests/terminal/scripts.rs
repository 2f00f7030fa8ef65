//! `ask`, and the commands that list and decide.

use std::{fs, process::Stdio};

use outlast_service::agent::identity::INITIALIZE;
use serde_json::{Value, json};

use super::{
    HOSTILE, add_guardrail, ask_a_person, assert_harmless, command, propose,
    pty::{CTRL_C, Pty},
    run,
};
use crate::support::{Backend, assert_contains, eventually, process::outlast, world::World};

on!(ask_takes_stdin_a_model_and_files: sqlite = Sqlite);
on!(exit_codes_tell_the_endings_apart: sqlite = Sqlite);
on_both_engines!(an_approval_is_reported_listed_and_decided);
on!(ask_can_wait_for_a_decision: sqlite = Sqlite);
on!(ctrl_c_ends_ask_but_not_its_turn: sqlite = Sqlite);
on!(listings_are_harmless_and_survive_a_closed_pipe: sqlite = Sqlite);

async fn ask_takes_stdin_a_model_and_files(backend: Backend) {
    let world = World::start(backend).await;
    let asking = run(command(&world, &["ask"]), "From stdin\n");
    let request = world.model.next().await;
    assert_eq!(request.last(), "From stdin");
    request.say("**As written.**");
    let asked = asking.await;
    assert_eq!((asked.code, &*asked.stdout, &*asked.stderr), (0, "**As written.**\n", ""));

    fs::write(world.directory.path().join("dot.png"), b"\x89PNG\r\n\x1a\n....").unwrap();
    let flags = ["--json", "--model", "openai-compatible:other", "--attach", "dot.png"];
    let asking = run(command(&world, &[&["ask"], &flags[..], &["Look", "-"]].concat()), "here");
    let request = world.model.next().await;
    assert_eq!(request.body["model"], "other");
    for part in [r"Look\n\nhere", "data:image/png"] {
        assert_contains(request.messages().last().unwrap(), part);
    }
    request.say(&format!("A{HOSTILE}dot."));
    let asked = asking.await;
    assert_harmless(&asked.stdout);
    assert_eq!(asked.json()["status"], "completed");
    assert_eq!(asked.json()["response"], format!("A{HOSTILE}dot."));

    for (arguments, why) in
        [(&["ask"][..], "is empty"), (&["ask", "--attach", "gone", "Hi"], "gone")]
    {
        let refused = run(command(&world, arguments), "").await;
        assert_eq!((refused.code, &*refused.stdout), (1, ""));
        assert_contains(refused.stderr, why);
    }
}

async fn exit_codes_tell_the_endings_apart(backend: Backend) {
    let world = World::start_with(backend, &outlast(), |serve| {
        serve.env("AGENT_MAX_STEPS", "1");
    })
    .await;
    let ask = || run(command(&world, &["ask", "--agent", "a", "Go"]), "");

    let stopped = ask();
    world.model.next().await.call(&[("list", "listSchedules", json!({}))]);
    world.model.next().await.say("Out of steps.");
    let stopped = stopped.await;

    let interrupted = ask();
    let _thinking = world.model.next().await;
    world.interrupt("Enough").await;
    world.model.next().await.say("Nothing done.");
    let interrupted = interrupted.await;

    let failed = ask();
    world.model.next().await.refuse(400, "No such model");

    for (ran, code, why) in [
        (stopped, 3, "Out of steps."),
        (interrupted, 4, "Enough"),
        (failed.await, 5, "No such model"),
    ] {
        assert_eq!((ran.code, &*ran.stdout), (code, ""));
        assert_contains(ran.stderr, why);
    }
}

async fn an_approval_is_reported_listed_and_decided(backend: Backend) {
    let world = World::start(backend).await;
    let outlast = |arguments: &[&str]| run(command(&world, arguments), "");
    add_guardrail(&world).await;
    let asking = outlast(&["ask", "--agent", "a", "--json", "Weather?"]);
    propose(&world, "getWeather", json!({ "city": "Oslo" })).await;
    let asked = asking.await;
    let waiting = &asked.json()["approvals"][0];
    let id = waiting["approvalId"].as_str().unwrap();
    assert_eq!((asked.code, &waiting["calls"][0]["input"]), (6, &json!({ "city": "Oslo" })));
    assert_contains(&asked.stderr, &format!("outlast approve {id}"));

    let listed =
        eventually(async || outlast(&["approvals", "--json"]).await.json().get(0).cloned());
    assert_eq!(listed.await["agentId"], "a");
    assert_contains(outlast(&["approvals"]).await.stdout, r#""city": "Oslo""#);
    assert_eq!(outlast(&["agents", "--json"]).await.json()[0]["status"], "waiting");

    assert_eq!(outlast(&["approve", id, "--json"]).await.json()["decision"], "approved");
    assert_eq!(world.weather.next().await.query["name"], "Oslo");
    let late = outlast(&["reject", id, "--agent", "a"]).await;
    assert_eq!(late.code, 1);
    assert_contains(late.stderr, "is not waiting");
}

async fn ask_can_wait_for_a_decision(backend: Backend) {
    let mut world = World::start(backend).await;
    let asking = run(command(&world, &["ask", "--agent", "a", "--wait", "Pay"]), "");
    ask_a_person(&world, "Pay?").await;
    let id = world.sees("approval_request").await["approvalId"].as_str().unwrap().to_owned();
    eventually(async || {
        let history = world.history().await;
        history.into_iter().find(|entry| entry["message"] == "Waiting for an operation")
    })
    .await;
    world.crash_and_restart().await;

    let rejected =
        run(command(&world, &["reject", &id, "--agent", "a", "--reason", "Too dear"]), "");
    assert_eq!(rejected.await.stdout, "Rejected.\n");
    let request = world.model.next().await;
    assert_contains(request.last(), "Too dear");
    request.say("Not paid.");
    let asked = asking.await;
    assert_eq!((asked.code, &*asked.stdout), (0, "Not paid.\n"));
}

async fn ctrl_c_ends_ask_but_not_its_turn(backend: Backend) {
    let world = World::start(backend).await;
    let mut asking = Pty::start(&command(&world, &["ask", "--agent", "a", "--wait", "Pay"]));
    ask_a_person(&world, "Pay?").await;
    assert_contains(asking.shows("outlast approve").await, "Pay?");
    asking.press(CTRL_C).await;
    assert_eq!(asking.exit_code().await, 130);
    assert_eq!(world.agent("status", json!({})).await["isLive"], true);
}

async fn listings_are_harmless_and_survive_a_closed_pipe(backend: Backend) {
    let world = World::start(backend).await;
    let outlast = |arguments: &[&str]| run(command(&world, arguments), "");
    let name = serde_json::from_value(json!({ "name": format!("Eve\n{HOSTILE}.") })).unwrap();
    world.client().call(INITIALIZE.key("a"), &name).await.unwrap();
    world.ask("Hello").await;
    world.model.next().await.say(&format!("Hi{HOSTILE}."));
    world.sees("completed").await;

    let agents = eventually(async || {
        Some(outlast(&["agents"]).await.stdout).filter(|table| table.contains("a   idle    Eve"))
    });
    let (agents, history) = (agents.await, outlast(&["history", "--agent", "a"]).await.stdout);
    assert_eq!(agents.lines().count(), 2);
    assert!(history.starts_with("\n› Hello\n\nHi\u{fffd}"), "{history:?}");
    let lines = outlast(&["history", "--agent", "a", "--json", "--from", "2"]).await.stdout;
    let entries =
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["entry"].take());
    assert_eq!(Vec::from_iter(entries), world.history().await[1..]);
    assert_harmless(&[agents, history, lines].concat());

    for arguments in [&["history", "--agent", "a"][..], &["agents"], &["chat", "--agent", "a"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut closed = tokio::process::Command::from(command(&world, arguments));
        let child = closed.stdin(Stdio::null()).stdout(writer).stderr(Stdio::piped()).spawn();
        let output = child.unwrap().wait_with_output().await.unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    }
}
