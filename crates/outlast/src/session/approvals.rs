//! The approvals that wait for a person, as the controller holds them.
//!
//! Its one state value has their ids, and each decision until the turn has logged it. The requests
//! themselves can be large, so each has a key of its own.

use futures::future::try_join_all;
use outlast_engine::{Context, Error, InvocationId, Result};
use serde::{Deserialize, Serialize};

use super::{Controller, Kept, Session, Topic, publish, text};
use crate::{Approval, Decision, approval::is_client_request};

const MAX_REASON_BYTES: usize = 4 << 10;
/// A list ends early past this much. The rest show as those before them are decided.
const MAX_LIST_BYTES: usize = 8 << 20;

/// A person's decision on an [`Approval`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResolveApproval {
    /// Which one.
    pub approval_id: String,
    /// Yes or no.
    pub decision: Resolution,
    /// Their words. The model is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Yes or no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Resolution {
    Approved,
    Rejected,
}

impl ResolveApproval {
    /// Says yes.
    pub fn approve(approval: &Approval) -> Self {
        Self { approval_id: approval.id.clone(), decision: Resolution::Approved, reason: None }
    }

    /// Says no.
    pub fn reject(approval: &Approval, reason: impl Into<String>) -> Self {
        Self {
            decision: Resolution::Rejected,
            reason: Some(reason.into()),
            ..Self::approve(approval)
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub invocation: InvocationId,
    pub approval: Approval,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Withdrawal {
    pub invocation: InvocationId,
    pub id: String,
}

fn key(id: &str) -> String {
    format!("approval/{id}")
}

impl Session {
    /// The approvals that wait, oldest first, from any handler of the controller's object.
    pub async fn read_approvals(self, ctx: &Context) -> Result<Vec<Approval>> {
        read(ctx, &self.read_status(ctx).await?.approval_ids).await
    }
}

pub(super) async fn read(ctx: &Context, ids: &[String]) -> Result<Vec<Approval>> {
    let approvals = try_join_all(ids.iter().map(|id| ctx.get(key(id)))).await?;
    let mut bytes = 0;
    let fits = |approval: &Approval| {
        let has_room = bytes < MAX_LIST_BYTES;
        bytes += serde_json::to_string(approval).map_or(0, |json| json.len());
        has_room
    };
    Ok(approvals.into_iter().flatten().take_while(fits).collect())
}

impl Controller {
    /// What the [handler](Session::resolve_approval) does.
    pub async fn resolve_approval(&mut self, resolve: ResolveApproval) -> Result<bool> {
        let ResolveApproval { approval_id: id, decision, reason } = resolve;
        let reason = reason.filter(|reason| !reason.trim().is_empty());
        let reason = reason.map(|reason| text("reason", &reason, MAX_REASON_BYTES)).transpose()?;
        let decision = Decision { approved: decision == Resolution::Approved, reason };
        Ok(!is_client_request(&id) && self.decide(id, decision).await?)
    }

    /// Returns whether the request was waiting.
    pub(super) async fn decide(&mut self, id: String, decision: Decision) -> Result<bool> {
        self.check_on_turn();
        let is_waiting = self
            .state
            .turn
            .as_ref()
            .is_some_and(|turn| turn.is_live() && turn.approvals.contains(&id))
            && !self.has_expired(&id).await?;
        if is_waiting {
            self.wake(|turn| {
                turn.approvals.retain(|other| *other != id);
                turn.decisions.push((id, decision));
            });
        }
        Ok(is_waiting)
    }

    /// The turn withdraws it too, but may be busy just then.
    async fn has_expired(&self, id: &str) -> Result<bool> {
        match self.ctx.get::<Approval>(key(id)).await?.and_then(|approval| approval.expires_at) {
            Some(deadline) => Ok(crate::millis(self.ctx.now().await?) >= deadline),
            None => Ok(false),
        }
    }
}

pub(super) async fn open(
    session: Kept,
    ctx: Context,
    Opening { invocation, approval }: Opening,
) -> Result<()> {
    let opening = session.control(&ctx, async |it| {
        let turn = it.state.turn.as_mut().filter(|turn| turn.invocation == invocation);
        let turn = turn.ok_or_else(|| Error::new(409, "the controller has moved on"))?;
        let is_decided = turn.decisions.iter().any(|(id, _)| *id == approval.id);
        if !is_decided && !turn.approvals.contains(&approval.id) {
            ctx.set(key(&approval.id), &approval);
            turn.approvals.push(approval.id);
        }
        Ok(())
    });
    opening.await
}

/// Returns the decision if it is too late for that.
pub(super) async fn withdraw(
    session: Kept,
    ctx: Context,
    Withdrawal { invocation, id }: Withdrawal,
) -> Result<Option<Decision>> {
    let withdrawing = session.control(&ctx, async |it| {
        let Some(turn) = it.state.turn.as_mut().filter(|turn| turn.invocation == invocation) else {
            return Ok(None);
        };
        turn.approvals.retain(|other| *other != id);
        Ok(turn
            .decisions
            .iter()
            .find(|(other, _)| *other == id)
            .map(|(_, decision)| decision.clone()))
    });
    withdrawing.await
}

/// Follows any change of the controller's state.
pub(super) async fn note_changes(ctx: &Context, before: &[String], after: &[String]) -> Result<()> {
    if before == after {
        return Ok(());
    }
    let after = std::collections::BTreeSet::from_iter(after);
    before.iter().filter(|id| !after.contains(id)).for_each(|id| ctx.clear(key(id)));
    publish(ctx, Topic::Approvals).await
}
