//! What an erasure has to remove besides the agent's own two objects.

use futures::future::try_join_all;
use outlast::{Context, Result, session::Hold};

use super::{AGENT, children, identity::Identity};
use crate::{index, triggers, workshop::Workshop};

pub(super) async fn erase(ctx: &Context, workshop: &Workshop) -> Result<()> {
    let (identity, status, below) =
        futures::try_join!(Identity::load(ctx), AGENT.read_status(ctx), children::all_ever(ctx))?;
    for some in below.chunks(16) {
        try_join_all(some.iter().map(|child| ctx.call(AGENT.erase_below.key(child), &()))).await?;
    }
    // The sandbox of an agent that has moved went with it, and may be the very same files.
    match status.hold {
        Some(Hold::Moved) => workshop.sandboxes.disown(ctx).await?,
        _ => workshop.sandboxes.destroy(ctx).await?,
    }
    triggers::unsubscribe_from_all(ctx).await?;
    if let Some(parent) = identity.parent() {
        ctx.call(children::FORGET_CHILD.key(parent), &ctx.key().to_owned()).await?;
    }
    index::note_now(ctx, index::Change::Erased).await
}
