//! Random programs of steps, sleeps, races, fan-outs, calls, sends, signals and cancellations.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use outlast::{
    App, Client, Context, Handler, InvocationId, KeyedHandler, Result, Target, join, race,
};
use parking_lot::Mutex;
use rand::{RngExt, rngs::ChaCha8Rng};
use serde::{Deserialize, Serialize};

use super::Scenario;

const RUN: Handler<Program, u64> = Handler::new("Simulated", "run");
const RUN_AND_SIGNAL: Handler<(Program, InvocationId), ()> =
    Handler::new("Simulated", "runAndSignal");
const ADD: KeyedHandler<u64, ()> = Handler::exclusive("Ledger", "add");
const READ: KeyedHandler<(), Vec<u64>> = Handler::shared("Ledger", "read");

/// Its value is the sum of the ids of the leaves that count towards it.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Program {
    id: u64,
    time: Duration,
    kind: Kind,
    parts: Vec<Program>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Kind {
    Step,
    Sleep,
    Add,
    SendAdd,
    InOrder,
    FanOut,
    Race,
    Spawn,
    Call,
    Signal,
    /// Calls its part, and cancels that after `time`.
    Cancel,
}

impl Program {
    fn random(random: &mut ChaCha8Rng, depth: u32, ids: &mut u64) -> Self {
        use Kind::*;
        let kinds: &[Kind] = match depth {
            0 => &[Step, Step, Step, Sleep, Add, SendAdd],
            3 => &[InOrder, FanOut],
            _ => &[InOrder, FanOut, Race, Race, Spawn, Call, Signal, Cancel],
        };
        let kind = kinds[random.random_range(0..kinds.len())];
        let parts = match kind {
            InOrder | FanOut | Race => random.random_range(2..=3),
            Spawn | Call | Signal | Cancel => 1,
            _ => 0,
        };
        *ids += 1;
        // Some are long enough for a waiting invocation to leave memory.
        let time = Duration::from_millis([0, 1, 2, 5, 400, 900][random.random_range(0..6)]);
        Self {
            id: *ids,
            time,
            kind,
            parts: (0..parts).map(|_| Self::random(random, depth - 1, ids)).collect(),
        }
    }

    /// Every value that a run without crashes could have.
    fn possible_values(&self) -> BTreeSet<u64> {
        let parts = self.parts.iter().map(Self::possible_values);
        match self.kind {
            _ if self.parts.is_empty() => [self.id].into(),
            Kind::Race => parts.flatten().collect(),
            Kind::Cancel => parts.flatten().chain([0]).collect(),
            _ => parts.fold([0].into(), |sums, part| {
                sums.iter().flat_map(|sum| part.iter().map(move |value| sum + value)).collect()
            }),
        }
    }
}

/// What has happened outside the journal. It outlives crashes.
#[derive(Default)]
pub struct Witness {
    step_runs: BTreeMap<u64, u64>,
    /// The first that any attempt saw: the order in which each invocation's parts ended, and how.
    sightings: BTreeMap<InvocationId, Vec<(u64, Result<u64>)>>,
    steps_seen: BTreeSet<u64>,
    must_be_added: BTreeSet<u64>,
    faults: Vec<String>,
}

#[derive(Clone)]
struct Attempt {
    ctx: Context,
    witness: Arc<Mutex<Witness>>,
    sightings: Arc<Mutex<usize>>,
}

impl Attempt {
    fn run(&self, program: Program) -> BoxFuture<'static, Result<u64>> {
        let (attempt, id) = (self.clone(), program.id);
        async move {
            let result = attempt.interpret(program).await;
            attempt.saw((id, result.clone()));
            result
        }
        .boxed()
    }

    async fn interpret(&self, Program { id, time, kind, parts }: Program) -> Result<u64> {
        let (ctx, runs) = (&self.ctx, parts.iter().map(|part| self.run(part.clone())));
        let runs = Vec::from_iter(runs);
        match kind {
            Kind::Step => self.step(id, time).await?,
            Kind::Sleep => ctx.sleep(time).await?,
            Kind::Add => {
                ctx.call(ADD.key("all"), &id).await?;
                self.witness.lock().must_be_added.insert(id);
            }
            Kind::SendAdd => {
                ctx.send_after(time, ADD.key("all"), &id);
                self.witness.lock().must_be_added.insert(id);
            }
            Kind::InOrder => {
                let mut sum = 0;
                for run in runs {
                    sum += run.await?;
                }
                return Ok(sum);
            }
            Kind::FanOut => return join(runs).await.into_iter().sum(),
            Kind::Race => return race(runs).await.1,
            Kind::Spawn => return ctx.spawn(self.run(parts[0].clone())).await,
            Kind::Call => return ctx.call(RUN, &parts[0]).await,
            Kind::Signal => {
                ctx.send(RUN_AND_SIGNAL, &(parts[0].clone(), ctx.invocation_id().clone()));
                return ctx.signal(&format!("part{}", parts[0].id)).await;
            }
            Kind::Cancel => {
                let mut call = ctx.call(RUN, &parts[0]);
                let callee = call.id().await?;
                ctx.sleep(time).await?;
                ctx.cancel(&callee);
                return call
                    .await
                    .or_else(|error| if error.is_cancelled() { Ok(0) } else { Err(error) });
            }
        }
        Ok(id)
    }

    async fn step(&self, id: u64, time: Duration) -> Result<()> {
        let witness = self.witness.clone();
        let run = self.ctx.step("work", async move {
            let run = witness.lock().step_ran(id);
            tokio::time::sleep(time).await;
            Ok(run)
        });
        let run = run.await?;
        let mut witness = self.witness.lock();
        witness.steps_seen.insert(id);
        if witness.step_runs[&id] != run {
            witness.faults.push(format!("step {id} ran again after run {run} was recorded"));
        }
        Ok(())
    }

    fn saw(&self, sighting: (u64, Result<u64>)) {
        let (witness, mut position) = (&mut *self.witness.lock(), self.sightings.lock());
        let first = witness.sightings.entry(self.ctx.invocation_id().clone()).or_default();
        match first.get(*position) {
            Some(earlier) if *earlier != sighting => {
                witness.faults.push(format!("a replay saw {sighting:?} in place of {earlier:?}"))
            }
            Some(_) => {}
            None => first.push(sighting),
        }
        *position += 1;
    }
}

impl Witness {
    fn step_ran(&mut self, id: u64) -> u64 {
        if self.steps_seen.contains(&id) {
            self.faults.push(format!("step {id} ran after its result had been used"));
        }
        *self.step_runs.entry(id).and_modify(|runs| *runs += 1).or_insert(1)
    }
}

pub struct Programs {
    program: Program,
    witness: Arc<Mutex<Witness>>,
    acknowledged: Option<InvocationId>,
}

impl Scenario for Programs {
    type State = Arc<Mutex<Witness>>;

    fn generate(random: &mut ChaCha8Rng) -> Self {
        Self {
            program: Program::random(random, 3, &mut 0),
            witness: Arc::default(),
            acknowledged: None,
        }
    }

    fn app(&self) -> App<Self::State> {
        let run = |ctx, witness, program| {
            Attempt { ctx, witness, sightings: Arc::default() }.run(program)
        };
        App::new(self.witness.clone())
            .bind(RUN, run)
            .bind(
                RUN_AND_SIGNAL,
                move |ctx: Context, witness, (program, to): (Program, _)| async move {
                    let name = format!("part{}", program.id);
                    ctx.send_signal(&to, name, &run(ctx.clone(), witness, program).await?);
                    Ok(())
                },
            )
            .bind(ADD, async |ctx: Context, _, id| {
                let mut ledger: Vec<u64> = ctx.get("ids").await?.unwrap_or_default();
                ledger.push(id);
                ctx.set("ids", &ledger);
                Ok(())
            })
            .bind(READ, async |ctx: Context, _, ()| Ok(ctx.get("ids").await?.unwrap_or_default()))
    }

    async fn drive(&mut self, client: &Client) -> Result<()> {
        // What was acknowledged is never sent again.
        let root = match &self.acknowledged {
            Some(root) => root,
            None => self.acknowledged.insert(
                client.send(Target::from(RUN).idempotency_key("root"), &self.program).await?,
            ),
        };
        let value: u64 = client.attach(root).await?;
        tokio::time::sleep(Duration::from_mins(5)).await;
        let (unfinished, ledger) =
            (client.invocations(10).await?, client.call(READ.key("all"), &()).await?);

        let (witness, added) = (self.witness.lock(), BTreeSet::from_iter(ledger.iter().copied()));
        assert_eq!(witness.faults, [""; 0]);
        assert!(unfinished.is_empty(), "{unfinished:?}");
        assert!(self.program.possible_values().contains(&value), "{value} from {:?}", self.program);
        assert_eq!(added.len(), ledger.len(), "a call or a send took effect twice: {ledger:?}");
        assert!(added.is_superset(&witness.must_be_added), "a call or a send was lost: {ledger:?}");
        Ok(())
    }
}
