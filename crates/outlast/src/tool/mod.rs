//! Tools: how one is defined, and what can come of a call.

mod builtin;
mod call;
mod durable;
mod handler;
mod large;
mod result;
mod step;
mod task;

use std::{
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use outlast_engine::{Error, Result, Retry};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub(crate) use self::{
    call::{Resumed, RunningCall, run_call},
    handler::{Invoke, invoke},
    large::Sizes,
    result::{ToolResult, clip},
    step::{Claim, take_claim},
};
pub use self::{
    result::{Output, Problem, ToolError},
    task::TaskReport,
};
use crate::{
    Agent, CallContext, ToolContext, TurnContext, Verdict,
    hooks::{Hook, hook},
    model::ToolSpec,
    schema::{self, Schema},
    search::Document,
};

/// Long for real work, and still an end to a call that hangs.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(30);

/// Something that an agent can do.
///
/// | Made with | Its work |
/// |---|---|
/// | [`new`](Self::new) | Any I/O, as one step |
/// | [`durable`](Self::durable) | Handler code: steps, sleeps, approvals, other tools |
/// | [`handler`](Self::handler), [`object`](Self::object), [`service`](Self::service) | Another handler |
/// | [`agent`](Self::agent), [`handoff`](Self::handoff) | Another agent |
///
/// ```
/// use outlast::{Tool, ToolContext, ToolError};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The number on the customer's receipt.
///     order: u64,
/// }
///
/// async fn lookup(_: ToolContext, Lookup { order }: Lookup) -> Result<String, ToolError> {
///     match order {
///         7 => Ok("Shipped on Monday.".into()),
///         _ => Err(ToolError::new("not_found", "There is no such order.")),
///     }
/// }
///
/// let tool = Tool::new("lookup", "Finds an order.", lookup).safe_to_repeat();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    name: String,
    description: String,
    pub(crate) schema: Schema,
    /// What another handler has said that it returns.
    pub(crate) output: Option<Schema>,
    pub(crate) traits: Traits,
    pub(crate) body: Body,
    retry: Retry,
    pub(crate) needs_approval: Option<OfArguments<bool>>,
    label_with: Option<OfArguments<Option<String>>>,
    before: Vec<Hook<TurnContext, String, Verdict>>,
    after: Vec<Hook<ToolContext, Output, Output>>,
    /// The agent that it runs or hands off to.
    pub(crate) agent: Option<Agent>,
    pub(crate) is_deferred: bool,
    pub(crate) provider: String,
    /// What search matches it by, once it has been searched.
    pub(crate) document: Arc<OnceLock<Document>>,
    /// What is wrong with its definition, for `build` to report.
    flaw: Option<String>,
    /// How often its code has been started, for tests to read.
    pub(crate) runs: Arc<AtomicUsize>,
}

type OfArguments<T> = Arc<dyn Fn(&str) -> T + Send + Sync>;
type Code<C> = Arc<dyn Fn(C, &str) -> BoxFuture<'static, Result<Output, ToolError>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Body {
    Plain(Code<ToolContext>),
    Durable(Code<CallContext>),
    Handler(Invoke),
    Handoff,
}

/// What the loop must know of a tool. It is recorded when a turn starts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Traits {
    pub kind: Kind,
    pub gate: Gate,
    #[serde(skip_serializing_if = "is_default")]
    pub approve_within: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub background: bool,
    /// A steer sends it to the background.
    #[serde(skip_serializing_if = "is_default")]
    pub yields: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub ends_turn: bool,
    /// Its output is never shown as a preview.
    #[serde(skip_serializing_if = "is_default")]
    pub shown_whole: bool,
    /// It spends a slice of the budget elsewhere.
    #[serde(skip_serializing_if = "is_default")]
    pub is_task: bool,
    /// It calls the other tools, on the model's behalf.
    #[serde(skip_serializing_if = "is_default")]
    pub runs_code: bool,
    /// Something reads its arguments before it runs, so they are checked in a step of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub inspected: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// Also what is assumed of a tool that is gone, since it may have been started.
    #[default]
    AtMostOnce,
    SafeToRepeat,
    Durable,
    /// Durable, but it only waits, so it can be started again from the log.
    Wait,
    /// A session's client runs it, and the turn only waits.
    Client,
    Handler,
    Handoff,
}

impl Kind {
    pub fn can_be_gated(self) -> bool {
        self != Self::Wait
    }
}

/// Which calls need approval.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gate {
    #[default]
    Never,
    Sometimes,
    Always,
}

impl Tool {
    /// A tool that is an async function. The model is shown the schema of `A`, with its doc comments.
    /// That is a struct, or `()`.
    ///
    /// It runs at most once for each call. If a crash or an interrupt cuts it off, it is not tried
    /// again: the model and the user are told that its outcome is unknown. A string that it returns
    /// goes to the model as it is, and anything else as JSON.
    pub fn new<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(ToolContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let (schema, code) = typed(run);
        Self::declare(name, description, schema, Body::Plain(code))
    }

    /// A tool that is handler code. It can take many steps, sleep for days, ask for approval and
    /// call other tools. It is replayed after a crash, so all its I/O goes through its context.
    ///
    /// When it is stopped, what it awaits fails as cancelled, and it has 30 seconds to clean up.
    ///
    /// ```
    /// # use {outlast::{CallContext, Tool, ToolError}, serde_json::json, std::time::Duration};
    /// # #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// # struct Remind { to: String }
    /// async fn remind(cx: CallContext, Remind { to }: Remind) -> Result<String, ToolError> {
    ///     cx.report("Waiting until tomorrow");
    ///     cx.sleep(Duration::from_hours(24)).await?;
    ///     cx.call_tool("sendEmail", &json!({ "to": to, "text": "Your invoice is due." })).await
    /// }
    ///
    /// let tool = Tool::durable("remind", "Sends a reminder tomorrow.", remind).background();
    /// ```
    pub fn durable<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(CallContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let (schema, code) = typed(run);
        Self::declare(name, description, schema, Body::Durable(code))
    }

    pub(crate) fn declare(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Schema,
        body: Body,
    ) -> Self {
        let (kind, timeout) = match body {
            Body::Plain(_) => (Kind::AtMostOnce, Some(DEFAULT_TIMEOUT)),
            Body::Durable(_) => (Kind::Durable, None),
            Body::Handler(_) => (Kind::Handler, None),
            Body::Handoff => (Kind::Handoff, None),
        };
        Self {
            name: name.into(),
            description: description.into(),
            schema,
            output: None,
            traits: Traits { kind, timeout, ..Traits::default() },
            body,
            retry: Retry::attempts(1),
            needs_approval: None,
            label_with: None,
            before: Vec::new(),
            after: Vec::new(),
            agent: None,
            is_deferred: false,
            provider: String::new(),
            document: Arc::default(),
            flaw: None,
            runs: Arc::default(),
        }
    }

    /// Shows the model this JSON Schema, and checks arguments against it. It is for a tool that is
    /// known only at run time, which then takes a [`serde_json::Value`].
    pub fn schema(mut self, schema: Value) -> Self {
        (self.schema, self.document) = (self.schema.with_json(schema), Arc::default());
        self
    }

    /// Declares that running a plain tool twice does no harm: it only reads, or it passes on
    /// [`ToolContext::idempotency_key`]. It then gets three attempts, and runs again after a crash.
    pub fn safe_to_repeat(self) -> Self {
        self.safe_to_repeat_with(Retry::attempts(3))
    }

    /// Like [`safe_to_repeat`](Self::safe_to_repeat), with your own attempts and delays.
    pub fn safe_to_repeat_with(mut self, retry: Retry) -> Self {
        match self.body {
            Body::Plain(_) => (self.traits.kind, self.retry) = (Kind::SafeToRepeat, retry),
            _ => self.flaw = Some("is not a plain tool, so it cannot be safe_to_repeat".into()),
        }
        self
    }

    /// Stops a call that has run this long, retries included, but not the wait for its approval. By
    /// default a plain tool has 30 minutes, and the others have no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.traits.timeout = Some(timeout);
        self
    }

    /// The model is told at once that the call is pending, and may do other things until its
    /// result comes. The turn does not end before that.
    pub fn background(mut self) -> Self {
        self.traits.background = true;
        self
    }

    /// When a call succeeds, its output is the turn's answer, and the model is not asked again.
    pub fn ends_turn(mut self) -> Self {
        (self.traits.ends_turn, self.traits.shown_whole) = (true, true);
        self
    }

    /// A few words for people to read while it runs, such as "Checking the weather".
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.traits.label = Some(label.into());
        self
    }

    /// A label made from the arguments, for [listeners](crate::AgentBuilder::on_progress).
    pub fn label_with<A: DeserializeOwned>(
        mut self,
        label: impl Fn(A) -> String + Send + Sync + 'static,
    ) -> Self {
        self.traits.inspected = true;
        self.label_with = Some(Arc::new(move |json| parse(json).ok().map(&label)));
        self
    }

    /// Sees the checked arguments of each call, before any approval. A rejection denies the call.
    pub fn before<A, F>(
        mut self,
        guard: impl Fn(TurnContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        self.traits.inspected = true;
        self.before.push(hook(move |cx, json: String| {
            let verdict = parse(&json).map(|arguments| guard(cx, arguments));
            async { verdict.map_err(ToolError::into_error)?.await }
        }));
        self
    }

    /// Like [`AgentBuilder::after_tool`](crate::AgentBuilder::after_tool), for this tool, and ahead of those.
    pub fn after<F>(
        mut self,
        edit: impl Fn(ToolContext, Output) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Output>> + Send + 'static,
    {
        self.after.push(hook(edit));
        self
    }

    /// What the model calls it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is kept out of the context until it is searched for.
    pub fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// What the model is told that it does.
    pub fn description(&self) -> &str {
        &self.description
    }

    pub(crate) fn spec(&self) -> ToolSpec {
        let (name, description) = (self.name.clone(), self.description.clone());
        ToolSpec { name, description, parameters: self.schema.written() }
    }

    /// Whether its definition is usable. The error names it.
    pub(crate) fn check(&self) -> Result<()> {
        let Traits { kind, gate, approve_within, timeout, background, ends_turn, .. } = self.traits;
        let flaw = if !is_identifier(self.name(), 64) {
            "needs a name of 1 to 64 letters, digits, `_` or `-`".into()
        } else if let Some(flaw) = &self.flaw {
            flaw.clone()
        } else if !self.schema.is_object() {
            "must take a struct with named fields, or `()`".into()
        } else if let Err(why) = self.schema.validator() {
            format!("has an unusable schema: {why}")
        } else if self.retry.max_attempts() == 0 {
            "has a retry policy of zero attempts".into()
        } else if [timeout, approve_within].contains(&Some(Duration::ZERO)) {
            "has a timeout or an approve_within of zero".into()
        } else if approve_within.is_some() && gate == Gate::Never && kind.can_be_gated() {
            "has approve_within, but never needs approval".into()
        } else if u8::from(background) + u8::from(ends_turn) + u8::from(kind == Kind::Handoff) > 1 {
            "can only do one of these: run in the background, end the turn, hand off".into()
        } else {
            return Ok(());
        };
        Err(Error::bad_request(format!("the tool `{}` {flaw}", self.name)))
    }
}

fn typed<C, A, O, F>(run: impl Fn(C, A) -> F + Send + Sync + 'static) -> (Schema, Code<C>)
where
    A: DeserializeOwned + JsonSchema + 'static,
    O: Serialize,
    F: Future<Output = Result<O, ToolError>> + Send + 'static,
{
    let own = Schema::of::<A>();
    let takes_nothing = own.json["type"] == "null";
    let code: Code<C> = Arc::new(move |cx, arguments| {
        let work = parse(if takes_nothing { "null" } else { arguments })
            .map(|arguments| run(cx, arguments));
        async move { Output::new(&work?.await?) }.boxed()
    });
    (if takes_nothing { Schema::new(schema::object([])) } else { own }, code)
}

/// Whether every provider takes `text` as a tool's name or a call's id.
pub(crate) fn is_identifier(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub(crate) fn parse<A: DeserializeOwned>(arguments: &str) -> Result<A, ToolError> {
    let mut json = serde_json::Deserializer::from_str(arguments);
    serde_path_to_error::deserialize(&mut json)
        .map_err(|error| ToolError::invalid_input(Error::from(error).message()))
}
