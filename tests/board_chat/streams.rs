//! A turn's stream: its lines, its cursors, and what a crash, a retry or a cancel does to it.

use serde_json::{Value, json};

use super::{App, KEY, end_with, message, plays, run, started, text};
use crate::support::{Backend, assert_contains, eventually, free_address, outside::Writing};

on_every_backend!(a_turn_is_streamed_and_resumes_from_every_cursor);
on_both_engines!(a_kill_in_mid_reply_is_a_gap, a_turn_is_posted_once_and_cancelled_once);
on!(another_process_streams_and_cancels_the_turn: restate = Restate);
on!(rows_are_written_even_if_an_operator_kills_their_writer: restate = Restate);

async fn a_turn_is_streamed_and_resumes_from_every_cursor(backend: Backend) {
    let app = App::start(backend).await;
    let chat = app.new_chat().await;
    app.exchange(&chat, "first", "X........", 4).await;
    let mut lines = app.say(&chat, "second", "XX..O....").await;
    let headers = ["content-type", "cache-control", "x-turn-id"];
    assert_eq!(
        headers.map(|name| lines.response.headers()[name].to_str().unwrap()),
        ["application/x-ndjson; charset=utf-8", "no-store", "second"]
    );
    let request = app.model().await;
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    assert_contains(&request.messages()[0]["content"], r#"\"legal_moves\":[2,3,5,6,7,8]"#);
    assert_eq!(request.body["tools"].as_array().unwrap().len(), 1);
    let reply = Writing(request.stream());
    reply.reasoning("Look first.");
    lines.until("reasoning_delta").await;
    end_with(&reply, "return (await tools.read_board()).status");
    let request = app.model().await;
    assert_eq!(request.last(), "O to move");
    let reply = Writing(request.stream());
    reply.reasoning("Block.");
    lines.until("reasoning_delta").await;
    end_with(&reply, &plays(2));
    lines.until("done").await;

    let step = "model_request_started reasoning_delta usage code_block_started tool_call_started \
        tool_call_completed code_block_completed";
    let all = format!("message replay_cursor {step} {step} final_value committed message done");
    assert_eq!(lines.kinds().join(" "), all);
    let (code, call) =
        (lines.activities("code_block_completed")[1], lines.activities("tool_call_completed")[1]);
    assert_contains(&code["code"], "play_move");
    assert_eq!((&call["parent_call_id"], &call["args"]), (&code["call_id"], &json!({ "cell": 2 })));
    assert_eq!(call["output"]["move"], json!({ "mark": "O", "cell": 2 }));
    assert_eq!(lines.activities("final_value")[0]["value"], "I took 2.");
    assert_eq!(
        app.rows(&chat).await[4..],
        [
            "user: second",
            "reasoning: Look first.\n\nBlock.",
            "executeProgram completed",
            "read_board completed",
            "executeProgram completed",
            "play_move completed",
            "assistant: I took 2."
        ]
    );

    let mut whole = app.stream(&format!("{chat}/turns/second"), Value::Null).await;
    whole.until("done").await;
    assert_eq!((whole.kinds(), whole.reasoning()), (lines.kinds(), lines.reasoning()));
    let events = whole.events();
    for (had, event) in (1..).zip(&events) {
        let path = format!("{chat}/turns/second?cursor={}", text(&event["cursor"]));
        let mut rest = app.stream(&path, Value::Null).await;
        rest.until("done").await;
        assert_eq!(rest.events(), events[had..]);
    }

    let other = app.new_chat().await;
    app.exchange(&other, "second", "X........", 4).await;
    for cursor in [text(&events[0]["cursor"]), "nonsense"] {
        let path = format!("{other}/turns/second?cursor={cursor}");
        assert_eq!(app.refusal(&path, Value::Null).await, "400 this chat has no such cursor");
    }
    let ahead = format!("{chat}/turns/second?cursor={}_9999_0", text(&events[0]["session_id"]));
    let mut ahead = app.stream(&ahead, Value::Null).await;
    ahead.until("done").await;
    assert_eq!(ahead.kinds(), ["message", "replay_cursor", "replay_gap", "message", "done"]);

    let trace = app.directory.path().join(".agent-service/trace.jsonl");
    for trace in [std::fs::read_to_string(trace).unwrap(), app.process.output()] {
        assert!(trace.contains("execute_tool play_move") && !trace.contains(KEY));
    }
}

async fn a_kill_in_mid_reply_is_a_gap(backend: Backend) {
    let mut app = App::start(backend).await;
    let chat = app.new_chat().await;
    let mut first = app.say(&chat, "t", "X........").await;
    let reply = Writing::next(&app.outside).await;
    reply.reasoning("One, ");
    let resume = |line: Value| format!("{chat}/turns/t?cursor={}", text(&line["event"]["cursor"]));
    let path = resume(first.until("reasoning_delta").await);

    // Hanging up stops nothing, and loses nothing.
    drop(first);
    reply.reasoning("two");
    let mut second = app.stream(&path, Value::Null).await;
    let last = second.until("reasoning_delta").await;
    assert_eq!(second.reasoning(), "two");

    app.post(&format!("{chat}/model"), json!({ "model": "for/later" })).await;
    app.crash_and_restart().await;
    let mut third = app.stream(&resume(last.clone()), Value::Null).await;
    let gap = third.until("replay_gap").await["gap"].take();
    assert_eq!(gap["requested_cursor"], last["event"]["cursor"]);
    assert_eq!(gap["reason"], "unavailable");

    let request = app.model().await;
    assert_eq!(request.body["model"], "anthropic/claude-sonnet-4.6");

    // An attempt that fails is withdrawn.
    let reply = Writing(request.stream());
    reply.reasoning("Cut off");
    third.until("reasoning_delta").await;
    drop(reply);
    let reply = Writing::next(&app.outside).await;
    reply.reasoning("Afresh");
    third.until("model_attempt_reset").await;
    end_with(&reply, &plays(4));
    third.until("done").await;
    assert_eq!(third.reasoning(), "Cut offAfresh");

    let path = format!("{chat}/turns/t?cursor={}", text(&gap["latest_cursor"]));
    let mut fourth = app.stream(&path, Value::Null).await;
    fourth.until("done").await;
    assert_eq!(fourth.reasoning(), "Afresh");
    assert_eq!(app.rows(&chat).await[..2], ["user: t", "reasoning: Afresh"]);
    assert_eq!(app.rows(&chat).await.len(), 5);
}

async fn a_turn_is_posted_once_and_cancelled_once(backend: Backend) {
    let mut app = App::start(backend).await;
    let chat = app.new_chat().await;
    let (mut one, mut again) =
        tokio::join!(app.say(&chat, "a", "X........"), app.say(&chat, "a", "X........"));
    let request = app.model().await;
    let meanwhile = app.refusal(&format!("{chat}/messages"), message("b", ".X.......")).await;
    assert_contains(meanwhile, "409 the agent is in the middle of a turn");
    run(request, &plays(4));
    assert_eq!(one.until("committed").await, again.until("committed").await);
    app.say(&chat, "a", "X........").await.until("done").await;
    assert_eq!((app.rows(&chat).await.len(), app.outside.model.count()), (4, 1));
    assert_eq!(app.cells(&chat).await, "X...O....");

    drop(app.say(&chat, "b", "XX..O....").await);
    run(app.model().await, "await tools.play_move({ cell: 2 })");
    let _unanswered = app.model().await;
    app.crash_and_restart().await;
    let _unanswered = app.model().await;
    assert_eq!(app.get("/api/chats").await[0]["open_turn_id"], "b");
    let cancel = async |turn: &str, id: &str| {
        let why = json!({ "request_id": id, "reason": "Too slow" });
        app.post(&format!("{chat}/turns/{turn}/cancel"), why).await["outcome"].take()
    };
    assert_eq!(cancel("a", "0").await, json!({ "outcome": "completion_won_race" }));
    assert_eq!(cancel("c", "0").await, json!({ "outcome": "unknown_or_revoked" }));
    let first = json!({ "request_id": "1", "reason": "Too slow" });
    assert_eq!(cancel("b", "1").await, json!({ "outcome": "requested", "cancellation": first }));
    let second = json!({ "outcome": "already_requested", "cancellation": first });
    assert_eq!(cancel("b", "2").await, second);

    let mut lines = app.stream(&format!("{chat}/turns/b"), Value::Null).await;
    lines.until("committed").await;
    assert_eq!(lines.until("message").await["message"]["payload"]["status"], "interrupted");
    assert_eq!(app.cells(&chat).await, "XXO.O....");
    app.exchange(&chat, "c", "XXOXO....", 6).await;
    assert_eq!(app.get(&format!("{chat}/board")).await["status"], "O won");
}

async fn another_process_streams_and_cancels_the_turn(backend: Backend) {
    let mut app = App::start(backend).await;
    let chat = app.new_chat().await;
    let address = free_address();
    app.command
        .env("AGENT_SERVICE_ADDR", address.to_string())
        .env("AGENT_SERVICE_RESTATE_ADDR", free_address().to_string())
        .env_remove("RESTATE_ADMIN_URL");
    let _second = started(&mut app.command).await;
    app.url = format!("http://{address}");

    let mut lines = app.say(&chat, "t", "X........").await;
    let reply = Writing::next(&app.outside).await;
    reply.text("So far");
    lines.until("assistant_prose_delta").await;
    app.post(&format!("{chat}/turns/t/cancel"), json!({})).await;
    drop(lines);
    // The rows are written with nobody watching.
    eventually(async || (app.rows(&chat).await == ["user: t", "assistant: So far"]).then_some(()))
        .await;
}

async fn rows_are_written_even_if_an_operator_kills_their_writer(backend: Backend) {
    let app = App::start(backend).await;
    let (chat, restate) = (app.new_chat().await, app.restate.as_ref().unwrap());
    let mut lines = app.say(&chat, "t", "X........").await;
    let operator =
        outlast::Client::connect_with_admin(&restate.ingress, None, &restate.admin, None).unwrap();
    let writer = async || {
        operator.invocations(100).await.unwrap().into_iter().find(|it| it.target == "Turn/1/record")
    };
    operator.kill(&eventually(writer).await.id).await.unwrap();
    eventually(async || writer().await.is_none().then_some(())).await;
    run(app.model().await, &plays(4));
    lines.until("done").await;
    assert_eq!(app.rows(&chat).await.len(), 4);
}
