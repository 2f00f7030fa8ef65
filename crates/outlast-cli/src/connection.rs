//! The service that a command talks to: a running server, or else one in this process.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    pin::pin,
    time::Duration,
};

use futures::future::select;
use outlast::{
    Client, KeyedHandler, Result, Tool,
    live::{self, Cursor, Events, Live},
    session::{Answer, Numbered, ReadHistory, call_once, idempotency_key, patiently},
    shutdown_signal, variable,
};
use outlast_service::{
    AGENT, Service, Settings,
    agent::schedules::SCHEDULES,
    index::{Activity, LIST, ListAgents},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{net::TcpStream, time::timeout};

use crate::terminal;

/// Whatever holds the port and says nothing for this long is not Outlast.
const PROBE: Duration = Duration::from_secs(3);
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Where an engine of the command's own listens.
#[derive(Clone, Copy)]
pub(crate) enum Ports {
    /// Where the settings say, if that is free, so that other commands find it.
    Usual,
    /// Where none will come to depend on it.
    Any,
}

pub(crate) struct Connection {
    pub client: Client,
    /// Without it there are entries, but no deltas.
    api: Option<SocketAddr>,
    own: Option<(Service, String)>,
}

impl Connection {
    pub async fn open(settings: &Settings, own_tools: Vec<Tool>, ports: Ports) -> Result<Self> {
        let client = settings.client()?;
        let probe = timeout(PROBE, client.call(AGENT.last_sequence.key("demo"), &())).await;
        match probe {
            Ok(Err(error)) if settings.restate.is_some() || matches!(error.code(), 401 | 403) => {
                return Err(error);
            }
            Ok(Err(_)) | Err(_) if settings.restate.is_none() => {
                return Self::start(settings, own_tools, ports).await;
            }
            _ => {}
        }
        let is_served =
            matches!(timeout(PROBE, TcpStream::connect(settings.listen())).await, Ok(Ok(_)));
        Ok(Self { client, api: is_served.then(|| settings.listen()), own: None })
    }

    /// Runs `work`, and then [closes](Self::close), whether that succeeds or not.
    pub async fn during<T>(
        settings: &Settings,
        own_tools: Vec<Tool>,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let connection = Self::open(settings, own_tools, Ports::Any).await?;
        let result = work(&connection).await;
        connection.close(None).await.and(result)
    }

    async fn start(settings: &Settings, own_tools: Vec<Tool>, ports: Ports) -> Result<Self> {
        let free = |usual| match ports {
            Ports::Usual if TcpListener::bind(usual).is_ok() => Some(usual),
            _ => Some(ANY_PORT),
        };
        let (listen, ingress) = (free(settings.listen()), free(settings.ingress()));
        let service = Service::start(&Settings { listen, ingress, ..settings.clone() }, own_tools)
            .await
            .map_err(|error| {
                let address = settings.ingress();
                error.context(format_args!(
                    "no server answers at {address}, and starting one failed"
                ))
            })?;
        let (client, api) = (service.client(), Some(service.api_address()));
        Ok(Self { client, api, own: Some((service, settings.data().display().to_string())) })
    }

    /// The data directory, if the engine is this process's own.
    pub fn own_data(&self) -> Option<&str> {
        self.own.as_ref().map(|(_, data)| data.as_str())
    }

    pub fn has_deltas(&self) -> bool {
        self.api.is_some()
    }

    pub fn events(&self, agent: &str, cursor: Cursor) -> Result<Events> {
        let Some(api) = self.api else {
            return Ok(Live::new().watch(AGENT, self.client.clone()).events(agent, cursor));
        };
        live::connect(&format!("http://{api}"), variable("OUTLAST_TOKEN").as_deref(), agent, cursor)
    }

    /// Reads, through a restart.
    pub async fn read<I: Serialize + 'static, O: DeserializeOwned>(
        &self,
        handler: KeyedHandler<I, O>,
        agent: &str,
        input: &I,
    ) -> Result<O> {
        patiently(|| self.client.call(handler.key(agent), input)).await
    }

    /// Changes something once, through a restart.
    pub async fn change<I: Serialize + Sync + 'static, O: DeserializeOwned + Send>(
        &self,
        handler: KeyedHandler<I, O>,
        agent: &str,
        input: &I,
    ) -> Result<O> {
        call_once(&self.client, handler, agent, &idempotency_key(), input).await
    }

    /// The last `count` entries, which is at most a page.
    pub async fn latest(&self, agent: &str, count: usize) -> Result<Vec<Numbered>> {
        let last = self.read(AGENT.last_sequence, agent, &()).await?;
        let from_sequence = last.saturating_sub(count as u64) + 1;
        let page = ReadHistory { from_sequence, limit: count };
        Ok(self.read(AGENT.history, agent, &page).await?.entries)
    }

    /// Stops an engine of this process's own, and says what that leaves pending.
    pub async fn close(mut self, agent: Option<&str>) -> Result<()> {
        let Some((service, data)) = self.own.take() else { return Ok(()) };
        let signal = shutdown_signal()?;
        // Whatever the list cannot tell, the engine must still be stopped in good order.
        let pending = self.pending(agent).await.unwrap_or_default();
        if !pending.is_empty() {
            terminal::complain(&format!(
                "Still pending: {}. That work is saved in {data}, pauses once running steps have finished, \
                 and carries on at the next `outlast serve`, `chat` or `ask`.",
                pending.join(", ")
            ));
        }
        select(pin!(service.shutdown()), pin!(signal)).await;
        Ok(())
    }

    async fn pending(&self, agent: Option<&str>) -> Result<Vec<String>> {
        // The list is a moment behind, so it only says whom to ask.
        let mut agents = std::collections::BTreeSet::from_iter(agent.map(str::to_owned));
        for status in [Activity::Working, Activity::Waiting].map(Some) {
            let query = Some(ListAgents { status, ..ListAgents::default() });
            let listed = self.client.call(LIST, &query).await?.agents;
            agents.extend(listed.into_iter().map(|it| it.agent_id));
        }
        let mut pending = Vec::new();
        for id in agents {
            let running = self.read(AGENT.status, &id, &()).await?.turn_id;
            let ended = self.latest(&id, 1).await?.pop().and_then(|it| Answer::of(&it.entry));
            if running.is_some() && running != ended.map(|answer| answer.turn_id) {
                pending.push(format!("the turn of {id}"));
            }
        }
        if let Some(agent) = agent
            && !self.read(SCHEDULES, agent, &()).await?.is_empty()
        {
            pending.push(format!("the schedules of {agent}"));
        }
        Ok(pending)
    }
}
