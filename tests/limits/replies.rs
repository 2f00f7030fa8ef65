//! What a model can reach.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::Case;
use crate::support::{
    outside::{Request, chunk, event},
    wire::{Script, Wire},
    world::World,
};

const EVENTS: &str = "text/event-stream";
const TOO_LONG: &str = "the reply is longer than 4 MiB";
const TOO_MANY: &str = "the reply has more than 4096 parts";

/// Answers with `start`, and then with `piece(0)`, `piece(1)` and so on for ever.
pub fn flood(
    request: Request,
    (status, kind): (u16, &'static str),
    start: impl Into<Bytes>,
    piece: impl FnMut(u64) -> Vec<u8> + Send + 'static,
) {
    let pieces =
        stream::iter([start.into()]).chain(stream::iter((0..).map(piece).map(Bytes::from)));
    let status = axum::http::StatusCode::from_u16(status).unwrap();
    let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
    request.respond((status, [("content-type", kind)], body));
}

pub fn filler(_: u64) -> Vec<u8> {
    vec![b'x'; 1 << 16]
}

fn flood_deltas(request: Request, delta: fn(u64) -> Value) {
    flood(request, (200, EVENTS), "", move |number| event(chunk(delta(number))).into());
}

fn endless_text(request: Request) {
    let wire = Wire::of(&request);
    let mut events = wire.events(&Script::say("WORDS"));
    events.truncate(events.iter().position(|it| it.to_string().contains("WORDS")).unwrap() + 1);
    let more = events.last().unwrap().to_string().replace("WORDS", &"x".repeat(1 << 16));
    let more = wire.frame(&serde_json::from_str(&more).unwrap(), None);
    flood(request, (200, EVENTS), wire.encode(&events), move |_| more.clone());
}

fn endless_event(request: Request) {
    flood(request, (200, EVENTS), "data: ", filler);
}

/// Each value takes a hundred times more memory than text.
fn crowded_event(request: Request) {
    request.send(format!("data: {{\"choices\":[{}{{}}]}}\n\n", "{},".repeat(3 << 20)).into());
}

/// Either kind of event opens a block.
fn far_block(request: Request, kind: &str, index: Value) {
    let event = json!({
        "type": kind, "index": index,
        "content_block": { "type": "text", "text": "" }, "delta": { "type": "text_delta", "text": "x" },
    });
    let opening = Wire::Messages.events(&Script::default()).remove(0);
    request.send(Wire::Messages.encode(&[opening, event]));
}

type Play = fn(Request);

const ON_CHAT: [(&str, &str, Play); 7] = [
    ("a reply that is not streamed", TOO_LONG, |it| {
        flood(it, (200, "application/json"), "", filler)
    }),
    ("an error", "xxxx", |it| flood(it, (403, "text/plain"), "", filler)),
    ("reasoning", TOO_LONG, |it| flood_deltas(it, |_| json!({ "reasoning": "x".repeat(1 << 16) }))),
    ("signed reasoning", TOO_LONG, |it| {
        flood_deltas(it, |number| {
            let piece =
                json!({ "type": "reasoning.text", number.to_string(): "x".repeat(1 << 16) });
            json!({ "reasoning_details": [piece] })
        })
    }),
    ("arguments", TOO_LONG, |it| {
        flood_deltas(
            it,
            |_| json!({ "tool_calls": [{ "function": { "arguments": "x".repeat(1 << 16) } }] }),
        )
    }),
    ("arguments that keep looking whole", TOO_LONG, |it| {
        flood_deltas(it, |number| {
            let arguments = if number == 0 {
                "\"".to_owned() + &"x".repeat(4_100_000)
            } else {
                format!("{{{:16}}}", "")
            };
            json!({ "tool_calls": [{ "function": { "arguments": arguments } }] })
        })
    }),
    ("calls", TOO_MANY, |it| {
        flood_deltas(it, |index| json!({ "tool_calls": [{ "index": index }] }))
    }),
];

pub fn cases(world: &World) -> impl Iterator<Item = Case<'_>> {
    let text = Wire::ALL.map(|wire| (wire, ("text", TOO_LONG, endless_text as Play)));
    // The other formats with server-sent events are read as Anthropic's is.
    let events = [Wire::Chat, Wire::Messages].into_iter().flat_map(|wire| {
        [("one event", endless_event as Play), ("the values in an event", crowded_event)]
            .map(|(name, play)| (wire, (name, TOO_LONG, play)))
    });
    let indexes: [(&str, &str, Play); 2] = [
        ("the index of a block", TOO_MANY, |it| far_block(it, "content_block_start", json!(4e9))),
        ("the index of a delta", TOO_MANY, |it| {
            far_block(it, "content_block_delta", json!("4000000000"))
        }),
    ];
    let on_chat = ON_CHAT.map(|case| (Wire::Chat, case));
    let all = text
        .into_iter()
        .chain(events)
        .chain(indexes.map(|case| (Wire::Messages, case)))
        .chain(on_chat);
    all.enumerate().map(move |(number, (wire, (name, words, play)))| -> Case<'_> {
        let ask = async move {
            let path = format!("/Agent/model-{number}/askAndWait");
            let model = async {
                loop {
                    play(world.model.next().await);
                }
            };
            tokio::select! {
                (_, outcome) = world.post(&path, json!({ "message": "Go", "model": wire.model_name() })) => outcome.to_string(),
                never = model => never,
            }
        };
        (format!("{name} from {wire:?}"), words, Box::pin(ask))
    })
}
