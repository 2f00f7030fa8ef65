//! The Chat Completions codec, against the odd things that servers send.

use axum::{Json, body::Bytes, http::StatusCode};
use outlast::{
    Transient,
    model::{Finish, Message, ModelError, ProviderModel, Reply, Usage},
};
use serde_json::{Value, json};

use super::Bench;
use crate::support::{
    assert_contains,
    outside::{self, chunk, event},
};

async fn ask(
    name: &str,
    messages: &[Message],
    respond: impl FnOnce(outside::Request),
) -> Result<Reply, ModelError> {
    let model = ProviderModel::new(&format!("openai-compatible:{name}"));
    Bench::with(|outside| model.base_url(format!("{}/v1/", outside.url)))
        .ask_after(messages, respond)
        .await
}

/// Sends `stream` three bytes at a time, so that reads end inside lines and inside characters.
async fn decode(stream: String) -> Result<Reply, ModelError> {
    ask("m", &[], |request| {
        let body = request.stream();
        stream
            .as_bytes()
            .chunks(3)
            .for_each(|piece| body.send(Bytes::copy_from_slice(piece)).unwrap());
    })
    .await
}

fn stream(deltas: impl IntoIterator<Item = Value>) -> String {
    let stop = json!({ "choices": [{ "finish_reason": "stop" }] });
    String::from_iter(deltas.into_iter().map(chunk).chain([stop]).map(event))
}

/// The calls that come of these fragments, each given as its index, id, name and arguments.
async fn calls(fragments: Value) -> Vec<String> {
    let deltas = fragments.as_array().unwrap().iter().map(|it| {
        json!({ "tool_calls": [{ "index": it[0], "id": it[1], "function": { "name": it[2], "arguments": it[3] } }] })
    });
    let reply = decode(stream(deltas)).await.unwrap();
    reply.calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect()
}

#[tokio::test]
async fn fragments_become_the_calls_that_the_model_made() {
    let two = ["pay{\"n\":5}", "pay{\"n\":9}"];
    let (five, nine) = (r#"{"n":5}"#, r#"{"n":9}"#);
    let interleaved = json!([
        [0, "a", "pay", "{\"n\""],
        [1, "b", "pay", ""],
        [0, null, null, ":5}"],
        [1, "", "", nine]
    ]);
    assert_eq!(calls(interleaved).await, two);
    assert_eq!(
        calls(json!([[0, "a", "pay", five], [0, "b", "pay", nine]])).await,
        two,
        "one index"
    );
    assert_eq!(
        calls(json!([[null, "a", "pay", five], [null, "b", "pay", ""], [null, null, null, nine]]))
            .await,
        two,
        "no index"
    );
    assert_eq!(calls(json!([[0, "a", "pay", five], [1, "a", "pay", nine]])).await, two, "one id");
    assert_eq!(
        calls(json!([[null, null, "pay", five], [null, null, "pay", nine]])).await,
        two,
        "neither"
    );
    assert_eq!(
        calls(json!([[0, "a", "pay", { "n": 5 }], [1, "b", "pay", { "n": 9 }]])).await,
        two,
        "objects"
    );

    let one = ["pay{\"n\":5}"];
    assert_eq!(
        calls(json!([[0, "a", "pay", "{\"n\""], [0, "a", "pay", ":5}"], [0, "a", "pay", ""]]))
            .await,
        one,
        "repeated header"
    );
    assert_eq!(
        calls(json!([[0, "a", "pay", five], [0, "a", "pay", "{ \"n\": 5 }"]])).await,
        one,
        "repeated call"
    );
    assert_eq!(
        calls(json!([[0, "a", "pay", "{\"n\""], [0, "b", null, ":5}"]])).await,
        one,
        "a new id on each fragment"
    );
}

#[tokio::test]
async fn text_and_reasoning_are_kept_apart() {
    let say =
        |pieces: &[&str]| decode(stream(pieces.iter().map(|text| json!({ "content": text }))));
    let tagged = say(&["<th", "ink>plan</thi", "nk>\nYes, 5 €"]).await.unwrap();
    assert_eq!((&*tagged.reasoning, &*tagged.text), ("plan", "Yes, 5 €"));
    assert_eq!(
        say(&["Use `<think>` and `</think>`."]).await.unwrap().text,
        "Use `<think>` and `</think>`."
    );

    let twice =
        decode(stream([json!({ "reasoning": "Hm", "reasoning_content": "Hm", "content": null })]))
            .await
            .unwrap();
    assert_eq!((&*twice.reasoning, &*twice.text), ("Hm", ""));
}

#[tokio::test]
async fn usage_is_read_past_the_finish_reason() {
    let usage = |input, output| {
        event(json!({ "usage": { "prompt_tokens": input, "completion_tokens": output } }))
    };
    let cached = json!({ "prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 14, "prompt_tokens_details": { "cached_tokens": 4 } });
    let text = [
        ": ping\n\n".into(),
        usage(0, 0),
        stream([]),
        usage(9, 1),
        event(json!({ "choices": [], "usage": cached })),
    ]
    .concat();
    assert_eq!(
        decode(text).await.unwrap().usage,
        Usage { input: 9, output: 5, cache_read: 4, ..Usage::default() }
    );
}

#[tokio::test]
async fn a_broken_stream_is_a_failed_attempt_and_never_an_answer() {
    let some_text = event(chunk(json!({ "content": "The tot" })));
    let cases = [
        (String::new(), "ended before it was complete", true),
        (some_text.clone(), "ended before it was complete", true),
        (
            some_text.clone() + "data: {\"choices\n\n" + &stream([]),
            "not a Chat Completions chunk",
            true,
        ),
        (
            some_text.clone() + &event(json!({ "error": { "code": 502, "message": "busy" } })),
            "busy",
            true,
        ),
        (
            some_text + &event(json!({ "error": { "code": 400, "message": "too long" } })),
            "too long",
            false,
        ),
    ];
    for (text, cause, is_transient) in cases {
        let error = decode(text).await.unwrap_err();
        assert_eq!(error.retry_after().is_some(), is_transient, "{error}");
        assert_contains(error, cause);
    }
}

#[tokio::test]
async fn answers_that_are_not_streams_are_understood() {
    let whole =
        json!({ "choices": [{ "message": { "content": "Cut" }, "finish_reason": "length" }] });
    let reply = ask("m", &[], |request| request.respond(Json(whole))).await.unwrap();
    assert_eq!((&*reply.text, reply.finish), ("Cut", Finish::Length));

    let limited = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")], "Slow down");
    let error = ask("m", &[], |request| request.respond(limited)).await.unwrap_err();
    assert_eq!(error.retry_after().unwrap().as_secs(), 7);
    assert_contains(error, "Slow down");
}

#[tokio::test]
async fn signatures_go_back_only_to_the_model_that_made_them() {
    let detail = |text, signature| json!({ "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": text, "signature": signature }] });
    let call = json!({ "id": "a", "function": { "name": "pay", "arguments": "{}" }, "extra_content": { "signed": 1 } });
    let deltas = [
        detail("Let ", ""),
        detail("me", "sig"),
        json!({ "reasoning_content": "Let me", "tool_calls": [call] }),
    ];
    let history = [
        Message::Assistant(decode(stream(deltas)).await.unwrap()),
        Message::Tool { call_id: "a".into(), content: "ok".into() },
    ];

    let sent_to = async |model| {
        let mut sent = Value::Null;
        ask(model, &history, |request| {
            sent = request.messages()[0].clone();
            request.say("Done.");
        })
        .await
        .unwrap();
        [
            &sent["reasoning_content"],
            &sent["reasoning_details"],
            &sent["tool_calls"][0]["extra_content"],
        ]
        .map(Value::clone)
    };
    assert_eq!(
        sent_to("m").await,
        [
            json!("Let me"),
            detail("Let me", "sig")["reasoning_details"].clone(),
            json!({ "signed": 1 })
        ]
    );
    assert_eq!(sent_to("another").await, [Value::Null, Value::Null, Value::Null]);
}

#[tokio::test]
async fn a_providers_own_option_is_sent_in_every_format() {
    for wire in crate::support::wire::Wire::ALL {
        let mut bench = Bench::on(wire);
        bench.options.provider.insert("seed".into(), 7.into());
        let check = |request: outside::Request| {
            assert_contains(&request.body, r#""seed":7"#);
            request.refuse(401, "That is all");
        };
        bench.ask(check).await.unwrap_err();
    }
}
