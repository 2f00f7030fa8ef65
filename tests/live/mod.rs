//! The live stream, read over HTTP as a client would.

mod benchmarks;

use futures::TryStreamExt;
use outlast::live::{Cursor, Event, Events, Part, connect};
use outlast_service::agent::profile::UPDATE_PROFILE;
use serde_json::json;

use crate::support::{
    Backend, eventually, free_address,
    outside::Writing,
    process::{Process, clean, outlast},
    wire::{Script, Wire},
    world::World,
};

on_both_engines!(
    deltas_come_between_entries_and_resume_by_cursor,
    a_failed_steered_or_killed_attempt_is_withdrawn,
    what_a_guardrail_has_yet_to_pass_is_held_back,
);
on!(a_client_of_one_replica_sees_the_tokens_of_another: restate = Restate);
on!(every_format_streams: sqlite = Sqlite);
on!(a_client_that_reads_nothing_holds_nothing_up: sqlite = Sqlite);

struct Watcher {
    events: Events,
    cursor: Cursor,
}

impl Watcher {
    fn at(api: &str, cursor: Cursor) -> Self {
        Self { events: connect(api, None, "a", cursor.clone()).unwrap(), cursor }
    }

    /// A line for each event, up to the first that ends with `last`. Deltas of one part are joined.
    async fn until(&mut self, last: &str) -> Vec<String> {
        let mut lines = Vec::<String>::new();
        while lines.last().is_none_or(|line| !line.ends_with(last)) {
            let event;
            (event, self.cursor) = self.events.try_next().await.unwrap().unwrap();
            match event {
                Event::Delta(delta) => {
                    let part = match delta.part {
                        Part::Arguments { call, name } => format!("{name}#{call}: "),
                        part => format!("{part:?}: "),
                    };
                    match lines.last_mut().filter(|line| line.starts_with(&part)) {
                        Some(line) => line.push_str(&delta.text),
                        None => lines.push(part + &delta.text),
                    }
                }
                Event::Entry { entry, settles } => {
                    let entry = json!(entry.entry);
                    let name =
                        ["phase", "type", "role"].iter().find_map(|field| entry[field].as_str());
                    lines.push(format!(
                        "{}{}",
                        if settles { "settled by " } else { "" },
                        name.unwrap()
                    ));
                }
                Event::Reset | Event::Gap => lines.push(format!("{event:?}")),
                _ => {}
            }
        }
        lines
    }
}

async fn deltas_come_between_entries_and_resume_by_cursor(backend: Backend) {
    let world = World::start(backend).await;
    let mut watcher = Watcher::at(&world.api, Cursor::default());
    world.ask("Go").await;
    let reply = Writing::next(&world).await;
    for piece in ["<th", "ink>A <plan</thi", "nk>\n", "Loo", "king."] {
        reply.text(piece);
    }
    reply.delta(json!({ "tool_calls": [{ "index": 0, "id": "s", "function": { "name": "listSchedules", "arguments": "{" } }] }));
    let so_far = ["user", "thinking", "Reasoning: A <plan", "Text: Looking.", "listSchedules#0: {"];
    assert_eq!(watcher.until("#0: {").await, so_far);
    assert_eq!(Watcher::at(&world.api, Cursor::default()).until("#0: {").await, so_far);
    reply.delta(json!({ "tool_calls": [{ "index": 0, "function": { "arguments": "}" } }] })).end();

    let reply = Writing::next(&world).await;
    reply.text("The total");
    let rest = [
        "listSchedules#0: }",
        "settled by activity",
        "started",
        "finished",
        "thinking",
        "Text: The total",
    ];
    assert_eq!(watcher.until("total").await, rest);

    let cursor = watcher.cursor.clone();
    drop(watcher);
    reply.text(" is €7.").end();
    assert_eq!(world.sees("completed").await["text"], "The total is €7.");
    assert_eq!(
        Watcher::at(&world.api, cursor).until("assistant").await,
        ["Text:  is €7.", "settled by assistant"]
    );
    assert_eq!(world.sees("started").await["reasoning"], "A <plan");
    for lost in ["6.abc.3", "999"] {
        assert_eq!(Watcher::at(&world.api, lost.parse().unwrap()).until("Gap").await, ["Gap"]);
    }
}

async fn a_failed_steered_or_killed_attempt_is_withdrawn(backend: Backend) {
    let mut world = World::start(backend).await;
    let mut watcher = Watcher::at(&world.api, Cursor::default());
    world.ask("Go").await;
    let reply = Writing::next(&world).await;
    reply.text("The tot");
    watcher.until("The tot").await;
    drop(reply);
    assert_eq!(watcher.until("Reset").await, ["Reset"]);

    let reply = Writing::next(&world).await;
    reply.text("Total");
    assert_eq!(watcher.until("Total").await, ["Text: Total"]);
    world.crash_and_restart().await;
    let reply = Writing::next(&world).await;
    reply.text("Sum");
    assert_eq!(watcher.until("Sum").await, ["Gap", "Text: Sum"]);

    world.steer("In words").await;
    let reply = Writing::next(&world).await;
    reply.text("Seven, ");
    assert_eq!(
        watcher.until("Seven, ").await,
        ["user", "steer", "Reset", "thinking", "Text: Seven, "]
    );

    world.interrupt("Stop").await;
    assert_eq!(watcher.until("partial").await, ["settled by partial"]);
    assert_eq!(world.sees("partial").await["message"], "Seven,");
}

async fn what_a_guardrail_has_yet_to_pass_is_held_back(backend: Backend) {
    let world = World::start(backend).await;
    let mut watcher = Watcher::at(&world.api, Cursor::default());
    let update = json!({ "guardrails": [{ "id": "g", "rule": "No secrets." }] });
    world
        .client()
        .call(UPDATE_PROFILE.key("a"), &serde_json::from_value(update).unwrap())
        .await
        .unwrap();
    world.ask("Go").await;
    watcher.until("thinking").await;
    Writing::next(&world).await.delta(json!({ "reasoning": "The secret" })).text("Fine.").end();
    world.model.next().await.say(r#"{"decision":"allow"}"#);
    assert_eq!(watcher.until("assistant").await, ["assistant"]);
    assert!(!world.sees("completed").await.to_string().contains("secret"));
}

async fn a_client_of_one_replica_sees_the_tokens_of_another(backend: Backend) {
    let mut world = World::start(backend).await;
    let (listen, endpoint) = (free_address().to_string(), free_address().to_string());
    let mut serve = clean(outlast(), world.directory.path());
    // It is not registered, so every turn runs on the first.
    serve.args([
        "serve",
        "--restate",
        &world.ingress,
        "--listen",
        &listen,
        "--endpoint",
        &endpoint,
    ]);
    let second = Process::start(serve.envs(world.variables()));
    eventually(async || second.output().contains("Outlast is serving").then_some(())).await;

    let api = format!("http://{listen}");
    let mut watcher = Watcher::at(&api, Cursor::default());
    world.ask("Go").await;
    let reply = Writing::next(&world).await;
    reply.text("One");
    assert_eq!(watcher.until("One").await, ["user", "thinking", "Text: One"]);
    let cursor = watcher.cursor.clone();
    reply.text(", two");
    assert_eq!(watcher.until("two").await, ["Text: , two"]);
    assert_eq!(Watcher::at(&api, cursor).until("two").await, ["Text: , two"]);

    world.crash_and_restart().await;
    let reply = Writing::next(&world).await;
    reply.text("Again");
    assert_eq!(watcher.until("Again").await, ["Gap", "Text: Again"]);
    reply.end();
    assert_eq!(watcher.until("assistant").await, ["settled by assistant"]);
}

async fn every_format_streams(backend: Backend) {
    let mut world = World::start(backend).await;
    for wire in Wire::ALL {
        world.switch_to(wire).await;
        let mut watcher =
            Watcher::at(&world.api, Cursor::after(world.history().await.len() as u64));
        world.ask("Go").await;
        watcher.until("thinking").await;
        world.model.next().await.play(&Script::say("Hello there."));
        let lines = watcher.until("assistant").await;
        assert_eq!(
            lines[lines.len() - 2..],
            ["Text: Hello there.", "settled by assistant"],
            "{wire:?}"
        );
    }
}

async fn a_client_that_reads_nothing_holds_nothing_up(backend: Backend) {
    let world = World::start(backend).await;
    let mut watcher = Watcher::at(&world.api, Cursor::default());
    world.ask("Go").await;
    watcher.until("thinking").await;
    let (reply, piece) = (Writing::next(&world).await, "x".repeat(99) + " ");
    (0..8_000).fold(&reply, |reply, _| reply.text(&piece)).end();
    world.sees("completed").await;
    assert_eq!(
        watcher.until("assistant").await,
        [format!("Text: {}", piece.repeat(8_000)), "settled by assistant".into()]
    );
}
