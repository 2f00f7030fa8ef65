//! Seeded mutation of all that our own parsers read.
//!
//! In the suite, each fuzzer tries the same few seeds. `scripts/fuzz` tries others for as long as it
//! is told to, and a failure prints the seed that repeats it.

pub mod by_hand;
mod cursors;
pub mod imports;
mod mutation;
mod routes;
mod streams;

use std::{
    env,
    time::{Duration, Instant},
};

use self::mutation::Mutator;
use crate::support::{wire::Script, world::World};

/// One for each case. The suite runs `few` of them.
fn mutators(few: u64) -> impl Iterator<Item = Mutator> {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let end = number("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let seeds = match (number("FUZZ_SEED"), end) {
        (Some(seed), _) => seed..seed + 1,
        (None, Some(_)) => rand::random::<u32>().into()..u64::MAX,
        (None, None) => 0..few,
    };
    let first = seeds.start;
    let has_time = move |seed: &u64| {
        let is_over = end.is_some_and(|end| Instant::now() > end);
        if is_over {
            println!("{}: {} cases", std::thread::current().name().unwrap(), seed - first);
        }
        !is_over
    };
    seeds.take_while(has_time).map(Mutator::new)
}

/// Runs `work` while the model answers whatever it is asked.
async fn with_any_answer<T>(world: &World, work: impl Future<Output = T>) -> T {
    let model = async {
        loop {
            world.model.next().await.play(&Script::say("Noted."));
        }
    };
    tokio::select! {
        done = work => done,
        never = model => never,
    }
}

/// A panic in a handler or a connection's task does not end the process.
fn assert_has_not_panicked(world: &World) {
    assert!(!world.process.output().contains("panicked"));
}
