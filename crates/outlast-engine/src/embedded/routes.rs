//! Restate's ingress routes, so that a client cannot tell the engines apart.

use std::{borrow::Cow, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Query, State, rejection::BytesRejection},
    http::{HeaderMap, Method, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use jiff::{Span, SpanRelativeTo, Timestamp};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::json;

use super::store::Store;
use crate::{
    Error, MAX_PAYLOAD_BYTES, Result,
    client::{Answer, Control, Ingress, Lookup},
    handler::{Address, ServiceKind},
    journal::Request,
    payload, side_store,
};

const JSON: &str = "application/json";
const ID_HEADER: &str = "x-restate-id";

pub(super) fn router(store: Store) -> Router {
    // Whether a segment is a key depends on the service, so a route table cannot say.
    Router::new()
        .fallback(respond)
        .layer(DefaultBodyLimit::max(MAX_PAYLOAD_BYTES))
        .with_state(store)
}

struct Incoming {
    method: Method,
    options: Options,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Deserialize)]
struct Options {
    delay: Option<String>,
    limit: Option<u32>,
}

async fn respond(
    State(store): State<Store>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let respond = async {
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => payload::too_large(),
            status => Error::new(status.as_u16(), rejection.body_text()),
        })?;
        let Query(options) =
            Query::try_from_uri(&uri).map_err(|error| Error::bad_request(error.body_text()))?;
        let segments = uri.path().split_terminator('/').skip(1);
        let segments = segments.map(|segment| percent_decode_str(segment).decode_utf8());
        let segments: Vec<Cow<'_, str>> = segments
            .collect::<Result<_, _>>()
            .map_err(|_| Error::bad_request("the path is not UTF-8"))?;
        let path = Vec::from_iter(segments.iter().map(|segment| &**segment));
        route(&store, &path, Incoming { method, options, headers, body }).await
    };
    respond.await.unwrap_or_else(|error| failure("ingress", &error))
}

async fn route(store: &Store, path: &[&str], incoming: Incoming) -> Result<Response> {
    match path {
        [] | ["restate"] => Err(bad_path("/Service/handler or /Object/key/handler")),
        ["restate", "health", ..] => {
            incoming.allow(&[Method::GET])?;
            let services = store.services.0.keys().filter(|&&name| name != side_store::SERVICE);
            Ok(Json(json!({ "services": Vec::from_iter(services) })).into_response())
        }
        ["restate", "awakeables" | "a", rest @ ..] => {
            complete_awakeable(store, rest, incoming).await
        }
        ["restate", kind @ ("invocation" | "workflow"), rest @ ..] => {
            look_up(store, kind, rest, incoming).await
        }
        ["restate", action @ ("attach" | "output"), id] => {
            look_up(store, "invocation", &[id, action], incoming).await
        }
        ["restate", "call", service, rest @ ..] => invoke(store, service, rest, incoming).await,
        ["restate", "send", service, rest @ ..] => {
            invoke(store, service, &[rest, &["send"]].concat(), incoming).await
        }
        ["restate", "admin", rest @ ..] => administer(store, rest, incoming).await,
        ["restate", ..] => Err(not_found()),
        [service, rest @ ..] => invoke(store, service, rest, incoming).await,
    }
}

async fn invoke(
    store: &Store,
    service: &str,
    rest: &[&str],
    incoming: Incoming,
) -> Result<Response> {
    let (address, send) = match address(store, service, rest)? {
        Some((address, [])) => (address, false),
        Some((address, ["send"])) => (address, true),
        _ => return Err(bad_path("/Service/handler or /Object/key/handler, and perhaps /send")),
    };
    store.services.handler(service, &address.handler)?;
    incoming.allow(&[Method::POST, Method::GET])?;
    let mime = incoming.header(CONTENT_TYPE.as_str())?.and_then(|kind| kind.split(';').next());
    if !mime.map_or(incoming.body.is_empty(), |mime| mime.trim() == JSON) {
        return Err(Error::bad_request(format!("send the body with `content-type: {JSON}`")));
    }
    // Restate takes an empty key for a real one, and so drops every later call that has it.
    let idempotency_key =
        incoming.header("idempotency-key")?.filter(|key| !key.is_empty()).map(str::to_owned);
    let request = Request { address, idempotency_key, input: incoming.body };

    match (send, incoming.options.delay.as_deref().map(parse_delay).transpose()?) {
        (false, None) => Ok(store.call(request).await?.into_response()),
        (false, Some(_)) => Err(Error::bad_request("only /send takes a delay")),
        (true, delay) => {
            let sent = store.send(request, delay.unwrap_or_default()).await?;
            let mut body = json!(sent);
            if let Some(time) = delay.and_then(|delay| Timestamp::now().checked_add(delay).ok()) {
                body["executionTime"] = time.to_string().into();
            }
            Ok((StatusCode::ACCEPTED, [(ID_HEADER, sent.invocation_id.to_string())], Json(body))
                .into_response())
        }
    }
}

/// The handler that `rest` begins with, and the segments after it.
fn address<'a>(
    store: &Store,
    service: &str,
    rest: &'a [&'a str],
) -> Result<Option<(Address, &'a [&'a str])>> {
    let (key, handler, rest) = match (store.services.service(service)?.kind, rest) {
        (ServiceKind::Service, [handler, rest @ ..]) => (None, handler, rest),
        (ServiceKind::Object | ServiceKind::Workflow, [key, handler, rest @ ..]) => {
            (Some(key.to_string()), handler, rest)
        }
        _ => return Ok(None),
    };
    Ok(Some((
        Address { service: service.to_owned().into(), key, handler: handler.to_string().into() },
        rest,
    )))
}

/// Takes `90s`, `1h 30m` or ISO 8601's `PT90S`.
fn parse_delay(text: &str) -> Result<Duration> {
    let delay =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    delay
        .and_then(Duration::try_from)
        .map_err(|error| Error::bad_request(format!("bad delay: {error}")))
}

async fn look_up(store: &Store, kind: &str, rest: &[&str], incoming: Incoming) -> Result<Response> {
    let wrong = || {
        bad_path(
            "an invocation id, a handler and idempotency key, or a workflow and key, and then /attach or /output",
        )
    };
    let [name @ .., action] = rest else { return Err(wrong()) };
    let lookup = match (kind, name) {
        ("invocation", [id]) => Lookup::Id(id.to_string().into()),
        ("invocation", [service, rest @ ..]) => match address(store, service, rest)? {
            Some((address, [key])) => {
                Lookup::Idempotent { address, idempotency_key: key.to_string() }
            }
            _ => return Err(wrong()),
        },
        ("workflow", [name, key]) => {
            Lookup::Workflow { name: name.to_string(), key: key.to_string() }
        }
        _ => return Err(wrong()),
    };
    incoming.allow(&[Method::GET])?;
    let answer = match *action {
        "attach" => store.attach(lookup).await?,
        "output" => store
            .output(lookup)
            .await?
            .ok_or_else(|| Error::new(470, "the invocation has not finished"))?,
        _ => return Err(not_found()),
    };
    Ok(answer.into_response())
}

async fn complete_awakeable(store: &Store, rest: &[&str], incoming: Incoming) -> Result<Response> {
    let (id, outcome) = match rest {
        [id, "resolve"] => (id, Ok(incoming.body.clone())),
        [id, "reject"] => (id, Err(Error::internal(String::from_utf8_lossy(&incoming.body)))),
        [_, _] => return Err(not_found()),
        _ => return Err(bad_path("/restate/awakeables/id/resolve or /reject")),
    };
    incoming.allow(&[Method::POST])?;
    store.complete_awakeable(id, outcome).await?;
    Ok(StatusCode::ACCEPTED.into_response())
}

/// Our own routes, for what Restate does on its admin port.
async fn administer(store: &Store, rest: &[&str], incoming: Incoming) -> Result<Response> {
    let control = |action: &str| {
        [Control::Cancel, Control::Kill, Control::Resume].into_iter().find(|c| c.as_str() == action)
    };
    match rest {
        ["handlers"] => {
            incoming.allow(&[Method::GET])?;
            Ok(Json(store.handlers().await?).into_response())
        }
        ["invocations"] => {
            incoming.allow(&[Method::GET])?;
            let rows = store.invocations(incoming.options.limit.unwrap_or(100)).await?;
            Ok(Json(rows).into_response())
        }
        ["invocations", id, action] if let Some(control) = control(action) => {
            incoming.allow(&[Method::PATCH])?;
            store.control(&id.to_string().into(), control).await?;
            Ok(StatusCode::OK.into_response())
        }
        _ => Err(bad_path(
            "/restate/admin/invocations, and then nothing or an id and /cancel, /kill or /resume",
        )),
    }
}

/// `source` tells a handler's own failure from the engine's, which a client may retry.
fn failure(source: &str, error: &Error) -> Response {
    let body = json!({ "code": error.code(), "message": error.message(), "source": source });
    (error.status(), [("x-restate-error-source", source)], Json(body)).into_response()
}

fn not_found() -> Error {
    Error::new(404, "not found")
}

fn bad_path(expected: &str) -> Error {
    Error::bad_request(format!("bad path: expected {expected}"))
}

impl Incoming {
    fn allow(&self, methods: &[Method]) -> Result<()> {
        match methods.contains(&self.method) {
            true => Ok(()),
            false => Err(Error::new(405, format!("method not allowed; use {}", methods[0]))),
        }
    }

    fn header(&self, name: &str) -> Result<Option<&str>> {
        let value = self.headers.get(name).map(|value| value.to_str()).transpose();
        value.map_err(|_| Error::bad_request(format!("the header {name} is not ASCII")))
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let id = self.id.map(|id| [(ID_HEADER, id.to_string())]);
        match self.outcome {
            Ok(json) if json.is_empty() => (id, ()).into_response(),
            Ok(json) => (id, [(CONTENT_TYPE, JSON)], json).into_response(),
            Err(error) => (id, failure("invocation", &error)).into_response(),
        }
    }
}
