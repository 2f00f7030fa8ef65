//! A server over HTTP, which has whatever tools and faults a test gives it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use outlast::mcp::Server;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{eventually, hold_a_port};

pub struct Remote {
    pub url: String,
    state: Arc<Mutex<Behaviour>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default)]
pub struct Behaviour {
    /// Speaks 2026-07-28, and nothing older.
    pub is_stateless: bool,
    pub tools: Vec<Value>,
    pub page_size: Option<usize>,
    pub ttl_ms: u64,
    /// The only bearer token that it takes.
    pub token: Option<String>,
    pub sessions: BTreeSet<String>,
    /// What it says to a session that it does not know, in place of 404.
    pub unknown_session: Option<u16>,
    /// By method: what becomes of its next requests.
    faults: BTreeMap<String, VecDeque<Fault>>,
    requests: Vec<(HeaderMap, Value)>,
}

pub enum Fault {
    Status(u16),
    Hang,
    /// Starts a stream, and ends it with no answer.
    Cut,
    Error(i64, String),
    Result(Value),
}

/// A tool that may change things.
pub fn tool(name: &str) -> Value {
    json!({ "name": name, "description": name, "inputSchema": { "type": "object", "properties": {} } })
}

pub fn hinted(name: &str, hint: &str) -> Value {
    let mut tool = tool(name);
    tool["annotations"] = json!({ hint: true });
    tool
}

impl Remote {
    /// It has the tools `send`, and `find`, which only reads. Each says its name.
    pub fn start() -> Self {
        let tools = vec![tool("send"), hinted("find", "readOnlyHint")];
        let state = Arc::new(Mutex::new(Behaviour { tools, ..Behaviour::default() }));
        let routes = Router::new().route("/mcp", post(answer).delete(end_session));
        let (listener, address) = hold_a_port();
        listener.set_nonblocking(true).unwrap();
        let listener =
            axum::serve::ListenerExt::tap_io(TcpListener::from_std(listener).unwrap(), |it| {
                it.set_nodelay(true).unwrap();
            });
        let serve = axum::serve(listener, routes.with_state(state.clone()));
        let _server = AbortOnDropHandle::new(tokio::spawn(serve.into_future()));
        Self { url: format!("http://{address}/mcp"), state, _server }
    }

    pub fn stateless() -> Self {
        let remote = Self::start();
        remote.set().is_stateless = true;
        remote
    }

    pub fn server(&self, id: &str) -> Server {
        Server::http(id, &self.url)
    }

    pub fn set(&self) -> MutexGuard<'_, Behaviour> {
        self.state.lock()
    }

    pub fn next(&self, method: &str, faults: impl IntoIterator<Item = Fault>) {
        self.set().faults.entry(method.into()).or_default().extend(faults);
    }

    /// The requests with this method that got past the checks of token and session.
    pub fn requests(&self, method: &str) -> Vec<(HeaderMap, Value)> {
        self.set().requests.iter().filter(|(_, body)| body["method"] == method).cloned().collect()
    }

    pub fn count(&self, method: &str) -> usize {
        self.requests(method).len()
    }

    pub async fn gets(&self, method: &str, count: usize) {
        eventually(async || (self.count(method) >= count).then_some(())).await;
    }

    /// One header of each call so far.
    pub fn header_of_calls(&self, name: &str) -> Vec<String> {
        self.requests("tools/call").iter().map(|(headers, _)| header(headers, name)).collect()
    }
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

async fn end_session(State(state): State<Arc<Mutex<Behaviour>>>, headers: HeaderMap) {
    state.lock().sessions.remove(&header(&headers, "mcp-session-id"));
}

async fn answer(
    State(state): State<Arc<Mutex<Behaviour>>>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let response = state.lock().answer(headers, body);
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl Behaviour {
    fn answer(&mut self, headers: HeaderMap, body: Value) -> Option<Response> {
        let (method, id) = (body["method"].as_str().unwrap_or("").to_owned(), body["id"].clone());
        let bearer = header(&headers, "authorization");
        // Careless servers say back what they were sent.
        let refuse = |status| {
            let challenge = [("www-authenticate", format!("Bearer scope=\"crm\", got={bearer}"))];
            let status = StatusCode::from_u16(status).unwrap();
            Some((status, challenge, [("location", "/mcp")], bearer.clone()).into_response())
        };
        let reply = |field: &str, it| Json(json!({ "jsonrpc": "2.0", "id": id, field: it }));
        let error = |code, text: &str| reply("error", json!({ "code": code, "message": text }));

        if self.token.as_ref().is_some_and(|token| bearer != format!("Bearer {token}")) {
            return refuse(401);
        }
        let session = header(&headers, "mcp-session-id");
        if !session.is_empty() && !self.sessions.contains(&session) {
            return refuse(self.unknown_session.unwrap_or(404));
        }
        self.requests.push((headers, body.clone()));

        let mut result =
            match (self.faults.get_mut(&method).and_then(VecDeque::pop_front), &*method) {
                (Some(Fault::Status(status)), _) => return refuse(status),
                (Some(Fault::Hang), _) => return None,
                (Some(Fault::Cut), _) => {
                    return Some(
                        ([("content-type", "text/event-stream")], ": bye\n\n").into_response(),
                    );
                }
                (Some(Fault::Error(code, text)), _) => {
                    return Some(error(code, &text).into_response());
                }
                (Some(Fault::Result(result)), _) => result,
                _ if id.is_null() => return Some(StatusCode::ACCEPTED.into_response()),
                (_, "server/discover") if self.is_stateless => json!({
                    "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} },
                    "ttlMs": 0, "cacheScope": "private",
                }),
                (_, "initialize") if !self.is_stateless => {
                    let session = format!("session-{}", self.requests.len());
                    self.sessions.insert(session.clone());
                    let greeting = json!({
                        "protocolVersion": "2025-03-26", "capabilities": { "tools": {} },
                        "serverInfo": { "name": "remote", "version": "1" }, "instructions": bearer,
                    });
                    let session = [("mcp-session-id", session)];
                    return Some((session, reply("result", greeting)).into_response());
                }
                (_, "ping") => json!({}),
                (_, "tools/list") => self.page(body["params"]["cursor"].as_str()),
                (_, "tools/call") => {
                    json!({ "content": [{ "type": "text", "text": body["params"]["name"] }] })
                }
                _ => return Some(error(-32601, "Method not found").into_response()),
            };
        if self.is_stateless {
            result["resultType"] = "complete".into();
        }
        Some(reply("result", result).into_response())
    }

    fn page(&self, cursor: Option<&str>) -> Value {
        let start: usize = cursor.map_or(0, |cursor| cursor.parse().unwrap());
        let end = self.page_size.map_or(usize::MAX, |size| start + size).min(self.tools.len());
        let next = (end < self.tools.len()).then(|| end.to_string());
        json!({ "tools": self.tools[start..end], "nextCursor": next, "ttlMs": self.ttl_ms })
    }
}
