//! Models' streams. `models::mangling` checks what a damaged one may not be taken to mean.

use outlast::model::{ModelError, Reply};
use serde_json::{Value, json};

use super::{Mutator, mutators};
use crate::{
    models::Bench,
    support::wire::{Script, Wire},
};

fn mutated_stream(wire: Wire, mutator: &mut Mutator) -> Vec<u8> {
    let script = Script::say("Paying €.").call("a", "pay", json!({ "to": "Zoë", "tags": [1, {}] }));
    let script = script.call("b", "refund", json!({}));
    let mut events = wire.events(&Script { cut_off: mutator.below(8) == 0, ..script });
    let mut damages = 0;
    for _ in mutator.times() {
        let victim = mutator.below(events.len());
        match mutator.below(4) {
            0 => mutator.list(&mut events),
            1 => damages += 1,
            _ => mutator.json(&mut events[victim]),
        }
    }
    let mut stream = wire.encode(&events);
    (0..damages).for_each(|_| mutator.bytes(&mut stream));
    stream
}

/// Without the ids, which are made up for calls that have none.
fn gist(reply: Result<Reply, ModelError>) -> Option<Value> {
    let Reply { text, reasoning, calls, finish, .. } = reply.ok()?;
    let calls = Vec::from_iter(calls.into_iter().map(|call| (call.name, call.arguments)));
    Some(json!([text, reasoning, calls, format!("{finish:?}")]))
}

#[tokio::test]
async fn a_stream_means_the_same_however_the_network_splits_it() {
    let benches = Wire::ALL.map(|wire| (wire, Bench::on(wire)));
    for mut mutator in mutators(300) {
        // Half go to the codec that is all our own.
        let (wire, bench) = benches.get(mutator.below(8)).unwrap_or(&benches[0]);
        let stream = mutated_stream(*wire, &mut mutator);
        // Rig adds up token counts unchecked, which panics in a debug build only.
        if *wire != Wire::Chat
            && [&u64::MAX.to_string(), &json!(1e300).to_string()]
                .iter()
                .any(|it| String::from_utf8_lossy(&stream).contains(*it))
        {
            continue;
        }
        let pieces = Vec::from_iter(stream.chunks(20 + mutator.below(300)).map(<[u8]>::to_vec));
        let whole = bench.ask(|request| request.send(stream.clone())).await;
        let apart = bench.ask(|request| request.send_apart(pieces)).await;
        assert_eq!(gist(whole), gist(apart), "{wire:?}: {}", String::from_utf8_lossy(&stream));
    }
}
