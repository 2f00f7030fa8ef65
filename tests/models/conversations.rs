//! Conversations across providers, and replies that might wedge one.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use outlast::{
    Agent, App, Ask, Context, Handler, Outcome,
    model::{Attachment, Gateway, Price},
};
use serde_json::{Value, json};

use super::{PDF, PNG};
use crate::support::{
    Backend,
    app::Served,
    assert_contains,
    outside::{Outside, chunk, event},
    process::{example, outlast},
    wire::{KEY, SIGNATURE, Script, Wire},
    world::World,
};

on_both_engines!(
    a_fallback_hops_inside_a_tool_loop_and_repeats_nothing,
    a_fallbacks_objection_costs_the_first_model_nothing,
    attachments_are_stored_once_and_reach_every_provider,
    a_gateway_forwards_requests_and_is_cancelled_with_the_run,
);
on_every_backend!(
    a_reply_cut_off_gets_twice_the_room_once,
    an_overflow_shortens_what_the_model_sees
);
on!(a_conversation_switches_provider_between_turns: sqlite = Sqlite);
on!(the_start_of_each_request_is_stable_across_restarts: sqlite = Sqlite);
on!(options_reach_every_provider: sqlite = Sqlite);
on!(a_message_too_long_for_the_model_fails_alone: sqlite = Sqlite);
on!(a_rejected_file_or_signature_is_left_out_from_then_on: sqlite = Sqlite);
on!(a_server_that_wants_roles_to_alternate_gets_that: sqlite = Sqlite);
on!(missing_usage_is_estimated_and_an_unknown_price_is_null: sqlite = Sqlite);

fn with_files(message: &str, files: &[&[u8]]) -> Value {
    json!(files.iter().fold(Ask::new(message), |ask, file| ask.attach(Attachment::new("", file))))
}

fn weather(id: &'static str) -> Script {
    Script::default().call(id, "getWeather", json!({ "city": "Oslo" }))
}

fn set(serve: &mut Command, name: &str, value: &str) {
    serve.env(name, value);
}

async fn a_conversation_switches_provider_between_turns(backend: Backend) {
    let mut world = World::start(backend).await;
    for (turn, wire) in Wire::ALL.into_iter().chain([Wire::Chat]).enumerate() {
        world.switch_to(wire).await;
        world.ask(&format!("Turn {turn}")).await;
        let request = world.model.next().await;
        assert_eq!(
            (Wire::of(&request), request.body.to_string().matches("overcast in Oslo").count()),
            (wire, turn)
        );
        assert_eq!(request.body.to_string().contains(SIGNATURE), turn == 5, "{wire:?}");
        request.play(&weather("same_id"));
        world.weather.next().await.find_city();
        let request = world.model.next().await;
        assert_contains(&request.body, SIGNATURE);
        request.play(&Script::say("Mild."));

        let answer = world.nth_answer(turn).await;
        assert_eq!(
            (&answer["status"], &answer["usage"]["input"], &answer["usage"]["cacheRead"]),
            (&json!("completed"), &json!(200), &json!(120))
        );
        assert!(answer["usage"]["cost"].as_f64().unwrap() > 0.0, "{wire:?}");
    }
}

async fn a_fallback_hops_inside_a_tool_loop_and_repeats_nothing(backend: Backend) {
    let world = World::start_with(backend, &example("own_tools"), |serve| {
        set(serve, "AGENT_MODEL", Wire::Responses.model_name());
        set(
            serve,
            "AGENT_FALLBACK_MODELS",
            &[Wire::Gemini, Wire::Messages].map(Wire::model_name).join(", "),
        );
        set(serve, "AGENT_REASONING_EFFORT", "high");
    })
    .await;
    world.ask("Mail Ann").await;
    world.model.next().await.play(&Script::default().call(
        "m",
        "sendEmail",
        json!({ "to": "ann", "text": "Hi" }),
    ));
    world.mail.next().await.respond(());
    world.model.next().await.refuse(402, "Out of credit");
    world.model.next().await.refuse(403, "Not in your country");

    let request = world.model.next().await;
    assert_eq!(Wire::of(&request), Wire::Messages);
    assert_eq!(request.body["messages"][1]["content"][0]["type"], "tool_use");
    assert_eq!(request.body["messages"][2]["content"][0]["tool_use_id"], "m");
    assert!(request.body.get("thinking").is_none(), "the open call has no thinking block");
    request.play(&weather("w"));
    world.weather.next().await.find_city();
    let request = world.model.next().await;
    assert_eq!(Wire::of(&request), Wire::Messages);
    request.play(&Script::say("Sent."));
    world.sees("completed").await;
    assert_eq!(world.mail.count(), 1);

    world.ask("Again").await;
    for (wire, words) in
        [(Wire::Responses, "one"), (Wire::Gemini, "two"), (Wire::Messages, "three")]
    {
        let request = world.model.next().await;
        assert_eq!(Wire::of(&request), wire);
        request.refuse(401, words);
    }
    assert_eq!(world.sees("failed").await["text"].as_str().unwrap().lines().count(), 3);
}

async fn a_fallbacks_objection_costs_the_first_model_nothing(backend: Backend) {
    let fallback = |serve: &mut _| set(serve, "AGENT_FALLBACK_MODELS", "openai-compatible:spare");
    let world = World::start_with(backend, &example("own_tools"), fallback).await;
    let refuse = async |model: &str, status, words| {
        let request = world.model.next().await;
        assert_eq!(request.body["model"], model);
        assert_contains(&request.body, "image_url");
        request.refuse(status, words);
    };
    let picture = [Attachment::new("a.png", PNG)];
    world.agent("ask", json!({ "message": "Look", "attachments": picture })).await;
    refuse("scripted", 429, "Slow down").await;
    refuse("spare", 400, "No images here").await;
    world.nth_answer(0).await;

    world.ask("Again").await;
    refuse("scripted", 400, "Your credit balance is too low").await;
    refuse("spare", 401, "Wrong key").await;
    world.nth_answer(1).await;

    world.ask("Once more").await;
    for _ in 0..2 {
        refuse("scripted", 503, "Overloaded").await;
    }
    let request = world.model.next().await;
    assert_eq!(request.body["model"], "spare");
    assert_contains(&request.body, "image_url");
}

/// A request without the cache points, which move with its end.
fn without_cache_points(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.shift_remove("cache_control");
        fields.values_mut().for_each(without_cache_points);
    } else if let Some(items) = value.as_array_mut() {
        items.retain(|item| item.get("cachePoint").is_none());
        items.iter_mut().for_each(without_cache_points);
    }
}

async fn the_start_of_each_request_is_stable_across_restarts(backend: Backend) {
    for wire in Wire::ALL {
        let mut world = World::start(backend).await;
        let mut earlier: Option<Value> = None;
        for turn in 0..2 {
            world.switch_to(wire).await;
            world.ask("Oslo?").await;
            for script in [weather(["first", "second"][turn]), Script::say("Mild.")] {
                let request = world.model.next().await;
                let mut body = request.body.clone();
                let points = ["cache_control", "cachePoint"]
                    .map(|name| body.to_string().matches(name).count());
                assert!(
                    points[0] >= usize::from(wire == Wire::Messages) * 2
                        && (points[1] > 0) == (wire == Wire::Converse),
                    "{body}"
                );
                without_cache_points(&mut body);
                if let Some(earlier) = earlier.replace(body.clone()) {
                    let field = body.as_object_mut().unwrap().values_mut().find(|field| {
                        field
                            .as_array()
                            .is_some_and(|it| it.starts_with(wire.conversation(&earlier)))
                    });
                    field
                        .unwrap_or_else(|| panic!("{wire:?} rewrote {earlier}"))
                        .as_array_mut()
                        .unwrap()
                        .truncate(wire.conversation(&earlier).len());
                    assert_eq!(body.to_string(), earlier.to_string(), "{wire:?}");
                }
                request.play(&script);
                if !script.calls.is_empty() {
                    world.weather.next().await.find_city();
                }
            }
            world.nth_answer(turn).await;
        }
    }
}

async fn options_reach_every_provider(backend: Backend) {
    const RUN: Handler<(), Outcome> = Handler::new("Test", "run");
    let schema = json!({ "type": "object", "properties": { "verdict": { "type": "string" } }, "required": ["verdict"] });
    for wire in Wire::ALL {
        let outside = Outside::start();
        let agent = Agent::builder(wire.model(&outside))
            .effort("low".parse().unwrap())
            .show_reasoning()
            .max_output_tokens(4321);
        let agent = agent.output_schema(schema.clone()).price(
            wire.model_name(),
            Price { cache_read: Some(1.0), ..Price::per_million(10.0, 100.0) },
        );
        let app = App::new(agent.build().unwrap())
            .bind(RUN, async |ctx: Context, agent: Agent, ()| agent.run(&ctx, "Go").await);
        let served = Served::start(backend, app).await;
        let run = served.send(RUN, &()).await.unwrap();

        let request = outside.model.next().await;
        let [effort, limit, format] = match wire {
            Wire::Chat => ["/reasoning/effort", "/max_tokens", "/response_format"],
            Wire::Responses => ["/reasoning/effort", "/max_output_tokens", "/text/format"],
            Wire::Messages => ["/output_config/effort", "/max_tokens", "/output_config/format"],
            Wire::Gemini => [
                "/generationConfig/thinkingConfig/thinkingLevel",
                "/generationConfig/maxOutputTokens",
                "/generationConfig",
            ],
            Wire::Converse => [
                "/additionalModelRequestFields/output_config/effort",
                "/inferenceConfig/maxTokens",
                "/outputConfig",
            ],
        }
        .map(|place| {
            request
                .body
                .pointer(place)
                .unwrap_or_else(|| panic!("no {place} in {}", request.body))
                .to_string()
        });
        assert_eq!(
            (&*effort.to_lowercase(), &*limit, format.contains("verdict")),
            (r#""low""#, "4321", true),
            "{wire:?}"
        );
        assert!(wire != Wire::Responses || request.body["store"] == false);
        request.play(&Script::say(r#"{"verdict":"fine"}"#));
        assert_eq!(
            served.attach::<Outcome>(&run).await.unwrap().usage.cost,
            Some((40.0 * 10.0 + 60.0 + 20.0 * 100.0) / 1e6)
        );
    }
}

async fn attachments_are_stored_once_and_reach_every_provider(backend: Backend) {
    let mut world = World::start(backend).await;
    let large = [PDF, &vec![7; 1_500_000]].concat();
    let (status, refusal) = world.post("/Agent/a/ask", with_files("Look", &[b"just text"])).await;
    assert_eq!(
        (status, &refusal["message"]),
        (400, &json!(r#"the attachment "" is not a PNG, JPEG, GIF, WebP or PDF file"#))
    );
    assert_eq!(world.post("/Agent/a/ask", with_files("Look", &[PNG; 21])).await.0, 413);

    for (turn, wire) in Wire::ALL.into_iter().enumerate() {
        world.switch_to(wire).await;
        world
            .agent("ask", with_files("Look", &[PNG, &large][..if turn == 0 { 2 } else { 0 }]))
            .await;
        let request = world.model.next().await;
        let sent = request.body.to_string();
        assert!(
            [PNG, &large].iter().all(|file| sent.contains(&BASE64_STANDARD.encode(file))),
            "{wire:?}"
        );
        request.play(&Script::say("Seen."));
        world.nth_answer(turn).await;
    }
    assert_eq!(
        world.history().await[0]["attachments"][0],
        json!({ "name": "attachment.png", "mediaType": "image/png", "bytes": PNG.len() })
    );

    if backend == Backend::Sqlite {
        let database =
            rusqlite::Connection::open(world.directory.path().join("data/outlast.db")).unwrap();
        let stored: i64 = database
            .query_row("SELECT sum(length(value)) FROM state", [], |row| row.get(0))
            .unwrap();
        assert!((2_000_000..2_100_000).contains(&stored), "{stored}");
    }
}

async fn a_rejected_file_or_signature_is_left_out_from_then_on(backend: Backend) {
    let mut world = World::start(backend).await;
    world.switch_to(Wire::Messages).await;
    let suspects = [BASE64_STANDARD.encode(PNG), BASE64_STANDARD.encode(PDF), SIGNATURE.into()];
    let turns = [
        (&[PNG][..], [true, false, false]),
        (&[PDF], [true; 3]),
        (&[], [true, false, true]),
        (&[], [false; 3]),
    ];
    for (turn, (files, expected)) in turns.into_iter().enumerate() {
        world.agent("ask", with_files("Look", files)).await;
        let request = world.model.next().await;
        assert_eq!(
            suspects.clone().map(|suspect| request.body.to_string().contains(&suspect)),
            expected,
            "turn {turn}"
        );
        match turn {
            1 | 2 => request.refuse(400, "Could not process it"),
            _ => request.play(&Script::say("Seen.")),
        }
        world.nth_answer(turn).await;
    }
}

async fn a_reply_cut_off_gets_twice_the_room_once(backend: Backend) {
    let world = World::start_with(backend, &outlast(), |serve| {
        set(serve, "AGENT_MODEL_MAX_OUTPUT_TOKENS", "5000")
    })
    .await;
    let broken = json!({ "tool_calls": [{ "id": "w", "function": { "name": "getWeather", "arguments": r#"{"city":"Os"# } }] });
    world.ask("Go").await;
    for (room, is_cut_off) in [(5_000, true), (10_000, false), (5_000, true), (10_000, true)] {
        let request = world.model.next().await;
        assert_eq!(
            (&request.body["max_tokens"], request.last().contains("briefer")),
            (&json!(room), room > 5_000)
        );
        if is_cut_off {
            request.reply(broken.clone(), "length")
        } else {
            request.call(&[("x", "getWeather", json!({}))])
        }
    }
    assert_contains(&world.sees("failed").await["text"], "output limit");
    assert_eq!(world.weather.count(), 0);
    world.assert_next_message_works().await;
}

const TOO_LONG: &str = "This model's maximum context length is 8192 tokens.";

async fn an_overflow_shortens_what_the_model_sees(backend: Backend) {
    let world = World::with_mail(backend).await;
    for turn in 0..4 {
        world.ask(&format!("Question {turn} {}", "q".repeat(5_000))).await;
        world.model.next().await.say("Answer.");
        world.nth_answer(turn).await;
    }
    world.ask("Mail Ann").await;
    world.model.next().await.call(&[(
        "m",
        "sendEmail",
        json!({ "to": "ann", "text": "x".repeat(9_000) }),
    )]);
    world.mail.next().await.respond(());
    world.model.next().await.call(&[("w", "getWeather", json!({ "wrong": "y".repeat(9_000) }))]);
    let whole = world.model.next().await;
    let size = whole.body["messages"].to_string().len();
    whole.refuse(400, TOO_LONG);

    let summary = world.model.next().await;
    assert!(summary.body["messages"].to_string().len() < size * 6 / 10);
    summary.refuse(400, TOO_LONG);

    let shorter = world.model.next().await;
    let sent = shorter.body["messages"].to_string();
    assert!(
        sent.len() < size * 6 / 10 && !sent.contains("Question 0") && sent.contains("Mail Ann"),
        "{sent}"
    );
    shorter.refuse(400, TOO_LONG);
    assert_contains(&world.sees("failed").await["text"], TOO_LONG);

    world.ask("Still there?").await;
    assert_contains(&world.model.next().await.body, "Already called in this turn: sendEmail");
    assert_eq!(world.history().await[0]["text"].as_str().unwrap().len(), 5_011);
}

async fn a_message_too_long_for_the_model_fails_alone(backend: Backend) {
    let world = World::start(backend).await;
    world.assert_next_message_works().await;
    world.ask(&"x".repeat(500_000)).await;
    world.model.next().await.refuse(400, TOO_LONG);
    world.sees("failed").await;

    world.ask("Never mind").await;
    let sent = world.model.next().await.body["messages"].to_string();
    assert!(sent.len() < 10_000 && sent.contains("Still here."), "{sent}");
}

async fn a_server_that_wants_roles_to_alternate_gets_that(backend: Backend) {
    let world = World::start(backend).await;
    world.ask("One").await;
    world.model.next().await.refuse(401, "No");
    world.sees("failed").await;
    world.ask("Two").await;
    world
        .model
        .next()
        .await
        .refuse(400, "Conversation roles must alternate user/assistant/user/assistant/...");

    let roles = Vec::from_iter(
        world.model.next().await.messages().iter().map(|message| message["role"].clone()),
    );
    assert_eq!(roles, ["system", "user", "assistant", "user", "assistant", "user"]);
}

async fn missing_usage_is_estimated_and_an_unknown_price_is_null(backend: Backend) {
    let mut world = World::start(backend).await;
    let no_usage = event(chunk(json!({ "content": "x".repeat(400) }))) + "data: [DONE]\n\n";
    world.ask("Go").await;
    world.model.next().await.send(no_usage.into());
    let usage = world.nth_answer(0).await["usage"].take();
    assert_eq!(
        [&usage["output"], &usage["estimated"], &usage["cost"]],
        [&json!(100), &json!(true), &Value::Null]
    );

    fs::write(
        world.directory.path().join("outlast.toml"),
        "[prices.'openai-compatible:scripted']\ninput = 100\noutput = 1000.0",
    )
    .unwrap();
    world.crash_and_restart().await;
    world.ask("Go").await;
    world.model.next().await.say("Done.");
    assert_eq!(
        world.nth_answer(1).await["usage"],
        json!({ "input": 10, "output": 3, "cacheRead": 0, "cacheWrite": 0, "cost": 0.004 })
    );
}

async fn a_gateway_forwards_requests_and_is_cancelled_with_the_run(backend: Backend) {
    const GATEWAY: Gateway = Gateway::new("Models", "claude");
    const ASK: Handler<Ask, Outcome> = Handler::new("Test", "ask");
    let outside = Outside::start();
    let app = App::new(Agent::builder(GATEWAY).build().unwrap())
        .bind(ASK, async |ctx: Context, agent: Agent, ask| agent.run(&ctx, ask).await);
    let served =
        Served::start(backend, GATEWAY.bind(app, Wire::Messages.model(&outside)).unwrap()).await;

    let run =
        served.send(ASK, &Ask::new("Look").attach(Attachment::new("a.png", PNG))).await.unwrap();
    outside.model.next().await.refuse(529, "Overloaded");
    let request = outside.model.next().await;
    assert_eq!(request.headers["x-api-key"], KEY);
    assert_contains(&request.body, &BASE64_STANDARD.encode(PNG));
    request.play(&Script::say("Seen."));
    let outcome = served.attach::<Outcome>(&run).await.unwrap();
    assert!(outcome.usage.cost.is_some() && outcome.into_text().unwrap() == "Seen.");

    let run = served.send(ASK, &Ask::new("Go")).await.unwrap();
    let request = outside.model.next().await;
    // By the time that the request is made, the sender may not yet know whom to cancel.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    served.cancel(&run).await.unwrap();
    request.abandoned().await;
}
