//! A typed client of the service, on either engine.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use outlast::session::Answer;
//! use outlast_service::client::Agents;
//!
//! # async fn example() -> outlast::Result<()> {
//! let agents = Agents::connect("http://127.0.0.1:8080", None)?;
//! let agent = agents.agent("support");
//!
//! let next = agent.last_sequence().await? + 1;
//! agent.idempotency_key("ticket-7").ask("Where is order 7?").await?;
//!
//! let mut entries = std::pin::pin!(agent.follow(next));
//! while let Some(numbered) = entries.try_next().await? {
//!     if let Some(answer) = Answer::of(&numbered.entry) {
//!         println!("{}", answer.text);
//!         break;
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! An error's [`code`](outlast::Error::code) is the HTTP status in `docs/http-api.md`.

use futures::Stream;
use outlast::{
    Ask, Client, KeyedHandler, Outcome, Result,
    session::{
        Asked, Deliver, Forked, History, Interrupt, Numbered, Queued, ReadHistory, Resolution,
        ResolveApproval, Snapshot, Status, Watch, Withdraw,
    },
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    AGENT,
    agent::{
        approvals::{APPROVALS, Waiting},
        children::{CHILDREN, Child, DELETE_CHILD, DeleteChild},
        forking::{FORK, ForkAgent},
        identity::{INITIALIZE, Initialize, METADATA, Metadata, RETIRE, Retire},
        memory::{self, DELETE_MEMORY, Described, Memory, READ_MEMORIES, SEARCH_MEMORIES},
        profile::{
            Config, PROFILE, Profile, TOOL_CATALOG, ToolCatalog, UPDATE_PROFILE, UpdateProfile,
        },
        requests::{ASK, ASK_AND_WAIT, Message},
        schedules::{
            CANCEL_SCHEDULE, CREATE_SCHEDULE, CancelSchedule, CreateSchedule, Created,
            RESUME_SCHEDULES, SCHEDULES, Schedule, ScheduleSpec,
        },
    },
    inbox::{DECIDE, Decide, Decided, INBOX, Item},
    index::{AgentList, LIST, ListAgents},
};

/// All the agents of one service. Any [`Client`] of its engine converts into this.
#[derive(Clone)]
pub struct Agents(Client);

impl From<Client> for Agents {
    fn from(client: Client) -> Self {
        Self(client)
    }
}

impl Agents {
    /// Those behind the ingress at `url`, with its bearer token if it has one.
    pub fn connect(url: &str, token: Option<&str>) -> Result<Self> {
        Client::connect(url, token).map(Self)
    }

    /// One of them. Any id works, with no set-up.
    pub fn agent(&self, id: impl Into<String>) -> AgentClient {
        AgentClient { client: self.0.clone(), id: id.into(), idempotency_key: None }
    }

    /// A page of those that have been used, in the order of their ids.
    pub async fn list(&self, page: ListAgents) -> Result<AgentList> {
        self.0.call(LIST, &Some(page)).await
    }

    /// Every approval that waits, each with its owner.
    pub async fn inbox(&self) -> Result<Vec<Item>> {
        self.0.call(INBOX, &()).await
    }

    /// Decides one of those, whether an agent or a task owns it.
    pub async fn decide(&self, resolve: ResolveApproval) -> Result<Decided> {
        self.0.call(DECIDE, &Decide { resolve, agent_id: None, by: None }).await
    }
}

/// One agent, with a method for each of its public handlers.
#[derive(Clone)]
#[must_use]
pub struct AgentClient {
    client: Client,
    id: String,
    idempotency_key: Option<String>,
}

impl AgentClient {
    /// The agent's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The same agent, for one call that is safe to send again: a repeat gets the first one's result.
    pub fn idempotency_key(&self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self.clone() }
    }

    async fn call<I, O>(&self, handler: KeyedHandler<I, O>, input: I) -> Result<O>
    where
        I: Serialize + 'static,
        O: DeserializeOwned,
    {
        let keys = self.idempotency_key.iter();
        let target = keys.fold(handler.key(&self.id), |target, key| target.idempotency_key(key));
        self.client.call(target, &input).await
    }

    /// Starts a turn, or queues the message if one is running.
    pub async fn ask(&self, message: impl Into<Message>) -> Result<Asked> {
        self.call(ASK, message.into()).await
    }

    /// The same, and then waits for the end of the turn that takes the message.
    pub async fn ask_and_wait(&self, message: impl Into<Message>) -> Result<Outcome> {
        self.call(ASK_AND_WAIT, message.into()).await
    }

    /// Makes this agent, which must be new, from another as that was between two turns.
    pub async fn fork(&self, fork: impl Into<ForkAgent>) -> Result<Forked> {
        self.call(FORK, fork.into()).await
    }

    /// Stops it, and removes it and its sub-agents for good.
    pub async fn erase(&self) -> Result<()> {
        self.call(AGENT.erase, ()).await
    }

    /// Sets going the schedules that came with a copy of it, and returns how many that is.
    pub async fn resume_schedules(&self) -> Result<usize> {
        self.call(RESUME_SCHEDULES, ()).await
    }

    /// Hands a message, and all that is queued, to the running turn. False if there is none.
    pub async fn steer(&self, message: impl Into<Ask>) -> Result<bool> {
        self.call(AGENT.steer, message.into()).await
    }

    /// Ends the running turn with a summary, and queues any `message`. False if that changed nothing.
    pub async fn interrupt(&self, reason: &str, message: Option<&str>) -> Result<bool> {
        let interrupt = Interrupt { reason: reason.into(), message: message.map(Into::into) };
        self.call(AGENT.interrupt, interrupt).await
    }

    /// Sends a program's message.
    pub async fn deliver(&self, delivery: Deliver) -> Result<()> {
        self.call(AGENT.deliver, delivery).await
    }

    /// The messages that wait for a turn.
    pub async fn queue(&self) -> Result<Vec<Queued>> {
        self.call(AGENT.queue, ()).await
    }

    /// Takes one of those back. False if a turn has it already.
    pub async fn withdraw(&self, message_id: u64) -> Result<bool> {
        self.call(AGENT.withdraw, Withdraw { message_id }).await
    }

    /// What it is doing.
    pub async fn status(&self) -> Result<Status> {
        self.call(AGENT.status, ()).await
    }

    /// What waits for a person: its own approvals, and then its sub-agents'.
    pub async fn approvals(&self) -> Result<Vec<Waiting>> {
        self.call(APPROVALS, ()).await
    }

    /// Decides one. False if it is not waiting: the first decision wins.
    pub async fn resolve_approval(
        &self,
        approval_id: &str,
        decision: Resolution,
        reason: Option<&str>,
    ) -> Result<bool> {
        let (approval_id, reason) = (approval_id.into(), reason.map(Into::into));
        self.call(AGENT.resolve_approval, ResolveApproval { approval_id, decision, reason }).await
    }

    /// Names it, and gives it a profile. It does nothing to one that has been used already.
    pub async fn initialize(&self, name: &str, profile: Option<Config>) -> Result<()> {
        self.call(INITIALIZE, Initialize { name: name.into(), parent_agent_id: None, profile })
            .await
    }

    /// Ends it and its children for good. Their history stays.
    pub async fn retire(&self) -> Result<()> {
        self.call(RETIRE, Retire::default()).await
    }

    /// Its name and its parent.
    pub async fn metadata(&self) -> Result<Metadata> {
        self.call(METADATA, ()).await
    }

    /// Its sub-agents, oldest first.
    pub async fn children(&self) -> Result<Vec<Child>> {
        self.call(CHILDREN, ()).await
    }

    /// Retires one. False if it has no such child.
    pub async fn delete_child(&self, agent_id: &str) -> Result<bool> {
        self.call(DELETE_CHILD, DeleteChild { agent_id: agent_id.into() }).await
    }

    /// Its profile, and the descriptions of its memories.
    pub async fn profile(&self) -> Result<Profile> {
        self.call(PROFILE, ()).await
    }

    /// Replaces the fields that are given, from its next turn on.
    pub async fn update_profile(&self, update: UpdateProfile) -> Result<()> {
        self.call(UPDATE_PROFILE, update).await
    }

    /// All that it could be granted.
    pub async fn tool_catalog(&self) -> Result<ToolCatalog> {
        self.call(TOOL_CATALOG, ()).await
    }

    /// Up to ten memories whose descriptions match, best first.
    pub async fn search_memories(&self, query: &str) -> Result<Vec<Described>> {
        self.call(SEARCH_MEMORIES, memory::Search { query: query.into() }).await
    }

    /// Those of these memories that there are, oldest first.
    pub async fn read_memories(
        &self,
        ids: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Vec<Memory>> {
        let ids = ids.into_iter().map(Into::into).collect();
        self.call(READ_MEMORIES, memory::Read { ids }).await
    }

    /// Forgets one. False if there was none.
    pub async fn delete_memory(&self, id: &str) -> Result<bool> {
        self.call(DELETE_MEMORY, memory::Delete { id: id.into() }).await
    }

    /// Adds a schedule, or replaces the one with its id.
    pub async fn create_schedule(&self, spec: ScheduleSpec) -> Result<Created> {
        self.call(CREATE_SCHEDULE, CreateSchedule { spec, turn_id: None }).await
    }

    /// Removes one. False if there was none.
    pub async fn cancel_schedule(&self, schedule_id: &str) -> Result<bool> {
        let cancel = CancelSchedule { schedule_id: schedule_id.into(), turn_id: None };
        Ok(self.call(CANCEL_SCHEDULE, cancel).await?.cancelled)
    }

    /// Its schedules, oldest first.
    pub async fn schedules(&self) -> Result<Vec<Schedule>> {
        self.call(SCHEDULES, ()).await
    }

    /// The revision at which each part of it last changed.
    pub async fn notifications(&self) -> Result<Snapshot> {
        self.call(AGENT.notifications, ()).await
    }

    /// The same, once there is a later revision or the time is up.
    pub async fn watch(&self, watch: Watch) -> Result<Snapshot> {
        self.call(AGENT.watch, watch).await
    }

    /// A page of its history.
    pub async fn history(&self, page: ReadHistory) -> Result<History> {
        self.call(AGENT.history, page).await
    }

    /// The sequence number of the last entry, or 0.
    pub async fn last_sequence(&self) -> Result<u64> {
        self.call(AGENT.last_sequence, ()).await
    }

    /// Its history from this entry on, and then each new one. It outlasts a restart of the service.
    pub fn follow(&self, from_sequence: u64) -> impl Stream<Item = Result<Numbered>> + use<> {
        AGENT.follow(&self.client, &self.id, from_sequence)
    }
}
