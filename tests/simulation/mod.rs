//! Seeded runs of the embedded engine, crashed at every commit boundary in turn.
//!
//! `scripts/simulate` runs many more, and shows that planted faults are caught.

mod conversations;
mod features;
mod programs;

use std::{env, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use outlast::{App, Client, Simulation};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

/// Some work, and the promises that must hold however it is crashed.
trait Scenario {
    type State: Clone + Send + Sync + 'static;

    fn generate(random: &mut ChaCha8Rng) -> Self;

    fn app(&self) -> App<Self::State>;

    /// Plays the client, and checks the outcome. A crash drops this future, and it is called again.
    async fn drive(&mut self, client: &Client) -> outlast::Result<()>;
}

/// Runs the scenario of `seed` to its end. Returns how many crash points it passed.
async fn run<S: Scenario>(seed: u64, crash_at: Option<u64>) -> u64 {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut scenario = S::generate(&mut random);
    // Half of the runs crash once more while they recover.
    let again = crash_at
        .filter(|point| point % 2 == seed % 2)
        .map(|point| (point + random.random_range(0..24)) % 24);
    let mut crashes = crash_at.into_iter().chain(again);

    let simulation = Simulation::new().unwrap();
    loop {
        if let Some(points) = crashes.next() {
            simulation.crash_after(points);
        }
        let running = scenario.app().start(simulation.engine()).await.unwrap();
        let client = running.client();
        tokio::select! {
            biased;
            () = simulation.crashed() => {}
            () = tokio::time::sleep(Duration::from_hours(1)) => panic!("the work never ended"),
            done = scenario.drive(&client) => {
                done.unwrap();
                return simulation.crash_points();
            }
        }
    }
}

fn crash_everywhere<S: Scenario>(default_points: u64) {
    let setting = |name| env::var(name).ok().map(|value| value.parse().unwrap());
    let (wanted, mut seed) =
        (setting("CRASH_POINTS").unwrap_or(default_points), setting("SEED").unwrap_or(1));
    let attempt = |seed, crash_at| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let outcome = runtime.block_on(AssertUnwindSafe(run::<S>(seed, crash_at)).catch_unwind());
        outcome.unwrap_or_else(|_| {
            panic!("a promise was broken with SEED={seed}, crashing at {crash_at:?}")
        })
    };
    let mut done = 0;
    while done < wanted {
        let points = attempt(seed, None);
        assert_eq!(attempt(seed, None), points, "SEED={seed} does not run the same way twice");
        (0..points).for_each(|point| _ = attempt(seed, Some(point)));
        (done, seed) = (done + points, seed + 1);
    }
    println!("{done} crash points, up to seed {}", seed - 1);
}

#[test]
fn random_programs_keep_the_promises() {
    crash_everywhere::<programs::Programs>(800);
}

#[test]
fn random_conversations_keep_the_promises() {
    crash_everywhere::<conversations::Conversation>(200);
}
