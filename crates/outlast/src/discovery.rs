//! Handlers that offer themselves as tools.
//!
//! A handler does so with the label `restate.dev/agent`, whose value is the tool's name. Its
//! description and input schema become the tool's. On Restate that covers every service in the
//! cluster, in any language, and needs the admin address. With the label `outlast/background`
//! set to `true`, it runs in the background. A result that does not fit its schema is `invalid_output`.
//!
//! ```
//! use outlast::{Agent, Handler, discovery::Discovery};
//!
//! const POLICY: Handler<String, String> = Handler::new("Refunds", "getPolicy")
//!     .describe("The refund policy for a country.")
//!     .metadata(&[("restate.dev/agent", "refundPolicy")])
//!     .with_schemas();
//!
//! let agent = Agent::builder("ollama:qwen3").discover(Discovery::all()).build()?;
//! # Ok::<(), outlast::Error>(())
//! ```

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use outlast_engine::{Client, Context, HandlerInfo, Result, Retry, Target};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::Mutex;

use crate::{
    AgentBuilder, CallContext, Tool, ToolError, Toolset,
    schema::{self, Schema},
    tool::{Body, invoke, parse},
};

const LABEL: &str = "restate.dev/agent";
const BACKGROUND: &str = "outlast/background";
const PATIENCE: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(30);

type Adjust = Arc<dyn Fn(Tool, &HandlerInfo) -> Tool + Send + Sync>;

/// Which of the handlers that offer themselves an agent may call.
#[derive(Clone)]
#[must_use]
pub struct Discovery {
    allow: Arc<dyn Fn(&HandlerInfo) -> bool + Send + Sync>,
    adjust: Adjust,
    cache: Option<Arc<Cache>>,
}

impl Discovery {
    /// Every one.
    pub fn all() -> Self {
        Self::only(|_| true)
    }

    /// Those that pass `allow`.
    pub fn only(allow: impl Fn(&HandlerInfo) -> bool + Send + Sync + 'static) -> Self {
        Self { allow: Arc::new(allow), adjust: Arc::new(|tool, _| tool), cache: None }
    }

    /// The same with another test, sharing any list that is [kept](Self::refreshed_every).
    pub fn allowing(self, allow: impl Fn(&HandlerInfo) -> bool + Send + Sync + 'static) -> Self {
        Self { allow: Arc::new(allow), ..self }
    }

    /// Changes each tool, as with [`Tool::needs_approval`].
    pub fn map(self, adjust: impl Fn(Tool, &HandlerInfo) -> Tool + Send + Sync + 'static) -> Self {
        Self { adjust: Arc::new(adjust), ..self }
    }

    /// Asks for the list at most this often. A failure then fails no turn: the last list stands, or
    /// there are no such tools, and it is asked for again after 30 seconds.
    pub fn refreshed_every(self, period: Duration) -> Self {
        Self { cache: Some(Arc::new(Cache { period, last: Mutex::default() })), ..self }
    }

    /// The handlers, by tool name. The list is recorded. Of two with one name, the first in
    /// `Service/handler` order is taken.
    pub async fn find(&self, ctx: &Context) -> Result<BTreeMap<String, HandlerInfo>> {
        let (client, clock, Self { allow, cache, .. }) = (ctx.client(), ctx.clock(), self.clone());
        let finding = ctx.step("discover", async move {
            let mut found = BTreeMap::new();
            let handlers = match cache {
                Some(cache) => cache.list(&client, clock.now()).await,
                None => Retry::attempts(3).run(|| list(&client)).await?,
            };
            for handler in handlers {
                let Some(name) = handler.metadata.get(LABEL).filter(|_| allow(&handler)) else {
                    continue;
                };
                let which = format!("{}/{}", handler.service, handler.name);
                if let Err(error) = tool(name, &handler).check() {
                    tracing::warn!("left out {which}: {error}");
                } else if found.contains_key(name) {
                    tracing::warn!("left out {which}: another handler is the tool `{name}`");
                } else {
                    found.insert(name.clone(), HandlerInfo::clone(&handler));
                }
            }
            Ok(found)
        });
        finding.await.map_err(|error| error.context("cannot discover handlers"))
    }

    /// A [deferred](Tool::deferred) tool for each of those. It takes `{key, input}`, or whichever of them its handler does.
    pub async fn tools(&self, ctx: &Context) -> Result<Vec<Tool>> {
        let found = self.find(ctx).await?;
        Ok(found
            .iter()
            .map(|(name, handler)| (self.adjust)(tool(name, handler), handler))
            .collect())
    }
}

struct Cache {
    period: Duration,
    /// The list, and when it goes stale.
    last: Mutex<(Vec<HandlerInfo>, Option<SystemTime>)>,
}

impl Cache {
    async fn list(&self, client: &Client, now: SystemTime) -> Vec<HandlerInfo> {
        let (handlers, stale_at) = &mut *self.last.lock().await;
        if stale_at.is_none_or(|time| time <= now) {
            match list(client).await {
                Ok(fresh) => (*handlers, *stale_at) = (fresh, now.checked_add(self.period)),
                Err(error) => {
                    tracing::warn!("cannot discover handlers: {error}");
                    *stale_at = Some(now + ASK_AGAIN_AFTER);
                }
            }
        }
        handlers.clone()
    }
}

async fn list(client: &Client) -> Result<Vec<HandlerInfo>> {
    #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
    let mut handlers = tokio::time::timeout(PATIENCE, client.handlers()).await??;
    handlers.retain(|handler| handler.metadata.contains_key(LABEL));
    Ok(handlers)
}

impl AgentBuilder {
    /// Adds the tools that `discovery` finds at the start of each turn. The agent's own names win.
    pub fn discover(self, discovery: Discovery) -> Self {
        self.tools_from(move |cx| {
            let discovery = discovery.clone();
            async move { discovery.tools(&cx).await.map(Toolset::new) }
        })
    }
}

fn tool(name: &str, handler: &HandlerInfo) -> Tool {
    let HandlerInfo {
        service,
        name: handler,
        keyed,
        description,
        input_schema,
        output_schema,
        metadata,
        ..
    } = handler.clone();
    let input_schema = input_schema.filter(|schema| schema["type"] != "null");
    let takes_input = input_schema.is_some();
    let key = keyed.then(|| {
        (
            "key",
            json!({ "type": "string", "minLength": 1, "description": format!("Which {service}.") }),
        )
    });
    let schema = schema::object(key.into_iter().chain(input_schema.map(|it: Value| ("input", it))));
    let description = description.unwrap_or_else(|| format!("Calls {service}/{handler}."));

    let provider = service.clone();
    let call = move |cx: &CallContext, arguments: &str| {
        let field = |name| schema::field(arguments, name).map_err(ToolError::invalid_input);
        let key = keyed.then(|| parse::<String>(field("key")?)).transpose()?;
        let (service, handler) = (service.clone(), handler.clone());
        Ok(match takes_input {
            true => {
                let input = RawValue::from_string(field("input")?.to_owned())?;
                invoke(cx, Target::<_, ()>::named(service, key, handler), &input)
            }
            false => invoke(cx, Target::<_, ()>::named(service, key, handler), &()),
        })
    };
    let mut tool =
        Tool::declare(name, description, Schema::new(schema), Body::Handler(Arc::new(call)));
    tool.traits.yields = true;
    tool.traits.background = metadata.get(BACKGROUND).is_some_and(|it| it == "true");
    tool.output = output_schema.map(Schema::new).filter(|schema| schema.validator().is_ok());
    tool.deferred().provider(provider)
}
