//! What must hold for every wire format.

use std::{collections::BTreeSet, time::Duration};

use axum::{Json, http::StatusCode};
use outlast::{
    Transient,
    model::{Finish, Message, ProviderModel, Usage},
};
use serde_json::{Value, json};

use super::Bench;
use crate::support::{
    assert_contains,
    wire::{KEY, REASONING, SIGNATURE, Script, Wire},
};

fn two_calls() -> Script {
    Script::say("Paying €.").call("a", "pay", json!({ "n": 5 })).call("b", "pay", json!({ "n": 9 }))
}

#[tokio::test]
async fn text_reasoning_calls_and_usage_arrive_and_the_connection_is_reused() {
    for wire in Wire::ALL {
        let (bench, mut connections) = (Bench::on(wire), BTreeSet::new());
        for _ in 0..3 {
            let reply = bench.ask(|request| {
                connections.insert(request.peer);
                request.play(&two_calls());
            });
            let (reply, streamed) = (reply.await.unwrap(), bench.draft.take());
            assert_eq!(
                [&reply.text, &streamed.text, &reply.reasoning, &streamed.reasoning],
                ["Paying €.", "Paying €.", REASONING, REASONING],
                "{wire:?}"
            );
            let calls = Vec::from_iter(
                reply.calls.iter().map(|call| format!("{}{}", call.name, call.arguments)),
            );
            assert_eq!(calls, [r#"pay{"n":5}"#, r#"pay{"n":9}"#], "{wire:?}");
            assert_eq!(
                reply.usage,
                Usage { input: 100, output: 20, cache_read: 60, ..Usage::default() },
                "{wire:?}"
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(connections.len(), 1, "{wire:?}");
        assert!(bench.model.price().is_some_and(|price| price.input > 0.0), "{wire:?}");

        let cut_off =
            bench.ask(|request| request.play(&Script { cut_off: true, ..two_calls() })).await;
        assert_eq!(cut_off.unwrap().finish, Finish::Length, "{wire:?}");
    }
}

#[tokio::test]
async fn reasoning_goes_back_to_its_own_model_and_to_no_other() {
    for maker in Wire::ALL {
        let mut reply = Bench::on(maker)
            .ask(|request| request.play(&Script::say("Hi").call("a", "pay", json!({}))))
            .await
            .unwrap();
        reply.calls[0].id = "ours".into();
        let history = [
            Message::user("Go"),
            Message::Assistant(reply),
            Message::Tool { call_id: "ours".into(), content: "ok".into() },
        ];

        let sibling = format!("{}-other", maker.model_name());
        let sibling = Bench::with(|outside| {
            ProviderModel::new(&sibling).base_url(maker.base_url(&outside.url)).api_key(KEY)
        });
        for bench in Wire::ALL.map(Bench::on).into_iter().chain([sibling]) {
            let mut sent = String::new();
            let asked = bench.ask_after(&history, |request| {
                sent = request.body.to_string();
                request.play(&Script::say("Done."));
            });
            asked.await.unwrap();
            let is_own = bench.model.name() == maker.model_name();
            assert_eq!(
                (sent.contains(SIGNATURE), sent.contains(REASONING)),
                (is_own, is_own),
                "{maker:?} to {}: {sent}",
                bench.model.name()
            );
        }
    }
}

#[tokio::test]
async fn a_model_in_no_catalog_works_and_has_no_price() {
    for wire in Wire::ALL {
        let name = format!("{}:next-years", wire.model_name().split(':').next().unwrap());
        let bench = Bench::with(|outside| {
            ProviderModel::new(&name).base_url(wire.base_url(&outside.url)).api_key(KEY)
        });
        let reply = bench.ask(|request| request.play(&two_calls())).await;
        assert_eq!(reply.unwrap().calls.len(), 2, "{wire:?}");
        assert!(bench.model.price().is_none(), "{wire:?}");
    }
}

#[tokio::test]
async fn bedrocks_usage_may_come_early_and_its_reasoning_may_have_a_start() {
    let mut events = Wire::Converse.events(&two_calls());
    let last = events.len() - 1;
    events.swap(last - 1, last);
    let start = json!({ "contentBlockIndex": 0, "start": { "reasoningContent": {} } });
    events.insert(0, json!({ "contentBlockStart": start }));
    let stream = Wire::Converse.encode(&events);
    let reply = Bench::on(Wire::Converse).ask(|request| request.send(stream)).await.unwrap();
    assert_eq!((reply.calls.len(), reply.usage.output, &*reply.reasoning), (2, 20, REASONING));
}

#[tokio::test]
async fn two_messages_in_one_reply_stay_apart() {
    let message = |text: &str| json!({ "type": "message", "id": text, "role": "assistant", "content": [{ "type": "output_text", "text": text }] });
    let response =
        json!({ "status": "completed", "output": [message("Looking."), message("Found.")] });
    let stream =
        Wire::Responses.encode(&[json!({ "type": "response.completed", "response": response })]);
    assert_eq!(
        Bench::on(Wire::Responses).ask(|request| request.send(stream)).await.unwrap().text,
        "Looking.\n\nFound."
    );
}

#[tokio::test]
async fn refusals_come_in_the_providers_words_without_the_key() {
    for wire in Wire::ALL {
        let bench = Bench::on(wire);
        let refuse = async |status: u16, message: &str| {
            let body = if wire == Wire::Converse {
                json!({ "message": message })
            } else {
                json!({ "error": { "message": message } })
            };
            let response =
                (StatusCode::from_u16(status).unwrap(), [("retry-after", "7")], Json(body));
            bench.ask(|request| request.respond(response)).await.unwrap_err()
        };
        let wrong_key = refuse(401, &format!("{KEY} is wrong")).await;
        assert_eq!(
            (wrong_key.to_string().as_str(), wrong_key.retry_after()),
            ("the server answered 401 Unauthorized: [key] is wrong", None),
            "{wire:?}"
        );
        assert_eq!(
            refuse(429, "Slow down").await.retry_after(),
            Some(Duration::from_secs(7)),
            "{wire:?}"
        );
        assert!(!refuse(400, "Unknown field").await.is_overflow(), "{wire:?}");

        let too_long = match wire {
            Wire::Chat => "This model's maximum context length is 8192 tokens.",
            Wire::Responses => "Your input exceeds the context window of this model.",
            Wire::Messages => "prompt is too long: 215000 tokens > 200000 maximum",
            Wire::Gemini => {
                "The input token count (9) exceeds the maximum number of tokens allowed (8)."
            }
            Wire::Converse => "Input is too long for requested model.",
        };
        assert!(
            refuse(400, too_long).await.is_overflow() && refuse(413, "").await.is_overflow(),
            "{wire:?}"
        );
    }
}

#[tokio::test]
async fn an_error_in_mid_stream_or_an_empty_body_is_a_failed_attempt() {
    for wire in Wire::ALL {
        let error = |code: u16, kind: &str, exception: &str| -> Value {
            let message = "as the provider says";
            match wire {
                Wire::Chat | Wire::Gemini => {
                    json!({ "error": { "code": code, "message": message } })
                }
                Wire::Responses | Wire::Messages => {
                    json!({ "type": "error", "error": { "type": kind, "message": message } })
                }
                Wire::Converse => json!({ exception: { "message": message } }),
            }
        };
        let (bench, start) = (Bench::on(wire), wire.encode(&wire.events(&two_calls())[..3]));
        let busy = error(502, "overloaded_error", "serviceUnavailableException");
        for (event, may_pass) in
            [(busy, true), (error(400, "invalid_request_error", "validationException"), false)]
        {
            let failure = bench
                .ask(|request| request.send([start.clone(), wire.frame(&event, None)].concat()))
                .await
                .unwrap_err();
            assert_eq!(failure.retry_after().is_some(), may_pass, "{wire:?}: {failure}");
            assert_contains(failure, "as the provider says");
        }
        assert!(
            bench
                .ask(|request| request.send(Vec::new()))
                .await
                .unwrap_err()
                .retry_after()
                .is_some(),
            "{wire:?}"
        );
    }
}

#[tokio::test]
async fn pings_are_not_progress_but_slow_tokens_are() {
    for wire in [Wire::Chat, Wire::Responses, Wire::Messages, Wire::Gemini] {
        let mut bench = Bench::on(wire);
        let pace = |pieces: Vec<Vec<u8>>| {
            move |request: crate::support::outside::Request| {
                let body = request.stream();
                tokio::spawn(async move {
                    for piece in pieces {
                        let _ = body.send(piece.into());
                        tokio::time::sleep(Duration::from_millis(30)).await;
                    }
                });
            }
        };
        bench.options.timeout = Some(Duration::from_millis(200));
        let ping = if wire == Wire::Messages {
            wire.frame(&json!({ "type": "ping" }), None)
        } else {
            b": ping\n\n".into()
        };
        assert_contains(
            bench.ask(pace(vec![ping; 1000])).await.unwrap_err(),
            "nothing new for 200ms",
        );

        bench.options.timeout = Some(Duration::from_secs(1));
        let slow = (0..40).fold(Script::default(), |script, _| script.call("a", "pay", json!({})));
        let events = if wire == Wire::Gemini {
            wire.events(&slow)
        } else {
            wire.events(&Script { calls: slow.calls[..12].into(), ..slow })
        };
        bench
            .ask(pace(events.iter().map(|event| wire.frame(event, None)).collect()))
            .await
            .unwrap();
    }
}
