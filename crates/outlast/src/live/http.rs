//! The stream as server-sent events: serving it, and reading it.

use std::time::Duration;

use axum::{
    Router,
    extract::{Path, Query, State},
    http::HeaderMap,
    response::{IntoResponse, Sse, sse},
    routing::get,
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use outlast_engine::{Error, Result, http};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::{Cursor, Event, Events, Watching};
use crate::session::patiently;

/// The server writes a comment every 15 seconds.
const SILENCE: Duration = Duration::from_secs(45);
const MAX_ERROR_BYTES: usize = 64 << 10;

impl Watching {
    /// `GET /api/agent/{id}/events?cursor=`, whose event ids are cursors, and the route beside it
    /// from which other replicas read drafts. Put them behind an [`Access`](http::Access).
    pub fn routes(&self) -> Router {
        let routes = Router::new()
            .route("/api/agent/{id}/events", get(events))
            .route("/api/agent/{id}/drafts", get(drafts));
        routes.with_state(self.clone())
    }
}

#[derive(Deserialize)]
struct Resume {
    cursor: Option<String>,
}

async fn events(
    State(watching): State<Watching>,
    Path(agent): Path<String>,
    Query(Resume { cursor }): Query<Resume>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    // A browser that reconnects sends its first URL again, and the newer cursor in this header.
    let cursor =
        headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?")).or(cursor.as_deref());
    let events = watching.events(&agent, cursor.unwrap_or("").parse()?).map(|next| match next {
        Ok((event @ (Event::Ready | Event::Changed { .. }), _)) => {
            sse::Event::default().json_data(event)
        }
        Ok((event, cursor)) => sse::Event::default().id(cursor.to_string()).json_data(event),
        Err(error) => {
            sse::Event::default().json_data(json!({ "type": "error", "message": error.message() }))
        }
    });
    Ok(Sse::new(events).keep_alive(sse::KeepAlive::default()))
}

/// This process's draft, and then what is added to it or takes its place.
async fn drafts(State(watching): State<Watching>, Path(agent): Path<String>) -> impl IntoResponse {
    let held = watching.live.drafts.hold(watching.key(&agent));
    let mut changes = held.slot.subscribe();
    changes.mark_changed();
    let updates =
        stream::unfold((held, changes, (0, 0)), async |(held, mut changes, (id, bytes))| {
            loop {
                changes.changed().await.ok()?;
                let draft = changes.borrow_and_update().as_ref().and_then(|draft| {
                    Some((
                        draft.rest(if draft.id == id { bytes } else { 0 })?,
                        (draft.id, draft.len()),
                    ))
                });
                if let Some((update, sent)) = draft {
                    return Some((sse::Event::default().json_data(update), (held, changes, sent)));
                }
            }
        });
    Sse::new(updates).keep_alive(sse::KeepAlive::default())
}

/// The data and the id of each event at a route under `/api/agent`.
pub(super) async fn open(
    base: &Url,
    token: Option<&str>,
    route: [&str; 2],
    cursor: &str,
) -> Result<impl Stream<Item = Result<(String, Option<String>)>> + Send + use<>> {
    let mut request =
        http::client(base)?.get(http::route(base, ["api", "agent"].into_iter().chain(route)));
    request = token
        .into_iter()
        .fold(request.query(&[("cursor", cursor)]), |request, token| request.bearer_auth(token));
    let unreachable =
        |error: reqwest::Error| Error::new(503, Error::from(error.without_url()).message());
    let response = request.send().await.map_err(unreachable)?;
    if let status @ 300.. = response.status().as_u16() {
        let body = http::body(response, MAX_ERROR_BYTES).await.ok().flatten();
        return Err(serde_json::from_slice(&body.unwrap_or_default())
            .unwrap_or_else(|_| Error::new(status, format!("the server answered {status}"))));
    }
    let bytes = stream::try_unfold(response, async |mut response| {
        #[expect(clippy::disallowed_methods, reason = "this is no handler")]
        let chunk = tokio::time::timeout(SILENCE, response.chunk())
            .await?
            .map_err(std::io::Error::other)?;
        Ok::<_, std::io::Error>(chunk.map(|chunk| (chunk, response)))
    });
    let events = sse_stream::SseStream::from_bytes_stream(bytes)
        .map_err(|error| Error::new(503, error.to_string()));
    Ok(events.try_filter_map(async |event| Ok(event.data.map(|data| (data, event.id)))))
}

/// An agent's stream, from a server that has the [routes](Watching::routes) at `url`.
///
/// It reconnects from its cursor for up to a minute, and [`Event::Ready`] comes again each time.
pub fn connect(url: &str, token: Option<&str>, agent: &str, cursor: Cursor) -> Result<Events> {
    let place = (http::base_url(url)?, token.map(str::to_owned), agent.to_owned());
    let events =
        stream::try_unfold((place, cursor, None), async |(place, mut cursor, mut connection)| {
            loop {
                let (base, token, agent) = &place;
                let mut events = match connection.take() {
                    Some(events) => events,
                    None => {
                        let from = cursor.to_string();
                        patiently(|| open(base, token.as_deref(), [agent, "events"], &from))
                            .await?
                            .boxed()
                    }
                };
                let Some(Ok((data, id))) = events.next().await else {
                    #[expect(clippy::disallowed_methods, reason = "this is no handler")]
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                cursor = id.map_or(Ok(cursor), |id| id.parse())?;
                connection = Some(events);
                // An error is followed by the end of the connection, and a newer server may have more kinds.
                if let Ok(event) = serde_json::from_str::<Event>(&data) {
                    return Ok(Some(((event, cursor.clone()), (place, cursor, connection))));
                }
            }
        });
    Ok(events.boxed())
}
