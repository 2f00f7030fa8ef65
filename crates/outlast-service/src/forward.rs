//! The handlers that the web UI calls, offered on its own origin.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Query, State},
    http::{HeaderMap, header},
    response::IntoResponse,
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use outlast::{Client, Error, MAX_PAYLOAD_BYTES, Result, Target};
use serde_json::{Value, value::RawValue};

use crate::{
    agent::files::{InSandbox, READ_FILE},
    inbox::Item,
    tasks::gate,
};

/// Those of one agent, by object. Nothing else on the engine can be reached from here.
const OF_AN_AGENT: [(&str, &[&str]); 2] = [
    ("AgentSession", &["history", "lastSequence"]),
    (
        "Agent",
        &[
            "approvals",
            "ask",
            "cancelSchedule",
            "createSchedule",
            "deleteMemory",
            "fork",
            "interrupt",
            "listFiles",
            "metadata",
            "profile",
            "queue",
            "readMemories",
            "resolveApproval",
            "resumeSchedules",
            "schedules",
            "status",
            "steer",
            "toolCatalog",
            "updateProfile",
            "withdraw",
        ],
    ),
];
const OF_ALL_AGENTS: [&str; 3] = ["approvals", "list", "resolveApproval"];

pub(crate) fn routes(client: Client) -> Router {
    Router::new()
        .route("/api/agent/{id}/{handler}", post(to_agent))
        .route("/api/agents/{handler}", post(to_index))
        .route("/api/tasks/approvals", post(approvals_of_tasks))
        .route("/api/agent/{id}/file", get(download))
        .layer(DefaultBodyLimit::max(MAX_PAYLOAD_BYTES))
        .with_state(client)
}

async fn to_agent(
    State(client): State<Client>,
    Path((id, handler)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>> {
    let offered = OF_AN_AGENT.iter().find(|(_, handlers)| handlers.contains(&handler.as_str()));
    let (object, _) = offered.ok_or_else(not_offered)?;
    call(&client, Target::named(*object, Some(id), handler), &headers, &body).await
}

async fn to_index(
    State(client): State<Client>,
    Path(handler): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>> {
    if !OF_ALL_AGENTS.contains(&handler.as_str()) {
        return Err(not_offered());
    }
    call(&client, Target::named("Agents", None, handler), &headers, &body).await
}

async fn approvals_of_tasks(State(client): State<Client>) -> Result<Json<Vec<Item>>> {
    client.call(gate::WAITING, &()).await.map(Json)
}

fn not_offered() -> Error {
    Error::new(404, "that handler is not offered here; call it on the ingress")
}

async fn call(
    client: &Client,
    target: Target<Box<RawValue>, Value>,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Json<Value>> {
    let input = serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| Error::bad_request(format!("the body is not JSON: {error}")))?;
    let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
    client.call(key.into_iter().fold(target, Target::idempotency_key), &input).await.map(Json)
}

/// Always as a download: a file that a model wrote must never be a page of this origin.
async fn download(
    State(client): State<Client>,
    Path(id): Path<String>,
    Query(file): Query<InSandbox>,
) -> Result<impl IntoResponse> {
    let content = BASE64_STANDARD.decode(client.call(READ_FILE.key(id), &file).await?)?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, content))
}
