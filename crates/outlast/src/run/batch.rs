//! The calls of one reply: they run side by side, and the model hears of them together.

use super::{Call, Ending, Host, Turn};
use crate::{
    Output,
    log::Record,
    tool::{Kind, ToolResult, Traits},
};

impl<H: Host> Turn<H> {
    /// Starts again what an earlier invocation had open.
    pub(super) fn resume_calls(&mut self) {
        self.mark_background_calls();
        let operations = self.progress.operations.values().cloned();
        for call in Vec::from_iter(operations.chain(self.progress.open_calls())) {
            let resumed = self.progress.marks.get(&call.id).cloned().unwrap_or_default();
            self.start(call, Some(resumed));
        }
        self.approvals.calls_have_resumed();
    }

    /// Starts the calls of the reply that has just been logged.
    pub(super) async fn start_batch(&mut self) {
        let calls = Vec::from_iter(self.progress.open_calls());
        self.mark_background_calls();
        self.flush();
        if calls.iter().any(|call| self.traits_of(call).kind == Kind::AtMostOnce) {
            // Whoever takes the turn on from its log must know of a call that may have taken effect.
            self.context().wait_for_log().await;
        }
        calls.into_iter().for_each(|call| self.start(call, None));
    }

    fn mark_background_calls(&mut self) {
        self.send_to_background(|turn, call| {
            let (traits, tool) = (turn.traits_of(call), turn.role_of(call).tools.get(&call.name));
            // A wrong duration is better refused now than in a note.
            let is_wrong = || tool.is_some_and(|tool| tool.validate(&call.arguments).is_err());
            traits.background && !(traits.kind == Kind::Wait && is_wrong())
        });
    }

    pub(super) fn send_yielding_calls_to_background(&mut self) {
        self.send_to_background(|turn, call| turn.traits_of(call).yields);
    }

    fn send_to_background(&mut self, goes: impl Fn(&Self, &Call) -> bool) {
        for call in Vec::from_iter(self.progress.open_calls().filter(|call| goes(self, call))) {
            self.record(Record::Returned { position: call.path[0], result: ToolResult::Pending });
        }
    }

    /// Waits until each call has a result, and acts on those that end the turn or hand it off.
    pub(super) async fn run_batch(&mut self) {
        while self.progress.batch.as_ref().is_some_and(|batch| batch.open > 0) {
            self.wait().await;
        }
        self.finish_screening().await;
        let Some(batch) = &self.progress.batch else { return };
        // A nested value counts only if the call that it was made under has succeeded.
        let stands = |(nested, _): &(Call, Output)| {
            batch.outputs().any(|(call, _)| call.id == nested.root())
        };
        let nested = std::mem::take(&mut self.calls.final_values).into_iter().find(stands);
        let value = self
            .first_output(|it| it.ends_turn)
            .or(nested.map(|(call, output)| (call.name, output)));
        let calls = batch.reports();
        let handoff = self.first_output(|it| it.kind == Kind::Handoff);

        // These are stored with the end of the batch, so that neither is found without the other.
        let conclusion = match value {
            Some((tool, output)) => self.conclude_with(tool, output).await,
            None => None,
        };
        let handoff = handoff.filter(|_| !matches!(conclusion, Some(Record::Concluded(_))));
        conclusion.into_iter().for_each(|record| self.record(record));
        self.record(Record::BatchFinished { step: self.progress.steps, calls });
        if let Some((tool, _)) = handoff {
            self.record(Record::HandedOff { tool });
            self.follow_handoffs().await;
        }
    }

    /// The name and output of the first call in the batch that succeeded and is `wanted`.
    fn first_output(&self, wanted: fn(&Traits) -> bool) -> Option<(String, Output)> {
        let mut outputs = self.progress.batch.as_ref()?.outputs();
        let (call, output) = outputs.find(|(call, _)| wanted(&self.traits_of(call)))?;
        Some((call.name.clone(), output.clone()))
    }

    async fn conclude_with(&mut self, tool: String, output: Output) -> Option<Record> {
        let checked = if self.is_outdated() {
            return None;
        } else if !self.progress.operations.is_empty() || self.progress.unseen_result {
            Err("You have not seen the result of every operation. Wait for them, or cancel them."
                .into())
        } else if let Err(why) = self.role().expected.check(&output) {
            Err(format!("It does not fit the schema: {why}"))
        } else {
            self.review(output, false).await?
        };
        Some(match checked {
            Ok(output) => Record::Concluded(Ending::completed(&output, Some(tool))),
            Err(why) => Record::Corrected {
                why: format!("The output of {tool} did not end the turn. {why}"),
            },
        })
    }
}
