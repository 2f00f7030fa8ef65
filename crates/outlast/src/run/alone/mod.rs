//! A turn in a handler of your own.

mod controls;
mod keeping;

use std::{
    any::Any,
    mem,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use outlast_engine::{Context, Error, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use self::{controls::Alone, keeping::Keeping};
use super::{Above, Ending, Mail, Outcome, Role, Start, Turn};
use crate::{
    Agent, AgentBuilder, Approval, Ask, Conversation, ConversationStore, ProgressEvent, Steer,
    Tool,
    context::Data,
    log::{Input, Record},
    model::store_attachments,
    session::Delivery,
};

/// One turn, about to be run. Await it for its [`Outcome`], or await its [`text`](Self::text) or
/// [`value`](Self::value).
///
/// ```
/// # use outlast::{Agent, Context, Result};
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Triage {
///     urgent: bool,
/// }
///
/// async fn triage(ctx: Context, agent: Agent, ticket: String) -> Result<bool> {
///     let triage: Triage = agent.run(&ctx, ticket).with(|agent| agent.max_steps(3)).value().await?;
///     Ok(triage.urgent)
/// }
/// ```
///
/// Dropping it midway aborts its steps, and leaves the handlers that it called running. To stop
/// those too and wait for them, use [`interrupted_by`](Self::interrupted_by).
#[must_use = "a run does nothing unless it is awaited"]
pub struct Run<'a> {
    ctx: Context,
    agent: Agent,
    changed: Option<AgentBuilder>,
    ask: Ask,
    data: Data,
    keeping: Keeping<'a>,
    host: Alone<'a>,
    above: Option<Above>,
    /// Takes all of the above when it is first polled.
    running: Option<BoxFuture<'a, Result<Outcome>>>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(ctx: &Context, agent: &Agent, ask: Ask) -> Self {
        let (ctx, agent, data) = (ctx.shielded(), agent.clone(), Data::default());
        let (keeping, host) = (Keeping::Nowhere, Alone::new(&ctx));
        Self { ctx, agent, changed: None, ask, data, keeping, host, above: None, running: None }
    }

    pub(crate) fn under(above: Above, agent: &Agent, ask: Ask) -> Self {
        let run = Self::new(&above.cx, agent, ask);
        Self { data: above.cx.seat.data.clone(), above: Some(above), ..run }
    }

    /// Changes the agent for this run alone, in any way that its builder can.
    pub fn with(mut self, change: impl FnOnce(AgentBuilder) -> AgentBuilder) -> Self {
        self.changed = Some(change(self.changed.unwrap_or_else(|| self.agent.to_builder())));
        self
    }

    /// Adds tools for this run. They carry on through a handoff.
    pub fn tools(self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.with(|mut agent| {
            agent.definition.run_tools.extend(tools.into_iter().map(Arc::new));
            agent
        })
    }

    /// Gives hooks, tools and sub-agents a value, which they ask for by its type. No model sees it.
    pub fn data(mut self, value: impl Any + Send + Sync) -> Self {
        self.data.0.push(Arc::new(value));
        self
    }

    /// [`AgentBuilder::on_approval`], for this run.
    pub fn on_approval<F>(
        self,
        listener: impl Fn(Context, Approval) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.with(|agent| agent.on_approval(listener))
    }

    /// [`AgentBuilder::on_progress`], for this run.
    pub fn on_progress<F>(
        self,
        listener: impl Fn(Context, ProgressEvent) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.with(|agent| agent.on_progress(listener))
    }

    /// Starts from `conversation`, and adds this turn to it, however the turn ends.
    pub fn continuing(self, conversation: &'a mut Conversation) -> Self {
        Self { keeping: Keeping::Passed(conversation), ..self }
    }

    /// Continues the conversation in this object's state. The handler must be an exclusive one.
    ///
    /// It is kept under the keys that begin with `log`, and read with [`Conversation::stored`] or
    /// [`read_history`](crate::session::read_history).
    pub fn stored(self) -> Self {
        Self { keeping: Keeping::State(None), ..self }
    }

    /// Continues the conversation in `store`. It is loaded once, and appended to once.
    pub fn stored_in(self, store: &'a dyn ConversationStore) -> Self {
        Self { keeping: Keeping::Store(store, 0), ..self }
    }

    /// Takes each item as a steer: the model call under way is stopped, calls that have started
    /// finish, and the next request has the message. The stream must be durable.
    pub fn steered_by(mut self, steers: impl Stream<Item = Steer> + Send + 'a) -> Self {
        self.host.steers = steers.boxed().fuse();
        self
    }

    /// Takes a [`Steer`], or a string, from each of the signals `{name}0`, `{name}1` and so on.
    pub fn steering_signal(self, name: &str) -> Self {
        let (ctx, name) = (self.ctx.clone(), name.to_owned());
        self.steered_by(stream::iter(0..).then(move |number: u64| {
            ctx.signal(&format!("{name}{number}"))
                .map(|steer| Steer::read(steer.unwrap_or_default()))
        }))
    }

    /// Ends the turn as [`Interrupted`](Ending::Interrupted) once `reason` comes. Its calls are
    /// stopped and awaited, and the model sums up. The future must be durable, or be completed by
    /// other code of this handler, as a [`Stop`](crate::Stop) can be.
    pub fn interrupted_by(mut self, reason: impl Future<Output = String> + Send + 'a) -> Self {
        self.host.interrupt = reason.boxed().fuse();
        self
    }

    /// Takes that reason from the signal `name`.
    pub fn interrupt_signal(self, name: &str) -> Self {
        let signal = self.ctx.signal::<String>(name);
        self.interrupted_by(
            signal.map(|reason| reason.unwrap_or_else(|_| "No reason was given.".into())),
        )
    }

    /// The answer. See [`Outcome::into_text`].
    pub async fn text(self) -> Result<String> {
        self.await?.into_text()
    }

    /// The answer as a `T`, which the model is held to. See [`AgentBuilder::output`].
    pub async fn value<T: JsonSchema + DeserializeOwned + 'static>(self) -> Result<T> {
        self.with(AgentBuilder::output::<T>).await?.into_value()
    }

    async fn go(self) -> Result<Outcome> {
        let Self { ctx, agent, changed, ask, data, mut keeping, mut host, above, .. } = self;
        let cancelled = match above.as_ref().and_then(|above| above.cx.call.clone()) {
            Some(call) => async move { call.stop.requested().await }.boxed(),
            None => ctx.cancelled().map(drop).boxed(),
        };
        let agent = changed.map_or(Ok(agent), AgentBuilder::build)?;
        if ask.message.trim().is_empty() {
            return Err(Error::bad_request("the message is empty"));
        } else if above.as_ref().is_some_and(|above| above.cx.seat.meter.limits_money()) {
            agent.0.check_prices()?;
        }

        let is_sub_agent = above.is_some();
        let role = Role::record(&ctx, &agent).await?;
        let id = above.as_ref().map_or(&role.settings.fresh_id, |above| &above.cx.turn_id).clone();
        let (recalled, kept_blobs) = Box::pin(keeping.load(&ctx, &role.settings.fresh_id)).await?;
        let inherited = || above.as_ref().map(|above| above.cx.seat.blobs.clone());
        let blobs = kept_blobs.or_else(inherited).unwrap_or_else(|| id.to_string());
        let files = store_attachments(&ctx, blobs.clone(), ask.attachments).await?;

        (host.last_message, host.is_kept) =
            (recalled.progress.last_message + 1, keeping.is_somewhere());
        let input = Input {
            files,
            data: ask.data,
            ..Input::new(host.last_message, ask.message, Delivery::Turn)
        };
        let mut turn = Turn::new(
            &ctx,
            host,
            Start { role, recalled, cancelled, data, blobs: blobs.clone(), above },
        );
        turn.begin(id);
        turn.open(Mail { messages: vec![Record::Message(Box::new(input))], ..Mail::default() });
        let ending = turn.run().await.expect("this host never asks to roll over");
        let outcome = Box::pin(turn.end(ending)).await;

        let (host, recalled) = turn.into_parts();
        Box::pin(keeping.save(&ctx, Conversation::of(host.records, Some(blobs)), &recalled))
            .await?;
        match &outcome.ending {
            // Its parent would otherwise take it that nothing was done.
            Ending::Failed { error, code }
                if is_sub_agent && !recalled.progress.called.is_empty() =>
            {
                let calls = recalled
                    .progress
                    .called
                    .iter()
                    .map(|(name, times)| format!("{times} x {name}"));
                Err(Error::new(
                    *code,
                    format!(
                        "{error}\nCalls that it had made: {}.",
                        Vec::from_iter(calls).join(", ")
                    ),
                ))
            }
            Ending::Failed { error, code } => Err(Error::new(*code, error)),
            Ending::Interrupted { response: None, .. } => Err(Error::cancelled()),
            _ => Ok(outcome),
        }
    }
}

impl Future for Run<'_> {
    type Output = Result<Outcome>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<Outcome>> {
        let mut running = self.running.take().unwrap_or_else(|| {
            let spent = Self::new(&self.ctx, &self.agent, Ask::new(""));
            mem::replace(&mut *self, spent).go().boxed()
        });
        let polled = running.poll_unpin(cx);
        self.running = Some(running);
        polled
    }
}
