//! How soon a delta reaches its client. Run it with `scripts/bench`.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use futures::{TryStreamExt, future::try_join_all};
use outlast::{
    Agent, App, async_trait,
    http::Listener,
    live::{Cursor, Event, Live, connect},
    model::{Draft, Model, ModelError, Reply, Request},
    session::Session,
};

use crate::{
    benchmarks::ENGINES,
    support::{app::Served, free_address},
};

const AGENT: Session = Session::new("Agent", "AgentSession");
const TURNS: usize = 200;
const TOKENS: u32 = 500;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Writes 50 tokens a second, each the time at which it is written.
struct Clockwork;

#[async_trait]
impl Model for Clockwork {
    fn name(&self) -> &str {
        "clockwork"
    }

    async fn reply(&self, _: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        // A real model takes this long over its first token.
        tokio::time::sleep(Duration::from_millis(rand::random_range(300..600))).await;
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        for _ in 0..TOKENS {
            ticks.tick().await;
            draft.write(&format!("{} ", START.elapsed().as_micros()));
        }
        Ok(Reply::text("Done."))
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn deltas_of_200_turns() {
    println!("\n| From model to client | Deltas | Median, ms | 99th percentile | Most |");
    println!("|---|--:|--:|--:|--:|");
    for backend in ENGINES {
        let live = Live::new();
        let agent = Agent::builder(Clockwork).live(&live).build().unwrap();
        let served = Served::start(backend, AGENT.bind(App::new(()), agent)).await;
        let routes = live.watch(AGENT, served.clone()).routes();
        let server = Listener::bind("address", free_address()).unwrap().serve(routes);

        let turn = |number: usize| {
            let (url, client) = (format!("http://{}", server.address()), served.clone());
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(10) * number as u32).await;
                let (agent, mut delays) = (number.to_string(), Vec::new());
                let mut events = connect(&url, None, &agent, Cursor::default()).unwrap();
                while delays.len() < TOKENS as usize {
                    match events.try_next().await.unwrap().unwrap().0 {
                        Event::Ready => {
                            drop(client.call(AGENT.ask.key(&agent), &"Go".into()).await.unwrap())
                        }
                        Event::Delta(delta) => {
                            let now = START.elapsed().as_micros();
                            delays.extend(
                                delta
                                    .text
                                    .split_whitespace()
                                    .map(|it| now - it.parse::<u128>().unwrap()),
                            );
                        }
                        _ => {}
                    }
                }
                delays
            })
        };
        let mut delays = try_join_all((0..TURNS).map(turn)).await.unwrap().concat();
        delays.sort_unstable();
        let [median, high, most] =
            [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100] as f64 / 1e3);
        println!("| {backend:?} | {} | {median} | {high} | {most} |", delays.len());
    }
}
