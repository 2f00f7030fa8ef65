//! Approvals, with those of the sub-agents that are working for this turn. Each stays with its owner.

use futures::future::try_join_all;
use outlast::{
    App, Approval, Context, KeyedHandler, Result,
    session::{ResolveApproval, Topic, publish},
};
use serde::{Deserialize, Serialize};

use super::{AGENT, Shared, identity::Identity, internal, reading};

/// What waits for a person: the agent's own approvals, oldest first, and then its sub-agents'.
pub const APPROVALS: KeyedHandler<(), Vec<Waiting>> = reading("approvals");
const CHANGED_BELOW: KeyedHandler<(), ()> = internal("approvalsChangedBelow");

/// An approval, and whose it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    /// What the person is asked.
    #[serde(flatten)]
    pub approval: Approval,
    /// Its owner, if that is another agent than the one that was asked for the list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(APPROVALS, list).bind(AGENT.resolve_approval, resolve).bind(
        CHANGED_BELOW,
        async |ctx, _, ()| {
            tell_parent(&ctx, &Identity::load(&ctx).await?);
            publish(&ctx, Topic::Approvals).await
        },
    )
}

pub(super) fn tell_parent(ctx: &Context, identity: &Identity) {
    identity.parent().into_iter().for_each(|parent| drop(ctx.send(CHANGED_BELOW.key(parent), &())));
}

async fn list(ctx: Context, _: Shared, (): ()) -> Result<Vec<Waiting>> {
    let (own, Identity { tasks, .. }) =
        futures::try_join!(AGENT.read_approvals(&ctx), Identity::load(&ctx))?;
    let mut all =
        Vec::from_iter(own.into_iter().map(|approval| Waiting { approval, agent_id: None }));
    let below =
        try_join_all(tasks.iter().map(|task| ctx.call(APPROVALS.key(&task.agent_id), &()))).await?;
    for (task, waiting) in tasks.iter().zip(below) {
        let owned =
            |it: Waiting| Waiting { agent_id: it.agent_id.or(Some(task.agent_id.clone())), ..it };
        all.extend(waiting.into_iter().map(owned));
    }
    Ok(all)
}

/// A child's controller never waits for its parent's, so the parent's may wait for it.
async fn resolve(ctx: Context, shared: Shared, resolve: ResolveApproval) -> Result<bool> {
    if shared.session.control(&ctx, async |it| it.resolve_approval(resolve.clone()).await).await? {
        return Ok(true);
    }
    let tasks = Identity::load(&ctx).await?.tasks;
    let asking =
        tasks.iter().map(|task| ctx.call(AGENT.resolve_approval.key(&task.agent_id), &resolve));
    Ok(try_join_all(asking).await?.contains(&true))
}
