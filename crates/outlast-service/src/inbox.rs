//! The inbox: every approval that waits for a person. Each stays with its owner.

use std::time::Duration;

use futures::future::try_join_all;
use outlast::{App, Context, Handler, Result};

use crate::{
    agent::{
        Shared,
        approvals::{APPROVALS, Waiting},
    },
    index::{Activity, ListAgents, MAX_LIMIT, first_ids},
};

/// Every approval that waits, each with its owner, for up to 1,000 agents.
pub const INBOX: Handler<(), Vec<Waiting>> =
    Handler::new("Agents", "approvals").never_park().keep_for(Duration::ZERO);

pub(crate) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(INBOX, inbox)
}

async fn inbox(ctx: Context, _: Shared, (): ()) -> Result<Vec<Waiting>> {
    let query =
        ListAgents { status: Some(Activity::Waiting), limit: MAX_LIMIT, ..ListAgents::default() };
    let owners = first_ids(&ctx, &query).await?;
    let lists = try_join_all(owners.iter().map(|id| ctx.call(APPROVALS.key(id), &()))).await?;
    let own = owners.iter().zip(lists).flat_map(|(owner, list)| {
        list.into_iter()
            .filter(|it| it.agent_id.is_none())
            .map(|it| Waiting { agent_id: Some(owner.clone()), ..it })
    });
    Ok(own.collect())
}
