//! The routes under `/api`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State},
    http::HeaderMap,
    response::IntoResponse,
    routing::{get, post},
};
use outlast::{Client, Error, Result, http::Access, live::Watching};
use serde::Deserialize;
use serde_json::json;

use crate::{
    metrics::Metrics,
    triggers::{FIRE, Occurrence},
};

pub(crate) fn router(
    watching: &Watching,
    access: Access,
    has_token: bool,
    metrics: Option<Arc<Metrics>>,
) -> Router {
    let health = Router::new().route("/api/health", get(async || Json(json!({ "status": "ok" }))));
    let routes = Router::new()
        .route("/", get(async || "Outlast is running. Talk to it with: outlast ask \"Hello\"\n"))
        .route("/api/triggers/{source}", post(webhook))
        .fallback(async || Error::new(404, "not found"))
        .with_state(watching.client().clone())
        .merge(watching.routes())
        .merge(metrics.map(Metrics::router).unwrap_or_default());
    // Load balancers have no token.
    if has_token { access.guard(routes).merge(health) } else { access.guard(routes.merge(health)) }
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
