//! What the hooks make of a reply. Only what they leave of it is logged.

use std::future::pending;

use outlast_engine::Error;

use super::{Ending, Halt, Host, Turn};
use crate::{
    Candidate, Output, Plan, ToolUse, Verdict,
    hooks::{Guard, consult},
    log::Judgement,
    model::{Reply, ToolCall},
    schema::can_be_shown,
};

impl<H: Host> Turn<H> {
    pub(super) async fn review_answer(&mut self, reply: &mut Reply, answer: Output) -> Judgement {
        let reviewed = self.review(answer.clone(), false).await;
        match &reviewed {
            Some(Ok(kept)) if *kept == answer => {}
            Some(Ok(replacement)) => reply.keep_only(replacement.text()),
            Some(Err(_)) | None => reply.keep_only(""),
        }
        match reviewed {
            Some(Ok(output)) => Judgement::Answer(Ending::completed(&output, None)),
            Some(Err(reason)) => rejected(&reason),
            None => Judgement::Outdated,
        }
    }

    /// What becomes of a reply whose calls are not to run.
    pub(super) async fn review_calls(&mut self, reply: &mut Reply) -> Option<Judgement> {
        let guards = self.role().hooks.before_calls.clone();
        if guards.is_empty() {
            return None;
        }
        if let Err(why) = reply.calls.iter().try_for_each(|call| can_be_shown(&call.arguments)) {
            return Some(Judgement::Unusable { why });
        }
        let calls = reply.calls.iter_mut().map(|ToolCall { id, name, arguments }| {
            let input: serde_json::Value = serde_json::from_str(arguments).unwrap_or_default();
            // What is shown is what runs.
            *arguments = input.to_string();
            ToolUse { id: id.clone(), name: name.clone(), input }
        });
        let plan = Plan { calls: calls.collect(), text: reply.text.clone() };
        let verdict = self.consult(guards, plan, |it, text| it.text = text);
        // A steer that a program has delivered waits behind a person's decision.
        let is_moot = |turn: &Self| turn.halt.is_some() || turn.progress.unseen_steer;
        let verdict = self.attend_until(is_moot, verdict).await;
        self.finish_screening().await;
        Some(match verdict.filter(|_| !is_moot(self)) {
            None => Judgement::Outdated,
            Some(Ok(Verdict::Allow)) => return None,
            Some(Ok(Verdict::Reject(reason))) => rejected(&reason),
            Some(Ok(Verdict::Replace(Plan { text, .. }))) => self.end_instead(reply, text).await,
            Some(Err(error)) => {
                self.halt(Halt::Failed(error.context("before_calls failed")));
                Judgement::Outdated
            }
        })
    }

    /// A question that a person was asked before an upgrade still has to be answered, whatever the hooks now say.
    fn consult<I: Clone, R>(
        &self,
        guards: Vec<Guard<I, R>>,
        subject: I,
        replace: fn(&mut I, R),
    ) -> impl Future<Output = Result<Verdict<I>, Error>> + use<H, I, R> {
        let (mut cx, open) = (self.context(), self.open_question());
        async move {
            if let Some(question) = open {
                let decision = cx.ask_approval(question.clone()).await?;
                if !decision.approved {
                    return Ok(Verdict::Reject(decision.in_words()));
                }
                cx.granted = Some(question);
            }
            consult(guards, cx, subject, replace).await
        }
    }

    async fn end_instead(&mut self, reply: &mut Reply, text: String) -> Judgement {
        self.calls.stop_all();
        self.attend_until(|turn| turn.calls.is_empty(), pending::<()>()).await;
        self.finish_screening().await;
        *reply = Reply { usage: reply.usage, model: reply.model.clone(), ..Reply::text(&text) };
        match self.is_outdated() {
            true => Judgement::Outdated,
            false => Judgement::Answer(Ending::completed(&text.into(), None)),
        }
    }

    /// What the `after_run` hooks leave of a last word, or why they leave nothing. It is `None` if
    /// something happened meanwhile that makes the question moot.
    pub(super) async fn review(
        &mut self,
        output: Output,
        is_summary: bool,
    ) -> Option<Result<Output, String>> {
        let guards = self.role().hooks.after_run.clone();
        if guards.is_empty() {
            return Some(Ok(output));
        }
        let candidate = Candidate { output: output.clone(), is_summary };
        let verdict = self.consult(guards, candidate, |it, output| it.output = output);
        let is_moot = if is_summary { Self::is_cancelled } else { Self::is_outdated };
        let checked = match self.attend_until(is_moot, verdict).await? {
            Ok(Verdict::Allow) => Ok(Ok(output)),
            Ok(Verdict::Reject(reason)) => Ok(Err(reason)),
            Ok(Verdict::Replace(it)) if is_summary => Ok(Ok(it.output)),
            Ok(Verdict::Replace(it)) => match self.role().expected.check(&it.output) {
                Ok(()) => Ok(Ok(it.output)),
                Err(why) => Err(Error::internal(format!(
                    "its replacement does not fit the output type: {why}"
                ))),
            },
            Err(error) => Err(error),
        };
        self.finish_screening().await;
        let checked = checked.map_err(|it| self.halt(Halt::Failed(it.context("after_run failed"))));
        checked.ok().filter(|_| !is_moot(self))
    }
}

fn rejected(reason: &str) -> Judgement {
    Judgement::Unusable { why: format!("It was rejected: {reason}") }
}
