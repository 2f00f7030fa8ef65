//! A web application with an agent inside it: a chat in which you play tic-tac-toe. See README.md.
//!
//! ```sh
//! OPENROUTER_API_KEY=... cargo run --example board-chat
//! ```

mod activity;
mod board;
mod player;
mod routes;
mod settings;
mod store;
mod stream;
mod turn;

use std::{pin::pin, process::ExitCode};

use futures::future::select;
use outlast::{
    Embedded, Engine, Error, Restate, Result,
    http::{Access, Listener},
    live::Live,
    session::Session,
    shutdown_signal,
    trace::TraceFile,
};

use self::{
    player::Player,
    routes::Web,
    settings::{Durability, Settings},
    store::Store,
};

/// The model's side of each chat. A chat's id is its key.
const CHAT: Session = Session::new("Chat", "ChatSession");

fn main() -> ExitCode {
    match Settings::load().and_then(serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn serve(settings: Settings) -> Result<()> {
    let access = Access::new(settings.address, None).map_err(|_| {
        Error::bad_request("AGENT_SERVICE_ADDR must be on loopback, since the chat has no login")
    })?;
    let listener = Listener::bind("AGENT_SERVICE_ADDR", settings.address)?;
    let url = format!("http://{}", listener.address());

    // Each engine has its own histories, so each has its own tables to go with them.
    let (engine, live, tables): (Engine, _, _) = match settings.durability {
        Durability::Local => (Embedded::new(&settings.data).into(), Live::new(), "chats.db"),
        Durability::Restate => {
            let restate = Restate::new(settings.restate_ingress)
                .endpoint(settings.restate_endpoint)
                .credentials_from_env();
            let restate = settings.restate_admin.into_iter().fold(restate, Restate::register_with);
            (restate.into(), Live::on_replica(&url, None)?, "chats-on-restate.db")
        }
    };
    let store = Store::open(&settings.data, tables)?;
    let player = Player::new(&settings.choice, &store, &live, TraceFile::open(settings.trace)?)?;

    let signal = shutdown_signal()?;
    let running = turn::handlers(CHAT.kept_by(player), store.clone()).start(engine).await?;
    let watching = live.watch(CHAT, running.client());
    let web = Web { store, watching, default_choice: settings.choice };
    let server = listener.serve(routes::all(web, access));
    eprintln!("Play at {url}");

    signal.await;
    eprintln!("Stopping once open requests have finished. Press Ctrl-C again not to wait.");
    select(pin!(server.drain()), pin!(shutdown_signal()?)).await;
    running.shutdown().await;
    Ok(())
}
