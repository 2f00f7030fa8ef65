//! Sub-agents: ordinary agents that another has created, and that work for it alone.

mod inheritance;
mod tasks;

use outlast::{
    App, Context, Error, KeyedHandler, Result, TurnId,
    session::{Topic, publish},
};
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    inheritance::ChildSpec,
    tasks::{RUN_TASK, Running, Task, Whom, stop_tasks},
};
use super::{
    Shared, at_most, changing, check_open, check_turn,
    identity::{DISMISS, Identity},
    internal,
    profile::Config,
    reading,
};
use crate::stored;

/// Its sub-agents, in the order in which it created them.
pub const CHILDREN: KeyedHandler<(), Vec<Child>> = reading("children");
/// Retires one. False if it has no such child.
pub const DELETE_CHILD: KeyedHandler<DeleteChild, bool> = changing("deleteChild");
/// Not the same handler, since anyone can read a turn's id and so claim to be that turn.
pub(crate) const DELETE_FOR_TURN: KeyedHandler<(TurnId, String), bool> = internal("deleteSubAgent");
pub(super) const FORGET_CHILD: KeyedHandler<String, ()> = internal("forgetChild");
const ADOPT: KeyedHandler<(Identity, Config), ()> = internal("adopt");

const KEY: &str = "children";
/// With an id, the key that is there for each child that has been retired. Its history is still ours.
const FORMER: &str = "formerChild/";
const MAX_CHILDREN: usize = 1_000;

/// A sub-agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Child {
    pub agent_id: String,
    pub name: String,
    pub parent_agent_id: String,
}

/// The input of [`DELETE_CHILD`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteChild {
    /// Which one.
    pub agent_id: String,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    tasks::bind(app)
        .bind(CHILDREN, async |ctx, _, ()| load(&ctx).await)
        .bind(DELETE_CHILD, async |ctx, _, DeleteChild { agent_id }| {
            check_open(&ctx).await?;
            Identity::load(&ctx).await?.check_not_child("changed from outside")?;
            delete(&ctx, agent_id).await
        })
        .bind(DELETE_FOR_TURN, async |ctx, shared: Shared, (turn, agent_id)| {
            shared
                .session
                .control(&ctx, async |it| check_turn(it, &turn, "deleteSubAgent").await)
                .await?;
            delete(&ctx, agent_id).await
        })
        .bind(ADOPT, adopt)
        .bind(FORGET_CHILD, forget)
}

pub(super) async fn load(ctx: &Context) -> Result<Vec<Child>> {
    stored::load(ctx, KEY).await
}

pub(super) async fn former(ctx: &Context) -> Result<Vec<String>> {
    Ok(ctx.keys().await?.iter().filter_map(|key| Some(key.strip_prefix(FORMER)?.into())).collect())
}

/// The ids of its children, and of those that it once had.
pub(super) async fn all_ever(ctx: &Context) -> Result<Vec<String>> {
    let (children, former) = futures::try_join!(load(ctx), former(ctx))?;
    Ok(children.into_iter().map(|child| child.agent_id).chain(former).collect())
}

pub(super) fn save(ctx: &Context, children: &[Child], newly_former: &[String]) {
    newly_former.iter().for_each(|id| stored::save(ctx, &format!("{FORMER}{id}"), &()));
    stored::save_or_clear(ctx, KEY, Some(children).filter(|all| !all.is_empty()));
}

async fn forget(ctx: Context, _: Shared, agent_id: String) -> Result<()> {
    let mut children = load(&ctx).await?;
    ctx.clear(format!("{FORMER}{agent_id}"));
    if children.extract_if(.., |child| child.agent_id == agent_id).count() > 0 {
        save(&ctx, &children, &[]);
        publish(&ctx, Topic::Profile).await?;
    }
    Ok(())
}

async fn create(ctx: &Context, id: &str, identity: Identity, config: Config) -> Result<()> {
    let mut children = load(ctx).await?;
    at_most(children.len() + 1, MAX_CHILDREN, "sub-agents")?;
    children.push(Child {
        agent_id: id.into(),
        name: identity.metadata.name.clone(),
        parent_agent_id: ctx.key().into(),
    });
    ctx.call(ADOPT.key(id), &(identity, config)).await?;
    save(ctx, &children, &[]);
    publish(ctx, Topic::Profile).await
}

async fn adopt(ctx: Context, _: Shared, (identity, config): (Identity, Config)) -> Result<()> {
    check_open(&ctx).await?;
    if Identity::find(&ctx).await?.is_some() {
        return Err(Error::new(409, "there is an agent with that id already"));
    }
    config.save(&ctx);
    identity.create(&ctx);
    publish(&ctx, Topic::Profile).await
}

async fn delete(ctx: &Context, agent_id: String) -> Result<bool> {
    let ctx = &ctx.shielded();
    let mut children = load(ctx).await?;
    let Some(place) = children.iter().position(|child| child.agent_id == agent_id) else {
        return Ok(false);
    };
    ctx.call(DISMISS.key(children.remove(place).agent_id), &()).await?;
    save(ctx, &children, &[agent_id]);
    publish(ctx, Topic::Profile).await.map(|()| true)
}

pub(super) async fn dismiss_all(ctx: &Context) -> Result<()> {
    let ids = Vec::from_iter(load(ctx).await?.into_iter().map(|child| child.agent_id));
    futures::future::try_join_all(ids.iter().map(|id| ctx.call(DISMISS.key(id), &()))).await?;
    save(ctx, &[], &ids);
    Ok(())
}
