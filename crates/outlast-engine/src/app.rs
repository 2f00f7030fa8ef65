//! A program's handlers, gathered for an engine to serve.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Context, Engine, Error, Handler, Result, Running,
    handler::{Kind, ServiceKind, Spec},
    journal::Outcome,
    payload, shutdown_signal, side_store,
};

/// A set of handlers, and a value of yours that each is given a clone of.
#[must_use]
pub struct App<S> {
    state: S,
    handlers: Vec<Bound>,
}

/// A handler's name and its code.
pub(crate) struct Bound {
    pub spec: Spec,
    pub run: Box<dyn Fn(Context, Bytes) -> BoxFuture<'static, Outcome> + Send + Sync>,
}

impl<S: Clone + Send + Sync + 'static> App<S> {
    /// An app with no handlers yet. Pass `()` if they need nothing.
    pub fn new(state: S) -> Self {
        side_store::bind(Self { state, handlers: Vec::new() })
    }

    /// Gives a handler its code. Input that does not fit `I` is refused with status 400.
    pub fn bind<I, O, K, F>(
        mut self,
        handler: Handler<I, O, K>,
        code: impl Fn(Context, S, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + 'static,
        O: Serialize + 'static,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let state = self.state.clone();
        let run = move |ctx, input: Bytes| match payload::decode_input(&input) {
            Ok(input) => {
                code(ctx, state.clone(), input).map(|output| payload::encode_body(&output?)).boxed()
            }
            Err(error) => std::future::ready(Err(error)).boxed(),
        };
        self.handlers.push(Bound { spec: handler.spec, run: Box::new(run) });
        self
    }

    /// Adds the handlers of `other`, which keep its state.
    pub fn merge<T>(mut self, other: App<T>) -> Self {
        self.handlers
            .extend(other.handlers.into_iter().filter(|it| it.spec.service != side_store::SERVICE));
        self
    }

    /// Starts serving, resumes unfinished invocations, and returns once calls can be taken.
    pub async fn start(self, engine: impl Into<Engine>) -> Result<Running> {
        match engine.into() {
            #[cfg(feature = "embedded")]
            Engine::Embedded(embedded) => embedded.start(Services::new(self.handlers)?),
            #[cfg(feature = "restate")]
            Engine::Restate(restate) => {
                restate.start(Services::new(side_store::bind_for_ingress(self).handlers)?).await
            }
        }
    }

    /// Says on stderr where it listens, serves until Ctrl-C or SIGTERM, then shuts down as [`Running::shutdown`] does.
    pub async fn serve(self, engine: impl Into<Engine>) -> Result<()> {
        let signal = shutdown_signal()?;
        let running = self.start(engine).await?;
        running.address().inspect(|address| eprintln!("Listening on {address}"));
        signal.await;
        running.shutdown().await;
        Ok(())
    }
}

/// The handlers of an app, checked and sorted by service.
pub(crate) struct Services(pub BTreeMap<&'static str, Service>);

pub(crate) struct Service {
    pub kind: ServiceKind,
    pub handlers: BTreeMap<&'static str, Arc<Bound>>,
}

impl Services {
    fn new(handlers: Vec<Bound>) -> Result<Self> {
        let mut services = BTreeMap::new();
        for handler in handlers {
            let Spec { service: service_name, name, kind, .. } = handler.spec;
            let wrong = |why: &str| {
                Err(Error::internal(format!("cannot bind {service_name}/{name}: {why}")))
            };
            let service = (services.entry(service_name))
                .or_insert_with(|| Service { kind: kind.service(), handlers: BTreeMap::new() });
            if !is_name(service_name, "_.-") || !is_name(name, "_") {
                return wrong("names start with a letter, and hold only letters, digits and `_`");
            } else if service_name.to_lowercase().starts_with("restate") {
                return wrong("service names that start with `restate` are reserved");
            } else if service.kind != kind.service() {
                return wrong("a name is a service, an object or a workflow, not two of them");
            } else if kind == Kind::Workflow && service.workflow().is_some() {
                return wrong("a workflow has one main handler; make the others `workflow_shared`");
            } else if service.handlers.insert(name, Arc::new(handler)).is_some() {
                return wrong("it is bound twice");
            }
        }
        let headless = |service: &Service| {
            service.kind == ServiceKind::Workflow && service.workflow().is_none()
        };
        match services.iter().find(|(_, service)| headless(service)) {
            Some((name, _)) => {
                Err(Error::internal(format!("the workflow {name} has no main handler")))
            }
            None => Ok(Self(services)),
        }
    }

    pub fn service(&self, name: &str) -> Result<&Service> {
        self.0.get(name).ok_or_else(|| Error::new(404, format!("service '{name}' not found")))
    }

    pub fn handler(&self, service: &str, name: &str) -> Result<&Arc<Bound>> {
        let missing =
            || Error::new(404, format!("the service '{service}' has no handler '{name}'"));
        self.service(service)?.handlers.get(name).ok_or_else(missing)
    }
}

impl Service {
    /// The main handler, if this is a workflow.
    pub fn workflow(&self) -> Option<&Arc<Bound>> {
        self.handlers.values().find(|handler| handler.spec.kind == Kind::Workflow)
    }
}

fn is_name(name: &str, punctuation: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
