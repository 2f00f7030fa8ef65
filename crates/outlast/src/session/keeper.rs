//! Sessions whose agents differ from one another, or that have handlers of your own beside them.

use std::{ops::Deref, sync::Arc};

use async_trait::async_trait;
use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Hold, Session};
use crate::{
    Agent, TurnId,
    model::{Draft, Model, ModelError, Reply, Request},
};

/// Decides which agent takes each turn of a session. An [`Agent`] is the simplest.
///
/// Its methods are handler code. The async ones run in the controller, so they can use that
/// object's state. The keys `controller`, `notifications`, `brief`, `clientTools` and `approval/…`
/// are taken.
#[async_trait]
pub trait Keeper: Send + Sync + 'static {
    /// All that a turn which is starting needs to know, so that later changes leave it alone. It is
    /// given the [choices](super::Ask::choosing) of the messages that open the turn.
    async fn brief(&self, _ctx: &Context, _choices: Vec<Value>) -> Result<Value> {
        Ok(Value::Null)
    }

    /// The agent for a turn with that brief. An error, here or there, fails the turn.
    fn agent(&self, ctx: &Context, brief: &Value) -> Result<Agent>;

    /// Follows each change of an agent's status.
    async fn changed(&self, _ctx: &Context, _before: &Status, _after: &Status) -> Result<()> {
        Ok(())
    }

    /// Removes what you keep of an agent elsewhere, such as its sandbox, when it is
    /// [erased](Session::erase). Its turn has ended, and the controller's state is still there to
    /// read. It runs in a shared handler, and perhaps more than once.
    async fn erase(&self, _ctx: &Context) -> Result<()> {
        Ok(())
    }
}

impl Keeper for Agent {
    fn agent(&self, _: &Context, _: &Value) -> Result<Agent> {
        Ok(self.clone())
    }
}

/// What an agent is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The turn that is running.
    pub turn_id: Option<TurnId>,
    /// There is one, and it is not being interrupted.
    pub is_live: bool,
    /// The ids of its approvals that wait.
    pub approval_ids: Vec<String>,
    /// It takes no more messages.
    pub is_retired: bool,
    /// Or none for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

impl Status {
    /// Fails with status 410 once it has been retired, and with 409 while it is on hold.
    pub fn check_open(&self) -> Result<()> {
        match self.hold {
            _ if self.is_retired => Err(Self::retired()),
            Some(hold) => Err(hold.refusal()),
            None => Ok(()),
        }
    }

    pub(super) fn retired() -> Error {
        Error::new(410, "the agent has been retired")
    }
}

/// A [`Session`] with its [`Keeper`].
#[derive(Clone)]
pub struct Kept {
    session: Session,
    pub(super) keeper: Arc<dyn Keeper>,
}

impl Deref for Kept {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Session {
    /// Has `keeper` decide which agent takes each turn.
    pub fn kept_by(self, keeper: impl Keeper) -> Kept {
        Kept { session: self, keeper: Arc::new(keeper) }
    }
}

impl Kept {
    /// A turn that can have no agent still has to log its messages, and its failure.
    pub(super) fn agent(&self, ctx: &Context, brief: &Result<Value>) -> Result<Agent> {
        let agent =
            brief.as_ref().map_err(Error::clone).and_then(|brief| self.keeper.agent(ctx, brief));
        agent.or_else(|error| {
            Agent::builder(Missing)
                .tools_from(move |_| std::future::ready(Err(error.clone())))
                .build()
        })
    }
}

struct Missing;

#[async_trait]
impl Model for Missing {
    fn name(&self) -> &str {
        "none"
    }

    async fn reply(&self, _: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        Err(ModelError::permanent("the turn has no agent"))
    }
}
