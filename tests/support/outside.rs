//! The world outside: a model, Open-Meteo and a mail server, which say only what the test tells them to.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{ConnectInfo, DefaultBodyLimit, Query},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{MethodRouter, any, get},
    serve::ListenerExt,
};

use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

pub struct Outside {
    pub url: String,
    pub model: Queue,
    pub weather: Queue,
    pub mail: Queue,
    pub collector: Queue,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Outside {
    /// What points the service here.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let own = [
            ("AGENT_MODEL", "openai-compatible:scripted".into()),
            ("OPENAI_COMPATIBLE_BASE_URL", format!("{}/v1", self.url)),
            ("OPEN_METEO_BASE_URL", self.url.clone()),
            ("TAVILY_BASE_URL", format!("{}/tavily", self.url)),
            ("MAIL_URL", format!("{}/mail", self.url)),
        ];
        own.map(|(name, value)| (name.into(), value))
            .into_iter()
            .chain(super::wire::Wire::variables(&self.url))
    }
    pub fn start() -> Self {
        let [(model, to_model), (weather, to_weather), (mail, to_mail), (collector, to_collector)] =
            [(); 4].map(|()| Queue::new());
        let forecast =
            async || Json(json!({ "current": { "temperature_2m": 21.5, "weather_code": 3 } }));
        let routes = Router::new()
            .route("/{*any}", to_model)
            .route("/v1/traces", to_collector)
            .route("/v1/search", to_weather)
            .route("/v1/forecast", get(forecast))
            .route("/mail", to_mail)
            .layer(DefaultBodyLimit::disable());
        let (listener, address) = super::hold_a_port();
        listener.set_nonblocking(true).unwrap();
        let listener =
            TcpListener::from_std(listener).unwrap().tap_io(|it| it.set_nodelay(true).unwrap());
        let serve =
            axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>());
        let _server = AbortOnDropHandle::new(tokio::spawn(serve.into_future()));
        Self { url: format!("http://{address}"), model, weather, mail, collector, _server }
    }
}

/// The requests to one route, in the order they came.
pub struct Queue {
    requests: Mutex<mpsc::UnboundedReceiver<Request>>,
    count: Arc<AtomicUsize>,
}

impl Queue {
    fn new() -> (Self, MethodRouter) {
        let (arrived, requests) = mpsc::unbounded_channel();
        let count = Arc::new(AtomicUsize::new(0));
        let queue = Self { requests: Mutex::new(requests), count: count.clone() };
        let hold = async move |ConnectInfo(peer), uri: Uri, Query(query), headers, bytes: Bytes| {
            let (respond, response) = oneshot::channel();
            count.fetch_add(1, SeqCst);
            let _ = arrived.send(Request {
                query,
                headers,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
                bytes,
                peer,
                path: uri.path().to_owned(),
                respond,
            });
            response.await.unwrap_or_else(|_| StatusCode::GONE.into_response())
        };
        (queue, any(hold))
    }

    pub async fn next(&self) -> Request {
        let request = self.requests.lock().await.recv().await.unwrap();
        if request.path.ends_with("/chat/completions") {
            request.assert_valid_conversation();
        }
        request
    }

    /// How many have come, answered or not.
    pub fn count(&self) -> usize {
        self.count.load(SeqCst)
    }
}

pub struct Request {
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Value,
    pub bytes: Bytes,
    pub peer: SocketAddr,
    pub path: String,
    respond: oneshot::Sender<Response>,
}

impl Request {
    pub fn respond(self, response: impl IntoResponse) {
        let _ = self.respond.send(response.into_response());
    }

    pub fn refuse(self, status: u16, message: &str) {
        self.respond((
            StatusCode::from_u16(status).unwrap(),
            Json(json!({ "error": { "message": message } })),
        ));
    }

    /// Completes when the client has hung up.
    pub async fn abandoned(mut self) {
        self.respond.closed().await;
    }

    /// Answers a search for a city.
    pub fn find_city(self) {
        let place = json!({ "name": self.query["name"], "latitude": 1.5, "longitude": 2.5, "country": "Erewhon" });
        self.respond(Json(json!({ "results": [place] })));
    }

    /// Starts a response that the test writes piece by piece.
    pub fn stream(self) -> mpsc::UnboundedSender<Bytes> {
        let (pieces, mut written) = mpsc::unbounded_channel::<Bytes>();
        let body = futures::stream::poll_fn(move |cx| {
            written.poll_recv(cx).map(|piece| piece.map(Ok::<_, Infallible>))
        });
        self.respond(([("content-type", "text/event-stream")], Body::from_stream(body)));
        pieces
    }

    pub fn reply(self, delta: Value, finish: &str) {
        let usage =
            json!({ "choices": [], "usage": { "prompt_tokens": 10, "completion_tokens": 3 } });
        let chunks =
            [chunk(delta), json!({ "choices": [{ "delta": {}, "finish_reason": finish }] }), usage];
        let _ = self.stream().send((chunks.map(event).concat() + "data: [DONE]\n\n").into());
    }

    pub fn say(self, text: &str) {
        self.reply(json!({ "content": text }), "stop");
    }

    /// Calls tools, each given as its id, its name and its arguments.
    pub fn call(self, calls: &[(&str, &str, Value)]) {
        let calls = calls.iter().enumerate().map(|(index, (id, name, arguments))| {
            json!({ "index": index, "id": id, "function": { "name": name, "arguments": arguments.to_string() } })
        });
        self.reply(json!({ "tool_calls": Vec::from_iter(calls) }), "tool_calls");
    }

    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn last(&self) -> &str {
        self.messages().last().unwrap()["content"].as_str().unwrap()
    }

    pub fn result(&self, call_id: &str) -> &str {
        let result = self.messages().iter().find(|message| message["tool_call_id"] == call_id);
        result.unwrap_or_else(|| panic!("no result for {call_id} in {:#}", self.body))["content"]
            .as_str()
            .unwrap()
    }

    /// What real providers insist on.
    fn assert_valid_conversation(&self) {
        let (mut ids, mut unanswered) = (BTreeSet::new(), Vec::new());
        for message in self.messages() {
            let has_text = message["content"].as_str().is_some_and(|text| !text.trim().is_empty());
            assert!(
                has_text || message["content"].is_array() || message["tool_calls"].is_array(),
                "an empty message in {:#}",
                self.body
            );
            assert_eq!(
                unanswered.pop(),
                message["tool_call_id"].as_str(),
                "calls and results do not pair in {:#}",
                self.body
            );
            for call in message["tool_calls"].as_array().into_iter().flatten().rev() {
                let id = call["id"].as_str().unwrap();
                assert!(ids.insert(id), "the id {id} is used twice in {:#}", self.body);
                assert!(
                    serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap())
                        .unwrap()
                        .is_object()
                );
                unanswered.push(id);
            }
        }
        assert!(unanswered.is_empty(), "calls with no result in {:#}", self.body);
    }
}

pub fn chunk(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta }] })
}

pub fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

/// A reply that the model is in the middle of.
pub struct Writing(pub mpsc::UnboundedSender<Bytes>);

impl Writing {
    pub async fn next(outside: &Outside) -> Self {
        Self(outside.model.next().await.stream())
    }

    pub fn delta(&self, delta: Value) -> &Self {
        self.0.send(event(chunk(delta)).into()).unwrap();
        self
    }

    pub fn text(&self, text: &str) -> &Self {
        self.delta(json!({ "content": text }))
    }

    pub fn reasoning(&self, text: &str) -> &Self {
        self.delta(json!({ "reasoning": text }))
    }

    pub fn end(&self) {
        self.0.send("data: [DONE]\n\n".into()).unwrap();
    }
}
