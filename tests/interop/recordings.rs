//! Streams recorded from the hosted providers: a folder for each format, an event to a line.
//!
//! What each should give is worked out here, by plain look-ups that share nothing with the adapters.

use std::{env, fs, path::Path};

use outlast::model::Finish;
use serde_json::Value;

use crate::{models::Bench, support::wire::Wire};

#[derive(Debug, PartialEq)]
struct Content {
    text: String,
    reasoning: String,
    calls: Vec<(String, Value)>,
    /// Input, output, and input read from the cache.
    tokens: [u64; 3],
}

/// All that is at `path` in any of `values`. A `*` stands for every item of an array.
fn at<'a>(values: impl IntoIterator<Item = &'a Value>, path: &str) -> Vec<&'a Value> {
    path.split('/').fold(Vec::from_iter(values), |values, step| {
        let next = values.into_iter().flat_map(|value| match step {
            "*" => Vec::from_iter(value.as_array().into_iter().flatten()),
            name => vec![&value[name]],
        });
        next.filter(|value| !value.is_null()).collect()
    })
}

fn expected(wire: Wire, events: &[Value]) -> Content {
    let strings = |path| Vec::from_iter(at(events, path).into_iter().filter_map(Value::as_str));
    let joined = |path| strings(path).concat();
    let last = |path: &str| at(events, path).last().and_then(|count| count.as_u64()).unwrap_or(0);
    let parse =
        |text: &str| serde_json::from_str(if text.is_empty() { "{}" } else { text }).unwrap();
    // No recording of these formats has two calls in one reply.
    let one_call = |name, arguments| {
        Vec::from_iter(
            strings(name).first().map(|name| (name.to_string(), parse(&joined(arguments)))),
        )
    };
    let (text, reasoning, calls, tokens) = match wire {
        Wire::Chat => (
            joined("choices/*/delta/content"),
            joined("choices/*/delta/reasoning_content"),
            one_call(
                "choices/*/delta/tool_calls/*/function/name",
                "choices/*/delta/tool_calls/*/function/arguments",
            ),
            [
                last("usage/prompt_tokens"),
                last("usage/total_tokens") - last("usage/prompt_tokens"),
                last("usage/prompt_tokens_details/cached_tokens"),
            ],
        ),
        Wire::Responses => (
            strings("response/output/*/content/*/text").join("\n\n"),
            joined("response/output/*/summary/*/text"),
            one_call("response/output/*/name", "response/output/*/arguments"),
            ["input_tokens", "output_tokens", "input_tokens_details/cached_tokens"]
                .map(|it| last(&format!("response/usage/{it}"))),
        ),
        Wire::Messages => (
            joined("delta/text"),
            joined("delta/thinking"),
            one_call("content_block/name", "delta/partial_json"),
            [
                last("usage/input_tokens").max(last("message/usage/input_tokens")),
                last("usage/output_tokens"),
                0,
            ],
        ),
        Wire::Gemini => {
            let parts = at(events, "candidates/*/content/parts/*");
            let said = |thought| {
                String::from_iter(
                    parts
                        .iter()
                        .filter(|part| (part["thought"] == true) == thought)
                        .filter_map(|part| part["text"].as_str()),
                )
            };
            let calls = at(parts.clone(), "functionCall")
                .into_iter()
                .map(|call| (call["name"].as_str().unwrap().into(), call["args"].clone()));
            let input = last("usageMetadata/promptTokenCount");
            (
                said(false),
                said(true),
                calls.collect(),
                [input, last("usageMetadata/totalTokenCount") - input, 0],
            )
        }
        Wire::Converse => (
            joined("contentBlockDelta/delta/text"),
            joined("contentBlockDelta/delta/reasoningContent/text"),
            one_call(
                "contentBlockStart/start/toolUse/name",
                "contentBlockDelta/delta/toolUse/input",
            ),
            [last("metadata/usage/inputTokens"), last("metadata/usage/outputTokens"), 0],
        ),
    };
    Content { text, reasoning, calls, tokens }
}

async fn check(wire: Wire, events: &[Value], file: &Path) {
    let reply = Bench::on(wire).ask(|request| request.send(wire.encode(events))).await;
    if let Some(words) = at(events, "error/message").first() {
        return crate::support::assert_contains(reply.unwrap_err(), words.as_str().unwrap());
    }
    let reply = reply.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let calls = reply
        .calls
        .iter()
        .map(|call| (call.name.clone(), serde_json::from_str(&call.arguments).unwrap()));
    let tokens = [reply.usage.input, reply.usage.output, reply.usage.cache_read];
    let content =
        Content { calls: calls.collect(), text: reply.text, reasoning: reply.reasoning, tokens };
    assert_eq!(content, expected(wire, events), "{}", file.display());
    let is_refusal = at(events, "delta/stop_reason").contains(&&Value::from("refusal"));
    assert_eq!(
        reply.finish,
        if is_refusal { Finish::Filtered } else { Finish::Complete },
        "{}",
        file.display()
    );
}

#[tokio::test]
#[ignore = "run by scripts/interop, given the folder"]
async fn every_recorded_stream_gives_its_text_calls_reasoning_and_usage() {
    let folder = env::var("RECORDINGS").expect("give scripts/interop the folder of recordings");
    for (wire, name) in
        Wire::ALL.into_iter().zip(["chat", "responses", "anthropic", "gemini", "bedrock"])
    {
        let mut replies = 0;
        for file in
            fs::read_dir(Path::new(&folder).join(name)).unwrap().map(|entry| entry.unwrap().path())
        {
            let text = fs::read_to_string(&file).unwrap();
            let events: Vec<Value> =
                serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect();
            for reply in events.chunk_by(|_, next| next["type"] != "response.created") {
                check(wire, reply, &file).await;
                replies += 1;
            }
        }
        assert!(replies > 0, "no recordings in {name}");
        println!("{name}: {replies} replies");
    }
}
