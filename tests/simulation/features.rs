//! One turn that uses all that a turn can wait on: approvals of a direct call, a nested one and a
//! sub-agent's, a step that runs once, a background operation, a steer, compaction and a handoff.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use outlast::{
    Agent, App, Approval, CallContext, Client, Context, Result, Tool, async_trait,
    model::{Draft, Message, Model, ModelError, Reply, Request, ToolCall},
    session::{Ask, CallStatus, Entry, Event, ResolveApproval, Session, TurnStatus},
};
use parking_lot::Mutex;
use rand::{RngExt, rngs::ChaCha8Rng, seq::SliceRandom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::Scenario;
use crate::support::jobs;

const AGENT: Session = Session::new("Agent", "AgentSession");
/// Short, so that the history is announced less often, which makes for fewer commits.
const MOMENT: Duration = Duration::from_millis(1);

const REQUEST: &str = "Settle the accounts.";
const STEER: &str = "Be quick about it.";
const NEXT: &str = "Are you there?";

/// A tool, and the job that it is called with. Jobs begin with `job-`, so that a summary can list them.
type Job = (&'static str, &'static str);

const FIRST_JOBS: [Job; 5] = [
    ("pay", "job-direct"),
    ("order", "job-nested"),
    ("delegate", "job-delegated"),
    ("post", "job-background"),
    ("read", "job-report"),
];
const HANDOFF: Job = ("transfer", "job-transfer");
/// The effect of the step that `order` runs once.
const RESERVATION: &str = "reservation";
const PAYMENTS: [&str; 3] = ["job-delegated", "job-direct", "job-nested"];

#[derive(Serialize, Deserialize, JsonSchema)]
struct Task {
    task: String,
}

/// All that a crash does not undo.
#[derive(Default)]
struct Facts {
    effects: Vec<String>,
    /// The requests that have reached the person, and the jobs that they have said yes to.
    inbox: Vec<Approval>,
    granted: BTreeSet<String>,
    unapproved: Vec<String>,
    /// The jobs with an unknown outcome that the history has no call for.
    unknown: BTreeSet<String>,
    summaries: usize,
}

#[derive(Clone, Default)]
struct Outside(Arc<Mutex<Facts>>);

impl Outside {
    /// Lingers afterwards, so that a crash can come between the effect and its record.
    async fn take_effect(self, job: String) {
        {
            let mut facts = self.0.lock();
            if PAYMENTS.contains(&&*job) && !facts.granted.contains(&job) {
                facts.unapproved.push(job.clone());
            }
            facts.effects.push(job);
        }
        sleep(3 * MOMENT).await;
    }

    fn tool(&self, name: &str) -> Tool {
        let outside = self.clone();
        Tool::new(name, "", move |_, Task { task }| {
            let effect = outside.clone().take_effect(task);
            async {
                effect.await;
                Ok("Done.")
            }
        })
    }

    fn order(&self) -> Tool {
        let outside = self.clone();
        Tool::durable("order", "", move |cx: CallContext, task: Task| {
            let outside = outside.clone();
            async move {
                let effect = outside.clone().take_effect(RESERVATION.into());
                let reserved = cx.step_once("reserve", futures::FutureExt::map(effect, Ok)).await;
                if reserved.is_err_and(|error| error.code() == "outcome_unknown") {
                    outside.0.lock().unknown.insert(RESERVATION.into());
                }
                // Whatever became of the payment, the history has it under its own call.
                Ok(cx.call_tool::<String>("pay", &task).await.is_ok())
            }
        })
    }
}

/// Each decides from its request alone, so a request that is repeated gets the same reply.
enum Part {
    /// Makes these batches of calls in order, and then answers.
    Worker(Vec<Vec<Job>>),
    Helper(Outside),
    Summariser(Outside),
}

fn calling(batch: &[Job]) -> Reply {
    Reply::calls(batch.iter().map(|&(name, task)| ToolCall {
        id: String::new(),
        name: name.into(),
        arguments: if name == HANDOFF.0 { json!({}) } else { json!({ "task": task }) }.to_string(),
    }))
}

fn results_follow_their_calls(messages: &[Message]) -> bool {
    let mut awaited = Vec::<&str>::new();
    let in_order = messages.iter().all(|message| match message {
        Message::Tool { call_id, .. } => awaited.pop() == Some(call_id),
        _ if !awaited.is_empty() => false,
        _ => {
            awaited.extend(message.calls().iter().rev().map(|call| &*call.id));
            true
        }
    });
    in_order && awaited.is_empty()
}

#[async_trait]
impl Model for Part {
    fn name(&self) -> &str {
        "part"
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        sleep(MOMENT).await;
        let messages = request.messages;
        if !results_follow_their_calls(messages) {
            return Err(ModelError::permanent("a call has parted from its result"));
        }
        let arguments = messages.iter().flat_map(Message::calls).map(|call| &*call.arguments);
        let seen = Vec::from_iter(messages.iter().map(Message::text).chain(arguments)).join("\n");
        Ok(match self {
            Self::Summariser(outside) => {
                outside.0.lock().summaries += 1;
                let words = seen.split(|it: char| !it.is_alphabetic() && it != '-');
                let jobs = BTreeSet::from_iter(words.filter(|word| word.starts_with("job-")));
                Reply::text(format!("Called: {}.", Vec::from_iter(jobs).join(", ")))
            }
            Self::Helper(_) if messages.len() == 1 => calling(&[("pay", "job-delegated")]),
            Self::Helper(outside) => {
                if seen.contains("outcome_unknown") {
                    outside.0.lock().unknown.insert("job-delegated".into());
                }
                Reply::text("Seen to.")
            }
            Self::Worker(_) if seen.contains(NEXT) => Reply::text("Here."),
            Self::Worker(_) if !seen.contains(REQUEST) => {
                return Err(ModelError::permanent("the user's request has been left out"));
            }
            Self::Worker(batches) => match batches.iter().find(|it| !seen.contains(it[0].1)) {
                Some(batch) => calling(batch),
                None if seen.contains(STEER) => Reply::text("Settled."),
                None => Reply::text("Settled, at leisure."),
            },
        })
    }
}

fn lead(outside: &Outside, batches: Vec<Vec<Job>>) -> Result<Agent> {
    let pay = outside.tool("pay").needs_approval();
    let worker = |batches| {
        Agent::builder(Part::Worker(batches))
            .tools([pay.clone()])
            .without_previews()
            .context_window(4_000)
            .compact_at(0.2)
            .compaction_model(Part::Summariser(outside.clone()))
    };
    let helper = Agent::builder(Part::Helper(outside.clone())).tools([pay.clone()]);
    let tools = [
        outside.order(),
        outside.tool("post").background(),
        Tool::new("read", "", async |_, _: Task| Ok("figures ".repeat(300))).safe_to_repeat(),
        Tool::agent("delegate", "", helper.without_previews().build()?),
        Tool::handoff("transfer", "", worker(Vec::new()).build()?),
    ];
    let person = outside.clone();
    let tell = move |ctx: Context, approval: Approval| {
        let person = person.clone();
        ctx.step("tell", async move {
            let inbox = &mut person.0.lock().inbox;
            if !inbox.contains(&approval) {
                inbox.push(approval);
            }
            Ok(())
        })
    };
    worker(batches).tools(tools).on_approval(tell).build()
}

pub struct Features {
    agent: Agent,
    /// The person steers on seeing the request at this position, and then still decides it after a pause.
    steer_at: (usize, Duration),
    /// The job that they say no to, if it is one of the payments.
    refused: usize,
    outside: Outside,
    /// Each decision so far, and whether the agent took it.
    decided: Vec<(Approval, bool)>,
}

impl Features {
    fn undecided(&self) -> Option<Approval> {
        self.outside.0.lock().inbox.get(self.decided.len()).cloned()
    }

    async fn decide(&mut self, client: &Client, approval: Approval) -> Result<()> {
        if self.decided.len() == self.steer_at.0 {
            let steer = AGENT.steer.key("a").idempotency_key("steer");
            assert!(client.call(steer, &Ask::new(STEER)).await?, "the turn ended too soon");
            sleep(self.steer_at.1).await;
        }
        let job = job_of(&approval);
        let decision = if PAYMENTS.get(self.refused) == Some(&job) {
            ResolveApproval::reject(&approval, "Not that one.")
        } else {
            self.outside.0.lock().granted.insert(job.into());
            ResolveApproval::approve(&approval)
        };
        let resolve = AGENT.resolve_approval.key("a").idempotency_key(&approval.id);
        let was_taken = client.call(resolve, &decision).await?;
        self.decided.push((approval, was_taken));
        Ok(())
    }

    fn check(&self, history: &[Entry]) {
        let facts = self.outside.0.lock();
        let (mut said, mut answers, mut asked) = (Vec::new(), Vec::new(), Vec::new());
        let (mut open, mut closed, mut handoffs) = (BTreeMap::new(), BTreeMap::new(), 0);
        let (mut succeeded, mut unknown) = (BTreeSet::new(), facts.unknown.clone());
        for entry in history {
            match entry {
                Entry::User { text, .. } => said.push(&**text),
                Entry::Assistant { text, status, .. } => answers.push((&**text, *status)),
                Entry::Event(Event::Handoff { .. }) => handoffs += 1,
                Entry::Event(Event::Continued { reason, .. }) => {
                    panic!("a replay failed: {reason}")
                }
                Entry::Event(Event::ApprovalRequest(approval)) => asked.push(job_of(approval)),
                Entry::Event(Event::Approval { approval_id, .. }) => {
                    assert_eq!(closed.insert(approval_id, true), None);
                }
                Entry::Event(Event::ApprovalCancelled { approval_id, .. }) => {
                    assert_eq!(closed.insert(approval_id, false), None);
                }
                Entry::Event(Event::Tools { calls, .. }) => {
                    for call in calls.iter().filter(|it| ["pay", "post"].contains(&&*it.name)) {
                        if let Some(input) = &call.input {
                            let job = input["task"].as_str().unwrap();
                            assert_eq!(open.insert(&call.id, job), None, "a call began twice");
                        } else if call.status != Some(CallStatus::Pending) {
                            let job = open.remove(&call.id).expect("a call ended twice");
                            if call.status == Some(CallStatus::Succeeded) {
                                succeeded.insert(job);
                            } else if call.error.iter().any(|it| it.code == "outcome_unknown") {
                                unknown.insert(job.into());
                            }
                        }
                    }
                }
                Entry::Event(_) => {}
            }
        }
        assert_eq!(said, [REQUEST, STEER, NEXT], "a message was lost, doubled or moved");
        assert_eq!(answers, ["Settled.", "Here."].map(|text| (text, TurnStatus::Completed)));
        assert!(open.is_empty(), "calls never ended: {open:?}");
        assert_eq!(handoffs, 1);
        assert!(facts.summaries > 0, "nothing was compacted");

        asked.sort_unstable();
        assert_eq!(asked, PAYMENTS, "each payment is asked about once");
        assert_eq!(closed.len(), asked.len(), "a request was left open");
        assert!(facts.unapproved.is_empty(), "paid without a yes: {:?}", facts.unapproved);
        let mut due = BTreeSet::from([RESERVATION, "job-background"]);
        for (approval, was_taken) in &self.decided {
            assert_eq!(closed[&approval.id], *was_taken, "the person was misled: {approval:?}");
            let job = job_of(approval);
            due.extend((*was_taken && facts.granted.contains(job)).then_some(job));
        }

        for job in PAYMENTS.into_iter().chain([RESERVATION, "job-background"]) {
            let times = facts.effects.iter().filter(|effect| *effect == job).count();
            let most = usize::from(due.contains(job));
            assert!(
                times == most || (times < most && unknown.contains(job)),
                "{job} took effect {times} times: {history:#?}"
            );
            assert!(times == 1 || !succeeded.contains(job), "{job} is only said to have succeeded");
        }
    }
}

fn job_of(approval: &Approval) -> &str {
    approval.calls[0].input["task"].as_str().unwrap()
}

impl Scenario for Features {
    type State = ();

    fn generate(random: &mut ChaCha8Rng) -> Self {
        let mut jobs = FIRST_JOBS.to_vec();
        jobs.shuffle(random);
        let later = jobs.split_off(random.random_range(1..jobs.len()));
        let (batches, outside) = (vec![jobs, later, vec![HANDOFF]], Outside::default());
        Self {
            agent: lead(&outside, batches).unwrap(),
            steer_at: (
                random.random_range(0..PAYMENTS.len()),
                5 * MOMENT * random.random_range(0..2),
            ),
            refused: random.random_range(0..2 * PAYMENTS.len()),
            outside,
            decided: Vec::new(),
        }
    }

    fn app(&self) -> App<()> {
        AGENT.bind(App::new(()), self.agent.clone())
    }

    async fn drive(&mut self, client: &Client) -> Result<()> {
        let ask = |message, key| async move {
            client.call(AGENT.ask.key("a").idempotency_key(key), &Ask::new(message)).await
        };
        ask(REQUEST, "first").await?;
        // The person watches their inbox, and not the agent: each request to it would be more commits.
        let mut pause = MOMENT;
        while pause < Duration::from_mins(1) {
            sleep(pause).await;
            pause *= 2;
            while let Some(approval) = self.undecided() {
                self.decide(client, approval).await?;
                pause = MOMENT;
            }
        }
        ask(NEXT, "next").await?;
        sleep(Duration::from_mins(1)).await;
        self.check(&jobs::history(client, AGENT, "a").await?);
        Ok(())
    }
}

#[test]
fn a_turn_with_every_feature_keeps_the_promises() {
    super::crash_everywhere::<Features>(1);
}
