//! The library's features, in a session, with a model that answers at once in the same process.

use std::sync::Arc;

use outlast::{
    Agent, AgentBuilder, App, Budget, Tool, async_trait,
    mcp::Mcp,
    model::{Draft, Message, Model, ModelError, Reply, Request, ToolCall},
    session::Session,
};
use parking_lot::Mutex;
use rand::distr::{Alphanumeric, SampleString};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    ENGINES,
    table::{Cost, heading, row, sized},
};
use crate::{
    mcp::remote::Remote,
    support::{Backend, app::Served, assert_contains},
};

const AGENT: Session = Session::new("Agent", "AgentSession");
const SMALL_WINDOW: u64 = 32_000;
const FETCHED: &str = "Fetched";

#[derive(Deserialize, JsonSchema)]
struct Fetch {
    bytes: usize,
}

/// What the model does in a turn: so many steps, each with so many of one call.
#[derive(Clone, Default)]
struct Plan {
    steps: usize,
    at_once: usize,
    call: (&'static str, String),
    /// What each result must hold.
    expected: &'static str,
    /// In place of its answer, it never replies.
    stalls: bool,
}

type PlanOfSize = fn(usize) -> Plan;

fn steps(steps: usize, tool: &'static str, input: Value, expected: &'static str) -> Plan {
    Plan { steps, at_once: 1, call: (tool, input.to_string()), expected, stalls: false }
}

fn fetches(count: usize, bytes: usize) -> Plan {
    steps(count, "fetch", json!({ "bytes": bytes }), FETCHED)
}

fn programs(count: usize, source: &str) -> Plan {
    let source = format!("async t => {{ {source}; return 'Ran' + 'Through'; }}");
    steps(count, "executeProgram", json!({ "source": source }), "RanThrough")
}

fn program_at_once(calls: usize, tool: &str) -> Plan {
    let calls = format!("Array.from({{length: {calls}}}, () => t.{tool}({{bytes: 100}}))");
    programs(1, &format!("await Promise.all({calls})"))
}

#[derive(Clone, Default)]
struct Worker(Arc<Progress>);

#[derive(Default)]
struct Progress {
    left: Mutex<Plan>,
    summaries: Mutex<usize>,
    at_last_step: Notify,
}

#[async_trait]
impl Model for Worker {
    fn name(&self) -> &str {
        "worker"
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        if request.instructions == "Help." {
            return Ok(Reply::text("Helped."));
        } else if request.tools.is_empty() {
            *self.0.summaries.lock() += 1;
            return Ok(Reply::text(noise(2_000)));
        }
        let plan = self.0.left.lock().clone();
        let newest = request.messages.iter().rev();
        for result in newest.take_while(|it| matches!(it, Message::Tool { .. })) {
            assert_contains(result.text(), plan.expected);
        }
        if plan.steps == 0 {
            self.0.at_last_step.notify_waiters();
            return if plan.stalls {
                std::future::pending().await
            } else {
                Ok(Reply::text("Done."))
            };
        }
        self.0.left.lock().steps -= 1;
        let call = ToolCall { id: String::new(), name: plan.call.0.into(), arguments: plan.call.1 };
        Ok(Reply::calls(vec![call; plan.at_once]))
    }
}

/// Text that no store can compress.
fn noise(bytes: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), bytes)
}

fn fetch(name: impl Into<String>, description: impl Into<String>) -> Tool {
    Tool::new(name, description, async |_, Fetch { bytes }| Ok(FETCHED.to_owned() + &noise(bytes)))
}

fn mcp_tool(number: usize) -> Value {
    let text =
        |about: &str| json!({ "type": "string", "description": format!("{about} {number}.") });
    let properties = json!({
        "owner": text("Who owns"),
        "title": text("The title of"),
        "state": { "enum": ["open", "closed"] },
        "labels": { "type": "array", "items": text("A label of") },
        "page": { "type": "integer", "minimum": 1 },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["owner"] });
    json!({ "name": format!("tool{number}"), "description": noise(200), "inputSchema": schema })
}

struct Bench {
    served: Served,
    model: Worker,
}

impl Bench {
    async fn start(backend: Backend) -> Self {
        let model = Worker::default();
        Self { served: Served::start(backend, Self::app(&model, |it| it)).await, model }
    }

    fn app(model: &Worker, equip: impl FnOnce(AgentBuilder) -> AgentBuilder) -> App<()> {
        let agent = Agent::builder(model.clone()).tools([fetch("fetch", "")]);
        let budget = Budget::new().steps(20_000).tool_calls(20_000);
        AGENT.bind(App::new(()), equip(agent.budget(budget)).build().unwrap())
    }

    async fn equip(&mut self, equip: impl FnOnce(AgentBuilder) -> AgentBuilder) {
        self.served.restart(Self::app(&self.model, equip)).await;
    }

    /// One turn of a new agent.
    async fn turn(&self, plan: Plan) -> Cost {
        *self.model.0.left.lock() = plan;
        let cost = Cost::here(async {
            let answer = AGENT.ask_and_wait(&self.served, &noise(8), "Go").await;
            assert_eq!(answer.unwrap().text, "Done.");
        })
        .await;
        assert_eq!(self.model.0.left.lock().steps, 0);
        cost
    }

    async fn median(&self, plan: Plan) -> Cost {
        Cost::median(3, async || self.turn(plan.clone()).await).await
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn features() {
    for backend in ENGINES {
        heading(format!("A turn in the library, {backend:?}"));
        let mut bench = Bench::start(backend).await;
        let helper = Agent::builder(bench.model.clone()).instructions("Help.").build().unwrap();
        let tools = [Tool::agent("help", "Helps.", helper), fetch("read", "").safe_to_repeat()];
        bench.equip(|it| it.programs().tools(tools)).await;

        let plans: [(_, _, PlanOfSize); _] = [
            ("N steps of one call", 20, |n| fetches(n, 100)),
            ("N calls in one reply", 12, |n| Plan { at_once: n, ..fetches(1, 100) }),
            ("N empty programs", 10, |n| programs(n, "")),
            ("A program of N calls in turn", 12, |n| {
                programs(1, &format!("for (let i = 0; i < {n}; i++) await t.fetch({{bytes: 100}})"))
            }),
            ("A program of N calls at once", 12, |n| program_at_once(n, "fetch")),
            ("A program of N calls at once, safe to repeat", 12, |n| program_at_once(n, "read")),
            ("N sub-agents in turn", 10, |n| steps(n, "help", json!({ "task": "Go" }), "Helped.")),
            ("N sub-agents at once", 10, |n| Plan {
                at_once: n,
                ..steps(1, "help", json!({ "task": "Go" }), "Helped.")
            }),
        ];
        for (name, usual, plan) in plans {
            row(name, usual, async |n| bench.median(plan(n)).await).await;
        }

        let search = |count| steps(count, "searchTools", json!({ "query": "job 417" }), "tool417");
        for (name, searches) in [("A first search of N tools", 1), ("20 searches of N tools", 20)] {
            row(name, 500, async |n| {
                let tool = |n| fetch(format!("tool{n}"), format!("Does job {n} of a long list."));
                bench.equip(|it| it.tools((0..n).map(|n| tool(n).deferred()))).await;
                bench.turn(fetches(0, 0)).await;
                bench.turn(search(searches)).await
            })
            .await;
        }

        let remote = Remote::start();
        remote.set().tools.extend((0..98).map(mcp_tool));
        let servers = |n| Mcp::new((0..n).map(|n| remote.server(&format!("s{n}")))).unwrap();
        row("No call, with N MCP servers of 100 tools", 2, async |n| {
            bench.equip(|it| it.mcp(servers(n))).await;
            bench.median(fetches(0, 0)).await
        })
        .await;
        remote.set().tools.truncate(2);
        row("N MCP calls over HTTP", 20, async |n| {
            let mcp = Mcp::new([remote.server("shop").always_shown()]).unwrap();
            bench.equip(|it| it.mcp(mcp)).await;
            bench.median(steps(n, "mcp__shop__send", json!({}), "send")).await
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn long_turns() {
    for backend in ENGINES {
        heading(format!("A long turn, {backend:?}"));
        let mut sizes = Vec::new();
        let mut stored = async |plan| {
            let mut bench = Bench::start(backend).await;
            bench.equip(|it| it.context_window(SMALL_WINDOW)).await;
            let (cost, bytes) = (bench.turn(plan).await, bench.served.stored_bytes().await);
            sizes.push(bytes);
            let summaries = *bench.model.0.summaries.lock();
            cost.noting(format!("{:.1} MB, {summaries} summaries", bytes as f64 / 1e6))
        };
        row("N steps with 4 kB results", sized(100), async |n| stored(fetches(n, 4_096)).await)
            .await;
        row("One result of N MB", 2, async |n| stored(fetches(1, n * 1_000_000)).await).await;
        assert!(sizes.chunks(2).all(|pair| pair[1] <= 11 * pair[0]), "{sizes:?}");
    }
}

/// From the start of the new engine until the model is asked again. On Restate that includes
/// registering, and the server's own wait before it tries again.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark: run scripts/bench"]
async fn resuming() {
    for backend in ENGINES {
        heading(format!("After a crash, {backend:?}"));
        row("Resuming a turn of N steps", sized(1_000), async |n| {
            let mut bench = Bench::start(backend).await;
            let Worker(progress) = bench.model.clone();
            *progress.left.lock() = Plan { stalls: true, ..fetches(n, 100) };
            let (stalled, client) = (progress.at_last_step.notified(), bench.served.clone());
            client.call(AGENT.ask.key("a"), &"Go".into()).await.unwrap();
            stalled.await;
            bench.served.crash().await;

            progress.left.lock().stalls = false;
            let asked_again = progress.at_last_step.notified();
            let cost = Cost::here(async {
                bench.equip(|it| it).await;
                asked_again.await;
            })
            .await;
            assert_eq!(AGENT.ask_and_wait(&bench.served, "a", "And?").await.unwrap().text, "Done.");
            cost
        })
        .await;
    }
}
