//! The agent loop. There is only this one.
//!
//! Each pass looks at where the turn stands and does the one thing that is due. It keeps nothing
//! that matters outside the log, so it can start from any point of one.

mod alone;
mod calls;
mod judge;
mod outcome;
mod progress;
mod settings;
mod shorten;
mod think;
mod view;

use std::{
    future::pending,
    mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::Fuse, select_biased};
use outlast_engine::{Context, Error, Operation, Result};

pub use self::outcome::{Ending, Outcome, StopCause, TurnId};
pub(crate) use self::{alone::alone, settings::Settings};
use self::{
    calls::Calls,
    progress::{Call, Phase, Progress},
    think::{Asked, MOST_OUTPUT_TOKENS, Purpose},
    view::View,
};
use crate::{
    Agent,
    log::{Record, Replied, Verdict},
    model::{Cause, Finish, ModelError, Reply},
    session::CallReport,
    tool::{Kind, ToolResult},
    trace::Trace,
};

const MAX_UNUSABLE_REPLIES: u32 = 3;
/// Long after any process that was cut off could still be about to run a call.
const KEEP_CLAIMS: Duration = Duration::from_hours(24);

/// What surrounds a turn: where its log goes, and where its controls come from.
pub(crate) trait Host: Send {
    /// Stores records, all or none.
    fn store(&mut self, records: Vec<Record>);

    /// Completes once all that was stored is durable.
    fn stored(&self) -> impl Future<Output = ()> + Send;

    /// Completes when there may be mail. Dropping the future loses nothing.
    fn woken(&mut self) -> impl Future<Output = ()> + Send;

    /// The mail, given that messages up to number `logged` are in the log.
    fn collect(&mut self, logged: u64) -> impl Future<Output = Result<Mail>> + Send;

    /// Whether a new invocation should take the turn on, as this one's journal has grown long.
    fn wants_to_roll_over(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Mail {
    pub messages: Vec<Record>,
    pub interrupt: Option<String>,
}

/// Why a turn must end without an answer.
#[derive(Clone)]
pub(crate) enum Halt {
    Interrupted(String),
    StepLimit,
    Cancelled,
    Failed(String),
}

pub(crate) struct Turn<H> {
    ctx: Context,
    agent: Agent,
    settings: Arc<Settings>,
    pub host: H,
    pub progress: Progress,
    view: View,
    /// Records wait here until the turn waits, so that each stretch of work is one write.
    unstored: Vec<Record>,
    calls: Calls,
    cancelled: Fuse<Operation<()>>,
    halt: Option<Halt>,
}

impl<H: Host> Turn<H> {
    pub fn new(
        ctx: &Context,
        agent: &Agent,
        settings: Settings,
        host: H,
        cancelled: Operation<()>,
    ) -> Self {
        Self {
            ctx: ctx.clone(),
            agent: agent.clone(),
            settings: Arc::new(settings),
            host,
            progress: Progress::default(),
            view: View::default(),
            unstored: Vec::new(),
            calls: Calls::default(),
            cancelled: cancelled.fuse(),
            halt: None,
        }
    }

    /// Runs the turn that is open in the log. Returns `None` if it is time to roll over.
    pub async fn run(&mut self) -> Option<Ending> {
        for operation in self.progress.operations.clone().into_values() {
            self.start(operation);
        }
        loop {
            if self.progress.batch.is_some() {
                self.run_batch().await;
            } else if let Phase::Ending(ending) = &self.progress.phase {
                return Some(ending.clone());
            } else if let Some(halt) = self.halt.clone().or_else(|| self.limit_reached()) {
                return Some(self.wind_down(halt).await);
            } else if self.host.wants_to_roll_over() && !self.calls.would_be_cut_off() {
                return None;
            } else if let Phase::Waiting = self.progress.phase {
                self.next_event(pending::<()>()).await;
            } else {
                self.think().await;
            }
        }
    }

    fn limit_reached(&self) -> Option<Halt> {
        match &self.progress.unusable {
            Some((MAX_UNUSABLE_REPLIES.., why)) => Some(Halt::Failed(format!(
                "The model gave {MAX_UNUSABLE_REPLIES} unusable replies in a row. The last: {why}"
            ))),
            _ => (self.progress.steps >= self.settings.max_steps).then_some(Halt::StepLimit),
        }
    }

    /// Asks the model what to do next. A steer or an interrupt stops the call.
    async fn think(&mut self) {
        let mut asking = self.ask_model(Purpose::Work);
        let asked = loop {
            match self.next_event(&mut asking).await {
                Some(asked) => break asked,
                None if self.is_outdated() => asking.stop(),
                None => {}
            }
        };
        match asked {
            Ok(Asked { reply: Ok(reply), at }) => self.take_reply(reply, at),
            _ if self.is_outdated() => {}
            Ok(Asked { reply: Err(error), .. }) => self.take_refusal(&error),
            Err(error) => self.halt(Halt::Failed(error.to_string())),
        }
    }

    fn take_reply(&mut self, mut reply: Reply, at: SystemTime) {
        let verdict = self.judge(&mut reply);
        let is_cut_off = reply.finish == Finish::Length && !self.is_outdated();
        let had_more_room = self.progress.cut_off.is_some();
        self.record_reply(reply, at, verdict);
        if is_cut_off && (had_more_room || self.room_that_ran_out() >= Some(MOST_OUTPUT_TOKENS)) {
            self.halt(Halt::Failed(
                "The model's reply ran into the output limit, with no more room to give it.".into(),
            ));
        }
    }

    /// Whatever the provider objects to is left out from here on, so that the next message works.
    fn take_refusal(&mut self, error: &ModelError) {
        let may_fit_now = !self.progress.overflowed && !self.view.is_mostly_the_request();
        match error.cause {
            Cause::Overflow => self.record(Record::Overflowed),
            Cause::Rejected => self.record(Record::Rejected),
            Cause::Other => {}
        }
        if !(error.is_overflow() && may_fit_now) {
            self.halt(Halt::Failed(error.to_string()));
        }
    }

    fn trace(&self) -> Option<Trace> {
        Trace::of(&self.ctx, &self.agent, &self.progress.id)
    }

    fn is_outdated(&self) -> bool {
        self.progress.unseen_message || self.halt.is_some()
    }

    /// Runs the calls of the last reply side by side, until each has a result.
    async fn run_batch(&mut self) {
        let (background, foreground) =
            self.progress.open_calls().partition::<Vec<_>, _>(|call| self.goes_to_background(call));
        for call in &background {
            self.record(Record::Returned { position: call.position, result: ToolResult::Pending });
        }
        self.flush();
        if background.iter().chain(&foreground).any(|call| self.kind_of(call) == Kind::AtMostOnce) {
            // Whoever takes the turn on from its log must know of a call that may have taken effect.
            self.host.stored().await;
        }
        for call in background.into_iter().chain(foreground) {
            self.start(call);
        }
        while self.progress.batch.as_ref().is_some_and(|batch| batch.open > 0) {
            self.next_event(pending::<()>()).await;
        }
        if let Some(batch) = &self.progress.batch {
            self.record(Record::BatchFinished {
                step: self.progress.steps,
                calls: batch.reports(),
            });
        }
    }

    /// Stops what is running, waits for it, and has the model sum up if anyone is there to read it.
    async fn wind_down(&mut self, halt: Halt) -> Ending {
        self.halt(halt.clone());
        while !self.progress.operations.is_empty() {
            self.next_event(pending::<()>()).await;
        }
        let ending = match halt {
            Halt::Failed(error) => Some(Ending::Failed { error }),
            Halt::Cancelled => None,
            Halt::Interrupted(reason) => {
                let summary =
                    self.sum_up(format!("The user has interrupted you, saying: {reason}")).await;
                summary.map(|summary| Ending::Interrupted { reason, response: Some(summary) })
            }
            Halt::StepLimit => {
                let limit = counted(self.settings.max_steps.into(), "step");
                let reason = format!("The turn reached its limit of {limit}.");
                let summary = self.sum_up(reason.clone()).await;
                summary.map(|response| Ending::Stopped {
                    cause: StopCause::StepLimit,
                    reason,
                    response,
                })
            }
        };
        ending.unwrap_or_else(|| Ending::Interrupted {
            reason: Error::cancelled().to_string(),
            response: None,
        })
    }

    /// Returns `None` if the invocation is cancelled, before or meanwhile.
    async fn sum_up(&mut self, why: String) -> Option<String> {
        if self.is_cancelled() {
            return None;
        }
        self.record(Record::SummingUp { why });
        let mut asking = self.ask_model(Purpose::Summary);
        let mut summary = None;
        // With no calls left and no mail taken, only a cancellation can come first.
        if let Ok(Asked { reply: Ok(reply), at }) = self.next_event(&mut asking).await? {
            summary = reply.is_answer().then(|| reply.text.clone());
            let verdict = if summary.is_some() { Verdict::Summary } else { Verdict::Outdated };
            self.record_reply(reply, at, verdict);
        }
        Some(summary.unwrap_or_else(|| self.progress.plain_summary()))
    }

    fn is_cancelled(&self) -> bool {
        matches!(self.halt, Some(Halt::Cancelled))
    }

    fn record_reply(&mut self, reply: Reply, at: SystemTime, verdict: Verdict) {
        let step = self.progress.steps + 1;
        self.record(Record::Replied(Box::new(Replied { step, at, reply, verdict })));
    }

    /// Waits for `work`, unless something else happens first: then deals with that, and returns `None`.
    ///
    /// Every wait goes through here. Controls come first, so that no call of an outdated reply starts.
    async fn next_event<W: Future>(&mut self, work: W) -> Option<W::Output> {
        enum Event {
            Cancelled,
            Woken,
            Finished(Call, ToolResult),
        }
        self.flush();
        let listening = self.halt.is_none();
        let event = select_biased! {
            _ = &mut self.cancelled => Event::Cancelled,
            () = async { if listening { self.host.woken().await } else { pending().await } }.fuse() => Event::Woken,
            (call, result) = self.calls.next().fuse() => Event::Finished(call, result),
            output = work.fuse() => return Some(output),
        };
        match event {
            Event::Cancelled => self.halt(Halt::Cancelled),
            Event::Woken => match self.host.collect(self.progress.last_message).await {
                Ok(mail) => self.open(mail),
                Err(error) => self.halt(Halt::Failed(error.to_string())),
            },
            Event::Finished(call, result) if self.progress.operations.contains_key(&call.id) => {
                let report =
                    CallReport::finished(&call.id, &call.name, call.label.clone(), &result);
                self.record(Record::OperationFinished { step: call.step, call: report, result });
            }
            Event::Finished(call, result) => {
                self.record(Record::Returned { position: call.position, result })
            }
        }
        None
    }

    pub fn open(&mut self, mail: Mail) {
        mail.messages.into_iter().for_each(|record| self.record(record));
        if let Some(reason) = mail.interrupt {
            self.halt(Halt::Interrupted(reason));
        }
    }

    /// Stops all calls, and ends the turn once they have. The first reason stands, except against
    /// a cancellation, which allows no summary.
    pub fn halt(&mut self, halt: Halt) {
        if self.halt.is_none() || matches!(halt, Halt::Cancelled) {
            self.halt = Some(halt);
        }
        self.calls.stop_all();
    }

    pub fn begin(&mut self, turn: TurnId) {
        self.record(Record::Began { turn, at: self.settings.at });
    }

    pub async fn end(&mut self, ending: Ending) -> Outcome {
        self.record(Record::Ended { ending: ending.clone(), usage: self.progress.usage });
        self.flush();
        self.halt.take_if(|halt| !matches!(halt, Halt::Cancelled));
        let Progress { id, steps, usage, steers, .. } = &self.progress;
        if self.progress.has_called_tools() && self.settings.makes_claims() {
            self.ctx.clear_side_store_after(KEEP_CLAIMS, id.as_str());
        }
        let outcome = Outcome {
            turn_id: id.clone(),
            ending,
            steps: *steps,
            usage: *usage,
            consumed_steering: *steers,
        };
        if self.settings.is_traced {
            let (traced, outcome) = (self.trace().zip(self.progress.began), outcome.clone());
            let export = async move {
                traced.inspect(|(trace, began)| trace.turn(*began, &outcome));
                Ok(())
            };
            let _ = self.ctx.step("trace", export).await;
        }
        outcome
    }

    /// Takes in a record that is stored already.
    pub fn recall(&mut self, record: &Record) {
        self.progress.apply(record);
        self.view.apply(record);
    }

    pub fn record(&mut self, record: Record) {
        self.recall(&record);
        self.unstored.push(record);
    }

    pub fn flush(&mut self) {
        if !self.unstored.is_empty() {
            self.host.store(mem::take(&mut self.unstored));
        }
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
