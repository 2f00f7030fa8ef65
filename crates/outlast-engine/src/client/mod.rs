//! Calling handlers from outside any handler.

mod api;
mod handlers;
mod remote;
mod restate_admin;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use self::api::Api;
pub use self::handlers::HandlerInfo;
use self::remote::Remote;
use crate::{
    Error, InvocationId, Result, Target,
    handler::Address,
    journal::{Outcome, Request},
    payload,
};

/// Calls handlers and manages invocations, on either engine, in this process or over HTTP.
///
/// A handler's own code must not use one: it has its [`Context`](crate::Context).
#[derive(Clone)]
pub struct Client(pub(crate) Arc<dyn Ingress>);

impl Client {
    /// A client of the ingress at `url`, which may be Restate's or the embedded engine's.
    pub fn connect(url: &str, token: Option<&str>) -> Result<Self> {
        Ok(Self(Arc::new(Remote::new(url, token, None)?)))
    }

    /// Like [`connect`](Self::connect), with Restate's admin API for listing, cancelling and killing.
    pub fn connect_with_admin(
        url: &str,
        token: Option<&str>,
        admin_url: &str,
        admin_token: Option<&str>,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Remote::new(url, token, Some((admin_url, admin_token)))?)))
    }

    /// Calls a handler and waits for its result. It runs to its end even if this future is dropped.
    pub async fn call<I, O>(&self, target: impl Into<Target<I, O>>, input: &I) -> Result<O>
    where
        I: Serialize + 'static,
        O: DeserializeOwned,
    {
        let request = target.into().request(input)?;
        payload::decode(&self.0.call(request).await?.outcome?)
    }

    /// Starts a handler. Once this returns, it will run whatever crashes.
    pub async fn send<I, O>(
        &self,
        target: impl Into<Target<I, O>>,
        input: &I,
    ) -> Result<InvocationId>
    where
        I: Serialize + 'static,
    {
        self.send_after(Duration::ZERO, target, input).await
    }

    /// Like [`send`](Self::send), but the handler starts after `delay`.
    pub async fn send_after<I, O>(
        &self,
        delay: Duration,
        target: impl Into<Target<I, O>>,
        input: &I,
    ) -> Result<InvocationId>
    where
        I: Serialize + 'static,
    {
        let request = target.into().request(input)?;
        Ok(self.0.send(request, delay).await?.invocation_id)
    }

    /// Waits for an invocation's result.
    pub async fn attach<O: DeserializeOwned>(&self, invocation: &InvocationId) -> Result<O> {
        payload::decode(&self.0.attach(Lookup::Id(invocation.clone())).await?.outcome?)
    }

    /// Waits for the result of an earlier call: the one with this target's idempotency key or, if it
    /// has none, the workflow with its key.
    pub async fn attach_to<I, O: DeserializeOwned>(&self, target: Target<I, O>) -> Result<O> {
        let lookup = match (target.idempotency_key, target.address) {
            (Some(idempotency_key), address) => Lookup::Idempotent { address, idempotency_key },
            (None, Address { service, key, .. }) => {
                Lookup::Workflow { name: service.into(), key: key.unwrap_or_default() }
            }
        };
        payload::decode(&self.0.attach(lookup).await?.outcome?)
    }

    /// An invocation's result, if it has finished.
    pub async fn output<O: DeserializeOwned>(
        &self,
        invocation: &InvocationId,
    ) -> Result<Option<O>> {
        let answer = self.0.output(Lookup::Id(invocation.clone())).await?;
        answer.map(|answer| payload::decode(&answer.outcome?)).transpose()
    }

    /// Completes an awakeable with a value.
    pub async fn resolve_awakeable(&self, id: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        self.0.complete_awakeable(id, Ok(payload::encode(value)?)).await
    }

    /// Completes an awakeable with an error, of status 500.
    pub async fn reject_awakeable(&self, id: &str, reason: &str) -> Result<()> {
        self.0.complete_awakeable(id, Err(Error::internal(reason))).await
    }

    /// Every handler that is served, sorted by service and name.
    pub async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        self.0.handlers().await.map(handlers::tidy)
    }

    /// Up to `limit` invocations that have not finished, oldest first.
    pub async fn invocations(&self, limit: u32) -> Result<Vec<InvocationInfo>> {
        self.0.invocations(limit).await
    }

    /// Asks an invocation, and the calls that it has in flight, to stop and clean up.
    pub async fn cancel(&self, invocation: &InvocationId) -> Result<()> {
        self.0.control(invocation, Control::Cancel).await
    }

    /// Ends an invocation at once, with no cleaning up, and its unfinished calls and sends too.
    pub async fn kill(&self, invocation: &InvocationId) -> Result<()> {
        self.0.control(invocation, Control::Kill).await
    }

    /// Runs a parked invocation again, from its journal.
    pub async fn resume(&self, invocation: &InvocationId) -> Result<()> {
        self.0.control(invocation, Control::Resume).await
    }
}

/// An invocation that has not finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InvocationInfo {
    /// Its id.
    pub id: InvocationId,
    /// `Service/handler`, or `Object/key/handler`.
    pub target: String,
    /// What it is doing.
    pub status: Status,
    /// Why it is parked, or why its last attempt failed.
    pub reason: Option<String>,
}

/// Where an invocation is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It was sent with a delay that has yet to pass.
    Scheduled,
    /// It waits for its object to be free.
    #[serde(alias = "pending")]
    Queued,
    /// Its handler is in memory, or is about to be.
    #[serde(alias = "ready", alias = "backing-off")]
    Running,
    /// It waits for something, and holds no memory.
    Suspended,
    /// It cannot go on until an operator resumes or kills it. Restate calls this paused.
    #[serde(alias = "paused")]
    Parked,
    /// It has its result.
    #[serde(alias = "completed")]
    Finished,
}

impl Status {
    /// The status as one lower-case word.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Parked => "parked",
            Self::Finished => "finished",
        }
    }
}

/// What an engine does for clients. An error here is the engine's; a handler's is in [`Answer`].
#[async_trait]
pub(crate) trait Ingress: Send + Sync {
    async fn call(&self, request: Request) -> Result<Answer>;
    async fn send(&self, request: Request, delay: Duration) -> Result<Sent>;
    async fn attach(&self, lookup: Lookup) -> Result<Answer>;
    async fn output(&self, lookup: Lookup) -> Result<Option<Answer>>;
    async fn complete_awakeable(&self, id: &str, outcome: Outcome) -> Result<()>;
    async fn handlers(&self) -> Result<Vec<HandlerInfo>>;
    async fn invocations(&self, limit: u32) -> Result<Vec<InvocationInfo>>;
    async fn control(&self, invocation: &InvocationId, control: Control) -> Result<()>;
    async fn purge(&self, purge: Purge) -> Result<()>;
}

/// The invocations of one object, except those of some handlers.
pub(crate) struct Purge {
    pub object: &'static str,
    pub key: String,
    pub spared: &'static [&'static str],
}

/// The result of a finished invocation.
#[derive(Clone)]
pub(crate) struct Answer {
    #[cfg_attr(
        not(feature = "embedded"),
        expect(dead_code, reason = "the embedded ingress passes it on")
    )]
    pub id: Option<InvocationId>,
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sent {
    pub invocation_id: InvocationId,
    pub status: Acceptance,
}

#[derive(Serialize, Deserialize, PartialEq, Eq)]
pub(crate) enum Acceptance {
    Accepted,
    PreviouslyAccepted,
}

/// The ways to name an invocation.
pub(crate) enum Lookup {
    Id(InvocationId),
    Idempotent { address: Address, idempotency_key: String },
    Workflow { name: String, key: String },
}

#[derive(Clone, Copy)]
pub(crate) enum Control {
    Cancel,
    Kill,
    Resume,
}

impl Control {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Kill => "kill",
            Self::Resume => "resume",
        }
    }
}
