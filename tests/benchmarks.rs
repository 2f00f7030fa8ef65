//! Measurements that need the test servers. Run them with `scripts/bench`.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use outlast::{
    Agent, App, Tool, async_trait,
    model::{Draft, Model, ModelError, Reply, Request, ToolCall},
    session::{Ask, Entry, Interrupt, Session},
};
use outlast_service::agent::memory::{SEARCH_MEMORIES, Search};
use rand::distr::{Alphanumeric, SampleString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::support::{
    Backend, addressed::Addressed, app::Served, outside, process::outlast, world::World,
};

const AGENT: Session = Session::new("Agent", "AgentSession");
const WINDOW: u64 = 32_000;

#[derive(Deserialize, JsonSchema)]
struct Fetch {
    bytes: usize,
}

/// Makes these calls one at a time, and notes the largest request at three bytes to a token.
struct Worker {
    call: (&'static str, String),
    steps_left: AtomicUsize,
    most_tokens: Arc<AtomicU64>,
}

#[async_trait]
impl Model for Worker {
    fn name(&self) -> &str {
        "worker"
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        let bytes =
            json!([request.instructions, request.messages, request.tools]).to_string().len();
        self.most_tokens.fetch_max(bytes as u64 / 3, Relaxed);
        if request.tools.is_empty() {
            return Ok(Reply::text(Alphanumeric.sample_string(&mut rand::rng(), 2_000)));
        }
        let (name, arguments) = (self.call.0.into(), self.call.1.clone());
        Ok(match self.steps_left.fetch_sub(1, Relaxed) {
            0 => Reply::text("Done."),
            _ => Reply::calls([ToolCall { id: String::new(), name, arguments }]),
        })
    }
}

/// Returns the bytes that the turn has left stored.
async fn turn(backend: Backend, steps: usize, call: (&'static str, String), what: &str) -> u64 {
    let most_tokens = Arc::new(AtomicU64::new(0));
    let model = Worker { call, steps_left: steps.into(), most_tokens: most_tokens.clone() };
    let fetch = async |_, Fetch { bytes }| Ok(Alphanumeric.sample_string(&mut rand::rng(), bytes));
    let unused = (0..if what.contains("tools") { 5_000 } else { 0 }).map(|number| {
        Tool::new(
            format!("tool{number}"),
            format!("Does job {number} of a long list of jobs."),
            fetch,
        )
        .deferred()
    });
    let agent = Agent::builder(model)
        .tool("fetch", "", fetch)
        .tools(unused)
        .programs()
        .context_window(WINDOW);
    let mut served =
        Served::start(backend, AGENT.bind(App::new(()), agent.max_steps(2_000).build().unwrap()))
            .await;

    let start = Instant::now();
    assert_eq!(AGENT.ask_and_wait(&served, "a", "Go").await.unwrap().text, "Done.");
    let (time, stored, most_tokens) =
        (start.elapsed(), served.stored_bytes().await, most_tokens.load(Relaxed));
    println!(
        "{backend:?}, {steps} x {what}: {time:.2?}, {:.2} MB stored, largest request {most_tokens} tokens",
        stored as f64 / 1e6
    );
    assert!(most_tokens < WINDOW);
    stored
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn long_turns_and_large_results() {
    let fetch = |bytes: usize| ("fetch", json!({ "bytes": bytes }).to_string());
    for backend in [Backend::Sqlite, Backend::Restate] {
        let short = turn(backend, 100, fetch(4_096), "4 KB").await;
        let long = turn(backend, 1_000, fetch(4_096), "4 KB").await;
        println!(
            "{backend:?}: ten times the steps store {:.2} times as much",
            long as f64 / short as f64
        );
        assert!(long <= 11 * short);
        turn(backend, 1, fetch(20_000_000), "20 MB").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn programs_and_search() {
    let program = |source: &str| ("executeProgram", json!({ "source": source }).to_string());
    let in_turn = "async t => { for (let i = 0; i < 128; i++) await t.fetch({bytes: 100}); }";
    let at_once =
        "async t => { await Promise.all(Array.from({length: 128}, () => t.fetch({bytes: 100}))); }";
    for backend in [Backend::Sqlite, Backend::Restate] {
        turn(backend, 100, program("async () => 1"), "an empty program").await;
        turn(backend, 1, program(in_turn), "a program of 128 calls in turn").await;
        turn(backend, 1, program(at_once), "a program of 128 calls at once").await;
        for steps in [0, 1, 100] {
            turn(
                backend,
                steps,
                ("searchTools", json!({ "query": "job 4171" }).to_string()),
                "a search of 5,000 tools",
            )
            .await;
        }
    }
}

/// What is timed. Each request has two figures: until it is answered, and until the model hears of it.
const TIMED: [&str; 7] = [
    "ask",
    "ask, to the model",
    "steer",
    "steer, to the model",
    "interrupt",
    "interrupt, to the model",
    "searchMemories",
];

/// `SIZE` is the number of history entries. There is a memory for every ten.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn controls_on_an_old_agent() {
    let entries = std::env::var("SIZE").map_or(100_000, |size| size.parse().unwrap());
    let mut ratios = Vec::new();
    for backend in [Backend::Sqlite, Backend::Restate] {
        // Nothing is summarised, so the old agent carries its whole conversation.
        let roomy = |serve: &mut Command| _ = serve.env("AGENT_CONTEXT_WINDOW", "1000000");
        let (world, start) = (World::start_with(backend, &outlast(), roomy).await, Instant::now());
        let (entries, memories) = grow_old(&world, entries).await;
        println!(
            "{backend:?}: {entries} entries and {memories} memories, built in {:.1?}",
            start.elapsed()
        );

        // In turns, so that a busy moment slows both.
        let (client, mut new, mut old) = (world.client(), Vec::new(), Vec::new());
        for _ in 0..41 {
            new.push(time_controls(&world, &client, "new").await);
            old.push(time_controls(&world, &client, "old").await);
        }
        for (column, what) in TIMED.into_iter().enumerate() {
            let [new, old] = [&mut new, &mut old].map(|rounds| {
                rounds.sort_by_key(|round| round[column]);
                rounds[rounds.len() / 2][column]
            });
            let ratio = old.div_duration_f64(new);
            println!("{backend:?}, {what}: median {new:.2?} new, {old:.2?} old, {ratio:.2} times");
            if ["ask", "steer", "interrupt"].contains(&what) {
                ratios.push(ratio);
            }
        }
    }
    assert!(ratios.iter().all(|ratio| *ratio <= 2.0), "{ratios:.2?}");
}

/// Gives the agent `old` its past by way of programs, whose calls make two entries each. Returns how
/// many entries and memories it has.
async fn grow_old(world: &World, entries: u64) -> (u64, usize) {
    let (agent, client) = (Addressed::new(world, "old"), world.client());
    let turn = async |source: &str| {
        let model = async {
            world.model.next().await.call(&[("", "executeProgram", json!({ "source": source }))]);
            let request = world.model.next().await;
            assert_eq!(request.last(), "1");
            request.say("Done.");
        };
        tokio::join!(agent.call("askAndWait", json!({ "message": "Go" })), model);
    };
    for thousand in 0..entries.div_ceil(10_000) {
        turn(&format!(
            "async t => {{ for (let i = 0; i < 10; i++) await t.manageMemory({{changes: Array.from({{length: 100}}, \
             (_, j) => ({{operation: 'create', description: `Delivery notes for order {thousand}-${{i}}-${{j}}`, \
             content: 'Leave it at the door. '.repeat(10)}}))}}); return 1; }}"
        ))
        .await;
    }
    let many_calls = "async t => { await Promise.allSettled(Array.from({length: 128}, \
        () => t.cancelOperation({operationId: 'none'}))); return 1; }";
    loop {
        match client.call(AGENT.last_sequence.key("old"), &()).await.unwrap() {
            length if length < entries => turn(many_calls).await,
            length => {
                let profile = agent.call("profile", json!({})).await;
                return (length, profile["memories"].as_array().unwrap().len());
            }
        }
    }
}

/// One turn, which is steered and then interrupted, and a search.
async fn time_controls(world: &World, client: &outlast::Client, id: &str) -> [Duration; 7] {
    async fn time<T>(
        world: &World,
        request: impl Future<Output = outlast::Result<T>>,
    ) -> (T, [Duration; 2], outside::Request) {
        let start = Instant::now();
        let (answer, answered) = (request.await.unwrap(), start.elapsed());
        let heard = world.model.next().await;
        (answer, [answered, start.elapsed()], heard)
    }
    let (message, stop) = (Ask::new("Work"), Interrupt { reason: "Stop".into(), message: None });
    let (_, ask, _thinking) = time(world, client.call(AGENT.ask.key(id), &message)).await;
    let (steered, steer, _again) = time(world, client.call(AGENT.steer.key(id), &message)).await;
    let (stopped, interrupt, summary) =
        time(world, client.call(AGENT.interrupt.key(id), &stop)).await;
    assert!(steered && stopped && summary.body.get("tools").is_none());
    let last = client.call(AGENT.last_sequence.key(id), &()).await.unwrap();
    summary.say("Stopped.");
    let ends = AGENT
        .follow(client, id, last)
        .try_any(async |it| matches!(it.entry, Entry::Assistant { .. }));
    assert!(ends.await.unwrap());

    let (start, search) = (Instant::now(), Search { query: "order 0-4-17".into() });
    let found = client.call(SEARCH_MEMORIES.key(id), &search).await.unwrap();
    assert_eq!(found.is_empty(), id == "new");
    [&ask[..], &steer, &interrupt, &[start.elapsed()]].concat().try_into().unwrap()
}
