//! The page, and the routes that it calls.

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{Path, Query, State},
    http::StatusCode,
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, get, on, post},
};
use outlast::{
    Error, Result,
    http::Access,
    live::Watching,
    session::{Fork, idempotency_key as random_id, text},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    CHAT,
    board::Board,
    player::Choice,
    store::{Db, Store},
    stream::{self, Cursor},
    turn::{CANCEL, Cancel, Message, POST},
};

const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Web {
    pub store: Store,
    pub watching: Watching,
    pub default_choice: Choice,
}

pub fn all(web: Web, access: Access) -> Router {
    let of_a_chat = Router::new()
        .route("/model", post(choose))
        .route("/messages", query(MethodFilter::GET, |db, chat| db.rows(chat)).post(post_message))
        .route("/board", query(MethodFilter::GET, |db, chat| Ok(db.board(chat)?.snapshot())))
        .route("/turns/{turn}", get(reattach))
        .route("/turns/{turn}/cancel", post(cancel))
        .route("/branch-points", query(MethodFilter::GET, |db, chat| db.pins(chat)))
        .route("/branch-points", query(MethodFilter::POST, |db, chat| db.pin(chat)))
        .route("/forks", post(fork));
    let routes = Router::new()
        .route("/", file("text/html", include_str!("web/index.html")))
        .route("/style.css", file("text/css", include_str!("web/style.css")))
        .route("/main.js", file("text/javascript", include_str!("web/main.js")))
        .route("/api.js", file("text/javascript", include_str!("web/api.js")))
        .route("/views.js", file("text/javascript", include_str!("web/views.js")))
        .route("/api/settings", get(settings))
        .route("/api/chats", get(list_chats).post(create_chat))
        .nest("/api/chats/{chat}", of_a_chat)
        .with_state(web.clone())
        // From these, another process on Restate relays what this one's model is writing.
        .merge(web.watching.routes());
    access.guard(routes).layer(map_response(errors_as_json))
}

async fn settings(State(Web { default_choice, .. }): State<Web>) -> Json<Value> {
    Json(json!({
        "default_model": default_choice.model,
        "default_model_variant": default_choice.model_variant,
        "model_variants": ["low", "medium", "high"],
    }))
}

#[derive(Default, Deserialize)]
struct Wanted {
    model: Option<String>,
    model_variant: Option<String>,
}

impl Wanted {
    /// A variant counts only beside a model.
    fn choice(&self) -> Result<Option<Choice>> {
        let model = self.model.as_deref().filter(|model| !model.trim().is_empty());
        model.map(|model| Choice::new(model, self.model_variant.as_deref())).transpose()
    }
}

#[derive(Default, Deserialize)]
struct NewChat {
    title: Option<String>,
    #[serde(flatten)]
    wanted: Wanted,
}

async fn list_chats(State(web): State<Web>) -> Result<Json<Vec<Value>>> {
    web.store.run(|db| db.chats()).await.map(Json)
}

async fn create_chat(State(web): State<Web>, new: Option<Json<NewChat>>) -> Result<Json<Value>> {
    let Json(NewChat { title, wanted }) = new.unwrap_or_default();
    let choice = wanted.choice()?.unwrap_or(web.default_choice);
    web.store.run(move |db| db.create_chat(&random_id(), title.as_deref(), &choice)).await.map(Json)
}

async fn choose(
    State(web): State<Web>,
    Path(chat): Path<String>,
    Json(wanted): Json<Wanted>,
) -> Result<Json<Value>> {
    let choice = wanted.choice()?.ok_or_else(|| Error::bad_request("`model` is empty"))?;
    web.store.run(move |db| db.choose(&chat, &choice)).await.map(Json)
}

#[derive(Deserialize)]
struct Posted {
    text: String,
    board: Board,
    /// With one of its own, a client can safely send the request again.
    turn_id: Option<String>,
    #[serde(flatten)]
    wanted: Wanted,
}

async fn post_message(
    State(web): State<Web>,
    Path(chat): Path<String>,
    Json(Posted { text: said, board, turn_id, wanted }): Json<Posted>,
) -> Result<Response> {
    let (target, turn_id) = (POST.key(&chat), turn_id.unwrap_or_else(random_id));
    let stored = web.store.run(move |db| db.chat(&chat)).await?;
    board.check()?;
    let is_plain = turn_id.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    if !is_plain || !(1..=64).contains(&turn_id.len()) {
        return Err(Error::bad_request("`turn_id` must be 1 to 64 letters, digits, `-` or `_`"));
    }
    let (text, choice) = (text("text", &said, MAX_TEXT_BYTES)?, wanted.choice()?.unwrap_or(stored));
    let turn =
        web.watching.client().call(target, &Message { turn_id, text, board, choice }).await?;
    let from = Cursor::before(&turn);
    Ok(stream::respond(web, turn, from))
}

#[derive(Deserialize)]
struct Resume {
    cursor: Option<String>,
}

async fn reattach(
    State(web): State<Web>,
    Path((chat, turn)): Path<(String, String)>,
    Query(Resume { cursor }): Query<Resume>,
) -> Result<Response> {
    let turn = web.store.run(move |db| db.turn(&chat, &turn)).await?;
    let turn = turn.ok_or_else(|| Error::new(404, "there is no such turn"))?;
    let from = cursor.map_or(Ok(Cursor::before(&turn)), |text| Cursor::parse(&text, &turn))?;
    Ok(stream::respond(web, turn, from))
}

#[derive(Default, Deserialize)]
struct Why {
    request_id: Option<String>,
    reason: Option<String>,
}

async fn cancel(
    State(web): State<Web>,
    Path((chat, turn_id)): Path<(String, String)>,
    why: Option<Json<Why>>,
) -> Result<Json<Value>> {
    let Json(Why { request_id, reason }) = why.unwrap_or_default();
    let reason = reason.filter(|it| !it.trim().is_empty()).unwrap_or("Stop.".into());
    let request = Cancel { turn_id, request_id, reason };
    let outcome = web.watching.client().call(CANCEL.key(&chat), &request).await?;
    Ok(Json(json!({ "session_id": chat, "turn_id": request.turn_id, "outcome": outcome })))
}

#[derive(Deserialize)]
struct Pin {
    node_id: String,
}

/// The model's history is copied first, so a fork that is cut off halfway is never listed.
async fn fork(
    State(web): State<Web>,
    Path(chat): Path<String>,
    Json(Pin { node_id }): Json<Pin>,
) -> Result<Json<Value>> {
    let (turn, new) = (web.store.run(move |db| db.pinned(&chat, &node_id)).await?, random_id());
    let source = Fork::after(&turn.chat_id, turn.session_turn.clone());
    web.watching.client().call(CHAT.fork.key(&new), &source).await?;
    web.store.run(move |db| db.fork(&turn, &new)).await.map(Json)
}

/// A route that is one transaction on one chat.
fn query<T>(method: MethodFilter, work: fn(&Db, &str) -> Result<T>) -> MethodRouter<Web>
where
    T: Serialize + Send + 'static,
{
    on(method, move |State(web): State<Web>, Path(chat): Path<String>| async move {
        web.store.run(move |db| work(db, &chat)).await.map(Json)
    })
}

fn file(media_type: &str, content: &'static str) -> MethodRouter<Web> {
    // The page never makes HTML from text, and with this policy it cannot.
    let policy = "default-src 'self'; img-src data:; frame-ancestors 'none'; \
        require-trusted-types-for 'script'";
    let headers = [
        ("content-type", format!("{media_type}; charset=utf-8")),
        ("content-security-policy", policy.to_owned()),
    ];
    get((headers, content))
}

/// Gives the library's errors and axum's the one shape, `{"error": text}`.
async fn errors_as_json(response: Response) -> Response {
    let status = match response.status() {
        status if status.as_u16() < 400 => return response,
        StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
        status => status,
    };
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let text = match serde_json::from_slice::<Error>(&body) {
        Ok(error) => error.to_string(),
        Err(_) if body.is_empty() => status.to_string(),
        Err(_) => String::from_utf8_lossy(&body).into_owned(),
    };
    (status, Json(json!({ "error": text }))).into_response()
}
