//! Chats, models, boards and bad requests.

use serde_json::{Value, json};

use super::{App, board, message, path_of, plays, run, text};
use crate::support::{Backend, assert_contains, http};

on!(each_chat_has_its_own_model_and_title: sqlite = Sqlite);
on!(a_bad_request_is_refused_and_changes_nothing: sqlite = Sqlite);
on!(an_illegal_move_is_refused_and_changes_nothing: sqlite = Sqlite);
on!(a_turn_needs_a_final_value_and_has_a_limit: sqlite = Sqlite);
on_both_engines!(a_fork_starts_from_its_pin_and_goes_its_own_way);

async fn each_chat_has_its_own_model_and_title(backend: Backend) {
    let app = App::start(backend).await;
    let settings = app.get("/api/settings").await;
    assert_eq!(settings["default_model"], "anthropic/claude-sonnet-4.6");
    assert_eq!(settings["model_variants"], json!(["low", "medium", "high"]));
    let chat = app.new_chat().await;
    let other = json!({ "title": "Mine", "model": "a/b:free", "model_variant": "low" });
    let other = app.post("/api/chats", other).await;
    assert_eq!(other["model_label"], "a/b:free (low)");

    let asked_for = async |chat: &str, mut message: Value| {
        message["text"] = format!(" Two\n\twords {}", "é".repeat(60)).into();
        message["board"] = board(".........");
        let mut lines = app.stream(&format!("{chat}/messages"), message).await;
        let request = app.model().await;
        let asked = format!("{} {}", text(&request.body["model"]), request.body["reasoning"]);
        run(request, "finish('Hello.')");
        lines.until("done").await;
        asked
    };
    assert_eq!(asked_for(&path_of(&other), json!({})).await, r#"a/b:free {"effort":"low"}"#);
    assert_eq!(
        asked_for(&chat, json!({ "model": " ", "model_variant": "low" })).await,
        r#"anthropic/claude-sonnet-4.6 {"effort":"high"}"#
    );
    assert_eq!(asked_for(&chat, json!({ "model": "c/d", "model_variant": "" })).await, "c/d null");
    assert_eq!(asked_for(&chat, json!({})).await, "c/d null");
    let chosen = json!({ "model": "e/f", "model_variant": "medium" });
    assert_eq!(app.post(&format!("{chat}/model"), chosen).await["model_label"], "e/f (medium)");
    assert_eq!(asked_for(&chat, json!({})).await, r#"e/f {"effort":"medium"}"#);

    let chats = app.get("/api/chats").await;
    assert_eq!(chats[0]["title"], format!("Two words {}...", "é".repeat(44)));
    assert_eq!(chats[1]["title"], "Mine");
}

async fn a_bad_request_is_refused_and_changes_nothing(backend: Backend) {
    let app = App::start(backend).await;
    let chat = app.new_chat().await;
    let before = app.get("/api/chats").await;
    let out_of_turn = json!({ "cells": board("X........")["cells"], "turn": "X" });
    for (field, value, why) in [
        ("text", json!(" \n"), "400 `text` is empty"),
        ("text", json!("x".repeat(70_000)), "413 `text` is too large"),
        ("turn_id", json!("a\nb"), "400 `turn_id` must be"),
        ("model_variant", json!("extreme"), "400 `model_variant`: unknown variant `extreme`"),
        ("board", board("XX......."), "400 no game leads to this board: with 2 X and 0 O"),
        ("board", board("O........"), "with 0 X and 1 O"),
        ("board", out_of_turn, "it cannot be X's turn"),
        ("board", board("XXXOO.O.."), "a move was made after X had won"),
        ("board", board("OOOXX.XX."), "a move was made after O had won"),
        ("board", board("XXXOOO..."), "a move was made after X had won"),
        ("board", board("X......."), "invalid length 8"),
        ("board", board("Z........"), "unknown variant `Z`"),
        ("board", Value::Null, "400 "),
    ] {
        let mut body = message("t", "X........");
        (body["model"], body[field]) = (json!("a/b"), value);
        assert_contains(app.refusal(&format!("{chat}/messages"), body).await, why);
    }
    let blank = app.refusal(&format!("{chat}/model"), json!({ "model": " " })).await;
    assert_eq!(blank, "400 `model` is empty");
    assert_eq!(
        app.refusal(&format!("{chat}/turns/t"), Value::Null).await,
        "404 there is no such turn"
    );
    for (route, body) in [
        ("messages", Value::Null),
        ("messages", message("t", "X........")),
        ("board", Value::Null),
        ("model", json!({ "model": "a/b" })),
        ("turns/t", Value::Null),
        ("turns/t/cancel", json!({})),
        ("branch-points", Value::Null),
        ("branch-points", json!({})),
        ("forks", json!({ "node_id": "t" })),
    ] {
        let refusal = app.refusal(&format!("/api/chats/nobody/{route}"), body).await;
        assert_eq!(refusal, "404 there is no such chat");
    }
    let foreign =
        http().post(format!("{}/api/chats", app.url)).header("origin", "http://a.example");
    assert_eq!(foreign.send().await.unwrap().status(), 403);

    assert_eq!(app.get("/api/chats").await, before);
    assert_eq!((app.rows(&chat).await.len(), app.cells(&chat).await), (0, ".........".into()));
    assert_eq!(app.outside.model.count(), 0);
}

async fn an_illegal_move_is_refused_and_changes_nothing(backend: Backend) {
    let app = App::start(backend).await;
    let chat = app.new_chat().await;
    for (turn, cells, cell, why) in [
        ("taken", "X........", "0", "cell 0 is not free"),
        ("outside", "X........", "9", "invalid_input"),
        ("fraction", "X........", "1.5", "invalid_input"),
        ("early", "X...O....", "1", "it is X's turn"),
        ("won", "XXXOO....", "5", "the game is over: X won"),
        ("full", "XOXXOOOXX", "0", "the game is over: draw"),
    ] {
        let mut lines = app.say(&chat, turn, cells).await;
        run(app.model().await, &format!("await tools.play_move({{ cell: {cell} }})"));
        let request = app.model().await;
        assert_contains(request.last(), why);
        run(request, "finish('Oops.')");
        lines.until("done").await;
        assert_eq!(lines.activities("tool_call_completed")[0]["success"], false);
        assert_eq!(app.cells(&chat).await, cells);
    }

    let mut lines = app.say(&chat, "twice", "X........").await;
    let both = "await Promise.allSettled([1, 2].map((cell) => tools.play_move({ cell })))";
    run(app.model().await, &format!("{both}; finish('Ha.')"));
    lines.until("done").await;
    assert_eq!(app.cells(&chat).await.matches('O').count(), 1);
}

async fn a_turn_needs_a_final_value_and_has_a_limit(backend: Backend) {
    let app = App::start(backend).await;
    let chat = app.new_chat().await;
    let mut lines = app.say(&chat, "prose", "X........").await;
    app.model().await.say("I would take the centre.");
    let request = app.model().await;
    assert_contains(request.last(), "finish");
    run(request, "finish(4)");
    let request = app.model().await;
    assert_contains(request.last(), "invalid_input");
    run(request, &plays(4));
    lines.until("done").await;
    assert_eq!(app.rows(&chat).await.last().unwrap(), "assistant: I took 4.");

    let mut lines = app.say(&chat, "endless", "X...O....").await;
    for _ in 0..8 {
        run(app.model().await, "return 1");
    }
    lines.until("committed").await;
    assert_eq!(lines.until("message").await["message"]["payload"]["status"], "stopped");

    let mut lines = app.say(&chat, "failing", "X...O....").await;
    app.model().await.refuse(401, "No credit left");
    lines.until("done").await;
    assert!(lines.kinds().ends_with(&["error", "committed", "error", "done"]));
    assert_contains(app.rows(&chat).await.last().unwrap(), "No credit left");
    assert_eq!(app.outside.model.count(), 12);
}

async fn a_fork_starts_from_its_pin_and_goes_its_own_way(backend: Backend) {
    let app = App::start(backend).await;
    let chat = app.new_chat().await;
    let (pins, forks) = (format!("{chat}/branch-points"), format!("{chat}/forks"));
    assert_eq!(app.refusal(&pins, json!({})).await, "400 no turn has finished yet");
    app.exchange(&chat, "opening", "X........", 4).await;
    let pin = app.post(&pins, json!({})).await;
    assert_eq!((&pin["node_id"], &pin["message_count"]), (&json!("opening"), &json!(4)));
    assert_eq!(app.get(&pins).await, json!([pin]));
    let pinned = app.rows(&chat).await;

    app.post(&format!("{chat}/model"), json!({ "model": "a/b" })).await;
    app.exchange(&chat, "afterwards", "XX..O....", 2).await;
    let unpinned = app.refusal(&forks, json!({ "node_id": "afterwards" })).await;
    assert_eq!(unpinned, "404 there is no such pin");
    let _busy = app.say(&chat, "meanwhile", "XXOXO....").await;
    let _unanswered = app.model().await;

    let fork = app.post(&forks, json!({ "node_id": "opening" })).await;
    assert_eq!(fork["model_label"], "anthropic/claude-sonnet-4.6 (high)");
    assert_eq!(fork["open_turn_id"], Value::Null);
    let fork = path_of(&fork);
    assert_eq!((app.rows(&fork).await, app.cells(&fork).await), (pinned, "X...O....".into()));
    let mut copied = app.stream(&format!("{fork}/turns/opening"), Value::Null).await;
    copied.until("done").await;
    assert_eq!(copied.activities("final_value")[0]["value"], "I took 4.");

    let mut lines = app.say(&fork, "instead", "X..XO....").await;
    let request = app.model().await;
    let said = request.messages().iter().filter(|message| message["role"] == "user");
    assert_eq!(Vec::from_iter(said.map(|it| text(&it["content"]))), ["opening", "instead"]);
    run(request, &plays(6));
    lines.until("done").await;
    assert_eq!([app.cells(&fork).await, app.cells(&chat).await], ["X..XO.O..", "XXOXO...."]);
    assert_eq!([app.rows(&fork).await.len(), app.rows(&chat).await.len()], [8, 9]);
}
