//! The page, in Chromium.

use std::{fs::OpenOptions, process::Command};

use serde_json::json;

use super::{App, end_with, path_of, plays, run};
use crate::{
    support::{Backend, assert_contains, eventually, outside::Writing},
    web::page::Page,
};

on_both_engines!(a_whole_game_survives_a_kill);
on!(a_person_chats_stops_and_reloads_in_mid_turn: sqlite = Sqlite);

async fn open(app: &App) -> Page {
    let mut page = Page::for_origin(&app.url);
    page.act(&["open", "/"]).await;
    page.sees("#status", "Your move").await;
    page
}

async fn think(app: &App, thought: &str) -> Writing {
    let reply = Writing::next(&app.outside).await;
    reply.reasoning(thought);
    reply
}

fn moves(app: &App) -> Vec<u8> {
    let tables = app.tables();
    let mut query = tables.prepare("SELECT cell FROM moves ORDER BY rowid").unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

async fn a_whole_game_survives_a_kill(backend: Backend) {
    let mut app = App::start(backend).await;
    let mut page = open(&app).await;
    page.click("Cell 0").await;
    let reply = think(&app, "The centre.").await;
    page.sees("#live .reasoning[open]", "The centre.").await;
    end_with(&reply, &plays(4));
    page.sees("#rows .assistant", "I took 4.").await;

    // A call's span is written after the tool has returned, and before its result is journaled. A
    // large one, written to a pipe that nobody reads, holds the process right there.
    let pipe = app.directory.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let _unread = OpenOptions::new().read(true).write(true).open(&pipe).unwrap();
    app.command.env("AGENT_SERVICE_TRACE", &pipe);
    app.crash_and_restart().await;
    page.click("Cell 1").await;
    let program =
        "await tools.play_move({ cell: 2, pad: 'x'.repeat(2 ** 20) }); finish('I took 2.')";
    end_with(&think(&app, "Block.").await, program);
    eventually(async || (moves(&app) == [4, 2]).then_some(())).await;
    app.command.env_remove("AGENT_SERVICE_TRACE");
    app.crash_and_restart().await;
    page.sees("#rows .assistant", "I took 2.").await;
    // It ran again, and was not refused as out of turn.
    assert_contains(app.process.output(), "execute_tool play_move");

    page.click("Cell 3").await;
    end_with(&think(&app, "Three in a row.").await, &plays(6));
    page.sees("#rows .assistant", "I took 6.").await;
    page.sees("#status", "The agent won").await;
    page.act(&["lacks", "#board :enabled"]).await;

    let chat = path_of(&app.get("/api/chats").await[0]);
    let turns = [(0, "The centre.", 4), (1, "Block.", 2), (3, "Three in a row.", 6)];
    let rows = turns.map(|(x, thought, o)| {
        [
            format!("user: I play cell {x}."),
            format!("reasoning: {thought}"),
            "executeProgram completed".into(),
            "play_move completed".into(),
            format!("assistant: I took {o}."),
        ]
    });
    assert_eq!(app.rows(&chat).await, rows.concat());
    assert_eq!((moves(&app), app.cells(&chat).await), (vec![4, 2, 6], "XXOXO.O..".into()));
    let outbox = app.tables().query_row("SELECT count(*) FROM outbox", [], |row| row.get(0));
    assert_eq!((outbox.unwrap(), app.outside.model.count()), (9, 3));

    let shown = page.texts("#transcript > * > *").await;
    assert_eq!(shown.len(), 15);
    page.act(&["reload"]).await;
    page.sees("#status", "The agent won").await;
    assert_eq!(page.texts("#transcript > * > *").await, shown);
    page.assert_no_faults().await;
}

async fn a_person_chats_stops_and_reloads_in_mid_turn(backend: Backend) {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let mut app = App::start(backend).await;
    let mut page = open(&app).await;
    page.act(&["choose", "#variant", "low"]).await;
    page.sees("#chats", "(low)").await;
    page.send(MARKUP).await;
    let request = app.model().await;
    assert_eq!(request.body["reasoning"], json!({ "effort": "low" }));
    let reply = Writing(request.stream());
    reply.reasoning("A first try");
    page.sees("#live", "A first try").await;
    page.act(&["lacks", "#board :enabled, #text:enabled"]).await;
    page.act(&["reload"]).await;
    page.sees("#live", "A first try").await;

    app.crash_and_restart().await;
    let reply = think(&app, "A second try").await;
    page.sees("#live", "A second try").await;
    assert_eq!(page.texts(".reasoning p").await, ["A second try"]);
    end_with(&reply, &format!("finish('{MARKUP}')"));
    page.sees("#rows .assistant", MARKUP).await;
    page.sees("#chats", MARKUP).await;

    page.click("Cell 8").await;
    let _unanswered = app.model().await;
    page.click("Stop").await;
    page.sees("#rows .assistant", "Stopped.").await;
    page.sees("#status", "Ask the agent to move").await;
    page.send("Go on").await;
    run(app.model().await, &plays(4));
    page.sees("#rows .assistant", "I took 4.").await;

    page.click("Pin position").await;
    page.sees("#pins", "Fork from here").await;
    page.click("New game").await;
    app.model().await.refuse(401, "No credit left");
    page.sees("#rows .error", "No credit left").await;
    page.act(&["lacks", "#board .X"]).await;
    page.click("Fork from here").await;
    page.sees("#chats [aria-current]", "(fork)").await;
    page.act(&["lacks", "#rows .error"]).await;
    assert_eq!(page.texts("#board .X, #board .O").await.len(), 2);
    page.assert_no_faults().await;
}
