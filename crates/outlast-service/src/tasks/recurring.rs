//! Work of your own that runs again and again, with `start`, `stop` and `status`.
//!
//! ```no_run
//! use outlast::{App, Context, Engine, Result};
//! use outlast_service::tasks::recurring::{Plan, Recurring};
//!
//! const DIGEST: Recurring<String> = Recurring::new("Digest", "DigestCycle");
//!
//! async fn cycle(ctx: Context, _: (), subject: String) -> Result<String> {
//!     let issue = ctx.get("issue").await?.unwrap_or(0) + 1;
//!     ctx.set("issue", &issue);
//!     Ok(format!("Issue {issue}, on {subject}"))
//! }
//!
//! # async fn example() -> Result<()> {
//! let running = DIGEST.bind(App::new(()), cycle).start(Engine::from_env()?).await?;
//! let plan = Plan::new("every 2h", "tides".to_owned());
//! running.client().call(DIGEST.start.key("news"), &plan).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Each cycle is an invocation of its own, so no journal grows and new code takes effect. The next
//! is booked before a cycle begins, so nothing that a cycle does can end the schedule. Cycles never
//! overlap: all the times that pass during one, or while no process runs, come to one more.

use std::time::{Duration, UNIX_EPOCH};

use outlast::{App, Context, Error, Handler, InvocationId, KeyedHandler, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::brief;
use crate::{
    stored,
    timing::{When, millis},
};

const KEY: &str = "schedule";

/// The handlers of a recurring task whose cycles take an `I`. Each key is a schedule of its own.
pub struct Recurring<I> {
    /// Begins the schedule, or replaces it. The same plan again changes nothing.
    pub start: KeyedHandler<Plan<I>, Status>,
    /// Ends it. A cycle that has begun finishes.
    pub stop: KeyedHandler<(), Status>,
    /// When it is due, and how the last cycle went.
    pub status: KeyedHandler<(), Status>,
    tick: KeyedHandler<u64, ()>,
    watch: KeyedHandler<InvocationId, ()>,
    ended: KeyedHandler<(InvocationId, Result<Value>), ()>,
    cycle: KeyedHandler<Value, Value>,
}

impl<I> Clone for Recurring<I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I> Copy for Recurring<I> {}

/// When to run, and with what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Plan<I> {
    /// An interval (`every 2h`, beginning now), a cron expression, a delay (`30m`) or a time.
    pub schedule: String,
    /// For a cron expression, or a time with no offset. The default is UTC.
    pub time_zone: Option<String>,
    /// What each cycle is given.
    pub input: I,
}

impl<I> Plan<I> {
    /// One in UTC.
    pub fn new(schedule: impl Into<String>, input: I) -> Self {
        Self { schedule: schedule.into(), time_zone: None, input }
    }
}

/// How a recurring task stands. Times are in milliseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// What it was started with, unless it is stopped or has no time left to come.
    pub plan: Option<Plan<Value>>,
    /// When the next cycle is due.
    pub next_run_at: Option<u64>,
    /// The cycle that is under way.
    pub running: Option<InvocationId>,
    /// How many have ended.
    pub cycles: u64,
    /// How many have failed since the last that did not.
    pub failures_in_a_row: u64,
    /// What the last one returned, unless it failed.
    pub last_result: Option<Value>,
    /// Why the last one failed, if it did.
    pub last_error: Option<Error>,
}

/// One value, so that each transition is one write.
#[derive(Default, Serialize, Deserialize)]
struct State {
    status: Status,
    /// Ticks that were booked under another do nothing.
    generation: u64,
    timer: Option<InvocationId>,
    /// The input of a cycle that is due, and waits for the one under way.
    owed: Option<(Value,)>,
}

impl<I: Serialize + DeserializeOwned + Send + 'static> Recurring<I> {
    /// It is two objects with one key: `name` has the schedule, and `cycles` runs the cycles and
    /// holds any state that they keep.
    pub const fn new(name: &'static str, cycles: &'static str) -> Self {
        Self {
            start: Handler::exclusive(name, "start").never_park(),
            stop: Handler::exclusive(name, "stop").never_park(),
            status: brief(Handler::shared(name, "status")),
            tick: brief(Handler::exclusive(name, "tick")).private(),
            watch: brief(Handler::shared(name, "watch")).private(),
            ended: brief(Handler::exclusive(name, "ended")).private(),
            cycle: Handler::exclusive(cycles, "cycle").never_park().private(),
        }
    }

    /// Adds its handlers to `app`, with `cycle` as what it does each time.
    pub fn bind<S, O, F>(
        self,
        app: App<S>,
        cycle: impl Fn(Context, S, I) -> F + Send + Sync + 'static,
    ) -> App<S>
    where
        S: Clone + Send + Sync + 'static,
        O: Serialize,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        app.bind(self.start, move |ctx, _, plan| self.start(ctx.shielded(), plan))
            .bind(self.stop, move |ctx, _, ()| self.stop(ctx.shielded()))
            .bind(self.status, async |ctx, _, ()| Ok(load(&ctx).await?.status))
            .bind(self.tick, move |ctx, _, generation| self.tick(ctx.shielded(), generation))
            .bind(self.watch, move |ctx, _, cycle| self.watch(ctx.shielded(), cycle))
            .bind(self.ended, move |ctx, _, ending| self.ended(ctx.shielded(), ending))
            .bind(self.cycle, move |ctx, state, input| {
                let running = serde_json::from_value(input).map(|input| cycle(ctx, state, input));
                async move { Ok(serde_json::to_value(running?.await?)?) }
            })
    }

    async fn start(self, ctx: Context, plan: Plan<I>) -> Result<Status> {
        let Plan { schedule, time_zone, input } = plan;
        let when = When::read(&schedule, time_zone.clone())?;
        let plan = Some(Plan { schedule, time_zone, input: serde_json::to_value(input)? });
        let mut state = load(&ctx).await?;
        if state.status.plan == plan {
            return Ok(state.status);
        }
        let clock = ctx.clock();
        let first = ctx.step("first", async move { when.first(clock.now()) }).await?;
        state.change_to(&ctx, plan);
        self.book(&ctx, &mut state, Some(first)).await?;
        stored::save(&ctx, KEY, &state);
        Ok(state.status)
    }

    async fn stop(self, ctx: Context) -> Result<Status> {
        let mut state = load(&ctx).await?;
        if state.status.plan.is_some() || state.owed.is_some() {
            state.change_to(&ctx, None);
            stored::save(&ctx, KEY, &state);
        }
        Ok(state.status)
    }

    async fn book(self, ctx: &Context, state: &mut State, due: Option<u64>) -> Result<()> {
        (state.status.next_run_at, state.timer) = (due, None);
        let Some(due) = due else {
            state.status.plan = None;
            return Ok(());
        };
        let delay = Duration::from_millis(due.saturating_sub(millis(ctx.now().await?)));
        state.timer =
            Some(ctx.send_after(delay, self.tick.key(ctx.key()), &state.generation).await?);
        Ok(())
    }

    async fn tick(self, ctx: Context, generation: u64) -> Result<()> {
        let mut state = load(&ctx).await?;
        let Some(plan) = state.status.plan.clone().filter(|_| generation == state.generation)
        else {
            return Ok(());
        };
        // A timer can go off a moment early by this machine's clock.
        let due = UNIX_EPOCH + Duration::from_millis(state.status.next_run_at.unwrap_or(0));
        let (clock, Plan { schedule, time_zone, input }) = (ctx.clock(), plan);
        let next = async move { When::read(&schedule, time_zone)?.next(clock.now().max(due)) };
        self.book(&ctx, &mut state, ctx.step("next", next).await?).await?;

        // If the last one's watcher was killed, nothing else would ever notice its end.
        if let (None, Some(running)) = (state.owed.replace((input,)), &state.status.running) {
            ctx.send(self.watch.key(ctx.key()), running);
        }
        self.run_if_free(&ctx, state).await
    }

    async fn run_if_free(self, ctx: &Context, mut state: State) -> Result<()> {
        if let Some((input,)) = state.owed.take_if(|_| state.status.running.is_none()) {
            let cycle = ctx.send(self.cycle.key(ctx.key()), &input).await?;
            ctx.send(self.watch.key(ctx.key()), &cycle);
            state.status.running = Some(cycle);
        }
        stored::save(ctx, KEY, &state);
        Ok(())
    }

    /// A cycle that panics or is killed cannot report its own end.
    async fn watch(self, ctx: Context, cycle: InvocationId) -> Result<()> {
        let result = ctx.attach(&cycle).await;
        ctx.send(self.ended.key(ctx.key()), &(cycle, result));
        Ok(())
    }

    async fn ended(
        self,
        ctx: Context,
        (cycle, result): (InvocationId, Result<Value>),
    ) -> Result<()> {
        let mut state = load(&ctx).await?;
        let status = &mut state.status;
        if status.running.take_if(|running| *running == cycle).is_none() {
            return Ok(());
        }
        if let Err(error) = &result {
            tracing::warn!(
                "a cycle of {}/{} failed: {:?}",
                ctx.service(),
                ctx.key(),
                error.message()
            );
        }
        status.cycles += 1;
        status.failures_in_a_row = if result.is_ok() { 0 } else { status.failures_in_a_row + 1 };
        (status.last_result, status.last_error) = (result.clone().ok(), result.err());
        self.run_if_free(&ctx, state).await
    }
}

impl State {
    fn change_to(&mut self, ctx: &Context, plan: Option<Plan<Value>>) {
        self.timer.take().inspect(|timer| ctx.cancel(timer));
        (self.status.plan, self.status.next_run_at, self.owed) = (plan, None, None);
        self.generation += 1;
    }
}

async fn load(ctx: &Context) -> Result<State> {
    stored::load(ctx, KEY).await
}
