//! Spans, in a file and over OTLP.

use std::fs;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use crate::support::{
    Backend, assert_contains, eventually, process::outlast, wire::KEY, world::World,
};

on_every_backend!(a_turn_is_one_trace_and_a_replay_adds_nothing);
on!(spans_reach_a_collector_with_content_when_asked: sqlite = Sqlite);

async fn a_turn_is_one_trace_and_a_replay_adds_nothing(backend: Backend) {
    let mut world = World::start_with(backend, &outlast(), |serve| {
        serve.env("OUTLAST_TRACE_FILE", "trace.jsonl").env("OPENAI_COMPATIBLE_API_KEY", KEY);
    })
    .await;
    world.ask("Secret question").await;
    world.model.next().await.refuse(503, &format!("{KEY} is busy"));
    world.model.next().await.call(&[
        ("w", "getWeather", json!({ "city": "Oslo" })),
        ("nap", "sleep", json!({ "durationSeconds": 2 })),
    ]);
    world.weather.next().await.find_city();
    world.model.next().await.say("Too early.");
    world.sees("progress waiting").await;
    world.crash_and_restart().await;
    world.model.next().await.say("Secret answer");

    let read = || fs::read_to_string(world.directory.path().join("trace.jsonl")).unwrap();
    let text = eventually(async || Some(read()).filter(|text| text.contains("invoke_agent"))).await;
    assert!(["Secret", "Oslo", KEY].iter().all(|private| !text.contains(private)), "{text}");
    let spans =
        Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let names = Vec::from_iter(spans.iter().map(|span| &span["event"]["name"]));
    assert_eq!(
        names,
        [
            "chat scripted",
            "chat scripted",
            "execute_tool getWeather",
            "chat scripted",
            "execute_tool sleep",
            "chat scripted",
            "invoke_agent"
        ]
    );

    let (turn, inner) = spans.split_last().unwrap();
    let context = json!({ "trace_id": turn["context"]["trace_id"], "parent_id": turn["id"] });
    assert!(inner.iter().all(|span| span["context"] == context && span["schema_version"] == 1));
    assert_contains(&inner[0]["event"]["error"], "[key] is busy");
    assert_eq!(turn["event"]["attributes"]["gen_ai.usage.input_tokens"], 30);
    assert!(turn["event"]["duration_ms"].as_f64().unwrap() >= 2000.0);
}

async fn spans_reach_a_collector_with_content_when_asked(backend: Backend) {
    let mut world = World::start(backend).await;
    let collector = world.url.clone();
    world.serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector).env("OUTLAST_TRACE_CONTENT", "true");
    world.crash_and_restart().await;
    world.assert_next_message_works().await;
    world.process.terminate();

    let mut spans = Vec::new();
    while spans.len() < 2 {
        let request = world.collector.next().await;
        let export = ExportTraceServiceRequest::decode(request.bytes.clone()).unwrap();
        request.respond(());
        spans.extend(
            export.resource_spans.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans),
        );
    }
    let [chat, turn] = &spans[..] else { panic!("{spans:?}") };
    assert_eq!((&*chat.name, &*turn.name), ("chat scripted", "invoke_agent"));
    assert_eq!((&chat.trace_id, &chat.parent_span_id), (&turn.trace_id, &turn.span_id));
    let attribute = |name: &str| {
        format!("{:?}", chat.attributes.iter().find(|it| it.key == name).unwrap().value)
    };
    assert_contains(attribute("gen_ai.input.messages"), "Still there?");
    assert_contains(attribute("gen_ai.usage.output_tokens"), "IntValue(3)");
}
