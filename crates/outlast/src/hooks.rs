//! Hooks: your code, consulted at fixed points of a turn.
//!
//! Most are handler code. They run again in a replay and must decide the same way, so any I/O goes
//! through their context. Those that see a tool's output run inside a step instead, before anything
//! is stored. A hook that fails or panics never allows.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    AgentBuilder, Approval, Decision, Output, ProgressEvent, Steer, ToolContext, TurnContext,
    model::Message,
};

/// What a hook makes of what it is shown.
#[derive(Clone, Debug)]
pub enum Verdict<T = Infallible> {
    /// It goes on as it is.
    Allow,
    /// It does not go on, for this reason.
    Reject(String),
    /// This goes on in its place.
    Replace(T),
}

impl<T> Verdict<T> {
    /// A rejection with this reason.
    pub fn reject(reason: impl Into<String>) -> Self {
        Self::Reject(reason.into())
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Verdict<U> {
        match self {
            Self::Allow => Verdict::Allow,
            Self::Reject(reason) => Verdict::Reject(reason),
            Self::Replace(replacement) => Verdict::Replace(convert(replacement)),
        }
    }
}

/// A tool call, as hooks and people are shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolUse {
    /// Its id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// Its arguments.
    pub input: Value,
}

/// A reply that would call tools, before any of them starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// What the model said beside them.
    pub text: String,
    /// The calls.
    pub calls: Vec<ToolUse>,
}

/// A turn's last word, before anyone else has seen it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The text or value.
    pub output: Output,
    /// It sums up a turn that is ending early, and is no answer.
    pub is_summary: bool,
}

impl Candidate {
    /// The answer as a `T`. A summary has none.
    pub fn value<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        (!self.is_summary).then(|| self.output.parse()).transpose()
    }
}

pub(crate) type Hook<C, I, O> = Arc<dyn Fn(C, I) -> BoxFuture<'static, Result<O>> + Send + Sync>;
pub(crate) type Guard<I, R> = Hook<TurnContext, I, Verdict<R>>;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub before_run: Vec<Guard<String, String>>,
    pub before_steer: Vec<Guard<Steer, String>>,
    pub before_step: Vec<Guard<Vec<Message>, Vec<Message>>>,
    pub before_calls: Vec<Guard<Plan, String>>,
    pub before_tool: Vec<Guard<ToolUse, Value>>,
    pub after_tool: Vec<Hook<ToolContext, (ToolUse, Output), Output>>,
    pub after_run: Vec<Guard<Candidate, Output>>,
    pub on_progress: Vec<Hook<Context, ProgressEvent, ()>>,
    pub on_approval: Vec<Hook<Context, Approval, ()>>,
    pub approver: Option<Hook<Context, Approval, Decision>>,
}

impl Hooks {
    /// For a turn that has been handed off: ours see things first on the way in, and last on the way out.
    pub fn around(&self, inner: &Self) -> Self {
        Self {
            before_run: self.before_run.clone(),
            before_steer: [&self.before_steer[..], &inner.before_steer].concat(),
            before_step: [&self.before_step[..], &inner.before_step].concat(),
            before_calls: [&self.before_calls[..], &inner.before_calls].concat(),
            before_tool: [&self.before_tool[..], &inner.before_tool].concat(),
            after_tool: [&inner.after_tool[..], &self.after_tool].concat(),
            after_run: [&inner.after_run[..], &self.after_run].concat(),
            on_progress: [&self.on_progress[..], &inner.on_progress].concat(),
            on_approval: [&self.on_approval[..], &inner.on_approval].concat(),
            approver: self.approver.clone(),
        }
    }
}

/// Boxes a user's function, and turns its panics into errors.
pub(crate) fn hook<C: Send + 'static, I: Send + 'static, O, F>(
    code: impl Fn(C, I) -> F + Send + Sync + 'static,
) -> Hook<C, I, O>
where
    F: Future<Output = Result<O>> + Send + 'static,
{
    let code = Arc::new(code);
    Arc::new(move |cx, input| {
        let code = code.clone();
        let caught = AssertUnwindSafe(async move { code(cx, input).await }).catch_unwind();
        caught.map(|result| result.map_err(|panic| Error::from_panic("a hook", &*panic))?).boxed()
    })
}

/// Shows `subject` to each guard in order, with the replacements so far. The first rejection stands.
pub(crate) async fn consult<I: Clone, R>(
    guards: Vec<Guard<I, R>>,
    cx: TurnContext,
    mut subject: I,
    replace: fn(&mut I, R),
) -> Result<Verdict<I>> {
    let mut is_replaced = false;
    for guard in guards {
        match guard(cx.clone(), subject.clone()).await? {
            Verdict::Allow => {}
            Verdict::Reject(reason) => return Ok(Verdict::Reject(reason)),
            Verdict::Replace(replacement) => {
                replace(&mut subject, replacement);
                is_replaced = true;
            }
        }
    }
    Ok(if is_replaced { Verdict::Replace(subject) } else { Verdict::Allow })
}

/// Each kind of hook can be added any number of times. They are consulted in that order.
impl AgentBuilder {
    /// Sees each message that is not a steer, before it is logged. Only a replacement is kept.
    ///
    /// A rejection drops the message. A turn left with none fails, with status 403.
    pub fn before_run<F>(
        mut self,
        guard: impl Fn(TurnContext, String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict<String>>> + Send + 'static,
    {
        self.definition.hooks.before_run.push(hook(guard));
        self
    }

    /// Sees each steer, before it is logged. A rejection drops it, and the turn goes on.
    pub fn before_steer<F>(
        mut self,
        guard: impl Fn(TurnContext, Steer) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict<String>>> + Send + 'static,
    {
        self.definition.hooks.before_steer.push(hook(guard));
        self
    }

    /// Sees the messages of each request, and may replace them for that request alone. Requests for
    /// summaries skip it, so it is no place to hide things from the provider.
    ///
    /// A rejection adds its reason as a note, and the hook is asked again. The third in a row fails the turn.
    pub fn before_step<F>(
        mut self,
        guard: impl Fn(TurnContext, Vec<Message>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict<Vec<Message>>>> + Send + 'static,
    {
        self.definition.hooks.before_step.push(hook(guard));
        self
    }

    /// Sees all the calls of a reply together, before any starts or is logged.
    ///
    /// A rejection goes back to the model, and the third in a row fails the turn. A replacement ends
    /// the turn with that text, once any background work has been stopped.
    pub fn before_calls<F>(
        mut self,
        guard: impl Fn(TurnContext, Plan) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict<String>>> + Send + 'static,
    {
        self.definition.hooks.before_calls.push(hook(guard));
        self
    }

    /// Sees each call, nested ones too, before its input is checked. It may replace the input; the
    /// history keeps the model's. A rejection denies the call, and the model is told why.
    ///
    /// ```
    /// # use outlast::{Agent, Verdict};
    /// # let agent = Agent::builder("ollama:any");
    /// let agent = agent.before_tool(async |_, call| {
    ///     Ok(match call.input["amount"].as_f64() {
    ///         Some(500.0..) => Verdict::reject("That is over the limit of 500."),
    ///         _ => Verdict::Allow,
    ///     })
    /// });
    /// ```
    pub fn before_tool<F>(
        mut self,
        guard: impl Fn(TurnContext, ToolUse) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict<Value>>> + Send + 'static,
    {
        self.definition.hooks.before_tool.push(hook(guard));
        self
    }

    /// Sees each successful call's whole output, and returns the one to keep.
    ///
    /// It runs inside a step, so it may do any I/O. What it takes out of a plain tool's output is
    /// never stored. If it fails, the model is told that the tool ran, but gets no output.
    pub fn after_tool<F>(
        mut self,
        edit: impl Fn(ToolContext, ToolUse, Output) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Output>> + Send + 'static,
    {
        self.definition
            .hooks
            .after_tool
            .push(hook(move |cx, (call, output)| edit(cx, call, output)));
        self
    }

    /// Sees the answer, or the summary of a turn that ends early, before it is logged.
    ///
    /// A rejected answer goes back to the model with the reason, and the third in a row fails the
    /// turn. A rejected summary gives way to a fixed text.
    pub fn after_run<F>(
        mut self,
        guard: impl Fn(TurnContext, Candidate) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict<Output>>> + Send + 'static,
    {
        self.definition.hooks.after_run.push(hook(guard));
        self
    }
}
