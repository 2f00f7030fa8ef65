//! The list of agents.
//!
//! Controllers tell one of several shards of each change, by one-way send, so the list is a moment
//! behind and never holds an agent up.

use std::{collections::BTreeSet, time::Duration};

use futures::future::try_join_all;
use outlast::{
    App, Context, Error, Handler, KeyedHandler, Result,
    session::{Hold, Status},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    agent::{Shared, identity::Metadata},
    stored,
};

/// A page of the agents that have been used, in the order of their ids.
pub const LIST: Handler<Option<ListAgents>, AgentList> =
    Handler::new("Agents", "list").never_park().keep_for(Duration::ZERO);
const NOTE: KeyedHandler<(String, Change), ()> =
    Handler::exclusive("AgentIndex", "note").never_park().keep_for(Duration::ZERO).private();
const PAGE: KeyedHandler<ListAgents, Vec<Listed>> =
    Handler::shared("AgentIndex", "page").never_park().keep_for(Duration::ZERO).private();
const IDS: KeyedHandler<ListAgents, Vec<String>> =
    Handler::shared("AgentIndex", "ids").never_park().keep_for(Duration::ZERO).private();

/// Part of the stored format.
const SHARDS: u8 = 16;
pub(crate) const MAX_LIMIT: usize = 1_000;

/// What an agent is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    /// It has no turn.
    Idle,
    /// It has one.
    Working,
    /// That waits for a person.
    Waiting,
    /// It takes no more messages.
    Retired,
    /// It lives on another service.
    Moved,
}

/// The input of [`LIST`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListAgents {
    /// Only the agents whose ids come after this one.
    pub after: String,
    /// Only those that are doing this.
    pub status: Option<Activity>,
    /// From 1 to 1,000. The default is 100.
    pub limit: usize,
}

impl Default for ListAgents {
    fn default() -> Self {
        Self { after: String::new(), status: None, limit: 100 }
    }
}

/// The result of [`LIST`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentList {
    /// The page.
    pub agents: Vec<Listed>,
    /// The `after` for the next, unless this is the last.
    pub next: Option<String>,
}

/// One agent in the list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Listed {
    pub agent_id: String,
    #[serde(flatten)]
    pub metadata: Metadata,
    pub status: Activity,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Created(Metadata),
    Now(Activity),
    Erased,
}

impl Activity {
    const MARKED: [Self; 4] = [Self::Working, Self::Waiting, Self::Retired, Self::Moved];

    pub(crate) fn of(status: &Status) -> Self {
        match status {
            Status { is_retired: true, .. } => Self::Retired,
            Status { hold: Some(Hold::Moved), .. } => Self::Moved,
            Status { turn_id: None, .. } => Self::Idle,
            Status { approval_ids, .. } if approval_ids.is_empty() => Self::Working,
            _ => Self::Waiting,
        }
    }

    /// The key that is there while an agent is doing this. So a list reads no value but its page's.
    fn mark(self, id: &str) -> String {
        format!("{self:?}/{id}")
    }
}

pub(crate) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(LIST, list).bind(NOTE, apply).bind(IDS, ids).bind(PAGE, page)
}

fn shard(id: &str) -> u8 {
    Sha256::digest(id)[0] % SHARDS
}

pub(crate) fn note(ctx: &Context, change: Change) {
    ctx.send(NOTE.key(shard(ctx.key()).to_string()), &(ctx.key().to_owned(), change));
}

/// The same, but the list has the change once this returns.
pub(crate) async fn note_now(ctx: &Context, change: Change) -> Result<()> {
    ctx.call(NOTE.key(shard(ctx.key()).to_string()), &(ctx.key().to_owned(), change)).await
}

async fn apply(ctx: Context, _: Shared, (id, change): (String, Change)) -> Result<()> {
    match change {
        Change::Created(metadata) => stored::save(&ctx, &format!("agent/{id}"), &metadata),
        Change::Now(now) => {
            for activity in Activity::MARKED {
                stored::save_or_clear(&ctx, &activity.mark(&id), (activity == now).then_some(()));
            }
        }
        Change::Erased => {
            ctx.clear(format!("agent/{id}"));
            Activity::MARKED.into_iter().for_each(|activity| ctx.clear(activity.mark(&id)));
        }
    }
    Ok(())
}

async fn matching(
    ctx: &Context,
    ListAgents { after, status, limit }: &ListAgents,
) -> Result<Vec<(String, Activity)>> {
    let keys = BTreeSet::from_iter(ctx.keys().await?);
    let activity = |id| {
        Activity::MARKED
            .into_iter()
            .find(|it| keys.contains(&it.mark(id)))
            .unwrap_or(Activity::Idle)
    };
    // Few agents have a mark, so a list of those looks at no others.
    let prefix =
        status.filter(|it| *it != Activity::Idle).map_or("agent/".into(), |it| it.mark(""));
    let ids = keys.iter().filter_map(|key| key.strip_prefix(&prefix));
    let ids = ids.filter(|id| *id > after.as_str() && keys.contains(&format!("agent/{id}")));
    let all = ids.map(|id| (id.to_owned(), activity(id)));
    Ok(all.filter(|(_, activity)| status.is_none_or(|it| it == *activity)).take(*limit).collect())
}

async fn ids(ctx: Context, _: Shared, query: ListAgents) -> Result<Vec<String>> {
    Ok(matching(&ctx, &query).await?.into_iter().map(|(id, _)| id).collect())
}

async fn page(ctx: Context, _: Shared, query: ListAgents) -> Result<Vec<Listed>> {
    let found = matching(&ctx, &query).await?;
    let metadata =
        try_join_all(found.iter().map(|(id, _)| stored::load(&ctx, &format!("agent/{id}"))))
            .await?;
    let listed = |((agent_id, status), metadata)| Listed { agent_id, metadata, status };
    Ok(found.into_iter().zip(metadata).map(listed).collect())
}

/// The first ids of all the shards together.
pub(crate) async fn first_ids(ctx: &Context, query: &ListAgents) -> Result<Vec<String>> {
    let each =
        try_join_all((0..SHARDS).map(|shard| ctx.call(IDS.key(shard.to_string()), query))).await?;
    Ok(BTreeSet::from_iter(each.into_iter().flatten()).into_iter().take(query.limit).collect())
}

async fn list(ctx: Context, _: Shared, query: Option<ListAgents>) -> Result<AgentList> {
    let query = query.unwrap_or_default();
    if !(1..=MAX_LIMIT).contains(&query.limit) {
        return Err(Error::bad_request(format!("`limit` must be from 1 to {MAX_LIMIT}")));
    }
    // One more than the limit tells whether there is a next page.
    let (mut agents, mut after) = (Vec::new(), Some(query.after.clone()));
    while let Some(start) = after.filter(|_| agents.len() <= query.limit) {
        let limit = share_of(query.limit + 1 - agents.len());
        let AgentList { agents: more, next } =
            merged(&ctx, &ListAgents { after: start, limit, status: query.status }).await?;
        agents.extend(more);
        after = next;
    }
    let next = (agents.len() > query.limit).then(|| agents[query.limit - 1].agent_id.clone());
    agents.truncate(query.limit);
    Ok(AgentList { agents, next })
}

/// As many of these agents as one shard is likely to hold at most: the mean, and three deviations.
fn share_of(agents: usize) -> usize {
    let mean = agents.div_ceil(SHARDS.into());
    agents.min(mean + 3 * mean.isqrt() + 1)
}

/// A page of each shard, merged as far as none can have left an agent out.
async fn merged(ctx: &Context, query: &ListAgents) -> Result<AgentList> {
    let pages =
        try_join_all((0..SHARDS).map(|shard| ctx.call(PAGE.key(shard.to_string()), query))).await?;
    let ends = pages.iter().filter_map(|page| Some(&page.get(query.limit - 1)?.agent_id));
    let next = ends.min().cloned();
    let mut agents = Vec::from_iter(pages.into_iter().flatten());
    agents.retain(|agent| next.as_ref().is_none_or(|last| agent.agent_id <= *last));
    agents.sort_by(|a, b| a.agent_id.cmp(&b.agent_id));
    Ok(AgentList { agents, next })
}
