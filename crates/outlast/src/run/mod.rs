//! The agent loop. There is only this one.
//!
//! Each pass looks at where the turn stands and does the one thing that is due. It keeps nothing
//! that matters outside the log, so it can start from any point of one.

mod alone;
mod approvals;
mod batch;
mod calls;
mod ending;
mod host;
mod judge;
mod mail;
mod outcome;
mod progress;
mod review;
mod role;
mod seat;
mod tasks;
mod think;
mod view;

use std::{
    collections::VecDeque,
    future::pending,
    mem,
    pin::pin,
    sync::{Arc, Once},
    time::SystemTime,
};

use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    future::{BoxFuture, Fuse},
    select_biased,
};
use outlast_engine::{Context, Error, Task};
use serde::{Deserialize, Serialize};

pub use self::{
    alone::Run,
    outcome::{Ending, Outcome, StopCause, TurnId},
};
use self::{
    approvals::Approvals,
    calls::Calls,
    mail::Unscreened,
    progress::{Phase, Progress},
};
pub(crate) use self::{
    host::{Host, Mail},
    progress::Call,
    role::Role,
    seat::{Above, Event, Seat},
    view::{View, note},
};
use crate::{
    ProgressEvent, TurnContext,
    budget::{Limit, Meter},
    context::Data,
    hooks::Hook,
    log::Record,
    millis,
    model::Reply,
};

const MAX_STRIKES: u32 = 3;

/// Why a turn must end without an answer.
#[derive(Clone)]
pub(crate) enum Halt {
    Interrupted(String),
    Limit(Limit),
    Cancelled,
    Failed(Error),
}

/// All that a turn needs to know of the log so far.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Recalled {
    pub progress: Progress,
    pub view: View,
}

impl Recalled {
    pub fn apply(&mut self, record: &Record) {
        self.progress.apply(record);
        self.view.apply(record);
    }
}

/// What a turn is given by whoever starts it.
pub(crate) struct Start {
    pub role: Role,
    pub recalled: Recalled,
    pub cancelled: BoxFuture<'static, ()>,
    pub data: Data,
    pub blobs: String,
    pub above: Option<Above>,
}

pub(crate) struct Turn<H> {
    ctx: Context,
    pub host: H,
    seat: Arc<Seat>,
    inbox: mpsc::UnboundedReceiver<Event>,
    /// The agent that the turn began with, and each that it has been handed to.
    roles: Vec<Arc<Role>>,
    at_end: Vec<Hook<Context, (), ()>>,
    pub progress: Progress,
    view: View,
    /// Records wait here until the turn waits, so that each stretch of work is one write.
    unstored: Vec<Record>,
    /// And so do events, for their listeners.
    untold: VecDeque<ProgressEvent>,
    unscreened: Unscreened,
    /// The reply that the hooks are looking at.
    staged: Option<(Reply, SystemTime)>,
    /// The most that `instructions_with` has added to a request.
    extra_tokens: u64,
    /// Where its drafts are.
    tell_replicas: Arc<Once>,
    calls: Calls,
    approvals: Approvals,
    cancelled: Fuse<BoxFuture<'static, ()>>,
    halt: Option<Halt>,
}

impl<H: Host> Turn<H> {
    pub fn new(ctx: &Context, host: H, start: Start) -> Self {
        let Start { role, recalled: Recalled { progress, view }, cancelled, data, blobs, above } =
            start;
        let (sender, inbox) = mpsc::unbounded();
        let parent = above.as_ref().map(|above| &above.cx.seat);
        let meter = Meter {
            budget: role.settings.budget,
            spent: progress.spent.into(),
            held: Default::default(),
            above: parent.map(|seat| seat.meter.clone()),
        };
        let traced_by = match parent {
            Some(seat) => seat.traced_by.clone(),
            None => role.settings.is_traced.then(|| role.agent.clone()),
        };
        let (meter, keeps_log) = (Arc::new(meter), H::KEEPS_LOG);
        Self {
            ctx: ctx.clone(),
            host,
            seat: Arc::new(Seat { inbox: sender, meter, data, blobs, above, traced_by, keeps_log }),
            inbox,
            roles: vec![Arc::new(role)],
            at_end: Vec::new(),
            progress,
            view,
            unstored: Vec::new(),
            untold: VecDeque::new(),
            unscreened: Unscreened::default(),
            staged: None,
            tell_replicas: Arc::new(Once::new()),
            extra_tokens: 0,
            calls: Calls::default(),
            approvals: Approvals::default(),
            cancelled: cancelled.fuse(),
            halt: None,
        }
    }

    pub fn begin(&mut self, turn: TurnId) {
        self.record(Record::Began { turn, at: self.roles[0].settings.at });
        *self.seat.meter.spent.lock() = self.progress.spent;
    }

    /// Runs the turn that is open in the log. Returns `None` if it is time to roll over.
    pub async fn run(&mut self) -> Option<Ending> {
        let _alarm = self.set_alarm();
        // Whatever is not waiting for the model is boxed, so that a turn which is takes little memory.
        Box::pin(self.equip()).await;
        Box::pin(self.follow_handoffs()).await;
        self.load_found_tools().await;
        self.resume_holds();
        self.resume_calls();
        let ending = loop {
            if self.progress.batch.is_some() {
                Box::pin(self.run_batch()).await;
            } else if let Phase::Ending(ending) = &self.progress.phase {
                break ending.clone();
            } else if let Some((reply, at)) = self.progress.proposal.clone() {
                Box::pin(self.consider(reply, at, None)).await;
            } else if let Some(halt) = self.halt.clone() {
                break Box::pin(self.wind_down(halt)).await;
            } else if self.unscreened.is_pending() || self.waits_for_tasks_to_give_back() {
                self.wait().await;
            } else if self.has_tools_to_load() {
                self.load_found_tools().await;
            } else if let Some(halt) = self.limit_reached() {
                self.halt(halt);
            } else if self.host.wants_to_roll_over()
                && !self.calls.would_be_cut_off()
                && !self.has_unused_decision()
            {
                self.tell_listeners().await;
                return None;
            } else if let Phase::Waiting = self.progress.phase {
                self.wait().await;
            } else {
                self.think().await;
            }
        };
        // A hook's last charge comes with its verdict, and no wait may have followed that.
        while let Some(Some(event)) = self.inbox.next().now_or_never() {
            if let Event::Spent(spent) = event {
                self.log(Record::Spent(spent));
            }
        }
        Some(Box::pin(self.release(ending)).await)
    }

    fn set_alarm(&self) -> Option<Task<()>> {
        let deadline = self.progress.began?.checked_add(self.seat.meter.budget.duration()?)?;
        let (timer, seat) = (self.ctx.sleep_until(deadline), self.seat.clone());
        Some(self.ctx.spawn(timer.map(move |_| seat.tell(Event::OutOfTime))))
    }

    fn limit_reached(&self) -> Option<Halt> {
        match &self.progress.strikes {
            Some((MAX_STRIKES.., why)) => Some(Halt::Failed(Error::internal(format!(
                "The model gave {MAX_STRIKES} unusable replies in a row. The last: {why}"
            )))),
            _ => self.seat.meter.forbids_step().map(Halt::Limit),
        }
    }

    /// Waits for `work`, unless something else happens first: then deals with that, and returns `None`.
    ///
    /// Every wait goes through here. Controls come first, so that no call of an outdated reply starts.
    async fn next_event<W: Future>(&mut self, work: W) -> Option<W::Output> {
        enum Next {
            Cancelled,
            Woken,
            Told(Event),
        }
        let was_halted = self.halt.is_some();
        let has_withdrawn = self.withdraw_unwanted_approvals().await;
        self.tell_listeners().await;
        self.flush();
        if has_withdrawn || self.halt.is_some() != was_halted {
            return None;
        }
        let logged = self.progress.last_message;
        let woken =
            async { if was_halted { pending().await } else { self.host.woken(logged).await } };
        let next = select_biased! {
            () = &mut self.cancelled => Next::Cancelled,
            () = woken.fuse() => Next::Woken,
            event = self.inbox.select_next_some() => Next::Told(event),
            output = work.fuse() => return Some(output),
        };
        match next {
            Next::Cancelled => self.halt(Halt::Cancelled),
            Next::Woken => {
                self.note_time().await;
                match self.host.collect(logged).await {
                    Ok(mail) => self.open(mail),
                    Err(error) => self.halt(Halt::Failed(error)),
                }
            }
            Next::Told(event) => Box::pin(self.handle(event)).await,
        }
        None
    }

    async fn handle(&mut self, event: Event) {
        match event {
            Event::Started { call, child, logged } => {
                self.record(Record::Started { call, child });
                self.flush();
                let _ = logged.send(());
            }
            Event::Finished { call, result, at } => {
                at.into_iter().for_each(|at| self.record(Record::At(at)));
                self.withdraw_unwanted_approvals().await;
                self.finish_call(call, result);
            }
            Event::Stop { call } => self.calls.stop(&call),
            Event::Nested { call, role, reply } => self.start_nested(call, role, reply),
            Event::Cancel { operation, step, reply } => {
                self.cancel_operation(&operation, step, reply)
            }
            Event::Approval(request) => self.open_approval(*request).await,
            Event::Decided { id, decision } => self.decide(id, decision),
            Event::Lapsed { id, why } => {
                self.note_time().await;
                self.withdraw_approval(&id, &why).await;
            }
            Event::Screened(verdict) => self.take_verdict(verdict),
            Event::Grant { call, reply } => drop(reply.send(self.grant(call))),
            Event::Settle { call, spent } => self.settle(call, spent),
            Event::Unknown { step, started, call } => {
                self.record(Record::UnknownBelow { step, started: *started, call: *call })
            }
            Event::History(fields) => self.record(Record::Event(fields)),
            Event::Found(tools) => self.record(Record::Found { tools }),
            Event::Progress(event) => self.announce(|| event),
            Event::Spent(spent) => self.log(Record::Spent(spent)),
            Event::OutOfTime => {
                self.halt(Halt::Limit(self.seat.meter.budget.limit(StopCause::TimeLimit)))
            }
        }
    }

    /// Waits for something to happen, and deals with it.
    async fn wait(&mut self) {
        self.next_event(pending::<()>()).await;
    }

    /// Awaits `work`, and deals with all that happens meanwhile.
    async fn attend<W: Future>(&mut self, work: W) -> W::Output {
        self.attend_until(|_| false, work).await.expect("nothing cuts it short")
    }

    /// The same, but gives `work` up once `is_moot`.
    async fn attend_until<W: Future>(
        &mut self,
        is_moot: impl Fn(&Self) -> bool,
        work: W,
    ) -> Option<W::Output> {
        let mut work = pin!(work);
        while !is_moot(self) {
            if let Some(output) = self.next_event(&mut work).await {
                return Some(output);
            }
        }
        None
    }

    /// Stops all calls, and ends the turn once they have. The first reason stands, except against
    /// a cancellation, which allows no summary.
    pub fn halt(&mut self, halt: Halt) {
        if self.halt.is_none() || matches!(halt, Halt::Cancelled) {
            self.halt = Some(halt);
        }
        self.calls.stop_all();
        self.abandon_screening();
    }

    /// Whether what the model is working on no longer counts.
    fn is_outdated(&self) -> bool {
        self.progress.unseen_message || self.halt.is_some()
    }

    fn is_cancelled(&self) -> bool {
        matches!(self.halt, Some(Halt::Cancelled))
    }

    /// For a history that clients read, where no reply or result has just told the time.
    async fn note_time(&mut self) {
        if H::KEEPS_LOG
            && let Ok(now) = self.ctx.now().await
        {
            self.record(Record::At(millis(now)));
        }
    }

    /// For a hook.
    fn context(&self) -> TurnContext {
        TurnContext {
            ctx: self.ctx.clone(),
            seat: self.seat.clone(),
            role: self.role().clone(),
            turn_id: self.progress.id.clone(),
            step: self.progress.steps + 1,
            messages: self.view.messages(),
            request: self.view.requests.last().copied().unwrap_or(0),
            decisions: self.progress.decisions.clone(),
            granted: None,
            call: None,
        }
    }

    /// Adds to the log, and charges the budget for it.
    pub fn record(&mut self, record: Record) {
        record.spent().into_iter().for_each(|spent| self.seat.meter.charge(spent));
        self.log(record);
    }

    fn log(&mut self, record: Record) {
        self.progress.apply(&record);
        self.view.apply(&record);
        if let (Some(above), Some(spent)) = (&self.seat.above, record.spent()) {
            above.cx.seat.tell(Event::Spent(spent));
        }
        if self.has_listeners() {
            self.untold.extend(ProgressEvent::of(&record));
        }
        self.unstored.push(record);
    }

    pub fn flush(&mut self) {
        if !self.unstored.is_empty() {
            self.host.store(mem::take(&mut self.unstored));
        }
    }

    fn has_listeners(&self) -> bool {
        let mut roles = self.seat.upwards().map(|above| &above.cx.role).chain([self.role()]);
        roles.any(|role| !role.hooks.on_progress.is_empty())
    }

    fn announce(&mut self, event: impl FnOnce() -> ProgressEvent) {
        if self.has_listeners() {
            self.untold.push_back(event());
        }
    }

    async fn tell_listeners(&mut self) {
        while let Some(event) = self.untold.pop_front() {
            if let Some(above) = &self.seat.above {
                above.cx.report_on_call(serde_json::json!(event));
            }
            for listener in self.role().hooks.on_progress.clone() {
                if let Err(error) = listener(self.ctx.clone(), event.clone()).await {
                    self.halt(Halt::Failed(error.context("a progress listener failed")));
                }
            }
        }
    }

    /// For the next turn or invocation.
    pub fn into_parts(self) -> (H, Recalled) {
        (self.host, Recalled { progress: self.progress, view: self.view })
    }
}
