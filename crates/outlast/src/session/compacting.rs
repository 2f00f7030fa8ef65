//! Compaction between turns, so that the next one need not wait for it.
//!
//! The summary is written beside any new turn, and applied once the log is free. Messages are only
//! ever added, so it still holds then, unless another compaction has come first.

use outlast_engine::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Kept, Pages};
use crate::{
    CompactionCause,
    asking::{Models, Purpose},
    compaction::{self, Summariser},
    log::Record,
    run::{Recalled, Role},
    trace::Trace,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Compacted {
    /// How many compactions the log held.
    after: u64,
    records: Vec<Record>,
}

pub(super) async fn compact(session: Kept, ctx: Context, brief: Result<Value>) -> Result<()> {
    let agent = session.agent(&ctx, &brief)?;
    let role = Role::record(&ctx, &agent);
    let ((pages, Recalled { progress, view }), role) = (Pages::load(&ctx).await?, role.await?);
    // A turn that has begun meanwhile compacts for itself.
    if progress.is_open || !role.settings.window.is_nearly_due_at(view.size(role.tokens())) {
        return Ok(());
    }
    let models = Models::new(&ctx, &agent, Purpose::Compaction, ctx.invocation_id().to_string())
        .traced(Trace::of(&ctx, &agent, &progress.id), 0);
    let (summariser, cause) = (Summariser { models, may_ask: true }, CompactionCause::BetweenTurns);
    if let Some(records) =
        compaction::start(&ctx, &role, &view, role.tokens(), cause, Vec::new(), summariser)
    {
        let compacted = Compacted { after: pages.compactions(), records: records.await? };
        ctx.send(session.apply_compaction.key(ctx.key()), &compacted);
    }
    Ok(())
}

pub(super) async fn apply(ctx: Context, Compacted { after, records }: Compacted) -> Result<()> {
    let mut pages = Pages::end(&ctx).await?;
    // An empty log has been erased since.
    if pages.compactions() == after && pages.entries() > 0 {
        pages.append(&ctx, &records);
    }
    Ok(())
}
