//! Budgets: how much a turn may use, together with every sub-agent under it.
//!
//! All that is spent is in the log, so a restart gives nothing back. Limits are checked before each
//! call. What a reply costs is known only afterwards, so tokens and money can be overshot by one
//! model call for each agent that is running.

use std::{collections::BTreeMap, iter, ops::AddAssign, sync::Arc, time::Duration};

use outlast_engine::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    AgentBuilder, StopCause, counted,
    model::{IntoModel, Usage},
};

const DEFAULT_STEPS: u32 = 50;
const DEFAULT_DEPTH: u32 = 16;

/// Limits on a turn and all its sub-agents together. A sub-agent's own budget holds as well.
///
/// A turn that reaches one ends as [`Stopped`](crate::Ending::Stopped), which names it.
///
/// ```
/// use {outlast::Budget, std::time::Duration};
///
/// let budget = Budget::new().steps(200).dollars(2.5).time(Duration::from_hours(1));
/// ```
///
/// In JSON it is `{steps?, toolCalls?, tokens?, dollars?, seconds?, depth?}`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[must_use]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dollars: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<u32>,
}

impl Budget {
    /// Sets nothing, which leaves 50 steps, a depth of 16, and no other limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Model calls, not counting summaries.
    pub fn steps(self, steps: u32) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Tool calls, nested ones included. A batch that does not fit never starts.
    pub fn tool_calls(self, calls: u64) -> Self {
        Self { tool_calls: Some(calls), ..self }
    }

    /// Tokens read and written, cached ones included.
    pub fn tokens(self, tokens: u64) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// US dollars. Every model must then have a known [price](AgentBuilder::price).
    pub fn dollars(self, dollars: f64) -> Self {
        Self { dollars: Some(dollars), ..self }
    }

    /// Time since the turn began, waits and downtime included. Running calls are then stopped.
    pub fn time(self, time: Duration) -> Self {
        Self { seconds: Some(time.as_secs_f64()), ..self }
    }

    /// How deep calls may nest, through tools and sub-agents. A deeper call fails with `depth_limit`.
    pub fn depth(self, depth: u32) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// Takes from `weaker` each limit that this one does not set.
    pub fn or(self, weaker: Self) -> Self {
        Self {
            steps: self.steps.or(weaker.steps),
            tool_calls: self.tool_calls.or(weaker.tool_calls),
            tokens: self.tokens.or(weaker.tokens),
            dollars: self.dollars.or(weaker.dollars),
            seconds: self.seconds.or(weaker.seconds),
            depth: self.depth.or(weaker.depth),
        }
    }

    /// The lower of the two, limit by limit.
    pub fn within(self, cap: Self) -> Self {
        fn lower<T: PartialOrd>(own: Option<T>, cap: Option<T>) -> Option<T> {
            own.into_iter().chain(cap).reduce(|own, cap| if cap < own { cap } else { own })
        }
        Self {
            steps: lower(self.steps, cap.steps),
            tool_calls: lower(self.tool_calls, cap.tool_calls),
            tokens: lower(self.tokens, cap.tokens),
            dollars: lower(self.dollars, cap.dollars),
            seconds: lower(self.seconds, cap.seconds),
            depth: lower(self.depth, cap.depth),
        }
    }

    /// Its limit on dollars, and no other.
    pub fn only_money(self) -> Self {
        Self { dollars: self.dollars, ..Self::default() }
    }

    pub(crate) fn duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.seconds?).ok()
    }

    /// What it allows, as an amount to hold back from others.
    pub(crate) fn in_full(&self) -> Spent {
        let usage =
            Usage { input: self.tokens.unwrap_or(0), cost: self.dollars, ..Usage::default() };
        Spent { steps: self.steps.unwrap_or(0), tool_calls: self.tool_calls.unwrap_or(0), usage }
    }

    /// One of `parts` equal shares in nine tenths of what `used` leaves. Time and depth are not shared out.
    fn share(&self, used: Spent, parts: u64) -> Self {
        let share = |limit: u64, used: u64| {
            let left = limit.saturating_sub(used);
            (left - left.div_ceil(10)) / parts
        };
        Self {
            steps: Some(share(self.steps.unwrap_or(DEFAULT_STEPS).into(), used.steps.into()) as u32),
            tool_calls: self.tool_calls.map(|limit| share(limit, used.tool_calls)),
            tokens: self
                .tokens
                .map(|limit| share(limit, used.usage.input.saturating_add(used.usage.output))),
            dollars: self
                .dollars
                .map(|limit| (limit - used.usage.cost.unwrap_or(0.0)) * 0.9 / parts as f64),
            ..Self::default()
        }
    }

    pub(crate) fn limits_money(&self) -> bool {
        self.dollars.is_some()
    }

    pub(crate) fn max_depth(&self) -> usize {
        self.depth.unwrap_or(DEFAULT_DEPTH) as usize
    }

    /// Fails with status 400 if a limit is not more than zero.
    pub fn check(&self) -> Result<()> {
        let wrong = [
            ("steps (max_steps)", self.steps == Some(0)),
            ("tool_calls", self.tool_calls == Some(0)),
            ("tokens", self.tokens == Some(0)),
            ("dollars", self.dollars.is_some_and(|it| !(it.is_finite() && it > 0.0))),
            ("time", self.seconds.is_some_and(|it| it <= 0.0)),
            ("depth", self.depth == Some(0)),
        ];
        match wrong.into_iter().find(|(_, is_wrong)| *is_wrong) {
            Some((name, _)) => {
                Err(Error::bad_request(format!("the budget's {name} must be more than zero")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn limit(&self, cause: StopCause) -> Limit {
        let amount = match cause {
            StopCause::StepLimit => counted(self.steps.unwrap_or(DEFAULT_STEPS).into(), "step"),
            StopCause::ToolCallLimit => counted(self.tool_calls.unwrap_or(0), "tool call"),
            StopCause::TokenLimit => counted(self.tokens.unwrap_or(0), "token"),
            StopCause::CostLimit => format!("${}", self.dollars.unwrap_or(0.0)),
            StopCause::TimeLimit => {
                counted(self.duration().unwrap_or_default().as_secs(), "second")
            }
        };
        Limit { cause, reason: format!("The turn reached its limit of {amount}."), is_own: true }
    }
}

impl AgentBuilder {
    /// Sets the limits that `budget` names, and leaves the others.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.definition.budget = budget.or(self.definition.budget);
        self
    }

    /// Has another model sum up a turn that is stopped or interrupted.
    pub fn sum_up_with(mut self, model: impl IntoModel) -> Self {
        self.definition.summary_model = self.accept(model);
        self
    }

    /// Ends such a turn with a fixed text, and no further model call.
    pub fn never_sum_up(mut self) -> Self {
        self.definition.never_sums_up = true;
        self
    }

    /// How many model calls a turn gets before it must stop and sum up. The default is 50.
    pub fn max_steps(self, steps: u32) -> Self {
        self.budget(Budget::new().steps(steps))
    }
}

/// A limit that has been reached.
#[derive(Clone)]
pub(crate) struct Limit {
    pub cause: StopCause,
    pub reason: String,
    /// It is not that of an agent further up.
    pub is_own: bool,
}

/// What has been taken out of a [`Budget`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spent {
    /// Model calls.
    pub steps: u32,
    /// Tool calls.
    pub tool_calls: u64,
    /// Tokens and money.
    pub usage: Usage,
}

impl AddAssign for Spent {
    fn add_assign(&mut self, more: Self) {
        self.steps += more.steps;
        self.tool_calls += more.tool_calls;
        self.usage += more.usage;
    }
}

/// What one agent and those under it have spent, up to this moment.
pub(crate) struct Meter {
    pub budget: Budget,
    pub spent: Mutex<Spent>,
    /// For tasks that run elsewhere, by the lineage and id of each call.
    pub held: Mutex<BTreeMap<String, Spent>>,
    pub above: Option<Arc<Meter>>,
}

impl Meter {
    fn upwards(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |meter| meter.above.as_deref())
    }

    pub fn charge(&self, spent: Spent) {
        self.upwards().for_each(|meter| *meter.spent.lock() += spent);
    }

    /// Sets what is held for a task.
    pub fn hold(&self, task: &str, slice: Option<Spent>) {
        for meter in self.upwards() {
            let mut held = meter.held.lock();
            held.remove(task);
            held.extend(slice.map(|slice| (task.to_owned(), slice)));
        }
    }

    fn spent_or_held(&self) -> Spent {
        let mut total = *self.spent.lock();
        self.held.lock().values().for_each(|slice| total += *slice);
        total
    }

    /// What each of `parts` tasks that are about to start may spend, unless that is nothing.
    pub fn slice(&self, parts: usize) -> Option<Budget> {
        let shares = self
            .upwards()
            .map(|meter| meter.budget.share(meter.spent_or_held(), parts.max(1) as u64));
        shares.reduce(Budget::within).filter(|slice| slice.check().is_ok())
    }

    /// Counts a step while its model call is under way, so that sub-agents cannot all take the last.
    pub fn reserve_step(self: &Arc<Self>) -> ReservedStep {
        self.charge(Spent { steps: 1, ..Spent::default() });
        ReservedStep(self.clone())
    }

    pub fn limits_money(&self) -> bool {
        self.upwards().any(|meter| meter.budget.limits_money())
    }

    /// The limit that forbids any further model call, even a summary.
    pub fn out_of_funds(&self) -> Option<Limit> {
        self.reached(StopCause::TokenLimit, |budget, Spent { usage, .. }| {
            budget.tokens.is_some_and(|limit| usage.input.saturating_add(usage.output) >= limit)
        })
        .or_else(|| {
            // A cost that has become unknown, as after a change of model, may be anything.
            self.reached(StopCause::CostLimit, |budget, Spent { usage, .. }| {
                let is_past = |limit| usage.cost.is_none_or(|cost| cost >= limit);
                *usage != Usage::default() && budget.dollars.is_some_and(is_past)
            })
        })
    }

    pub fn forbids_step(&self) -> Option<Limit> {
        self.out_of_funds().or_else(|| {
            self.reached(StopCause::StepLimit, |budget, spent| {
                spent.steps >= budget.steps.unwrap_or(DEFAULT_STEPS)
            })
        })
    }

    pub fn forbids_calls(&self, calls: usize) -> Option<Limit> {
        self.reached(StopCause::ToolCallLimit, |budget, spent| {
            budget.tool_calls.is_some_and(|limit| spent.tool_calls + calls as u64 > limit)
        })
    }

    fn reached(&self, cause: StopCause, is: impl Fn(&Budget, &Spent) -> bool) -> Option<Limit> {
        let meter = self.upwards().find(|meter| is(&meter.budget, &meter.spent_or_held()))?;
        Some(Limit { is_own: std::ptr::eq(meter, self), ..meter.budget.limit(cause) })
    }
}

pub(crate) struct ReservedStep(Arc<Meter>);

impl Drop for ReservedStep {
    fn drop(&mut self) {
        self.0.upwards().for_each(|meter| meter.spent.lock().steps -= 1);
    }
}
