//! Measurements that need the test servers. Run them with `scripts/bench`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use outlast::{
    Agent, App, Tool, async_trait,
    model::{Draft, Model, ModelError, Reply, Request, ToolCall},
    session::Session,
};
use rand::distr::{Alphanumeric, SampleString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::support::{Backend, app::Served};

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
