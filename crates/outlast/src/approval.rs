//! Approvals: a call waits here until a person decides.
//!
//! There is one gate, whether the model made the call, a tool did, or a sub-agent. Each request goes
//! to the turn at the top, which logs it and waits with no process needed. The first decision wins.
//!
//! An approval covers one call, with the arguments that were shown. What happens if the process dies
//! while that call runs is `tool`'s concern.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, channel::oneshot, select_biased};
use outlast_engine::{Context, Error, InvocationId, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    AgentBuilder, CallContext, Tool, ToolUse, TurnContext, TurnId,
    hooks::{Hook, hook},
    run::Event,
    tool::{Gate, RunningCall, parse},
};

/// A question that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// Names this request and no other, ever.
    ///
    /// In a session, decide it with [`resolve_approval`](crate::session::Session::resolve_approval).
    /// In a run of your own it is an awakeable: resolve that with `true`, `false` or a [`Decision`].
    #[serde(rename = "approvalId")]
    pub id: String,
    /// The turn at the top.
    pub turn_id: TurnId,
    /// What the person is asked.
    pub question: String,
    /// Exactly what will run if they agree. It is empty if no call depends on the answer.
    #[serde(default)]
    pub calls: Vec<ToolUse>,
    /// The rule that calls for it, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guardrail_id: Option<String>,
    /// When it expires, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
}

impl Approval {
    /// One of your own, to list beside those of agents. It has no calls, and does not expire.
    pub fn new(id: impl Into<String>, asker: &InvocationId, question: impl Into<String>) -> Self {
        let (id, turn_id, question) = (id.into(), TurnId(asker.to_string()), question.into());
        Self { id, turn_id, question, calls: Vec::new(), guardrail_id: None, expires_at: None }
    }
}

/// A call that a session's client runs waits as an approval does, under an id that starts with this.
const FOR_CLIENT: &str = "client_";

pub(crate) fn client_request_id(call_id: &str) -> String {
    format!("{FOR_CLIENT}{call_id}")
}

pub(crate) fn is_client_request(id: &str) -> bool {
    id.starts_with(FOR_CLIENT)
}

impl Approval {
    pub(crate) fn is_for_client(&self) -> bool {
        is_client_request(&self.id)
    }
}

/// What to ask a person. Any text converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Question {
    text: String,
    within: Option<Duration>,
    calls: Vec<ToolUse>,
    guardrail_id: Option<String>,
}

impl Question {
    /// A yes-or-no question, with no deadline.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), within: None, calls: Vec::new(), guardrail_id: None }
    }

    /// The answer is no once `time` has passed.
    pub fn within(self, time: impl Into<Option<Duration>>) -> Self {
        Self { within: time.into(), ..self }
    }

    /// Shows the calls of a [`Plan`](crate::Plan). Within a call, that call is shown instead.
    pub fn about(self, calls: Vec<ToolUse>) -> Self {
        Self { calls, ..self }
    }

    /// A guardrail's model may word the same question in another way.
    fn is_same_as(&self, other: &Self) -> bool {
        (&self.calls, &self.guardrail_id) == (&other.calls, &other.guardrail_id)
            && (self.text == other.text || self.guardrail_id.is_some())
    }

    /// Names the rule that calls for it.
    pub fn for_guardrail(self, id: impl Into<String>) -> Self {
        Self { guardrail_id: Some(id.into()), ..self }
    }
}

impl<T: Into<String>> From<T> for Question {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

/// The answer to an [`Approval`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// True only if someone said yes in time.
    pub approved: bool,
    /// Their words, or what became of the request. The model is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Decision {
    /// Yes.
    pub fn approve() -> Self {
        Self { approved: true, reason: None }
    }

    /// No, for this reason.
    pub fn reject(reason: impl Into<String>) -> Self {
        Self { approved: false, reason: Some(reason.into()) }
    }

    /// What an awakeable was completed with. Anything but a clear yes is a no.
    pub(crate) fn read(completion: Result<Value>) -> Self {
        match completion {
            Ok(Value::Bool(approved)) => Self { approved, reason: None },
            Ok(other @ Value::Object(_)) if let Ok(decision) = Self::deserialize(&other) => {
                decision
            }
            Ok(_) => Self::reject("The answer was neither yes nor no."),
            Err(error) => Self::reject(error.message()),
        }
    }

    pub(crate) fn in_words(&self) -> String {
        let verdict = if self.approved { "It was approved." } else { "It was not approved." };
        self.reason.as_ref().map_or(verdict.into(), |reason| format!("{verdict} Reason: {reason}"))
    }
}

/// On its way to the turn at the top.
pub(crate) struct Request {
    /// Only a request to the client has one yet.
    pub id: Option<String>,
    pub asker: Option<String>,
    pub question: String,
    pub calls: Vec<ToolUse>,
    pub guardrail_id: Option<String>,
    pub deadline: Option<SystemTime>,
    pub listeners: Vec<Hook<Context, Approval, ()>>,
    pub reply: oneshot::Sender<Decision>,
}

impl TurnContext {
    /// Asks a person, and waits for as long as that takes. Within a call, they are shown that call.
    pub async fn ask_approval(&self, question: impl Into<Question>) -> Result<Decision> {
        // A wait, such as `humanApproval`, has nothing of its own to show.
        self.ask_about(
            self.call.as_deref().filter(|call| call.traits.kind.can_be_gated()),
            question.into(),
        )
        .await
    }

    /// What people have decided since the model was shown the user's latest message, oldest first.
    pub fn decisions(&self) -> &[(Approval, Decision)] {
        &self.decisions
    }

    pub(crate) async fn ask_about(
        &self,
        shown: Option<&RunningCall>,
        question: Question,
    ) -> Result<Decision> {
        if self.granted.as_ref().is_some_and(|granted| granted.is_same_as(&question)) {
            return Ok(Decision::approve());
        }
        let Question { text: question, within: time, calls, guardrail_id } = question;
        let deadline = match time {
            Some(time) => self.now().await?.checked_add(time),
            None => None,
        };
        let calls = shown.map_or(calls, |call| vec![call.as_it_stands()]);
        let upwards = Vec::from_iter(self.upwards());
        let (top, (reply, replied)) = (upwards[upwards.len() - 1], oneshot::channel());
        top.seat.tell(Event::Approval(Box::new(Request {
            id: None,
            asker: top.call.as_ref().map(|call| call.call.id.clone()),
            listeners: upwards.iter().flat_map(|cx| cx.role.hooks.on_approval.clone()).collect(),
            question,
            calls: calls.clone(),
            guardrail_id,
            deadline,
            reply,
        })));
        let stopped = async {
            let Some(call) = &self.call else { return std::future::pending().await };
            call.stop.requested().await
        };
        // Giving the wait up has the request withdrawn.
        let decision = select_biased! {
            decision = replied.fuse() => decision.map_err(|_| Error::cancelled())?,
            () = stopped.fuse() => return Err(Error::cancelled()),
        };
        if let (true, Some(call)) = (decision.approved, shown) {
            call.approved.lock().extend(calls.into_iter().map(|shown| shown.input));
        }
        Ok(decision)
    }

    /// Only the turn at the top has client tools, and no listener hears of their calls.
    pub(crate) async fn hand_to_client(&self, call: &RunningCall) -> Result<Decision> {
        let (reply, replied) = oneshot::channel();
        self.seat.tell(Event::Approval(Box::new(Request {
            id: Some(client_request_id(&call.call.id)),
            asker: Some(call.call.id.clone()),
            listeners: Vec::new(),
            question: String::new(),
            calls: vec![call.as_it_stands()],
            guardrail_id: None,
            deadline: None,
            reply,
        })));
        replied.await.map_err(|_| Error::cancelled())
    }
}

impl Tool {
    /// Each call waits until a person approves it. They are shown exactly what will run.
    pub fn needs_approval(mut self) -> Self {
        self.traits.gate = Gate::Always;
        self
    }

    /// Like [`needs_approval`](Self::needs_approval), for the calls whose arguments pass `test`.
    ///
    /// ```
    /// # use outlast::Tool;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Refund {
    ///     cents: u64,
    /// }
    ///
    /// let refund = Tool::new("refund", "Refunds an order.", async |_, _: Refund| Ok("Refunded."))
    ///     .needs_approval_if(|refund: Refund| refund.cents > 10_000)
    ///     .approve_within(std::time::Duration::from_hours(72));
    /// ```
    pub fn needs_approval_if<A: DeserializeOwned>(
        mut self,
        test: impl Fn(A) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.traits.gate = Gate::Sometimes;
        self.needs_approval = Some(Arc::new(move |json| parse(json).map_or(true, &test)));
        self
    }

    /// Its approvals expire after `time`, which denies the call. By default they never do.
    pub fn approve_within(mut self, time: Duration) -> Self {
        self.traits.approve_within = Some(time);
        self
    }

    /// `humanApproval`: lets the model ask a person a yes-or-no question, in the background.
    ///
    /// Nothing holds the model to the answer. To do that, use [`needs_approval`](Self::needs_approval).
    pub fn human_approval() -> Self {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct Asking {
            /// A yes-or-no question, with all that the person needs in order to answer it.
            #[schemars(length(min = 1))]
            question: String,
        }
        let description = "Asks a person for approval, and returns an operationId at once. You get a note with \
            their decision, even if that takes days. To wait for it, reply with no tool call.";
        let ask = async |cx: CallContext, Asking { question }| {
            let within = cx.running().traits.approve_within;
            Ok(cx.ask_approval(Question::new(question).within(within)).await?.in_words())
        };
        Self::wait("humanApproval", description, ask).label("Asking for approval")
    }
}

impl AgentBuilder {
    /// Tells `listener` of each approval that is asked for, a sub-agent's included, so that it can
    /// tell a person. It is handler code. If it fails, the answer is no.
    ///
    /// A run of your own needs this, [`on_progress`](Self::on_progress) or an [`approver`](Self::approver).
    /// A session lists its approvals anyway.
    pub fn on_approval<F>(
        mut self,
        listener: impl Fn(Context, Approval) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.definition.hooks.on_approval.push(hook(listener));
        self
    }

    /// Has `decide` answer every approval in the turn, in place of the usual wait. It is handler code.
    /// A sub-agent's is never asked.
    pub fn approver<F>(
        mut self,
        decide: impl Fn(Context, Approval) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Decision>> + Send + 'static,
    {
        self.definition.hooks.approver = Some(hook(decide));
        self
    }
}
