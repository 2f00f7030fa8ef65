//! Ending a turn: stopping its work, summing up, and letting go of what it held.

use std::time::Duration;

use outlast_engine::Error;

use super::{Ending, Halt, Host, Outcome, Progress, Turn};
use crate::{
    Output,
    asking::{Asked, Purpose},
    budget::Limit,
    log::{Judgement, Record},
};

/// Long after any process that was cut off could still be about to run a call.
const KEEP_CLAIMS: Duration = Duration::from_hours(24);

impl<H: Host> Turn<H> {
    /// Waits for what has been stopped, and has the model sum up if anyone is there to read it.
    pub(super) async fn wind_down(&mut self, halt: Halt) -> Ending {
        self.finish_screening().await;
        self.attend_until(|turn| turn.calls.is_empty(), std::future::pending::<()>()).await;
        self.note_time().await;
        let ending = match halt {
            Halt::Failed(error) => Some(error.into()),
            Halt::Cancelled => None,
            Halt::Interrupted(reason) => {
                let why = format!("The user has interrupted you, saying: {reason}");
                let summary = self.sum_up(why, true).await;
                summary.map(|summary| Ending::Interrupted { reason, response: Some(summary) })
            }
            Halt::Limit(Limit { cause, reason, is_own }) => {
                // When a whole tree reaches a limit, only the top sums up.
                let summary = self.sum_up(reason.clone(), is_own).await;
                summary.map(|response| Ending::Stopped { cause, reason, response })
            }
        };
        ending.unwrap_or_else(|| Ending::Interrupted {
            reason: Error::cancelled().to_string(),
            response: None,
        })
    }

    /// Returns `None` if the invocation is cancelled, before or meanwhile.
    async fn sum_up(&mut self, why: String, by_model: bool) -> Option<String> {
        let by_model = by_model
            && self.progress.has_message
            && self.role().settings.sums_up
            && self.seat.meter.out_of_funds().is_none();
        let summary = match by_model && !self.is_cancelled() {
            true => self.ask_for_summary(why).await,
            false => None,
        };
        (!self.is_cancelled()).then(|| summary.unwrap_or_else(|| self.progress.plain_summary()))
    }

    async fn ask_for_summary(&mut self, why: String) -> Option<String> {
        self.record(Record::SummingUp { why });
        self.record(Record::Thinking);
        self.make_room().await;
        let asking = self.ask_model(Purpose::Summary, self.view.messages(), None);
        let Asked { reply, at } = self.attend_until(Self::is_cancelled, asking).await?.ok()?;
        let mut reply = reply.ok()?;
        let summary = match reply.is_answer() {
            true => self.review(reply.text.as_str().into(), true).await.and_then(Result::ok),
            false => None,
        };
        reply.keep_only(summary.as_ref().map_or("", Output::text));
        let judgement = if summary.is_some() { Judgement::Summary } else { Judgement::NoSummary };
        self.record_reply(reply, at, judgement);
        summary.map(|summary| summary.text().to_owned())
    }

    /// The last things that happen while the turn still counts as running.
    pub(super) async fn release(&mut self, mut ending: Ending) -> Ending {
        self.withdraw_all_approvals().await;
        let was_halted = self.halt.is_some();
        self.tell_listeners().await;
        let mut failure = match &self.halt {
            Some(Halt::Failed(error)) if !was_halted => Some(error.clone()),
            _ => None,
        };
        for release in std::mem::take(&mut self.at_end) {
            failure = failure.or(release(self.ctx.clone(), ()).await.err());
        }
        if let (Some(error), false) = (failure, matches!(ending, Ending::Failed { .. })) {
            ending = error.into();
        }
        ending
    }

    pub fn outcome(&self, ending: Ending) -> Outcome {
        let Progress { id, steps, steers, spent, .. } = &self.progress;
        Outcome {
            turn_id: id.clone(),
            ending,
            steps: *steps,
            usage: spent.usage,
            total_steps: spent.steps,
            tool_calls: spent.tool_calls,
            consumed_steering: *steers,
            messages: self.view.messages(),
        }
    }

    pub async fn end(&mut self, ending: Ending) -> Outcome {
        let outcome = self.outcome(ending.clone());
        self.record(Record::Ended {
            ending,
            usage: outcome.usage,
            reasoning: self.progress.reasoning.clone(),
        });
        self.flush();
        if self.seat.above.is_some() {
            return outcome;
        }
        let mut called = self.progress.called.iter();
        let has_claims =
            called.any(|(tool, _)| self.roles.iter().any(|role| role.may_leave_claims(tool)));
        if has_claims || (self.progress.has_blobs && self.seat.blobs == outcome.turn_id.as_str()) {
            self.ctx.clear_side_store_after(KEEP_CLAIMS, outcome.turn_id.as_str());
        }
        if let Some(trace) = self.context().trace() {
            let (began, outcome) = (self.progress.began, outcome.clone());
            let export = async move {
                began.inspect(|began| trace.turn(*began, &outcome));
                Ok(())
            };
            let _ = self.ctx.step("trace", export).await;
        }
        outcome
    }
}
