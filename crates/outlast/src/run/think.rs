//! Asking the model: one step, with its retries and its fallbacks inside.

use std::{sync::Arc, time::SystemTime};

use outlast_engine::{Retry, Step};
use serde::{Deserialize, Serialize};

use super::{Host, Turn};
use crate::{
    Agent,
    log::Record,
    model::{Draft, Finish, Model, ModelError, Options, Reply, Request, Usage, load_files},
    trace::Trace,
};

const RETRY: Retry = Retry::attempts(4);
/// A reply that was cut off is asked for again with twice the room, up to this.
pub(super) const MOST_OUTPUT_TOKENS: u32 = 64_000;
const LEAST_OUTPUT_TOKENS: u32 = 1_024;

#[derive(Serialize, Deserialize)]
pub(super) struct Asked {
    pub reply: Result<Reply, ModelError>,
    pub at: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Work,
    /// In words, with no tools.
    Summary,
}

impl<H: Host> Turn<H> {
    /// Starts a model call. Only its reply is journaled, never the prompt.
    pub(super) fn ask_model(&mut self, purpose: Purpose) -> Step<Asked> {
        self.record(Record::Thinking);
        self.flush();
        let (settings, messages, options) =
            (self.settings.clone(), self.view.messages(), self.options(purpose));
        let (clock, client, store) = (self.ctx.clock(), self.ctx.client(), self.ctx.side_store(""));
        let models = Models {
            agent: self.agent.clone(),
            // A turn that has fallen back stays there, and keeps that model's cache and reasoning.
            first: self
                .agent
                .0
                .models
                .iter()
                .position(|model| model.name() == self.progress.model)
                .unwrap_or(0),
            step: self.progress.steps + 1,
            trace: self.trace(),
            draft: Draft::default(),
        };
        self.ctx.stoppable_step("model", |stop| async move {
            let tools = if purpose == Purpose::Work { &settings.tools[..] } else { &[] };
            let request = Request {
                instructions: &settings.instructions,
                messages: &messages,
                tools,
                options: &options,
                client: Some(&client),
            };
            let (start, mut current) = (clock.now(), models.first);
            let asking = async {
                load_files(&messages, &store).await?;
                models.ask_each(request, &mut current).await
            };
            let reply = stop.unless_stopped(asking).await.unwrap_or_else(|| {
                let so_far = Reply { finish: Finish::Stopped, ..models.draft.take() };
                models.settle(&models.agent.0.models[current], request, start, Ok(so_far))
            });
            Ok(Asked { reply, at: clock.now() })
        })
    }

    fn options(&self, purpose: Purpose) -> Options {
        let mut options = self.settings.options.clone();
        if let Some(room) = self.room_that_ran_out() {
            options.max_output_tokens = Some(
                room.saturating_mul(2).clamp(2 * LEAST_OUTPUT_TOKENS, MOST_OUTPUT_TOKENS.max(room)),
            );
        }
        if purpose == Purpose::Summary {
            options.output_schema = None;
        }
        options
    }

    /// If the last reply was cut off: the limit that was set, or else the one that the server applied.
    pub(super) fn room_that_ran_out(&self) -> Option<u32> {
        let written = self.progress.cut_off?.output.try_into().unwrap_or(u32::MAX);
        Some(self.settings.options.max_output_tokens.unwrap_or(written))
    }
}

/// An agent's models, for one step.
struct Models {
    agent: Agent,
    first: usize,
    step: u32,
    trace: Option<Trace>,
    draft: Draft,
}

impl Models {
    /// Tries each model in turn, keeping `current` at the one that is being asked.
    async fn ask_each(
        &self,
        request: Request<'_>,
        current: &mut usize,
    ) -> Result<Reply, ModelError> {
        let (models, mut failures) = (&self.agent.0.models, Vec::new());
        for position in (self.first..models.len()).chain(0..self.first) {
            *current = position;
            match RETRY.run(|| self.attempt(&models[position], request)).await {
                Ok(reply) => return Ok(reply),
                Err(error) => failures.push((models[position].name(), error)),
            }
        }
        let told = Vec::from_iter(
            failures.iter().map(|(name, error)| format!("The model {name} failed: {error}")),
        );
        // What is wrong with the request matters more than that some model is down.
        let (_, most_telling) = failures
            .into_iter()
            .min_by_key(|(_, error)| error.cause)
            .expect("an agent has a model");
        Err(most_telling.reworded(told.join("\n")))
    }

    async fn attempt(
        &self,
        model: &Arc<dyn Model>,
        request: Request<'_>,
    ) -> Result<Reply, ModelError> {
        self.draft.take();
        let start = self.trace.as_ref().map_or(SystemTime::UNIX_EPOCH, |trace| trace.clock.now());
        let reply = model.reply(request, &self.draft).await;
        self.settle(model, request, start, reply)
    }

    /// Prices a reply, and traces the attempt.
    fn settle(
        &self,
        model: &Arc<dyn Model>,
        request: Request<'_>,
        start: SystemTime,
        mut reply: Result<Reply, ModelError>,
    ) -> Result<Reply, ModelError> {
        if let Ok(reply) = &mut reply {
            reply.model = model.name().to_owned();
            let price = self.agent.0.prices.get(model.name()).copied().or_else(|| model.price());
            Usage::settle(reply, request, price);
        }
        if let Some(trace) = &self.trace {
            trace.model_call(start, self.step, model.name(), request, reply.as_ref());
        }
        reply
    }
}
