//! The routes under `/api`.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State},
    http::HeaderMap,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
    routing::{get, post},
};
use futures::StreamExt;
use outlast::{Client, Error, Result, http::Access};
use serde::Deserialize;
use serde_json::json;

use crate::{
    AGENT,
    triggers::{FIRE, Occurrence},
};

pub(crate) fn router(client: Client, access: Access, has_token: bool) -> Router {
    let health = Router::new().route("/api/health", get(async || Json(json!({ "status": "ok" }))));
    let routes = Router::new()
        .route("/", get(async || "Outlast is running. Talk to it with: outlast ask \"Hello\"\n"))
        .route("/api/agent/{id}/events", get(events))
        .route("/api/triggers/{source}", post(webhook))
        .fallback(async || Error::new(404, "not found"))
        .with_state(client);
    // Load balancers have no token.
    if has_token { access.guard(routes).merge(health) } else { access.guard(routes.merge(health)) }
}

#[derive(Deserialize)]
struct Resume {
    cursor: Option<String>,
}

/// An agent's history entries after the cursor, and then each new one as it comes.
async fn events(
    State(client): State<Client>,
    Path(agent): Path<String>,
    Query(Resume { cursor }): Query<Resume>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    // A browser that reconnects sends its first URL again, and the newer cursor in this header.
    let cursor =
        headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?")).or(cursor.as_deref());
    let after = cursor.filter(|cursor| !cursor.is_empty()).map_or(Ok(0), str::parse::<u64>);
    let after = after.map_err(|_| Error::bad_request("the cursor is not the id of an event"))?;

    let events = AGENT.follow(&client, &agent, after.saturating_add(1)).map(|next| match next {
        Ok(next) => Event::default()
            .id(next.sequence.to_string())
            .json_data(json!({ "type": "entry", "sequence": next.sequence, "entry": next.entry })),
        Err(error) => {
            Event::default().json_data(json!({ "type": "error", "message": error.message() }))
        }
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

#[derive(Deserialize)]
struct Webhook {
    id: Option<String>,
    event: Option<String>,
}

/// Takes a webhook as its sender writes it: the body is the payload.
async fn webhook(
    State(client): State<Client>,
    Path(source): Path<String>,
    Query(Webhook { id, event }): Query<Webhook>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse> {
    let first_of = |names: &[&str]| {
        names.iter().find_map(|name| Some(headers.get(*name)?.to_str().ok()?.to_owned()))
    };
    let occurrence = Occurrence {
        id: id.or(first_of(&["idempotency-key", "webhook-id", "x-github-delivery"])),
        event_type: event.or(first_of(&["x-github-event"])),
        payload: serde_json::from_slice(&body)
            .map_err(|error| Error::bad_request(format!("the body is not JSON: {error}")))?,
    };
    Ok(Json(json!({ "agents": client.call(FIRE.key(source), &occurrence).await? })))
}
