//! Lessons 11 and 14.

use axum::Json;
use serde_json::json;

use super::{Lesson, say_json};
use crate::{
    sandbox::Sleep,
    support::{Backend, assert_contains},
};

on!(a_run_has_one_sandbox_and_repeats_no_command: sqlite = Sqlite, replaying = Replaying);
on!(only_pages_that_were_found_are_cited: sqlite = Sqlite, replaying = Replaying);

async fn a_run_has_one_sandbox_and_repeats_no_command(backend: Backend) {
    let (mut lesson, sleep) = (Lesson::start("11", backend).await, Sleep::new());
    let sent = lesson.call("CodingAgent/ask/send", "Count.").await;
    let script = json!({ "path": "count.sh", "content": format!("echo ran >>runs; {}", sleep.0) });
    lesson.next().await.call(&[("write", "writeFile", script)]);
    lesson.next().await.call(&[("run", "executeCommand", json!({ "command": "sh count.sh" }))]);
    sleep.starts().await;
    lesson.crash_and_restart().await;

    let request = lesson.next().await;
    assert_contains(request.result("run"), "outcome_unknown");
    request.call(&[("read", "readFile", json!({ "path": "runs" }))]);
    let request = lesson.next().await;
    assert_eq!(request.result("read"), "ran\n");
    request.say("It ran once.");
    assert_eq!(lesson.result_of(&sent).await, "It ran once.");

    let ask = lesson.begin("CodingAgent/ask", "What is there?");
    lesson.next().await.call(&[("list", "listFiles", json!({ "path": "." }))]);
    let request = lesson.next().await;
    assert_eq!(request.result("list"), "[]");
    request.say("Nothing.");
    ask.succeeds().await;
}

async fn only_pages_that_were_found_are_cited(backend: Backend) {
    let lesson = Lesson::start("14", backend).await;
    let answer = lesson.begin("WebResearch/answer", "Why is the sky blue?");
    lesson.next().await.call(&[("search", "webSearch", json!({ "query": "blue sky" }))]);
    let search = lesson.next().await;
    assert_eq!(search.path, "/tavily/search");
    let page = json!({ "title": "Sky", "url": "https://sky.example/", "content": "Scattering." });
    search.respond(Json(json!({ "results": [page] })));

    let citing = |source| json!({ "answer": "Scattering.", "sources": [source] });
    say_json(lesson.next().await, citing("https://invented.example/"));
    let request = lesson.next().await;
    assert_contains(request.last(), "No search returned https://invented.example/");
    say_json(request, citing("https://sky.example/"));
    assert_eq!(answer.succeeds().await, citing("https://sky.example/"));
}
