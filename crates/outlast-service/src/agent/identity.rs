//! Who an agent is, from its first use to its retirement.

use outlast::{
    App, Context, Error, Handler, KeyedHandler, Result,
    session::{Topic, publish, text},
};
use serde::{Deserialize, Serialize};

use super::{
    AGENT, LOG, Shared, changing, check_open, children, internal, memory, profile, reading,
    schedules,
};
use crate::{index, stored};

/// Names an agent, and gives it a profile. It does nothing to one that has been used already.
pub const INITIALIZE: KeyedHandler<Initialize, ()> = changing("initialize");
/// Ends an agent and its children for good. Their history stays.
pub const RETIRE: KeyedHandler<Retire, ()> = changing("retire");
/// Its name and its parent.
pub const METADATA: KeyedHandler<(), Metadata> = reading("metadata");
/// Whether anything is stored of it, even the start of an import.
pub const EXISTS: KeyedHandler<(), bool> = reading("exists");
pub(super) const DISMISS: KeyedHandler<(), ()> = internal("dismiss");
/// It waits behind any turn.
const DESTROY_SANDBOX: KeyedHandler<(), ()> =
    Handler::exclusive(LOG, "retire").never_park().private();

const KEY: &str = "identity";
const MAX_NAME_BYTES: usize = 1 << 10;
const MAX_NAME_CHARS: usize = 256;
const MAX_ID_BYTES: usize = 1 << 10;

/// The input of [`INITIALIZE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialize {
    /// What people call it.
    pub name: String,
    /// Only the parent that it has already. Only that parent's own turn can make a child.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_agent_id: Option<String>,
    /// By default it has every built-in tool and no guardrail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<profile::Config>,
}

/// The input of [`RETIRE`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retire {
    /// Must be absent. A child is [deleted](children::DELETE_CHILD) through its parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_agent_id: Option<String>,
}

/// An agent's name and parent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// By default, its id.
    pub name: String,
    /// The agent that created it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_agent_id: Option<String>,
}

/// The little that most handlers need.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub metadata: Metadata,
    /// How many agents there are above it.
    pub depth: u32,
    /// The agent whose sandbox it works in, unless that is its own.
    pub sandbox_of: Option<String>,
    pub tasks: Vec<children::Running>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(INITIALIZE, initialize)
        .bind(METADATA, async |ctx, _, ()| {
            let status = AGENT.read_status(&ctx).await?;
            if status.is_retired {
                status.check_open()?;
            }
            Ok(Identity::load(&ctx).await?.metadata)
        })
        .bind(RETIRE, async |ctx, shared, Retire { parent_agent_id }| {
            Identity::load(&ctx).await?.check_not_child("retired, except through its parent")?;
            let status = AGENT.read_status(&ctx).await?;
            if status.hold.is_some() {
                status.check_open()?;
            }
            match parent_agent_id {
                Some(_) => Err(Error::new(403, "this agent has no parent")),
                None => retire(ctx, shared, ()).await,
            }
        })
        .bind(EXISTS, async |ctx, _, ()| {
            Ok(AGENT.exists(&ctx).await? || AGENT.read_status(&ctx).await?.hold.is_some())
        })
        .bind(DISMISS, retire)
        .bind(DESTROY_SANDBOX, async |ctx, shared: Shared, ()| {
            shared.workshop.sandboxes.destroy(&ctx).await
        })
}

impl Identity {
    pub async fn find(ctx: &Context) -> Result<Option<Self>> {
        check_id(ctx.key())?;
        stored::find(ctx, KEY).await
    }

    pub async fn load(ctx: &Context) -> Result<Self> {
        Ok(Self::find(ctx).await?.unwrap_or_else(|| Self::named(ctx.key())))
    }

    /// The same, but from here on the agent exists.
    pub async fn establish(ctx: &Context) -> Result<Self> {
        Ok(Self::find(ctx).await?.unwrap_or_else(|| Self::named(ctx.key()).create(ctx)))
    }

    /// The same as [`load`](Self::load), and has the agent listed. It can still be initialized.
    pub async fn enlist(ctx: &Context) -> Result<Self> {
        Ok(Self::find(ctx).await?.unwrap_or_else(|| {
            let identity = Self::named(ctx.key());
            index::note(ctx, index::Change::Created(identity.metadata.clone()));
            identity
        }))
    }

    pub fn named(name: &str) -> Self {
        Self { metadata: Metadata { name: name.into(), parent_agent_id: None }, ..Self::default() }
    }

    pub fn create(self, ctx: &Context) -> Self {
        self.save(ctx);
        index::note(ctx, index::Change::Created(self.metadata.clone()));
        self
    }

    pub fn save(&self, ctx: &Context) {
        stored::save(ctx, KEY, self);
    }

    pub fn parent(&self) -> Option<&str> {
        self.metadata.parent_agent_id.as_deref()
    }

    pub fn check_not_child(&self, done: &str) -> Result<()> {
        match self.parent() {
            Some(_) => Err(Error::new(403, format!("a sub-agent cannot be {done}"))),
            None => Ok(()),
        }
    }
}

pub(super) fn check_id(id: &str) -> Result<()> {
    match id.len() {
        1..=MAX_ID_BYTES => Ok(()),
        _ => Err(Error::bad_request(format!("an agent's id has from 1 to {MAX_ID_BYTES} bytes"))),
    }
}

pub(super) fn checked_name(name: &str) -> Result<String> {
    let name = text("name", name, MAX_NAME_BYTES)?;
    super::at_most(name.chars().count(), MAX_NAME_CHARS, "characters in `name`").map(|()| name)
}

async fn initialize(ctx: Context, shared: Shared, input: Initialize) -> Result<()> {
    let name = checked_name(&input.name)?;
    check_open(&ctx).await?;
    match (Identity::find(&ctx).await?, input.parent_agent_id) {
        (Some(identity), parent) if identity.metadata.parent_agent_id == parent => Ok(()),
        (Some(_), _) => Err(Error::new(409, "an agent's parent cannot be changed")),
        (None, Some(_)) => Err(Error::new(403, "only an agent's own turn can give it a child")),
        (None, None) => {
            if let Some(config) = input.profile {
                config.checked(&ctx, &shared.workshop).await?.save(&ctx);
            }
            Identity::named(&name).create(&ctx);
            publish(&ctx, Topic::Profile).await
        }
    }
}

/// Each part can be done again, so a retirement that was cut short is finished by another.
async fn retire(ctx: Context, shared: Shared, (): ()) -> Result<()> {
    let ctx = &ctx.shielded();
    let retiring = shared.session.control(ctx, async |it| {
        it.retire();
        Ok(())
    });
    retiring.await?;
    children::dismiss_all(ctx).await?;
    schedules::clear(ctx).await?;
    memory::clear(ctx).await?;
    profile::clear(ctx);
    ctx.send(DESTROY_SANDBOX.key(ctx.key()), &());
    publish(ctx, Topic::Profile).await
}
