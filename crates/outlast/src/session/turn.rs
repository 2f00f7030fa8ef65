//! One invocation of a turn: load the log, run the loop, report, and log the end.

use std::time::Duration;

use futures::FutureExt;
use outlast_engine::{Awakeable, Call, Context, Error, InvocationId, Result, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ClientTool, Kept, Session,
    approvals::{Opening, Withdrawal},
    client_tools::equip,
    controller::{Collect, Envelope, Parcel, Report},
    notifications::Topic,
    pages::Pages,
};
use crate::{
    Approval, Decision, Ending, Outcome, StopCause, TurnId,
    context::Data,
    log::Record,
    run::{Halt, Host, Mail, Role, Start, Turn},
};

/// Restate replays a journal this long in some tens of milliseconds, and longer ones far more slowly.
const ROLL_OVER_AFTER_COMMANDS: usize = 1_000;
/// Appends this close together are announced as one.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(20);
/// If nobody follows the agent as a turn begins, a quick turn is announced only at its end.
const FIRST_ANNOUNCE_UNFOLLOWED_AFTER: Duration = Duration::from_millis(250);

/// Less mail than this is acknowledged with the next call that is made anyway.
const ACKNOWLEDGE_PAST_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub reason: Reason,
    pub brief: Result<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
}

/// What an invocation is for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    New,
    RollOver {
        turn: TurnId,
    },
    /// The last invocation's journal does not match the code.
    Continue {
        turn: TurnId,
        error: Error,
    },
    /// The last invocation was killed, or failed. The turn is to end.
    Close {
        turn: TurnId,
        error: Error,
    },
}

impl Reason {
    pub fn turn(&self, invocation: &InvocationId) -> TurnId {
        match self {
            Self::New => TurnId(invocation.to_string()),
            Self::RollOver { turn } | Self::Continue { turn, .. } | Self::Close { turn, .. } => {
                turn.clone()
            }
        }
    }
}

/// Returns the outcome if the turn ended in this invocation.
pub(super) async fn do_turn(
    kept: Kept,
    ctx: Context,
    Launch { reason, brief, client_tools }: Launch,
) -> Result<Option<Outcome>> {
    let (session, id) = (*kept, reason.turn(ctx.invocation_id()));
    let agent = equip(kept.agent(&ctx, &brief)?, &client_tools)?;
    let (ctx, cancelled) = (ctx.shielded(), ctx.cancelled().map(drop).shared());
    let (role, envelope) = (Role::record(&ctx, &agent), collect(session, &ctx, 0, Vec::new(), 0));
    let (pages, recalled) = Pages::load(&ctx).await?;
    let host = InSession {
        session,
        ctx: ctx.clone(),
        pages,
        wakes: 0,
        loaded_at: ctx.journal_len(),
        announcing: None,
        announce_after: FIRST_ANNOUNCE_UNFOLLOWED_AFTER,
        handed_over: recalled.progress.last_message,
        acknowledge_after: None,
        closed: Vec::new(),
    };
    let (role, envelope) = (role.await?, envelope.await?);
    let take_on = |(host, recalled), role| {
        let (cancelled, blobs) = (cancelled.clone().boxed(), session.blobs(&ctx));
        Turn::new(
            &ctx,
            host,
            Start { role, recalled, cancelled, data: Data::default(), blobs, above: None },
        )
    };

    // A turn that the controller has finished with is still open here if it died just then.
    let mut parts = (host, recalled);
    if parts.1.progress.is_open && (parts.1.progress.id == id) == envelope.is_none() {
        let mut lost = take_on(parts, role.clone());
        lost.halt(Halt::Failed(Error::internal("The turn was lost before it could log its end.")));
        if let Some(ending) = lost.run().await {
            lost.end(ending).await;
            lost.host.announce_now();
        }
        parts = lost.into_parts();
    }
    let Some(envelope) = envelope else { return Ok(None) };

    let (window, fixed_tokens) = (role.settings.window, role.tokens());
    let mut turn = take_on(parts, role);
    if !turn.progress.is_open {
        turn.begin(id);
    }
    match reason {
        Reason::New | Reason::RollOver { .. } => {}
        Reason::Continue { error, .. } if !turn.progress.just_continued => {
            turn.record(Record::Continued { reason: error.to_string() })
        }
        Reason::Continue { error, .. } | Reason::Close { error, .. } => {
            turn.halt(Halt::Failed(Error::internal(format!("The turn was lost: {error}"))))
        }
    }
    let mail = turn.host.unpack(envelope);
    turn.open(mail);

    let ending = turn.run().await;
    turn.flush();
    let report = Report {
        invocation: ctx.invocation_id().clone(),
        logged: turn.progress.last_message,
        outcome: ending.map(|ending| turn.outcome(ending)),
    };
    let outcome = match ctx.call(session.on_turn_end.key(ctx.key()), &report).await? {
        Some(ending) => Some(turn.end(ending).await),
        None => None,
    };
    let (mut host, recalled) = turn.into_parts();
    host.pages.checkpoint(&ctx, &recalled);
    host.announce_now();
    let may_spend = |it: &Outcome| {
        !matches!(
            it.ending,
            Ending::Stopped { cause: StopCause::TokenLimit | StopCause::CostLimit, .. }
        )
    };
    if outcome.as_ref().is_some_and(may_spend)
        && window.is_nearly_due_at(recalled.view.size(fixed_tokens))
    {
        ctx.send(session.compact.key(ctx.key()), &brief);
    }
    Ok(outcome)
}

fn collect(
    session: Session,
    ctx: &Context,
    logged: u64,
    closed: Vec<String>,
    wake: u32,
) -> Call<Option<Envelope>> {
    let collect =
        Collect { invocation: ctx.invocation_id().clone(), logged, closed, wake: signal(wake) };
    ctx.call(session.collect.key(ctx.key()), &collect)
}

fn signal(wake: u32) -> String {
    format!("wake{wake}")
}

struct InSession {
    session: Session,
    ctx: Context,
    pages: Pages,
    wakes: u32,
    /// The length of the journal once the log was loaded. Rolling over cannot get below that.
    loaded_at: usize,
    announcing: Option<Task<()>>,
    announce_after: Duration,
    /// The number of the last message that the turn has been given, logged or not.
    handed_over: u64,
    /// The controller counts a lot of mail against its limit, until it hears that this message is logged.
    acknowledge_after: Option<u64>,
    /// The approvals whose decisions the controller may now forget.
    closed: Vec<String>,
}

impl InSession {
    fn unpack(&mut self, Envelope { mail, decisions, interrupt, is_followed }: Envelope) -> Mail {
        if is_followed {
            self.announce_after = ANNOUNCE_AFTER;
        }
        let before = self.handed_over;
        self.handed_over = mail.iter().map(Parcel::last_number).fold(before, u64::max);
        let is_much = mail.iter().map(Parcel::bytes).sum::<usize>() > ACKNOWLEDGE_PAST_BYTES;
        self.acknowledge_after = is_much.then_some(self.handed_over);
        let messages = mail.into_iter().flat_map(|parcel| parcel.into_records(before));
        Mail { messages: messages.collect(), decisions, interrupt }
    }

    fn announce_soon(&mut self) {
        if self.announcing.as_mut().is_none_or(|task| task.now_or_never().is_some()) {
            let pause = self.ctx.sleep(std::mem::replace(&mut self.announce_after, ANNOUNCE_AFTER));
            let (ctx, publish) = (self.ctx.clone(), self.session.publish);
            self.announcing = Some(self.ctx.spawn(
                pause.map(move |_| drop(ctx.send(publish.key(ctx.key()), &Topic::History))),
            ));
        }
    }

    fn announce_now(&mut self) {
        self.announcing = None;
        self.ctx.send(self.session.publish.key(self.ctx.key()), &Topic::History);
    }
}

impl Host for InSession {
    const KEEPS_LOG: bool = true;

    fn store(&mut self, records: Vec<Record>) {
        if self.pages.append(&self.ctx, &records) {
            self.announce_soon();
        }
    }

    fn entries(&self) -> Option<u64> {
        Some(self.pages.entries())
    }

    async fn woken(&mut self, logged: u64) {
        if self.acknowledge_after.is_none_or(|number| logged < number) {
            let _ = self.ctx.signal::<()>(&signal(self.wakes)).await;
        }
    }

    async fn collect(&mut self, logged: u64) -> Result<Mail> {
        self.wakes += 1;
        let envelope =
            collect(self.session, &self.ctx, logged, std::mem::take(&mut self.closed), self.wakes)
                .await?;
        envelope
            .map(|envelope| self.unpack(envelope))
            .ok_or_else(|| Error::new(409, "the controller has moved on"))
    }

    async fn open_approval(&mut self, approval: &Approval) -> Result<Option<Awakeable<Value>>> {
        let opening =
            Opening { invocation: self.ctx.invocation_id().clone(), approval: approval.clone() };
        self.ctx.call(self.session.open_approval.key(self.ctx.key()), &opening).await?;
        Ok(None)
    }

    async fn withdraw_approval(&mut self, id: &str) -> Option<Decision> {
        let withdrawal =
            Withdrawal { invocation: self.ctx.invocation_id().clone(), id: id.to_owned() };
        self.ctx.call(self.session.withdraw_approval.key(self.ctx.key()), &withdrawal).await.ok()?
    }

    fn forget_approval(&mut self, id: &str) {
        self.closed.push(id.to_owned());
    }

    fn wants_to_roll_over(&self) -> bool {
        // The next invocation loads the log again, so each must do at least that much work.
        self.ctx.journal_len() - self.loaded_at > ROLL_OVER_AFTER_COMMANDS.max(self.loaded_at)
    }
}
