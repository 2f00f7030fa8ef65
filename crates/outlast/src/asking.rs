//! Asking an agent's models from inside a step, with retries and fallbacks.

use std::{sync::Arc, time::SystemTime};

use futures::FutureExt;
use outlast_engine::{Client, Clock, Context, Retry, SideStore, Stop, Transient};
use serde::{Deserialize, Serialize};

use crate::{
    Agent,
    live::Writer,
    model::{
        Draft, Finish, Message, Model, ModelError, Options, Reply, Request, ToolSpec, Usage,
        load_files,
    },
    trace::Trace,
};

const RETRY: Retry = Retry::attempts(4);

#[derive(Serialize, Deserialize)]
pub(crate) struct Asked {
    pub reply: Result<Reply, ModelError>,
    pub at: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Work,
    /// Of a turn that ends early. In words, with no tools.
    Summary,
    Compaction,
}

#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    pub instructions: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub options: &'a Options,
}

/// An agent's models, for one request.
pub(crate) struct Models {
    agent: Agent,
    /// In the order in which they are tried.
    models: Vec<Arc<dyn Model>>,
    place: String,
    trace: Option<(Trace, u32)>,
    draft: Draft,
    clock: Clock,
    client: Client,
    store: SideStore,
}

impl Models {
    pub fn new(ctx: &Context, agent: &Agent, purpose: Purpose, place: String) -> Self {
        let chosen = match purpose {
            Purpose::Work => &None,
            Purpose::Summary => &agent.0.summary_model,
            Purpose::Compaction => &agent.0.compaction_model,
        };
        Self {
            agent: agent.clone(),
            models: chosen.clone().map_or_else(|| agent.0.models.clone(), |model| vec![model]),
            place: format!("{place}/{purpose:?}"),
            trace: None,
            draft: Draft::default(),
            clock: ctx.clock(),
            client: ctx.client(),
            store: ctx.side_store(""),
        }
    }

    /// A turn that has fallen back stays there, and keeps that model's cache and reasoning.
    pub fn starting_with(mut self, name: &str) -> Self {
        let first = self.models.iter().position(|model| model.name() == name);
        self.models.rotate_left(first.unwrap_or(0));
        self
    }

    pub fn traced(self, trace: Option<Trace>, step: u32) -> Self {
        Self { trace: trace.map(|trace| (trace, step)), ..self }
    }

    pub fn shown_by(self, writer: Option<Writer>) -> Self {
        Self { draft: Draft::shown_by(writer), ..self }
    }

    pub fn context_window(&self) -> Option<u64> {
        self.models[0].context_window()
    }

    /// If it is stopped, the reply is what had been written by then.
    pub async fn ask(&self, prompt: Prompt<'_>, stop: &Stop) -> Asked {
        let Prompt { instructions, messages, tools, options } = prompt;
        let request = Request {
            instructions,
            messages,
            tools,
            options,
            client: Some(&self.client),
            place: &self.place,
        };
        let (start, mut current) = (self.clock.now(), &self.models[0]);
        self.draft.restart();
        let asking = async {
            load_files(messages, &self.store).await?;
            self.ask_each(request, &mut current).await
        };
        let reply = stop.unless_stopped(asking).await.unwrap_or_else(|| {
            let so_far = Reply { finish: Finish::Stopped, ..self.draft.take() };
            self.settle(&**current, request, start, Ok(so_far))
        });
        Asked { reply, at: self.clock.now() }
    }

    /// Tries each model in turn, keeping `current` at the one that is being asked.
    async fn ask_each<'a>(
        &'a self,
        request: Request<'_>,
        current: &mut &'a Arc<dyn Model>,
    ) -> Result<Reply, ModelError> {
        let mut failures = Vec::new();
        for (position, model) in self.models.iter().enumerate() {
            *current = model;
            let error =
                match self.persist(&**model, request, position + 1 < self.models.len()).await {
                    Ok(reply) => return Ok(reply),
                    Err(error) => error,
                };
            // The conversation is shortened for the model that it belongs with.
            let is_final = (position == 0 && error.is_overflow())
                || (error.is_refusal && !self.agent.0.falls_back_on_refusal);
            failures.push((model.name(), error));
            if is_final {
                break;
            }
        }
        let told = Vec::from_iter(
            failures.iter().map(|(name, error)| format!("The model {name} failed: {error}")),
        );
        // What a model objects to is cut from the conversation for good. That is not done for a
        // stand-in, while a model before it is only down for now.
        let down = failures.iter().position(|(_, error)| error.retry_after().is_some());
        failures.truncate(down.map_or(usize::MAX, |position| position + 1));
        let (_, most_telling) = failures
            .into_iter()
            .min_by_key(|(_, error)| error.cause)
            .expect("an agent has a model");
        Err(most_telling.reworded(told.join("\n")))
    }

    /// Makes attempts on one model, and fewer if it `has_fallback`.
    async fn persist(
        &self,
        model: &dyn Model,
        request: Request<'_>,
        has_fallback: bool,
    ) -> Result<Reply, ModelError> {
        let mut attempts = 0;
        let attempt = || {
            attempts += 1;
            let made = attempts;
            self.attempt(model, request).map(move |reply| match reply {
                Err(error) if !has_fallback || made < error.attempts_before_fallback => Err(error),
                last => Ok(last),
            })
        };
        RETRY.run(attempt).await?
    }

    async fn attempt(&self, model: &dyn Model, request: Request<'_>) -> Result<Reply, ModelError> {
        let start = self.clock.now();
        let reply = model.reply(request, &self.draft).await;
        if reply.is_err() {
            self.draft.restart();
        }
        self.settle(model, request, start, reply)
    }

    /// Prices a reply, and traces the attempt.
    fn settle(
        &self,
        model: &dyn Model,
        request: Request<'_>,
        start: SystemTime,
        mut reply: Result<Reply, ModelError>,
    ) -> Result<Reply, ModelError> {
        if let Ok(reply) = &mut reply {
            reply.model = model.name().to_owned();
            Usage::settle(reply, request, self.agent.0.price_of(model));
        }
        if let Some((trace, step)) = &self.trace {
            trace.model_call(start, *step, model.name(), request, reply.as_ref());
        }
        reply
    }
}
