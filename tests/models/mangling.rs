//! Seeded abuse of streams. Whatever comes, no call may run with arguments that the model did not send.

use outlast::model::{Finish, ModelError, Reply};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::Bench;
use crate::support::wire::{Script, Wire};

/// Two calls, their arguments split at random. Leaving out any of several fragments leaves valid JSON.
fn random_script(random: &mut ChaCha8Rng) -> Script {
    let mut script = Script::say("Paying €.");
    for (id, name) in [("a", "pay"), ("b", "refund")] {
        let arguments = json!({ "cents": random.random_range(1_000_000..u32::MAX), "to": "Zoë \"€\" Ltd", "tags": [1, 2, 3] }).to_string();
        let mut fragments = vec![String::new()];
        for character in arguments.chars() {
            fragments.extend(random.random_ratio(1, 5).then(String::new));
            fragments.last_mut().unwrap().push(character);
        }
        script.calls.push((id, name, fragments));
    }
    script
}

/// The loop runs the calls of a complete reply, if all their arguments are JSON objects or empty.
fn assert_safe(script: &Script, reply: &Result<Reply, ModelError>, what: &str) {
    let Some(reply) = reply.as_ref().ok().filter(|reply| reply.finish == Finish::Complete) else {
        return;
    };
    let parse = |text: &str| {
        serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })
            .ok()
            .filter(Value::is_object)
    };
    let to_run: Option<Vec<_>> =
        reply.calls.iter().map(|call| Some((&*call.name, parse(&call.arguments)?))).collect();
    let sent = Vec::from_iter(
        script
            .calls
            .iter()
            .map(|(_, name, fragments)| (*name, parse(&fragments.concat()).unwrap())),
    );
    if let Some(to_run) =
        to_run.filter(|calls| calls.iter().all(|(name, _)| ["pay", "refund"].contains(name)))
    {
        assert_eq!(to_run, sent, "{what}");
    }
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_is_whole_or_fails() {
    for wire in Wire::ALL {
        let bench = Bench::on(wire);
        let script = Script::say("€").call("a", "pay", json!({ "n": "€" })).call(
            "b",
            "refund",
            json!({ "n": 9 }),
        );
        let stream = wire.encode(&wire.events(&script));
        for cut in 0..=stream.len() {
            let reply = bench.ask(|request| request.send(stream[..cut].into())).await;
            assert_safe(&script, &reply, &format!("{wire:?} cut at {cut}"));
            assert!(
                reply.as_ref().map_or(cut < stream.len(), |reply| reply.text == "€"),
                "{wire:?} cut at {cut}: {reply:?}"
            );
        }
    }
}

/// The paths of all the strings in an event that are, or hold, a piece of a call's arguments.
fn argument_fields(event: &Value, path: String, found: &mut Vec<String>) {
    let children: Vec<(String, &Value)> = match event {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect()
        }
        _ => return,
    };
    for (name, value) in children {
        let is_delta = name == "delta" && event["type"] == "response.function_call_arguments.delta";
        if is_delta
            || ["arguments", "partial_json", "args"].contains(&&*name)
            || (name == "input" && value.is_string())
        {
            found.push(format!("{path}/{name}"));
        }
        argument_fields(value, format!("{path}/{name}"), found);
    }
}

#[tokio::test]
async fn a_mangled_fragment_never_changes_a_call() {
    for wire in Wire::ALL {
        let bench = Bench::on(wire);
        for seed in 0..250 {
            let random = &mut ChaCha8Rng::seed_from_u64(seed);
            let script = random_script(random);
            let mut events = wire.events(&script);
            let mut frames = Vec::from_iter(events.iter().map(|event| wire.frame(event, None)));
            let victim = random.random_range(0..events.len());
            let mut fields = Vec::new();
            argument_fields(&events[victim], String::new(), &mut fields);

            let what = match (seed % 5, fields.choose(random)) {
                (0, _) => "intact",
                (1 | 2, Some(field)) => {
                    let wrong_types = [json!(7), json!(true), json!(["x"])];
                    *events[victim].pointer_mut(field).unwrap() =
                        wrong_types.choose(random).unwrap().clone();
                    frames[victim] = wire.frame(&events[victim], None);
                    "of the wrong type"
                }
                (3, _) => {
                    let frame = &mut frames[victim];
                    let middle = frame.len() - random.random_range(5..12);
                    frame[middle] = 0xff;
                    "with a broken byte"
                }
                _ => {
                    let json = events[victim].to_string();
                    frames[victim] = wire.frame(
                        &events[victim],
                        Some(&json[..json.floor_char_boundary(random.random_range(1..json.len()))]),
                    );
                    "cut short"
                }
            };
            let reply = bench.ask(|request| request.send_apart(frames)).await;
            assert!(
                what != "intact" || reply.as_ref().is_ok_and(|reply| reply.calls.len() == 2),
                "{wire:?} {seed}: {reply:?}"
            );
            assert_safe(
                &script,
                &reply,
                &format!("{wire:?}, seed {seed}: {} {what}", events[victim]),
            );
        }
    }
}
