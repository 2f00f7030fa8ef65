//! One live connection. All that a server says is redacted here, before anything else sees it.

#![expect(clippy::disallowed_methods, reason = "a server is spoken to inside a step")]

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{
    RoleClient, ServiceError,
    model::{
        CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest, ErrorCode,
        Implementation, JsonObject, ListToolsRequest, PaginatedRequestParams, PingRequest,
        ProtocolVersion, RequestMetaObject,
    },
    service::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::Transport,
};
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;
use tracing::{Dispatch, instrument::WithSubscriber};

use super::{
    Protocol, ToolInfo,
    failure::{Failure, Kind},
    http,
    secrets::Resolved,
    server::Place,
    stdio,
};
use crate::secrets::Secrets;

/// In a call's `_meta`. Over HTTP it is the header `Idempotency-Key` too.
pub(super) const IDEMPOTENCY_KEY: &str = "outlast/idempotencyKey";
const MAX_PAGES: usize = 64;
const MAX_LIST_AGE: Duration = Duration::from_mins(5);
const PING_PATIENCE: Duration = Duration::from_secs(2);

/// A server's tools, by name.
pub(super) type Listing = Arc<BTreeMap<String, ToolInfo>>;
type Service = RunningService<RoleClient, ClientConfig>;

/// Dropping it ends the session, or stops the process.
pub(super) struct Connection {
    service: Service,
    secrets: Secrets,
    /// Whether the server may be keeping a session over HTTP.
    pub has_session: bool,
    last_listing: Mutex<Option<(Listing, Instant)>>,
}

impl Connection {
    pub async fn open(
        resolved: &Resolved,
        protocol: Protocol,
        http: &OnceLock<reqwest::Client>,
    ) -> Result<Self, Failure> {
        let service = match connect(resolved, protocol, http).await {
            // Some old servers do not turn down the new first request, but die of it.
            Err(failure) if protocol == Protocol::Auto && failure.kind != Kind::Refused => {
                let keep_first = |second: &Failure| {
                    failure.kind == Kind::Unreachable && second.kind != Kind::Refused
                };
                let second = connect(resolved, Protocol::Stateful, http).await;
                second
                    .map_err(|second| if keep_first(&second) { failure.clone() } else { second })?
            }
            connected => connected?,
        };
        let cache = ClientCacheConfig::default().with_max_ttl(MAX_LIST_AGE);
        service.set_response_cache_config(cache.with_serve_stale_on_error(false)).await;
        let has_session = matches!(resolved.place, Place::Http { .. })
            && service.peer_info().is_none_or(|server| server.protocol_version.has_initialize());
        let secrets = resolved.secrets.clone();
        Ok(Self { service, secrets, has_session, last_listing: Mutex::default() })
    }

    /// Finds out that a server has restarted with a request that does no harm, and not with a call
    /// that could not be sent again.
    pub async fn is_alive(&self) -> Result<bool, Failure> {
        if !self.has_session {
            return Ok(!self.service.is_transport_closed());
        }
        let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
        // A server that is slow or busy may well have the session still.
        match tokio::time::timeout(PING_PATIENCE, ping).await {
            Ok(Ok(_)) | Err(_) => Ok(true),
            Ok(Err(ServiceError::McpError(error))) => Ok(error.code == ErrorCode::METHOD_NOT_FOUND),
            Ok(Err(error)) => match Failure::of_request(error, &self.secrets) {
                failure if failure.kind == Kind::Unreachable => Err(failure),
                _ => Ok(false),
            },
        }
    }

    /// Asks the server, unless it has said that its last list is still good.
    pub async fn list(&self) -> Result<Listing, Failure> {
        let (mut tools, mut cursor) = (BTreeMap::new(), None);
        let has_tools = self.service.peer_info().is_none_or(|it| it.capabilities.tools.is_some());
        for _ in 0..MAX_PAGES {
            let page = match self.page(cursor).await {
                Err(failure) if failure.kind == Kind::Declined && !has_tools => {
                    return Ok(tools.into());
                }
                page => page?,
            };
            cursor = page["nextCursor"].as_str().filter(|it| !it.is_empty()).map(Into::into);
            let page = self.secrets.redact_json(page);
            let listed = page["tools"].as_array().ok_or_else(Failure::unreadable)?;
            for tool in listed.iter().filter_map(ToolInfo::read) {
                tools.entry(tool.name.clone()).or_insert(tool);
            }
            if cursor.is_none() {
                return Ok(self
                    .last_listing
                    .lock()
                    .insert((tools.into(), Instant::now()))
                    .0
                    .clone());
            }
        }
        Err(Failure::new(Kind::Rejected, format!("it lists its tools in over {MAX_PAGES} pages")))
    }

    async fn page(&self, cursor: Option<String>) -> Result<Value, Failure> {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        match self.service.list_tools(Some(params.clone())).await {
            // rmcp gives up a page for one malformed tool. Asked this way, it hands over the JSON.
            Err(ServiceError::ResponseDecode { .. }) => {
                let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
                self.json(self.service.send_request(request).await)
            }
            page => self.json(page),
        }
    }

    /// Lists only if it must. rmcp needs a list too, to know which arguments go into headers.
    pub async fn find(&self, tool: &str) -> Result<Option<ToolInfo>, Failure> {
        let recent = self.last_listing.lock().clone().filter(|(_, at)| at.elapsed() < MAX_LIST_AGE);
        match recent.and_then(|(tools, _)| tools.get(tool).cloned()) {
            Some(tool) => Ok(Some(tool)),
            None => Ok(self.list().await?.get(tool).cloned()),
        }
    }

    /// Dropping the future tells the server to stop.
    pub async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        idempotency_key: &str,
    ) -> Result<Value, Failure> {
        let mut params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let meta = params.meta.insert(RequestMetaObject::default());
        meta.insert(IDEMPOTENCY_KEY.into(), idempotency_key.into());
        Ok(self.secrets.redact_json(self.json(self.service.call_tool(params).await)?))
    }

    fn json(&self, answer: Result<impl Serialize, ServiceError>) -> Result<Value, Failure> {
        let answer = answer.map_err(|error| Failure::of_request(error, &self.secrets))?;
        serde_json::to_value(answer).map_err(|_| Failure::unreadable())
    }

    /// Waits for the end only if no call is using it.
    pub async fn close(self: Arc<Self>) {
        self.service.cancellation_token().cancel();
        if let Some(connection) = Arc::into_inner(self) {
            let _ = connection.service.waiting().await;
        }
    }
}

async fn connect(
    resolved: &Resolved,
    protocol: Protocol,
    http: &OnceLock<reqwest::Client>,
) -> Result<Service, Failure> {
    let secrets = &resolved.secrets;
    match &resolved.place {
        Place::Http { url, headers } => {
            let transport = http::transport(url, headers, resolved, http);
            shake_hands(
                transport.map_err(|it| Failure::new(Kind::Rejected, it))?,
                protocol,
                secrets,
            )
            .await
        }
        Place::Stdio(program) => {
            let (transport, stderr) = stdio::start(program).map_err(|error| {
                Failure::new(Kind::Rejected, format!("its command cannot be started: {error}"))
            })?;
            match shake_hands(transport, protocol, secrets).await {
                Err(failure) if failure.said.is_none() && failure.kind == Kind::Unreachable => {
                    let exited = Failure::new(Kind::Rejected, "its process ended as it started");
                    Err(exited.saying(&stderr.last_words().await, secrets))
                }
                connected => connected,
            }
        }
    }
}

async fn shake_hands(
    transport: impl Transport<RoleClient> + 'static,
    protocol: Protocol,
    secrets: &Secrets,
) -> Result<Service, Failure> {
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = match protocol {
        Protocol::Auto => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        Protocol::Stateless => ClientLifecycleMode::Discover { preferred_versions },
        Protocol::Stateful => ClientLifecycleMode::Initialize,
    };
    let outlast = Implementation::new("outlast", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), outlast)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    // rmcp would log the server's greeting, unredacted.
    let serving =
        client.serve_with_lifecycle(transport, lifecycle).with_subscriber(Dispatch::none());
    serving.await.map_err(|error| Failure::of_handshake(error, secrets))
}
