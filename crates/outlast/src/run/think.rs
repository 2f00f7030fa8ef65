//! One step's request: making room for it, the hooks, the model call, and what comes of the reply.

use std::{sync::Arc, time::SystemTime};

use outlast_engine::{Error, Step};

use super::{Halt, Host, Turn, progress::Overflow};
use crate::{
    ProgressEvent, Verdict,
    asking::{Asked, Models, Prompt, Purpose},
    budget::ReservedStep,
    compaction::{self, CompactionCause, Summariser},
    conversation::check_messages,
    hooks::consult,
    live::Writer,
    log::{Judgement, Record, Replied},
    model::{Cause, Finish, Message, ModelError, Options, Reply, estimate_tokens},
};

/// A reply that was cut off is asked for again with twice the room, up to this.
const MOST_OUTPUT_TOKENS: u32 = 64_000;
const LEAST_OUTPUT_TOKENS: u32 = 1_024;

impl<H: Host> Turn<H> {
    /// Asks the model what to do next. A steer or an interrupt stops the call.
    pub(super) async fn think(&mut self) {
        // Nobody may approve what has been dropped while the next call runs.
        self.withdraw_unwanted_approvals().await;
        self.record(Record::Thinking);
        if self.make_room().await {
            return;
        }
        let reserved = self.seat.meter.reserve_step();
        let Some((messages, instructions)) = Box::pin(self.prepare()).await else { return };
        let extra_tokens = instructions.as_deref().map_or(0, estimate_tokens);
        if extra_tokens > self.extra_tokens {
            self.extra_tokens = extra_tokens;
            if self.make_room().await {
                return;
            }
        }
        let step = self.progress.steps + 1;
        self.announce(|| ProgressEvent::Step { step });
        let mut asking = self.ask_model(Purpose::Work, messages, instructions);
        let asked = match self.attend_until(Self::is_outdated, &mut asking).await {
            Some(asked) => asked,
            None => {
                asking.stop();
                self.attend(asking).await
            }
        };
        self.finish_screening().await;
        match asked {
            Ok(Asked { reply: Ok(reply), at }) => {
                Box::pin(self.consider(reply, at, Some(reserved))).await
            }
            _ if self.is_outdated() => {}
            Ok(Asked { reply: Err(error), .. }) => self.take_refusal(&error),
            Err(error) => self.halt(Halt::Failed(error)),
        }
    }

    /// Shortens the view if that is due. Returns whether it tried.
    pub(super) async fn make_room(&mut self) -> bool {
        let (role, progress) = (self.role(), &self.progress);
        let fixed = role.tokens() + self.extra_tokens;
        let (window, size) = (role.settings.window, self.view.size(fixed));
        let cause = match progress.overflow {
            Overflow::Reported => CompactionCause::Overflow,
            _ if progress.has_just_compacted => return false,
            _ if window.is_exceeded_by(size) => CompactionCause::Window,
            _ if window.is_due_at(size) && !progress.summary_failed => CompactionCause::Threshold,
            _ => return false,
        };
        let summariser = Summariser {
            models: self.models(Purpose::Compaction),
            may_ask: self.seat.meter.out_of_funds().is_none(),
        };
        let pending = Vec::from_iter(progress.operations.keys().cloned());
        let Some(compacting) =
            compaction::start(&self.ctx, role, &self.view, fixed, cause, pending, summariser)
        else {
            if cause == CompactionCause::Overflow {
                self.halt(Halt::Failed(Error::new(
                    413,
                    "The conversation does not fit the model's window.",
                )));
            }
            return self.halt.is_some();
        };
        // A steer waits, as it would only bring the same need again.
        let is_moot = if self.halt.is_some() {
            Self::is_cancelled
        } else {
            |turn: &Self| turn.halt.is_some()
        };
        match Box::pin(self.attend_until(is_moot, compacting)).await {
            Some(Ok(records)) => records.into_iter().for_each(|record| self.record(record)),
            Some(Err(error)) => self.halt(Halt::Failed(error)),
            None => {}
        }
        true
    }

    /// The messages to send and any instructions for this step, unless there is to be no request.
    async fn prepare(&mut self) -> Option<(Arc<Vec<Message>>, Option<String>)> {
        let (role, messages) = (self.role().clone(), self.view.messages());
        if role.hooks.before_step.is_empty() && role.instructions_with.is_none() {
            return Some((messages, None));
        }
        let (cx, shown) = (self.context(), messages.clone());
        let hooks = async move {
            let instructions = match &role.instructions_with {
                Some(write) => Some(write(cx.clone(), ()).await?),
                None => None,
            };
            let guards = role.hooks.before_step.clone();
            let shown = if guards.is_empty() { Vec::new() } else { shown.to_vec() };
            let verdict = consult(guards, cx, shown, |it, messages| *it = messages).await?;
            if let Verdict::Replace(messages) = &verdict {
                check_messages(messages)?;
            }
            Ok::<_, Error>((verdict, instructions))
        };
        match self.attend_until(Self::is_outdated, hooks).await? {
            Ok((Verdict::Allow, instructions)) => return Some((messages, instructions)),
            Ok((Verdict::Replace(messages), instructions)) => {
                return Some((Arc::new(messages), instructions));
            }
            Ok((Verdict::Reject(why), _)) => self.record(Record::Corrected { why }),
            Err(error) => self.halt(Halt::Failed(error.context("a hook on the request failed"))),
        }
        None
    }

    /// Starts a model call. Only its reply is journaled, never the prompt.
    pub(super) fn ask_model(
        &mut self,
        purpose: Purpose,
        messages: Arc<Vec<Message>>,
        instructions: Option<String>,
    ) -> Step<Asked> {
        self.flush();
        let (role, options, models) = (
            self.role().clone(),
            self.options(purpose),
            self.models(purpose).shown_by(self.writer()),
        );
        self.ctx.stoppable_step("model", |stop| async move {
            let settings = &role.settings;
            let parts = [
                Some(&settings.instructions),
                instructions.as_ref(),
                settings.skills.as_ref().ok(),
            ];
            let parts =
                parts.into_iter().flatten().map(String::as_str).filter(|part| !part.is_empty());
            let instructions = Vec::from_iter(parts).join("\n\n");
            let tools = if purpose == Purpose::Work { role.offered() } else { Default::default() };
            let prompt = Prompt {
                instructions: &instructions,
                messages: &messages,
                tools: &tools,
                options: &options,
            };
            Ok(models.ask(prompt, &stop).await)
        })
    }

    fn writer(&self) -> Option<Writer> {
        let (live, progress) =
            (self.role().live.as_ref().filter(|_| !self.is_reviewed())?, &self.progress);
        let place = (progress.id.clone(), progress.steps + 1, self.host.entries()?);
        Some(live.writer(
            &self.ctx,
            place,
            progress.operations.is_empty(),
            self.tell_replicas.clone(),
        ))
    }

    /// Whether nobody may see what the model writes until the hooks have.
    fn is_reviewed(&self) -> bool {
        let hooks = &self.role().hooks;
        !(hooks.before_calls.is_empty() && hooks.after_run.is_empty())
    }

    fn models(&self, purpose: Purpose) -> Models {
        let cx = self.context();
        let place = format!("{}/{}/{}", cx.lineage(), cx.step, self.view.compactions);
        Models::new(&self.ctx, &self.role().agent, purpose, place)
            .starting_with(&self.progress.model)
            .traced(cx.trace(), cx.step)
    }

    fn options(&self, purpose: Purpose) -> Options {
        let mut options = self.role().settings.options.clone();
        if let Some(room) = self.room_that_ran_out() {
            options.max_output_tokens = Some(
                room.saturating_mul(2).clamp(2 * LEAST_OUTPUT_TOKENS, MOST_OUTPUT_TOKENS.max(room)),
            );
        }
        if purpose != Purpose::Work {
            options.output_schema = None;
        }
        options
    }

    /// If the last reply was cut off: the limit that was set, or else the one that the server applied.
    fn room_that_ran_out(&self) -> Option<u32> {
        let written = self.progress.cut_off?.output.try_into().unwrap_or(u32::MAX);
        Some(self.role().settings.options.max_output_tokens.unwrap_or(written))
    }

    /// A reply is staged until the hooks have seen it.
    pub(super) async fn consider(
        &mut self,
        mut reply: Reply,
        at: SystemTime,
        reserved: Option<ReservedStep>,
    ) {
        self.staged = (H::KEEPS_LOG && self.is_reviewed()).then(|| (reply.clone(), at));
        let judgement = match self.judge(&mut reply) {
            Ok(answer) => self.review_answer(&mut reply, answer).await,
            Err(calls @ Judgement::Calls { .. }) => {
                self.review_calls(&mut reply).await.unwrap_or(calls)
            }
            // What a person has stopped reading halfway stays on their screen.
            Err(Judgement::Outdated)
                if matches!(self.halt, Some(Halt::Interrupted(_) | Halt::Cancelled))
                    && self.writer().is_some()
                    && self.progress.operations.is_empty() =>
            {
                Judgement::CutShort
            }
            Err(other) => other,
        };
        self.staged = None;
        drop(reserved);
        self.take_reply(reply, at, judgement).await;
    }

    async fn take_reply(&mut self, reply: Reply, at: SystemTime, judgement: Judgement) {
        let is_cut_off = reply.finish == Finish::Length && !self.is_outdated();
        let had_more_room = self.progress.cut_off.is_some();
        let over_budget = matches!(judgement, Judgement::OverBudget);
        let limit = self.seat.meter.forbids_calls(reply.calls.len()).filter(|_| over_budget);
        self.record_reply(reply, at, judgement);
        if let Some(limit) = limit {
            self.halt(Halt::Limit(limit));
        } else if is_cut_off
            && (had_more_room || self.room_that_ran_out() >= Some(MOST_OUTPUT_TOKENS))
        {
            let why = "The model's reply ran into the output limit, with no more room to give it.";
            self.halt(Halt::Failed(Error::internal(why)));
        } else {
            self.start_batch().await;
        }
    }

    pub(super) fn record_reply(&mut self, reply: Reply, at: SystemTime, judgement: Judgement) {
        let step = self.progress.steps + 1;
        self.record(Record::Replied(Box::new(Replied {
            step,
            at,
            reply,
            judgement,
            is_reviewed: self.is_reviewed(),
        })));
    }

    /// Whatever the provider objects to is left out from here on, so that the next message works.
    fn take_refusal(&mut self, error: &ModelError) {
        let may_fit_later =
            self.progress.overflow == Overflow::None && !self.view.is_mostly_the_request();
        match error.cause {
            Cause::Overflow => self.record(Record::Overflowed),
            Cause::Rejected => self.record(Record::Rejected),
            Cause::Other => {}
        }
        if !(error.is_overflow() && may_fit_later) {
            let status = if error.is_overflow() { 413 } else { 500 };
            self.halt(Halt::Failed(Error::new(status, error.to_string())));
        }
    }
}
