//! What the chat asks of the service. Requests go one at a time, so they keep their order.

use futures::future::join_all;
use outlast::{
    Approval, Error,
    session::{Asked, Interrupt, ResolveApproval},
};
use outlast_service::{
    AGENT,
    agent::{
        approvals::{APPROVALS, Waiting},
        identity::METADATA,
        requests::{ASK, Message},
    },
};

use crate::connection::Connection;

pub(super) enum Request {
    /// A steer if there is a turn to take one, and otherwise a new turn.
    Say(String),
    Interrupt,
    Decide(ResolveApproval),
    ListApprovals,
}

pub(super) enum Reply {
    Done,
    Note(&'static str),
    /// Each with the name of the sub-agent that asks, if one does.
    Approvals(Vec<(Approval, Option<String>)>),
    Failed(Request, Error),
}

pub(super) struct Requests<'a> {
    pub connection: &'a Connection,
    pub agent: &'a str,
    pub model: Option<String>,
}

impl Requests<'_> {
    pub async fn make(&self, request: Request) -> Reply {
        self.try_to(&request).await.unwrap_or_else(|error| Reply::Failed(request, error))
    }

    async fn try_to(&self, request: &Request) -> Result<Reply, Error> {
        let Self { connection, agent, model } = self;
        Ok(match request {
            Request::Say(text) => {
                if connection.change(AGENT.steer, agent, &text.into()).await? {
                    return Ok(Reply::Done);
                }
                let message = Message { model: model.clone(), ..text.into() };
                match connection.change(ASK, agent, &message).await? {
                    Asked::Start { .. } => Reply::Done,
                    Asked::Queue { .. } => Reply::Note("Queued for the next turn."),
                }
            }
            Request::Interrupt => {
                let interrupt =
                    Interrupt { reason: "The user pressed Ctrl-C.".into(), message: None };
                connection.change(AGENT.interrupt, agent, &interrupt).await?;
                Reply::Done
            }
            Request::Decide(resolve) => {
                match connection.change(AGENT.resolve_approval, agent, resolve).await? {
                    true => Reply::Done,
                    false => Reply::Note("Too late: that was decided or withdrawn already."),
                }
            }
            Request::ListApprovals => {
                let waiting = connection.read(APPROVALS, agent, &()).await?;
                Reply::Approvals(join_all(waiting.into_iter().map(|it| self.with_name(it))).await)
            }
        })
    }

    async fn with_name(
        &self,
        Waiting { approval, agent_id }: Waiting,
    ) -> (Approval, Option<String>) {
        let Some(id) = agent_id else { return (approval, None) };
        let name = self.connection.read(METADATA, &id, &()).await.map_or(id, |it| it.name);
        (approval, Some(format!("the sub-agent {name}")))
    }
}
