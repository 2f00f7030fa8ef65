//! The ready agent service: what `outlast serve` runs.
//!
//! It is built on the public API of [`outlast`] alone, so your own program can do all that it does.

#![warn(missing_docs)]

pub mod agent;
mod api;
pub mod archive;
pub mod client;
mod demo;
pub mod doctor;
mod forward;
mod guardrails;
pub mod inbox;
pub mod index;
mod mcp;
mod metrics;
mod model;
mod sandbox;
mod settings;
mod stored;
pub mod tasks;
pub mod telegram;
mod timing;
mod tools;
pub mod triggers;
mod web;
mod workshop;

use std::{net::SocketAddr, sync::Arc};

use outlast::{
    App, Client, Embedded, Engine, Restate, Result, Running, Tool,
    http::{Listener, Server},
    sandbox::Sandboxes,
};

pub use self::{
    agent::AGENT, demo::NOTICE as DEMO_NOTICE, sandbox::SandboxSettings, settings::Settings,
};
use self::{
    telegram::{Bot, Reader, Telegram},
    workshop::Workshop,
};

/// The service, running.
#[must_use = "the service stops when this is dropped"]
pub struct Service {
    engine: Running,
    api: Server,
    telegram: Option<Reader>,
    workshop: Arc<Workshop>,
}

impl Service {
    /// Starts with the built-in tools and `own_tools`, and returns once messages can be taken.
    pub async fn start(settings: &Settings, own_tools: Vec<Tool>) -> Result<Self> {
        Self::start_beside(settings, own_tools, App::new(())).await
    }

    /// The same, with handlers of your own on the same engine.
    pub async fn start_beside<S>(
        settings: &Settings,
        own_tools: Vec<Tool>,
        own: App<S>,
    ) -> Result<Self> {
        let workshop = Arc::new(Workshop::new(settings, own_tools).await?);
        let token = settings::token();
        let access = settings.access()?;
        let bot = Bot::new(&settings.telegram)?.map(Arc::new);
        let listener = Listener::bind("address with --listen", settings.listen())?;
        let agents = triggers::bind(inbox::bind(index::bind(agent::app(workshop.clone()))));
        let app = agents
            .merge(tasks::app(settings, &workshop)?)
            .merge(Telegram(bot.clone()).app())
            .merge(own);
        let engine = app.start(engine(settings, token.clone())?).await?;
        let api = listener.serve(api::router(&workshop, engine.client(), access, token.is_some()));
        let telegram = bot.map(|bot| Reader::start(bot, engine.client(), settings));
        Ok(Self { engine, api, telegram, workshop })
    }

    /// The name of the default model, which is `demo` for the stand-in.
    pub fn model(&self) -> &str {
        self.workshop.models.default_name()
    }

    /// The agents' sandboxes. Each has its agent's id.
    pub fn sandboxes(&self) -> &Sandboxes {
        &self.workshop.sandboxes
    }

    /// A client of its engine.
    pub fn client(&self) -> Client {
        self.engine.client()
    }

    /// Where `/api` is served.
    pub fn api_address(&self) -> SocketAddr {
        self.api.address()
    }

    /// Where the embedded ingress listens or, on Restate, the endpoint.
    pub fn engine_address(&self) -> Option<SocketAddr> {
        self.engine.address()
    }

    /// Lets running steps finish, and stops. Turns carry on at the next start.
    pub async fn shutdown(self) {
        drop((self.api, self.telegram));
        self.engine.shutdown().await;
        self.workshop.mcp.close().await;
        if let Some(otlp) = self.workshop.models.otlp.clone() {
            let _ = tokio::task::spawn_blocking(move || otlp.flush()).await;
        }
    }
}

fn engine(settings: &Settings, token: Option<String>) -> Result<Engine> {
    let Some(ingress) = &settings.restate else {
        let embedded = Embedded::new(settings.data()).ingress(settings.ingress());
        return Ok(embedded.token(token).behind(settings.proxy()?).into());
    };
    let mut restate = Restate::new(ingress).endpoint(settings.endpoint()).credentials_from_env();
    if let Some(admin) = &settings.restate_admin {
        restate = restate.register_with(admin);
    }
    if let Some(url) = &settings.advertise {
        restate = restate.advertise(url);
    }
    Ok(restate.into())
}
