//! One turn's use of a sandbox.
//!
//! All that is remembered here is set by hooks, which are handler code. So a replay sets it again,
//! and the end of the turn can depend on it without reading anything.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use outlast_engine::{Context, Result};
use parking_lot::Mutex;

use super::{
    Sandboxes,
    lifecycle::{Hold, Sandbox},
    tools,
};
use crate::{CallContext, ToolContext, Toolset, TurnContext, Verdict};

pub(super) struct Visit {
    pub sandbox: Arc<Sandbox>,
    pub command_timeout: Duration,
    /// Whether the sandbox ends with the run.
    pub is_temporary: bool,
    /// Taken at the first call.
    hold: Mutex<Option<Hold>>,
    /// The calls that a person has allowed to run unconfined.
    approved: Mutex<BTreeSet<String>>,
}

impl Visit {
    pub fn begin(sandboxes: &Sandboxes, cx: &TurnContext) -> Toolset {
        let is_temporary =
            sandboxes.name.is_none() && (cx.key().is_empty() || cx.seat.above.is_some());
        let id = if is_temporary { cx.lineage() } else { sandboxes.id(cx) };
        let visit = Arc::new(Self {
            sandbox: sandboxes.sandbox(cx, &id),
            command_timeout: sandboxes.command_timeout,
            is_temporary,
            hold: Mutex::default(),
            approved: Mutex::default(),
        });
        // The invocation that had the turn before may have left the sandbox running.
        if cx.seat.keeps_log && cx.turn_id().as_str() != cx.invocation_id().as_str() {
            visit.enter();
        }
        Toolset::new(tools::all(&visit)).at_end(move |ctx| visit.clone().end(ctx))
    }

    pub fn enter(&self) {
        self.hold.lock().get_or_insert_with(|| self.sandbox.hold());
    }

    /// Asks a person about a command, if nothing would confine it.
    pub async fn screen_command(self: Arc<Self>, cx: TurnContext) -> Result<Verdict> {
        let sandbox = self.sandbox.clone();
        let check = async move {
            // A sandbox that cannot be found fails the call itself, with a better error.
            let Ok(provider) = sandbox.provider().await else { return Ok(None) };
            Ok(provider.why_unconfined().await)
        };
        let Some(why): Option<String> = cx.step("confined?", check).await? else {
            return Ok(Verdict::Allow);
        };
        let question = format!(
            "Run this command unconfined? It could reach all of this machine's files and network that Outlast can: {why}"
        );
        let decision = cx.ask_approval(question).await?;
        if !decision.approved {
            return Ok(Verdict::Reject(decision.in_words()));
        }
        self.approved.lock().insert(CallContext(cx).idempotency_key());
        Ok(Verdict::Allow)
    }

    pub fn is_approved(&self, call: &ToolContext) -> bool {
        self.approved.lock().contains(call.idempotency_key())
    }

    async fn end(self: Arc<Self>, ctx: Context) -> Result<()> {
        let Some(hold) = self.hold.lock().take() else { return Ok(()) };
        let sandbox = self.sandbox.clone();
        if self.is_temporary {
            sandbox.destroy(&ctx).await
        } else {
            sandbox.release(&ctx, hold).await
        }
    }
}
