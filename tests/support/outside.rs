//! The world outside: a model, Open-Meteo and a mail server, which say only what the test tells them to.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Query},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{MethodRouter, any, get},
};
use outlast::http::{Listener, Server};
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, oneshot};

pub struct Outside {
    pub url: String,
    pub model: Queue,
    pub weather: Queue,
    pub mail: Queue,
    _server: Server,
}

impl Outside {
    /// What points the service here.
    pub fn variables(&self) -> [(&str, String); 4] {
        [
            ("AGENT_MODEL", "openai-compatible:scripted".into()),
            ("OPENAI_COMPATIBLE_BASE_URL", format!("{}/v1", self.url)),
            ("OPEN_METEO_BASE_URL", self.url.clone()),
            ("MAIL_URL", format!("{}/mail", self.url)),
        ]
    }
    pub fn start() -> Self {
        let [(model, to_model), (weather, to_weather), (mail, to_mail)] =
            [(); 3].map(|()| Queue::new());
        let forecast =
            async || Json(json!({ "current": { "temperature_2m": 21.5, "weather_code": 3 } }));
        let routes = Router::new()
            .route("/v1/chat/completions", to_model)
            .route("/v1/search", to_weather)
            .route("/v1/forecast", get(forecast))
            .route("/mail", to_mail)
            .layer(DefaultBodyLimit::disable());
        let server = Listener::bind("port", super::free_address()).unwrap().serve(routes);
        Self { url: format!("http://{}", server.address()), model, weather, mail, _server: server }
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
        let hold = async move |Query(query), headers, body: Bytes| {
            let (respond, response) = oneshot::channel();
            count.fetch_add(1, SeqCst);
            let _ = arrived.send(Request {
                query,
                headers,
                body: serde_json::from_slice(&body).unwrap_or_default(),
                respond,
            });
            response.await.unwrap_or_else(|_| StatusCode::GONE.into_response())
        };
        (queue, any(hold))
    }

    pub async fn next(&self) -> Request {
        let request = self.requests.lock().await.recv().await.unwrap();
        request.assert_valid_conversation();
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
                has_text || message["tool_calls"].is_array(),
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
