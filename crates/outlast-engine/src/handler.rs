//! Typed names for handlers, shared by the code that serves them and the code that calls them.

use std::{borrow::Cow, fmt, marker::PhantomData, time::Duration};

use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::{Result, journal::Request, payload};

/// The name of a handler that takes an `I` and returns an `O`.
///
/// ```
/// use outlast_engine::{Handler, KeyedHandler};
///
/// const GREET: Handler<String, String> = Handler::new("Greeter", "greet");
/// const ADD: KeyedHandler<u64, u64> = Handler::exclusive("Counter", "add");
/// const TOTAL: KeyedHandler<(), u64> = Handler::shared("Counter", "total");
/// ```
///
/// A keyed handler cannot be called without a key:
///
/// ```compile_fail
/// # use outlast_engine::{Context, Handler, KeyedHandler};
/// # const ADD: KeyedHandler<u64, u64> = Handler::exclusive("Counter", "add");
/// # fn call(ctx: Context) {
/// ctx.call(ADD, &1); // should be `ADD.key("visits")`
/// # }
/// ```
pub struct Handler<I, O, K = Unkeyed> {
    pub(crate) spec: Spec,
    types: PhantomData<fn(K, I) -> O>,
}

/// A handler of an object or a workflow. Calls name a key, and each key has its own state.
pub type KeyedHandler<I, O> = Handler<I, O, Keyed>;

/// Marks a [`Handler`] that is called without a key.
pub enum Unkeyed {}

/// Marks a [`Handler`] that is called with a key.
pub enum Keyed {}

#[derive(Clone, Copy)]
pub(crate) struct Spec {
    pub service: &'static str,
    pub name: &'static str,
    pub kind: Kind,
    pub private: bool,
    pub keep: Duration,
    pub keeps_journal: bool,
    pub may_park: bool,
    pub scrubs: bool,
    pub description: Option<&'static str>,
    pub metadata: &'static [(&'static str, &'static str)],
    pub schemas: Option<fn() -> [Schema; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Service,
    Exclusive,
    Shared,
    Workflow,
    WorkflowShared,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum ServiceKind {
    Service,
    Object,
    Workflow,
}

impl Kind {
    pub fn service(self) -> ServiceKind {
        match self {
            Self::Service => ServiceKind::Service,
            Self::Exclusive | Self::Shared => ServiceKind::Object,
            Self::Workflow | Self::WorkflowShared => ServiceKind::Workflow,
        }
    }

    pub fn writes_state(self) -> bool {
        matches!(self, Self::Exclusive | Self::Workflow)
    }
}

impl<I, O> Handler<I, O> {
    /// A handler of a service. It has no state, and its calls run side by side.
    pub const fn new(service: &'static str, name: &'static str) -> Self {
        Self::of(Kind::Service, service, name)
    }
}

impl<I, O> Handler<I, O, Keyed> {
    /// A handler of an object that may write its state. Calls to one key run one at a time, in order.
    pub const fn exclusive(object: &'static str, name: &'static str) -> Self {
        Self::of(Kind::Exclusive, object, name)
    }

    /// A handler of an object that only reads its state, and never waits its turn.
    pub const fn shared(object: &'static str, name: &'static str) -> Self {
        Self::of(Kind::Shared, object, name)
    }

    /// The main handler of a workflow. It runs once for each key.
    pub const fn workflow(workflow: &'static str, name: &'static str) -> Self {
        Self::of(Kind::Workflow, workflow, name)
    }

    /// Any other handler of a workflow. It reads its state and completes its promises.
    pub const fn workflow_shared(workflow: &'static str, name: &'static str) -> Self {
        Self::of(Kind::WorkflowShared, workflow, name)
    }

    /// This handler, on one object or workflow.
    pub fn key(self, key: impl Into<String>) -> Target<I, O> {
        Target::named(self.spec.service, Some(key.into()), self.spec.name)
    }
}

impl<I, O, K> Handler<I, O, K> {
    const fn of(kind: Kind, service: &'static str, name: &'static str) -> Self {
        let spec = Spec {
            service,
            name,
            kind,
            private: false,
            keep: Duration::from_hours(24),
            keeps_journal: true,
            may_park: true,
            scrubs: false,
            description: None,
            metadata: &[],
            schemas: None,
        };
        Self { spec, types: PhantomData }
    }

    /// Only other handlers may call it: the ingress refuses.
    #[must_use]
    pub const fn private(mut self) -> Self {
        self.spec.private = true;
        self
    }

    /// How long a finished call's result and idempotency key are kept. The default is one day.
    #[must_use]
    pub const fn keep_for(mut self, time: Duration) -> Self {
        self.spec.keep = time;
        self
    }

    /// Only a finished call's result and idempotency key are kept. Otherwise Restate keeps its
    /// input and its journal for as long, to show in its UI.
    #[must_use]
    pub const fn forget_journal(mut self) -> Self {
        self.spec.keeps_journal = false;
        self
    }

    /// Before a call is answered, the embedded engine rewrites its files, so that nothing which has
    /// been deleted can be read from them. All else waits for that, which takes longer as they grow.
    #[must_use]
    pub const fn scrub_afterwards(mut self) -> Self {
        self.spec.scrubs = true;
        self
    }

    /// A call that panics or keeps killing the process fails, and so frees its object. By default
    /// it is parked until an operator resumes or kills it.
    #[must_use]
    pub const fn never_park(mut self) -> Self {
        self.spec.may_park = false;
        self
    }

    /// What the handler does, for those who discover it.
    #[must_use]
    pub const fn describe(mut self, description: &'static str) -> Self {
        self.spec.description = Some(description);
        self
    }

    /// Labels for those who discover the handler.
    #[must_use]
    pub const fn metadata(mut self, labels: &'static [(&'static str, &'static str)]) -> Self {
        self.spec.metadata = labels;
        self
    }

    /// Publishes the JSON Schemas of the input and the result.
    #[must_use]
    pub const fn with_schemas(mut self) -> Self
    where
        I: JsonSchema,
        O: JsonSchema,
    {
        self.spec.schemas = Some(|| [schemars::schema_for!(I), schemars::schema_for!(O)]);
        self
    }
}

impl<I, O, K> Clone for Handler<I, O, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I, O, K> Copy for Handler<I, O, K> {}

/// Where a call goes: a handler, and its key if it takes one.
pub struct Target<I, O> {
    pub(crate) address: Address,
    pub(crate) idempotency_key: Option<String>,
    types: PhantomData<fn(I) -> O>,
}

impl<I, O> Target<I, O> {
    /// A handler that is known only at run time, or is written in another language.
    pub fn named(
        service: impl Into<Cow<'static, str>>,
        key: Option<String>,
        handler: impl Into<Cow<'static, str>>,
    ) -> Self {
        let address = Address { service: service.into(), key, handler: handler.into() };
        Self { address, idempotency_key: None, types: PhantomData }
    }

    /// Calls that repeat this key run once, and all get that one result.
    #[must_use]
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    /// The same handler, with its result read as another type.
    pub fn returning<T>(self) -> Target<I, T> {
        Target { address: self.address, idempotency_key: self.idempotency_key, types: PhantomData }
    }

    pub(crate) fn request(self, input: &I) -> Result<Request>
    where
        I: Serialize + 'static,
    {
        let input = payload::encode_body(input)?;
        if self.idempotency_key.as_deref() == Some("") {
            return Err(crate::Error::bad_request("an idempotency key cannot be empty"));
        }
        Ok(Request { address: self.address, idempotency_key: self.idempotency_key, input })
    }
}

impl<I, O> From<Handler<I, O>> for Target<I, O> {
    fn from(handler: Handler<I, O>) -> Self {
        Self::named(handler.spec.service, None, handler.spec.name)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub service: Cow<'static, str>,
    pub key: Option<String>,
    pub handler: Cow<'static, str>,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "{}/{key}/{}", self.service, self.handler),
            None => write!(f, "{}/{}", self.service, self.handler),
        }
    }
}

/// Names one call of a handler, from when it is accepted until its result expires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct InvocationId(String);

impl InvocationId {
    /// The id as Restate's tools and the ingress write it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for InvocationId {
    fn from(id: String) -> Self {
        Self(id)
    }
}

impl fmt::Display for InvocationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
