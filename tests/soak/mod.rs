//! A long mixed load, which must leak nothing. `scripts/soak` runs it.
//!
//! The service is killed over and over in the first third. One process then bears the rest, so that
//! a leak has time to show. At the end every agent is erased, and the service is left to rest.

mod gauges;
mod leftovers;
mod model;
mod probes;
mod users;
mod viewers;

use std::{
    env, fs,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use self::{
    gauges::{Gauges, Sample},
    users::Users,
};
use crate::support::{
    Backend, eventually,
    process::{Process, outlast},
    world::World,
};

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
/// Pools close their idle connections within five minutes, and nothing is kept for longer.
const LONGEST_REST: Duration = Duration::from_mins(8);

#[tokio::test]
#[ignore = "run by scripts/soak"]
async fn on_sqlite() {
    soak(Backend::Sqlite).await;
}

#[tokio::test]
#[ignore = "run by scripts/soak"]
async fn on_restate() {
    soak(Backend::Restate).await;
}

fn pause(milliseconds: std::ops::Range<u64>) -> tokio::time::Sleep {
    sleep(Duration::from_millis(rand::random_range(milliseconds)))
}

async fn soak(backend: Backend) {
    let length = Duration::from_secs(env::var("SOAK_SECONDS").unwrap().parse().unwrap());
    // A copy, so that a build in the meantime does not change what is restarted.
    let copy = TempDir::new().unwrap();
    let program = copy.path().join("outlast");
    fs::copy(outlast(), &program).unwrap();
    let World { mut process, mut serve, ingress, api, restate, outside, directory, .. } =
        World::start_with(backend, &program, |serve| {
            serve.env("AGENT_CONTEXT_WINDOW", "24000").env("TMPDIR", copy.path());
        })
        .await;

    let data = directory.path().join("data");
    let (gauges, users) = (Gauges::new(&api, &data, copy.path()), Users::new(&ingress, &api));
    let fresh = gauges.sample(&process).await;
    let start = Instant::now();
    let kill_and_then_sample = async {
        let (mut kills, mut samples) = (0, Vec::new());
        while start.elapsed() < length / 3 {
            pause(2_000..15_000).await;
            assert_has_not_panicked(&mut process);
            process.kill();
            process = Process::start(&mut serve);
            eventually(async || process.output().contains("is serving").then_some(())).await;
            kills += 1;
        }
        while start.elapsed() < length {
            samples.push(gauges.sample(&process).await);
            sleep(SAMPLE_EVERY).await;
        }
        (kills, samples)
    };
    let (kills, samples) = tokio::select! {
        (watched, ()) = async { tokio::join!(kill_and_then_sample, users.work_until(start + length)) } => watched,
        never = model::play(&outside, gauges.lingering_command()) => never,
    };

    let quarters = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)).map(Sample::median));
    println!("{backend:?}: {kills} kills in {length:?}; {}", users.tally());
    println!("{backend:?} at the start: {fresh}");
    for (number, quarter) in (1..).zip(&quarters) {
        println!("{backend:?} in quarter {number} after the kills: {quarter}");
    }

    let (mut rested, mut left) = (fresh, Vec::new());
    let rest = async {
        loop {
            rested = gauges.sample(&process).await;
            left = leftovers::find(&data, restate.as_ref()).await;
            left.extend(rested.not_given_back_since(&fresh));
            if left.is_empty() {
                break;
            }
            sleep(SAMPLE_EVERY).await;
        }
    };
    let _ = timeout(LONGEST_REST, rest).await;
    println!("{backend:?} at rest, {:.0?} later: {rested}", start.elapsed() - length);

    assert_eq!(left, [""; 0], "left after every agent was erased");
    // In the first quarter the new process is still warming up.
    assert_eq!(quarters[3].grown_since(&quarters[1]), [""; 0], "still growing");
    users.assert_all_was_tried();
    assert_has_not_panicked(&mut process);
}

fn assert_has_not_panicked(process: &mut Process) {
    assert!(!process.has_exited() && !process.output().contains("panicked"));
}
