//! The routes of the listener that people use: the web UI, and `/api`.

use axum::{
    Json, Router,
    body::{Bytes, to_bytes},
    extract::{Path, Query, State},
    http::{
        HeaderMap,
        header::{ALLOW, CONTENT_TYPE},
    },
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use outlast::{Client, Error, Result, http::Access, model::providers, variable};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    AGENT, demo, forward,
    metrics::Metrics,
    triggers::{FIRE, Occurrence},
    web,
    workshop::Workshop,
};

pub(crate) fn router(
    workshop: &Workshop,
    client: Client,
    access: Access,
    has_token: bool,
) -> Router {
    let (watching, models) = (workshop.live.watch(AGENT, client.clone()), &workshop.models);
    let about = about(models.default_name());
    let open = web::routes().route("/api/health", get(async || Json(json!({ "status": "ok" }))));
    let routes = Router::new()
        .route("/api/service", get(async || Json(with_load(about))))
        .route("/api/triggers/{source}", post(webhook))
        .route("/api/ag-ui", outlast::ag_ui::endpoint(&watching))
        .fallback(async || Error::new(404, "not found"))
        .with_state(client.clone())
        .merge(forward::routes(client))
        .merge(models.metrics.clone().map(Metrics::router).unwrap_or_default())
        .merge(watching.routes());
    let [routes, open] = [routes, open].map(|it| it.layer(map_response(with_errors_as_json)));
    // Load balancers have no token, and nor has the page that asks for it.
    if has_token { access.guard(routes).merge(open) } else { access.guard(routes.merge(open)) }
}

/// Axum's own refusals, as of a wrong method or a body that is too large, are plain text or empty.
async fn with_errors_as_json(response: Response) -> Response {
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (head, body) = response.into_parts();
    let words = to_bytes(body, 4 << 10).await.unwrap_or_default();
    let why = match &*String::from_utf8_lossy(&words) {
        "" => head.status.canonical_reason().unwrap_or_default().to_lowercase(),
        words => words.to_owned(),
    };
    let allowed = head.headers.get(ALLOW).map(|methods| [(ALLOW, methods.clone())]);
    (allowed, Error::new(head.status.as_u16(), why)).into_response()
}

/// When this process started, its model, and the others that are known to be at hand.
fn about(model: &str) -> Value {
    let keyed = providers().iter().filter(|provider| variable(provider.key_variable).is_some());
    let named = keyed.filter_map(|it| Some(format!("{}:{}", it.name, it.default_model?)));
    let others = named.chain([demo::NAME.into()]).filter(|name| name != model);
    let started_at = jiff::Timestamp::now().as_millisecond();
    json!({ "startedAt": started_at, "model": model, "otherModels": Vec::from_iter(others) })
}

/// A leak of tasks cannot be seen from outside the process.
fn with_load(mut about: Value) -> Value {
    about["asyncTasks"] = tokio::runtime::Handle::current().metrics().num_alive_tasks().into();
    about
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
