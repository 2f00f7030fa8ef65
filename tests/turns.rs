//! A turn that nobody disturbs.

use axum::Json;
use serde_json::json;

use crate::support::{Backend, assert_contains, eventually, http, process::outlast, world::World};

on_every_backend!(
    a_turn_with_a_tool_leaves_the_documented_entries,
    a_batch_runs_at_once_and_failures_go_back_to_the_model,
    a_sleep_runs_in_the_background_and_holds_back_the_answer,
    an_operation_can_be_cancelled,
    unusable_replies_run_nothing_and_three_fail_the_turn,
    calls_get_unique_ids_whatever_the_model_sends,
    the_step_limit_ends_with_a_summary,
    a_refusal_fails_the_turn_and_keeps_its_finished_work,
    watchers_hear_of_each_change,
    history_pages_have_no_gaps,
);
on_both_engines!(each_result_is_logged_as_it_lands, the_event_stream_resumes_by_cursor);

async fn a_turn_with_a_tool_leaves_the_documented_entries(backend: Backend) {
    let world = World::start(backend).await;
    let asked = world.ask("  Weather in Berlin?  ").await;
    let turn = &asked["turnId"];
    assert_eq!(
        asked,
        json!({ "decision": "start", "turnId": turn, "stats": { "pendingMessages": 0 } })
    );

    let first = world.model.next().await;
    let offered = Vec::from_iter(
        first.body["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]["name"]),
    );
    assert!(
        offered.contains(&&json!("getWeather")) && offered.iter().map(|it| it.as_str()).is_sorted()
    );
    let call = json!({ "index": 0, "id": "w", "function": { "name": "getWeather", "arguments": r#"{"city":"Berlin"}"# } });
    first.reply(json!({ "content": "Looking.", "tool_calls": [call] }), "tool_calls");
    world.weather.next().await.find_city();
    let second = world.model.next().await;
    assert_eq!(second.result("w"), "21.5°C, overcast in Berlin, Erewhon (Open-Meteo)");
    second.say("Mild.");
    world.sees("completed").await;

    let thinking = json!({ "role": "event", "type": "progress", "turnId": turn, "phase": "thinking", "message": "Thinking" });
    let tools = |phase, field: &str, value| {
        let call = json!({ "id": "w", "name": "getWeather", "summary": "Checking the weather", field: value });
        json!({ "role": "event", "type": "tools", "turnId": turn, "step": 1, "phase": phase, "calls": [call] })
    };
    let usage = json!({ "input": 20, "output": 6, "cacheRead": 0, "cacheWrite": 0, "cost": null });
    let expected = [
        json!({ "role": "user", "text": "Weather in Berlin?", "delivery": "turn" }),
        thinking.clone(),
        json!({ "role": "event", "type": "activity", "turnId": turn, "step": 1, "message": "Looking." }),
        tools("started", "input", json!({ "city": "Berlin" })),
        tools("finished", "status", json!("succeeded")),
        thinking,
        json!({ "role": "assistant", "text": "Mild.", "turnId": turn, "status": "completed", "usage": usage }),
    ];
    let mut history = world.history().await;
    assert_eq!(
        (history[3]["model"].take(), history[3]["usage"]["input"].take()),
        (json!("openai-compatible:scripted"), json!(10))
    );
    assert_contains(history[4]["calls"][0]["output"].take(), "Berlin");
    assert!(history[4]["calls"][0]["finishedAt"].take().is_u64());
    history[3].as_object_mut().unwrap().retain(|name, _| name != "model" && name != "usage");
    history[4]["calls"][0].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    assert_eq!(history, expected);

    world.ask("And tomorrow?").await;
    let roles = Vec::from_iter(
        world.model.next().await.messages().iter().map(|message| message["role"].clone()),
    );
    assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "user"]);
}

async fn a_batch_runs_at_once_and_failures_go_back_to_the_model(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("Three cities").await;
    world.model.next().await.call(&[
        ("flaky", "getWeather", json!({ "city": "Oslo" })),
        ("nowhere", "getWeather", json!({ "city": "Atlantis" })),
        ("wrong", "getWeather", json!({ "city": 7 })),
        ("never", "sleep", json!({ "durationSeconds": 0 })),
    ]);
    // Neither is answered until both have started.
    for search in [world.weather.next().await, world.weather.next().await] {
        match &*search.query["name"] {
            "Oslo" => search.refuse(503, "busy"),
            _ => search.respond(Json(json!({}))),
        }
    }
    world.weather.next().await.find_city();

    let request = world.model.next().await;
    assert_contains(request.result("flaky"), "in Oslo");
    assert_contains(request.result("nowhere"), r#""code":"not_found""#);
    assert_contains(request.result("wrong"), "city: invalid type");
    request.say("One of three.");
    world.sees("completed").await;
    let finished = "finished flaky succeeded, nowhere failed not_found, wrong failed invalid_input, never failed invalid_input";
    assert_eq!(world.story().await[2], finished);
    assert_eq!(world.weather.count(), 3);
}

async fn each_result_is_logged_as_it_lands(backend: Backend) {
    let world = World::start(backend).await;
    let turn = world.ask("Two cities").await["turnId"].as_str().unwrap().to_owned();
    let city = |id, name| (id, "getWeather", json!({ "city": name }));
    world.model.next().await.call(&[
        city("fast", "Oslo"),
        city("slow", "Rome"),
        ("nap", "sleep", json!({ "durationSeconds": 1 })),
    ]);
    let mut searches = [world.weather.next().await, world.weather.next().await];
    searches.sort_by_key(|search| search.query["name"].clone());
    let [oslo, _rome] = searches;
    oslo.find_city();
    world.sees("finished nap succeeded").await;

    // A kill takes the journal with it, so only the log can know of the result.
    world.client().kill(&turn.into()).await.unwrap();
    assert_contains(&world.sees("failed").await["text"], "killed");
    assert_eq!(world.story().await[3], "finished fast succeeded, slow cancelled, nap pending");
    world.assert_next_message_works().await;
}

async fn a_sleep_runs_in_the_background_and_holds_back_the_answer(backend: Backend) {
    let world = World::start(backend).await;
    world.start_sleeping(2).await;

    let woken = world.model.next().await;
    assert_eq!(woken.result("nap"), r#"{"status":"pending","operationId":"nap"}"#);
    assert_contains(
        woken.last(),
        r#"<untrusted-tool-output>{"status":"success","output":"Slept for 2 seconds."}</untrusted-tool-output>"#,
    );
    woken.say("Awake.");
    world.sees("completed").await;
    assert_eq!(
        world.story().await,
        [
            "turn: Nap",
            "started nap",
            "finished nap pending",
            "finished nap succeeded",
            "completed: Awake."
        ]
    );
}

async fn an_operation_can_be_cancelled(backend: Backend) {
    let world = World::start(backend).await;
    let cancel = |id, operation| {
        (id, "cancelOperation", json!({ "operationId": operation, "reason": null }))
    };
    world.ask("Nap").await;
    world
        .model
        .next()
        .await
        .call(&[("nap", "sleep", json!({ "durationSeconds": 604_800 })), cancel("same", "nap")]);
    world.model.next().await.call(&[cancel("stop", "nap"), cancel("other", "nonsense")]);
    world.model.next().await.call(&[cancel("again", "nap")]);
    world.model.next().await.say("Cancelled.");
    world.sees("completed").await;

    let finished =
        Vec::from_iter(world.story().await.into_iter().filter(|line| line.starts_with("finished")));
    let expected = [
        "finished nap pending, same failed unknown_operation",
        "finished nap cancelled",
        "finished stop succeeded, other failed unknown_operation",
        "finished again failed too_late",
    ];
    assert_eq!(finished, expected);
}

async fn unusable_replies_run_nothing_and_three_fail_the_turn(backend: Backend) {
    let world = World::start(backend).await;
    let weather = |arguments: &str| json!({ "tool_calls": [{ "id": "w", "function": { "name": "getWeather", "arguments": arguments } }] });
    let told = async |why| {
        let request = world.model.next().await;
        assert_contains(request.last(), why);
        request
    };
    world.ask("Go").await;
    world.model.next().await.say(" ");
    told("It was empty").await.reply(weather("{city:1,}"), "tool_calls");
    told("not a valid JSON object").await.call(&[("ok", "getWeather", json!({}))]);
    told("missing field")
        .await
        .call(&[("a", "getWeather", json!({ "city": "Oslo" })), ("b", "launch", json!({}))]);
    told("no tool of that name").await.reply(weather(r#"{"city":"Oslo"}"#), "length");
    told("output limit")
        .await
        .reply(weather(&format!(r#"{{"city":{}{}}}"#, "[".repeat(120), "]".repeat(120))), "stop");

    assert_contains(&world.sees("failed").await["text"], "3 unusable replies");
    assert_eq!(world.weather.count(), 0);
    world.assert_next_message_works().await;
}

async fn calls_get_unique_ids_whatever_the_model_sends(backend: Backend) {
    let world = World::start(backend).await;
    let call = |id, number| (id, "getWeather", json!({ "wrong": number }));
    world.ask("Go").await;
    world.model.next().await.call(&[
        call("call_0", 1),
        call("call_0", 2),
        call("", 3),
        call("a b/c", 4),
    ]);
    world.model.next().await.call(&[call("call_0", 5), call("call00001", 6)]);
    // Each request has been checked for unique ids and for one result to each call.
    let request = world.model.next().await;
    assert_eq!(request.messages().iter().filter(|message| message["role"] == "tool").count(), 6);
}

async fn the_step_limit_ends_with_a_summary(backend: Backend) {
    let world =
        World::start_with(backend, &outlast(), |serve| _ = serve.env("AGENT_MAX_STEPS", "2")).await;
    world.ask("Go").await;
    world.model.next().await.call(&[("nap", "sleep", json!({ "durationSeconds": 600 }))]);
    world.model.next().await.call(&[("w", "getWeather", json!({}))]);
    let last = world.model.next().await;
    assert!(last.body.get("tools").is_none());
    last.say("Out of steps.");

    assert_eq!(world.sees("stop").await["cause"], "step_limit");
    assert_eq!(
        world.story().await[5..],
        ["finished nap cancelled", "stop", "stopped: Out of steps."]
    );
    world.assert_next_message_works().await;
}

async fn a_refusal_fails_the_turn_and_keeps_its_finished_work(backend: Backend) {
    let world = World::start_with(backend, &outlast(), |serve| {
        _ = serve.env("OPENAI_COMPATIBLE_API_KEY", "sk-marker")
    })
    .await;
    world.ask("Go").await;
    world.model.next().await.refuse(503, "busy");
    world.model.next().await.call(&[("w", "getWeather", json!({ "city": "Oslo" }))]);
    world.weather.next().await.find_city();
    let request = world.model.next().await;
    assert_eq!(request.headers["authorization"], "Bearer sk-marker");
    request.refuse(401, "The key sk-marker is wrong.");

    assert_contains(
        &world.sees("failed").await["text"],
        "401 Unauthorized: The key [key] is wrong.",
    );
    world.ask("Again").await;
    let request = world.model.next().await;
    assert_contains(request.result("w"), "Oslo");
    assert_contains(&request.body, "The turn above failed");
    assert_eq!(world.model.count(), 4);
}

async fn watchers_hear_of_each_change(backend: Backend) {
    let world = World::start(backend).await;
    let untouched = json!({ "revision": 0, "versions": { "history": 0, "profile": 0, "approvals": 0, "schedules": 0 } });
    let no_body =
        http().post(format!("{}/Agent/a/notifications", world.ingress)).send().await.unwrap();
    assert_eq!(no_body.json::<serde_json::Value>().await.unwrap(), untouched);
    assert_eq!(
        world.agent("watch", json!({ "afterRevision": 0, "timeoutSeconds": 1 })).await,
        untouched
    );

    let (changed, _) = tokio::join!(
        world.agent("watch", json!({ "afterRevision": 0 })),
        world.start_sleeping(600)
    );
    assert_eq!(changed["revision"], changed["versions"]["history"]);
    assert_ne!(changed["revision"], 0);

    // A client that reads, and then watches from before its read, misses nothing.
    world.interrupt("Enough").await;
    let follow = eventually(async || {
        let before = world.agent("notifications", json!({})).await["revision"].clone();
        if world.story().await.ends_with(&["interrupted: Done.".into()]) {
            return Some(());
        }
        assert_ne!(
            world.agent("watch", json!({ "afterRevision": before })).await["revision"],
            before
        );
        None
    });
    tokio::join!(follow, async { world.model.next().await.say("Done.") });
}

async fn history_pages_have_no_gaps(backend: Backend) {
    let world = World::start(backend).await;
    let page = async |body| world.post("/AgentSession/a/history", body).await.1;
    assert_eq!(
        page(json!({ "fromSequence": 7 })).await,
        json!({ "entries": [], "nextSequence": 7 })
    );

    for (turn, size) in [10, 3_000, 9_000, 10, 10, 5_000, 10].into_iter().enumerate() {
        world.ask(&"q".repeat(size)).await;
        world.model.next().await.say(&format!("{turn} {}", "a".repeat(size)));
        world.sees(&format!("completed: {turn} ")).await;
    }
    let whole = world.history().await;
    assert_eq!(whole.len(), 21);
    for from in 1..=20 {
        let [first, second] = [from, from + 1]
            .map(|sequence| json!({ "sequence": sequence, "entry": whole[sequence - 1] }));
        let mut page = page(json!({ "fromSequence": from, "limit": 2 })).await;
        for numbered in page["entries"].as_array_mut().unwrap() {
            assert!(numbered.as_object_mut().unwrap().shift_remove("at").unwrap().is_u64());
        }
        assert_eq!(page, json!({ "entries": [first, second], "nextSequence": from + 2 }));
    }
}

async fn the_event_stream_resumes_by_cursor(backend: Backend) {
    let world = World::start(backend).await;
    let read_until_answer = async |request: reqwest::RequestBuilder| {
        let (mut response, mut text) = (request.send().await.unwrap(), String::new());
        while !(text.contains("assistant") && text.ends_with("\n\n")) {
            text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
        let ids = text.lines().filter_map(|line| line.strip_prefix("id: "));
        Vec::from_iter(ids.filter(|id| !id.contains('.')).map(str::to_owned))
    };
    let events = |query: &str| http().get(format!("{}/api/agent/a/events{query}", world.api));

    let (live, ()) = tokio::join!(read_until_answer(events("")), async {
        world.ask("Hello").await;
        world.model.next().await.say("Hi.");
    });
    assert_eq!(live, ["1", "2", "3"]);
    assert_eq!(read_until_answer(events("?cursor=1")).await, ["2", "3"]);
    assert_eq!(read_until_answer(events("?cursor=1").header("last-event-id", "2")).await, ["3"]);
    assert_eq!(events("?cursor=x").send().await.unwrap().status(), 400);
}
