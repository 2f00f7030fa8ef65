//! The approvals that a turn waits on, its sub-agents' included. See [`crate::approval`].

use std::{
    collections::BTreeMap,
    future::pending,
    time::{Duration, UNIX_EPOCH},
};

use futures::{FutureExt, channel::oneshot, future::BoxFuture, select_biased};
use outlast_engine::{Context, Error, Result, Task};
use sha2::{Digest, Sha256};

use super::{Event, Halt, Host, Turn, progress::root};
use crate::{Approval, Decision, Question, approval::Request, hooks::Hook, log::Record};

#[derive(Default)]
pub(super) struct Approvals {
    waiting: BTreeMap<String, Waiting>,
    /// Decisions on what an earlier invocation had open, until the calls ask again.
    early: BTreeMap<String, Decision>,
    have_calls_resumed: bool,
}

struct Waiting {
    reply: oneshot::Sender<Decision>,
    gates_a_call: bool,
    is_superseded: bool,
    _task: Task<()>,
}

impl Approvals {
    pub fn calls_have_resumed(&mut self) {
        self.have_calls_resumed = true;
    }

    /// The person has written instead of deciding, perhaps to change the very call.
    pub fn mark_gates_unwanted(&mut self) {
        self.waiting.values_mut().for_each(|waiting| waiting.is_superseded = waiting.gates_a_call);
    }
}

impl<H: Host> Turn<H> {
    pub(super) async fn open_approval(&mut self, request: Request) {
        let Request { id, asker, question, calls, guardrail_id, deadline, mut listeners, reply } =
            request;
        if self.halt.is_some() || reply.is_canceled() {
            return drop(reply.send(Decision::reject("The turn is ending.")));
        }
        let expires_at = deadline.map(crate::millis);
        let mut approval = Approval {
            id: id.unwrap_or_default(),
            turn_id: self.progress.id.clone(),
            question,
            calls,
            guardrail_id,
            expires_at,
        };

        // Names are compared in a replay. So if new code asks anything else here, the journal does not match,
        // and no decision on what was shown can come to cover it.
        let (shown, clock) = (digest(&approval, 0), self.ctx.clock());
        let now = self
            .ctx
            .step(format!("approval {shown}"), async move { Ok(crate::millis(clock.now())) })
            .await;
        let logged = self.logged_before(asker.as_deref(), &approval).await;
        let is_new = logged.is_none();
        // A steer that came just before the request counts as much as one that comes just after it.
        let is_steered_past = self.progress.unseen_steer
            && self
                .progress
                .open_calls()
                .any(|call| asker.as_ref().is_some_and(|it| root(it) == call.id));
        match logged {
            Some(logged) => (approval, listeners) = (logged, Vec::new()),
            None if approval.is_for_client() => {}
            None => {
                approval.id =
                    format!("approval_{}", digest(&approval, self.progress.approvals_opened))
            }
        }
        let decided = match self.way_to_decide(&mut approval, is_new, !listeners.is_empty()).await {
            Ok(decided) => decided,
            Err(error) => return self.halt(Halt::Failed(error)),
        };
        if is_new {
            now.into_iter().for_each(|now| self.record(Record::At(now)));
            if let Some((reply, at)) = self.staged.take_if(|_| asker.is_none()) {
                self.record(Record::Proposed { reply: Box::new(reply), at });
            }
            self.record(Record::ApprovalOpened { approval: approval.clone(), asker });
            self.flush();
        }

        let (id, gates_a_call, seat) =
            (approval.id.clone(), !approval.calls.is_empty(), self.seat.clone());
        let watching = watch(self.ctx.clone(), approval, listeners, decided);
        let task = self.ctx.spawn(watching.map(move |event| seat.tell(event)));
        let is_superseded = gates_a_call && is_steered_past;
        self.approvals
            .waiting
            .insert(id.clone(), Waiting { reply, gates_a_call, is_superseded, _task: task });
        if let Some(decision) = self.approvals.early.remove(&id) {
            self.decide(id, decision);
        }
    }

    /// The same request, if an earlier invocation had it open. If the call now asks anything else,
    /// what it asked then is taken back.
    async fn logged_before(&mut self, asker: Option<&str>, wanted: &Approval) -> Option<Approval> {
        let mut open = self.progress.approvals.values();
        let (logged, _) = open
            .find(|(it, by)| by.as_deref() == asker && !self.approvals.waiting.contains_key(&it.id))
            .cloned()?;
        // The client may be running its call already, so that stands as it was.
        if logged.id == wanted.id
            || (&logged.question, &logged.calls) == (&wanted.question, &wanted.calls)
        {
            return Some(logged);
        }
        self.withdraw_approval(&logged.id, "The call has changed.").await;
        None
    }

    async fn way_to_decide(
        &mut self,
        approval: &mut Approval,
        is_new: bool,
        has_listeners: bool,
    ) -> Result<BoxFuture<'static, Decision>> {
        if let Some(approver) = self.role().hooks.approver.clone()
            && !approval.is_for_client()
        {
            let (ctx, approval) = (self.ctx.clone(), approval.clone());
            let failed = |error| Decision::reject(format!("The approver failed: {error}"));
            return Ok(async move { approver(ctx, approval).await.unwrap_or_else(failed) }.boxed());
        }
        let awakeable = if is_new { self.host.open_approval(approval).await? } else { None };
        match awakeable {
            None => Ok(pending().boxed()),
            Some(_) if !has_listeners && !self.has_listeners() => Err(Error::bad_request(
                "an approval is needed, and nobody would hear of it; add `on_approval` or `approver`",
            )),
            Some(awakeable) => {
                approval.id = awakeable.id().to_owned();
                Ok(awakeable.map(Decision::read).boxed())
            }
        }
    }

    pub(super) fn decide(&mut self, id: String, decision: Decision) {
        if self.approvals.waiting.contains_key(&id) {
            self.close_approval(id, decision, false);
        } else {
            self.approvals.early.insert(id, decision);
        }
    }

    pub(super) async fn withdraw_approval(&mut self, id: &str, why: &str) {
        if !self.progress.approvals.contains_key(id) {
            return;
        }
        // Whoever decided at the last moment was told that it counted.
        match self.host.withdraw_approval(id).await {
            Some(decision) => self.close_approval(id.to_owned(), decision, false),
            None => self.close_approval(id.to_owned(), Decision::reject(why), true),
        }
    }

    fn close_approval(&mut self, id: String, decision: Decision, withdrawn: bool) {
        let Some((approval, _)) = self.progress.approvals.get(&id) else { return };
        let (Approval { question, guardrail_id, .. }, waiting) =
            (approval.clone(), self.approvals.waiting.remove(&id));
        self.host.forget_approval(&id);
        self.record(Record::ApprovalClosed {
            id,
            question,
            guardrail_id,
            decision: decision.clone(),
            withdrawn,
        });
        self.flush();
        if let Some(waiting) = waiting {
            let _ = waiting.reply.send(decision);
        }
    }

    /// Returns whether there were any.
    pub(super) async fn withdraw_unwanted_approvals(&mut self) -> bool {
        let unwanted = self.progress.approvals.iter().filter_map(|(id, (_, asker))| {
            let is_running = || {
                asker
                    .as_ref()
                    .map_or(self.progress.proposal.is_some(), |call| self.calls.is_running(call))
            };
            let why = match self.approvals.waiting.get(id) {
                Some(_) if self.halt.is_some() => "The turn is ending.",
                Some(waiting) if waiting.is_superseded => {
                    "The user sent a message instead of deciding."
                }
                Some(waiting) if waiting.reply.is_canceled() => "It is no longer needed.",
                None if self.approvals.have_calls_resumed && !is_running() => {
                    "It is no longer needed."
                }
                _ => return None,
            };
            Some((id.clone(), why))
        });
        let unwanted = Vec::from_iter(unwanted);
        for (id, why) in &unwanted {
            self.withdraw_approval(id, why).await;
        }
        !unwanted.is_empty()
    }

    /// Whether a call has been given its decision, and a new invocation would have to ask again.
    pub(super) fn has_unused_decision(&self) -> bool {
        let is_waiting = |call: &String| {
            self.progress.approvals.values().any(|(_, asker)| asker.as_ref() == Some(call))
        };
        self.progress.marks.iter().any(|(call, mark)| mark.was_gated && !is_waiting(call))
    }

    /// What a hook had asked about the reply under review, if an earlier invocation has left that open.
    pub(super) fn open_question(&self) -> Option<Question> {
        let (Approval { question, calls, guardrail_id, .. }, _) =
            self.progress.approvals.values().find(|(_, asker)| asker.is_none())?.clone();
        Some(
            guardrail_id
                .into_iter()
                .fold(Question::new(question).about(calls), Question::for_guardrail),
        )
    }

    pub(super) async fn withdraw_all_approvals(&mut self) {
        while let Some(id) = self.progress.approvals.keys().next().cloned() {
            self.withdraw_approval(&id, "The turn is ending.").await;
        }
    }
}

/// Of its content too, so that an id that was shown can never come to mean another call.
fn digest(Approval { turn_id, question, calls, .. }: &Approval, number: u64) -> String {
    crate::hex(
        &Sha256::digest(serde_json::json!([turn_id, number, question, calls]).to_string())[..12],
    )
}

/// Tells the listeners, and waits for the decision or the deadline.
async fn watch(
    ctx: Context,
    approval: Approval,
    listeners: Vec<Hook<Context, Approval, ()>>,
    decided: BoxFuture<'static, Decision>,
) -> Event {
    let id = approval.id.clone();
    let expired = async {
        let Some(millis) = approval.expires_at else { return pending().await };
        let _ = ctx.sleep_until(UNIX_EPOCH + Duration::from_millis(millis)).await;
    };
    let decided = async {
        for listener in listeners {
            listener(ctx.clone(), approval.clone()).await?;
        }
        Ok::<_, Error>(decided.await)
    };
    select_biased! {
        decided = decided.fuse() => match decided {
            Ok(decision) => Event::Decided { id, decision },
            Err(error) => Event::Lapsed { id, why: format!("Nobody could be asked: {error}") },
        },
        () = expired.fuse() => Event::Lapsed { id, why: "Nobody decided in time.".into() },
    }
}
