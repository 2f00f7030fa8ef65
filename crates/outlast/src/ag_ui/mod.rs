//! [AG-UI](https://docs.ag-ui.com), as a view of the [live stream](crate::live).
//!
//! A thread is an agent of a session. A run follows one turn until it ends, or until it waits for
//! the client: for an approval, or for a tool that the client runs. Closing a run stops no turn.
//!
//! ```no_run
//! use outlast::{Agent, App, Embedded, ag_ui, live::Live, session::Session};
//!
//! const CHAT: Session = Session::new("Chat", "ChatSession");
//!
//! # async fn example() -> outlast::Result<()> {
//! let live = Live::new();
//! let agent = Agent::builder("ollama:qwen3").live(&live).build()?;
//! let running = CHAT.bind(App::new(()), agent).start(Embedded::new("data")).await?;
//!
//! let endpoint = ag_ui::endpoint(&live.watch(CHAT, running.client()));
//! let routes: axum::Router = axum::Router::new().route("/api/ag-ui", endpoint);
//! # Ok(())
//! # }
//! ```

#![expect(clippy::disallowed_methods, reason = "this is no handler")]

mod events;
mod input;
mod messages;
mod run;
mod thread;
mod transcript;

use axum::{
    body::{Body, to_bytes},
    http::header::CACHE_CONTROL,
    response::{IntoResponse, Sse, sse},
    routing::{MethodRouter, post},
};
use futures::{StreamExt, stream};
use outlast_engine::{Error, Result};
use tokio::sync::mpsc;

use self::{input::Input, thread::Thread};
use crate::live::Watching;

/// A client sends all its messages every time, with their attachments.
const MAX_BODY_BYTES: usize = 32 << 20;

/// Takes a `RunAgentInput` by `POST`, and answers with server-sent events.
///
/// Whoever can reach it can talk to any agent of the session, so put it behind an
/// [`Access`](crate::http::Access) or a check of your own.
pub fn endpoint<S: Clone + Send + Sync + 'static>(watching: &Watching) -> MethodRouter<S> {
    let watching = watching.clone();
    post(move |body| respond(watching.clone(), body))
}

async fn respond(watching: Watching, body: Body) -> Result<impl IntoResponse> {
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| {
        Error::new(413, format!("the body was cut off, or is over {} MiB", MAX_BODY_BYTES >> 20))
    })?;
    let input = Input::parse(&body)?;
    let (out, mut events) = mpsc::channel(16);
    // A task of its own, so that a client that leaves does not leave its request half done.
    tokio::spawn(run::run(Thread::new(watching, &input.thread_id), input, out));
    let events = stream::poll_fn(move |cx| events.poll_recv(cx))
        .map(|event| sse::Event::default().json_data(event));
    let events = Sse::new(events).keep_alive(sse::KeepAlive::default());
    Ok(([(CACHE_CONTROL, "private, no-store")], events))
}
