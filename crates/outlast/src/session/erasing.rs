//! Erasing an agent: stop it, then remove all that the engine has of it.
//!
//! It refuses messages from the first step to the last. Each step can be done again, so an erasure
//! that is killed is finished by another. Afterwards its id is as good as new.

use outlast_engine::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Kept;

/// The handlers that do the erasing, which two erasures at once must leave to each other.
const ERASERS: &[&str] = &["erase", "eraseBelow", "eraseStage", "clearLog"];

/// What the controller does for an erasure, in this order.
#[derive(Serialize, Deserialize)]
pub(super) enum Stage {
    Stop,
    Wipe,
    Forget,
}

pub(super) async fn erase(session: Kept, ctx: Context, (): ()) -> Result<()> {
    loop {
        match attempt(&session, &ctx).await {
            // The purge of another erasure has hit a call of this one, to a handler that has other uses.
            Err(error) if error.code() == 409 && error.message().ends_with("killed") => {}
            ended => return ended,
        }
    }
}

async fn attempt(session: &Kept, ctx: &Context) -> Result<()> {
    let (ctx, client) = (&ctx.shielded(), ctx.client());
    // Without Restate's admin API nothing could be purged, which is best found out first.
    ctx.step("check", async move { client.invocations(1).await.map(drop) }).await?;
    let stage = |stage| ctx.call(session.erase_stage.key(ctx.key()), &stage);
    let purge = async || {
        ctx.purge(session.log_name, ctx.key(), ERASERS).await?;
        ctx.purge(session.name, ctx.key(), ERASERS).await
    };

    stage(Stage::Stop).await?;
    // The turn gets a while to stop its calls. Then it is killed with all else.
    session.log_is_free(ctx).await?;
    purge().await?;
    session.keeper.erase(ctx).await?;
    ctx.clear_side_store(crate::live::owner(session.log_name, ctx.key())).await?;
    stage(Stage::Wipe).await?;
    // Whatever was on its way at the first purge has arrived by now.
    purge().await?;
    stage(Stage::Forget).await
}

pub(super) async fn stage(session: Kept, ctx: Context, stage: Stage) -> Result<()> {
    match stage {
        Stage::Stop => {
            let stopping = session.control(&ctx, async |it| {
                it.abandon();
                Ok(())
            });
            stopping.await
        }
        // Another erasure has finished, and the id may have been used since.
        _ if !session.read_status(&ctx).await?.is_retired => Ok(()),
        Stage::Wipe => session.control(&ctx, async |it| it.wipe_all_but_state().await).await,
        Stage::Forget => {
            ctx.clear_all();
            Ok(())
        }
    }
}
