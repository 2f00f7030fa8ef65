//! What hooks and tools are given.

use std::{any::Any, iter, ops::Deref, sync::Arc};

use futures::channel::oneshot;
use outlast_engine::{Context, Error, Result, SideStore};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Approval, Decision, Output, ProgressEvent, Question, Spent, ToolError, TurnId,
    model::{Message, Usage},
    run::{Event, Role, Seat},
    tool::{self, RunningCall, ToolResult},
    trace::Trace,
};

/// What a run was given with [`Run::data`](crate::Run::data).
#[derive(Clone, Default)]
pub(crate) struct Data(pub Vec<Arc<dyn Any + Send + Sync>>);

impl Data {
    fn get<T: Any>(&self) -> Result<&T> {
        let missing =
            || Error::bad_request(format!("the run has no {}", std::any::type_name::<T>()));
        self.0.iter().rev().find_map(|data| data.downcast_ref()).ok_or_else(missing)
    }
}

/// What a plain tool knows of its call. The tool runs inside a step, so it may do any I/O.
#[derive(Clone)]
pub struct ToolContext {
    key: String,
    idempotency_key: String,
    data: Data,
    /// Where this conversation's large results are.
    pub(crate) blobs: SideStore,
}

impl ToolContext {
    /// The key of the object that the agent runs in. In a session, that is the agent's id.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The same in every attempt at this call, and different for every other call.
    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }

    /// The `T` that the run was given with [`Run::data`](crate::Run::data).
    pub fn data<T: Any>(&self) -> Result<&T> {
        self.data.get()
    }
}

/// What a hook is given: the handler's [`Context`], and the turn.
#[derive(Clone)]
pub struct TurnContext {
    pub(crate) ctx: Context,
    pub(crate) seat: Arc<Seat>,
    pub(crate) role: Arc<Role>,
    pub(crate) turn_id: TurnId,
    pub(crate) step: u32,
    pub(crate) messages: Arc<Vec<Message>>,
    /// Where in those the user's latest one is.
    pub(crate) request: usize,
    pub(crate) decisions: Arc<Vec<(Approval, Decision)>>,
    /// What a person has just agreed to, on behalf of a hook that is about to ask it again.
    pub(crate) granted: Option<Question>,
    pub(crate) call: Option<Arc<RunningCall>>,
}

impl Deref for TurnContext {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.ctx
    }
}

impl TurnContext {
    /// The turn. A sub-agent has its parent's.
    pub fn turn_id(&self) -> &TurnId {
        &self.turn_id
    }

    /// Which step this is, counting from 1.
    pub fn step_number(&self) -> u32 {
        self.step
    }

    /// The conversation so far, as the model has been shown it.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The `T` that the run was given with [`Run::data`](crate::Run::data).
    pub fn data<T: Any>(&self) -> Result<&T> {
        self.seat.data.get()
    }

    /// The user's latest message or steer, and all that has followed it.
    pub fn since_request(&self) -> &[Message] {
        &self.messages[self.request..]
    }

    /// Whether this is about a call that another tool has made, and not the model.
    pub fn is_nested(&self) -> bool {
        self.call.as_ref().is_some_and(|running| running.call.is_nested())
    }

    /// Adds a model call of your own to the turn's usage, and takes it out of the budget.
    pub fn charge(&self, usage: Usage) {
        let spent = Spent { usage, ..Spent::default() };
        self.seat.meter.charge(spent);
        self.seat.tell(Event::Spent(spent));
    }

    /// What each call to `tool` in those messages has returned, oldest first.
    pub fn results_of(&self, tool: &str) -> Vec<&str> {
        let calls = self.messages.iter().flat_map(Message::calls).filter(|call| call.name == tool);
        let ids = std::collections::BTreeSet::from_iter(calls.map(|call| &call.id));
        let is_wanted =
            |it: &&Message| matches!(it, Message::Tool { call_id, .. } if ids.contains(call_id));
        self.messages.iter().filter(is_wanted).map(Message::text).collect()
    }

    /// This, and then the call of each agent that it is a sub-agent of.
    pub(crate) fn upwards(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(self.seat.upwards().map(|above| &above.cx))
    }

    /// Names this agent's run: the turn, and the way down to it if it is a sub-agent.
    pub(crate) fn lineage(&self) -> String {
        let places = Vec::from_iter(self.seat.upwards().map(|above| &above.place.id));
        places.iter().rev().fold(self.turn_id.to_string(), |lineage, id| format!("{lineage}:{id}"))
    }

    pub(crate) fn trace(&self) -> Option<Trace> {
        Trace::of(&self.ctx, self.seat.traced_by.as_ref()?, &self.turn_id)
    }

    /// Completes once all that the turn has stored is durable.
    pub(crate) async fn wait_for_log(&self) {
        if self.seat.keeps_log {
            // A result is delivered only once it is durable, and so is all that came before it.
            let _ = self.step("log", async { Ok(()) }).await;
        }
    }

    pub(crate) fn report_on_call(&self, value: serde_json::Value) {
        if let Some(call_id) = self.call.as_ref().map(|running| running.call.id.clone()) {
            self.seat.tell(Event::Progress(ProgressEvent::ToolProgress { call_id, value }));
        }
    }
}

/// What a [durable tool](crate::Tool::durable) is given: the handler's [`Context`], the turn, and its call.
#[derive(Clone)]
pub struct CallContext(pub(crate) TurnContext);

impl Deref for CallContext {
    type Target = TurnContext;

    fn deref(&self) -> &TurnContext {
        &self.0
    }
}

impl CallContext {
    /// Unique in the conversation.
    pub fn call_id(&self) -> &str {
        &self.running().call.id
    }

    /// Adds an event with this `type`, the `turnId` and these fields to the history that clients
    /// read. The model never sees it.
    pub fn add_to_history(
        &self,
        kind: &str,
        fields: impl IntoIterator<Item = (&'static str, serde_json::Value)>,
    ) {
        let fields = [("type", kind.into()), ("turnId", self.turn_id.as_str().into())]
            .into_iter()
            .chain(fields);
        self.seat
            .tell(Event::History(fields.map(|(name, value)| (name.to_owned(), value)).collect()));
    }

    /// The same whenever this call runs, and different for every other call.
    pub fn idempotency_key(&self) -> String {
        format!("{}:{}", self.lineage(), self.running().call.id)
    }

    /// Calls another of the agent's tools, under the same hooks, approvals and budget.
    ///
    /// The model sees neither the call nor its result. Dropping the future stops the call.
    pub async fn call_tool<O: DeserializeOwned>(
        &self,
        name: &str,
        input: &(impl Serialize + Sync),
    ) -> Result<O, ToolError> {
        Ok(self.start_call(name, serde_json::to_string(input)?).await?.parse()?)
    }

    pub(crate) fn start_call(
        &self,
        name: &str,
        arguments: String,
    ) -> impl Future<Output = Result<Output, ToolError>> + use<> {
        let (call, (reply, replied)) =
            (self.running().inner_call(name, arguments), oneshot::channel());
        let stop_if_dropped = Unanswered(self.seat.clone(), Some(call.id.clone()));
        self.seat.tell(Event::Nested { call, role: self.role.clone(), reply });
        async move { stop_if_dropped.until(replied).await }
    }

    /// Like [`Context::step`], but `work` runs at most once. If a crash cuts it off, the error is
    /// `outcome_unknown`.
    pub async fn step_once<T, W>(&self, name: &str, work: W) -> Result<T, ToolError>
    where
        T: Serialize + DeserializeOwned,
        W: Future<Output = Result<T>> + Send + 'static,
    {
        let claim = self.claim(&self.running().inner_call(name, String::new()));
        let work = async move {
            tool::take_claim(&claim).await.map_err(ToolError::into_error)?;
            work.await
        };
        Ok(self.step(name, work).await?)
    }

    /// Tells [listeners](crate::AgentBuilder::on_progress) how the work is going.
    pub fn report(&self, value: impl Into<serde_json::Value>) {
        self.report_on_call(value.into());
    }

    /// Gives [listeners](crate::AgentBuilder::on_progress) a new label for this call.
    pub fn label(&self, label: impl Into<String>) {
        let call_id = self.running().call.id.clone();
        self.seat
            .tell(Event::Progress(ProgressEvent::ToolLabelled { call_id, label: label.into() }));
    }

    pub(crate) fn running(&self) -> &Arc<RunningCall> {
        self.0.call.as_ref().expect("it is made for a call")
    }

    /// By place, not by id: a model that is asked for this step again would choose other ids.
    pub(crate) fn claim(&self, call: &crate::run::Call) -> tool::Claim {
        let calls = iter::once(call).chain(self.seat.upwards().map(|above| &above.place));
        let mut places = Vec::from_iter(calls.map(|call| call.place()));
        places.reverse();
        (self.side_store(self.turn_id.as_str()), format!("claim/{}", places.join("/")))
    }

    pub(crate) fn for_step(&self) -> ToolContext {
        ToolContext {
            key: self.key().to_owned(),
            idempotency_key: self.idempotency_key(),
            data: self.seat.data.clone(),
            blobs: self.side_store(&self.seat.blobs),
        }
    }

    /// The same call, with operations that can be cancelled by themselves.
    pub(crate) fn scoped(&self) -> Self {
        Self(TurnContext { ctx: self.shielded(), ..self.0.clone() })
    }
}

/// A nested call, by id, until its caller has the result.
struct Unanswered(Arc<Seat>, Option<String>);

impl Unanswered {
    async fn until(mut self, replied: oneshot::Receiver<ToolResult>) -> Result<Output, ToolError> {
        let result = replied.await.map_err(|_| Error::cancelled())?;
        self.1 = None;
        result.into_output()
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(call) = self.1.take() {
            self.0.tell(Event::Stop { call });
        }
    }
}
