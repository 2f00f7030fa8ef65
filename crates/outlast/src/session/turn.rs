//! One invocation of a turn: load the log, run the loop, report, and log the end.

use std::time::Duration;

use futures::FutureExt;
use outlast_engine::{Call, Context, Error, InvocationId, Result, Task};
use serde::{Deserialize, Serialize};

use super::{
    Session,
    controller::{Collect, Envelope, Parcel, Report},
    pages::Pages,
};
use crate::{
    Agent, Outcome, TurnId,
    log::Record,
    run::{Halt, Host, Mail, Settings, Turn},
};

/// Restate replays a journal this long in some tens of milliseconds, and longer ones far more slowly.
const ROLL_OVER_AFTER_COMMANDS: usize = 1_000;
/// Appends this close together are announced as one.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(20);

/// Less mail than this is acknowledged with the next call that is made anyway.
const ACKNOWLEDGE_PAST_BYTES: usize = 64 << 10;

/// What an invocation is for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Launch {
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

impl Launch {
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
    session: Session,
    ctx: Context,
    agent: Agent,
    launch: Launch,
) -> Result<Option<Outcome>> {
    let id = launch.turn(ctx.invocation_id());
    let (ctx, cancelled) = (ctx.shielded(), ctx.cancelled());
    let (settings, envelope) = (Settings::record(&ctx, &agent), collect(session, &ctx, 0, 0));
    let (pages, records) = Pages::load(&ctx).await?;
    let host = InSession {
        session,
        ctx: ctx.clone(),
        pages,
        wakes: 0,
        loaded_at: ctx.journal_len(),
        announcing: None,
        must_acknowledge: false,
    };
    let mut turn = Turn::new(&ctx, &agent, settings.await?, host, cancelled);
    records.into_iter().for_each(|record| turn.recall(&record));
    let envelope = envelope.await?;

    // A turn that the controller has finished with is still open here if it died just then.
    if turn.progress.is_open && (turn.progress.id == id) == envelope.is_none() {
        turn.halt(Halt::Failed("The turn was lost before it could log its end.".into()));
        if let Some(ending) = turn.run().await {
            turn.end(ending).await;
            turn.host.announce_now();
        }
    }
    let Some(envelope) = envelope else { return Ok(None) };

    if !turn.progress.is_open {
        turn.begin(id);
    }
    match launch {
        Launch::New | Launch::RollOver { .. } => {}
        Launch::Continue { error, .. } if !turn.progress.just_continued => {
            turn.record(Record::Continued { reason: error.to_string() })
        }
        Launch::Continue { error, .. } | Launch::Close { error, .. } => {
            turn.halt(Halt::Failed(format!("The turn was lost: {error}")))
        }
    }
    let mail = turn.host.unpack(envelope, turn.progress.last_message);
    turn.open(mail);

    let ending = turn.run().await;
    turn.flush();
    let report = Report {
        invocation: ctx.invocation_id().clone(),
        logged: turn.progress.last_message,
        ending,
    };
    let outcome = match ctx.call(session.on_turn_end.key(ctx.key()), &report).await? {
        Some(ending) => Some(turn.end(ending).await),
        None => None,
    };
    turn.host.announce_now();
    Ok(outcome)
}

fn collect(session: Session, ctx: &Context, logged: u64, wake: u32) -> Call<Option<Envelope>> {
    let collect = Collect { invocation: ctx.invocation_id().clone(), logged, wake: signal(wake) };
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
    /// The controller still counts a lot of logged mail against its limit.
    must_acknowledge: bool,
}

impl InSession {
    fn unpack(&mut self, envelope: Envelope, logged: u64) -> Mail {
        self.must_acknowledge =
            envelope.mail.iter().map(Parcel::bytes).sum::<usize>() > ACKNOWLEDGE_PAST_BYTES;
        let messages = envelope.mail.into_iter().flat_map(|parcel| parcel.into_records(logged));
        Mail { messages: messages.collect(), interrupt: envelope.interrupt }
    }

    fn announce_soon(&mut self) {
        if self.announcing.as_mut().is_none_or(|task| task.now_or_never().is_some()) {
            let (ctx, publish, pause) =
                (self.ctx.clone(), self.session.publish, self.ctx.sleep(ANNOUNCE_AFTER));
            self.announcing = Some(
                self.ctx.spawn(pause.map(move |_| drop(ctx.send(publish.key(ctx.key()), &())))),
            );
        }
    }

    fn announce_now(&mut self) {
        self.announcing = None;
        self.ctx.send(self.session.publish.key(self.ctx.key()), &());
    }
}

impl Host for InSession {
    fn store(&mut self, records: Vec<Record>) {
        if self.pages.append(&self.ctx, &records) {
            self.announce_soon();
        }
    }

    async fn stored(&self) {
        // A result is delivered only once it is durable, and so is all that came before it.
        let _ = self.ctx.step("log", async { Ok(()) }).await;
    }

    async fn woken(&mut self) {
        if !self.must_acknowledge {
            let _ = self.ctx.signal::<()>(&signal(self.wakes)).await;
        }
    }

    async fn collect(&mut self, logged: u64) -> Result<Mail> {
        self.wakes += 1;
        let envelope = collect(self.session, &self.ctx, logged, self.wakes).await?;
        envelope
            .map(|envelope| self.unpack(envelope, logged))
            .ok_or_else(|| Error::new(409, "the controller has moved on"))
    }

    fn wants_to_roll_over(&self) -> bool {
        // The next invocation loads the log again, so each must do at least that much work.
        self.ctx.journal_len() - self.loaded_at > ROLL_OVER_AFTER_COMMANDS.max(self.loaded_at)
    }
}
