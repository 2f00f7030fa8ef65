//! The controller: which turn is running, and what waits for it.
//!
//! A message stays here until the turn says that it is in the log; a signal only wakes the turn to
//! come and collect. So a turn can die at any point and nothing is lost. Each handler ends in one
//! write, so one that is killed has either happened or not.

use std::{mem, time::Duration};

use futures::FutureExt;
use outlast_engine::{Context, Error, InvocationId, Result, race};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Ask, Asked, Delivery, Format, Interrupt, Session, Stats, approvals, messages::text,
    turn::Launch,
};
use crate::{
    Decision, Ending, TurnId,
    log::{Input, Record},
    model::{File, store_attachments},
};

const STATE: &str = "controller";
const MAX_QUEUED: usize = 32;
const MAX_STEERS: u32 = 32;
const CHECK_FOR: Duration = Duration::from_secs(10);
/// About 250,000 tokens.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DATA_BYTES: usize = 4 << 10;
pub(super) const MAX_REASON_BYTES: usize = 64 << 10;
/// All of it is one state value, which must fit even if JSON escapes every byte.
const MAX_WAITING_BYTES: usize = 5 * MAX_TEXT_BYTES / 2;
/// Only for a turn that cannot replay even its first lines. Others stop after one try with no progress.
const MAX_CONTINUATIONS: u32 = 100;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Controller {
    format: Format,
    last_message: u64,
    pub turn: Option<Active>,
    queue: Vec<Input>,
    /// Several watchers may report one loss.
    last_lost: Option<InvocationId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Active {
    id: TurnId,
    /// The one that runs the turn now. No other is listened to.
    pub invocation: InvocationId,
    mail: Vec<Parcel>,
    interrupt: Option<String>,
    steers: u32,
    /// The ids of the approvals that wait, oldest first.
    pub approvals: Vec<String>,
    /// Those that have been decided, until the turn has logged that.
    pub decisions: Vec<(String, Decision)>,
    /// The signal that the turn waits on. One sent before a turn has started would be lost.
    wake: Option<String>,
    continuations: u32,
    /// The turn was lost, and `invocation` is only there to close its log.
    closing: bool,
}

impl Active {
    /// Whether it takes steers and decisions.
    pub fn is_live(&self) -> bool {
        self.interrupt.is_none() && !self.closing
    }
}

/// Messages that are logged together: those that open a turn, or a steer and the queue before it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parcel(Vec<Input>);

#[derive(Serialize, Deserialize)]
pub(super) struct Collect {
    pub invocation: InvocationId,
    /// The number of the last message in the log.
    pub logged: u64,
    /// The approvals whose ends it has logged since it last said so.
    pub closed: Vec<String>,
    pub wake: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    pub mail: Vec<Parcel>,
    pub decisions: Vec<(String, Decision)>,
    pub interrupt: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub invocation: InvocationId,
    pub logged: u64,
    /// Absent if the turn is not over, but wants a new invocation with an empty journal.
    pub ending: Option<Ending>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Watched {
    turn: TurnId,
    invocation: InvocationId,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lost {
    watched: Watched,
    error: Error,
}

struct Received {
    text: String,
    files: Vec<File>,
    data: Option<Value>,
}

async fn receive(session: Session, ctx: &Context, ask: Ask) -> Result<Received> {
    let text = text("message", &ask.message, MAX_TEXT_BYTES)?;
    if ask.data.as_ref().is_some_and(|data| data.to_string().len() > MAX_DATA_BYTES) {
        return Err(Error::new(
            413,
            format!("`data` is too large: the limit is {} KiB", MAX_DATA_BYTES >> 10),
        ));
    }
    Ok(Received {
        text,
        files: store_attachments(ctx, session.blobs(ctx), ask.attachments).await?,
        data: ask.data,
    })
}

pub(super) async fn ask(session: Session, ctx: Context, ask: Ask) -> Result<Asked> {
    let message = receive(session, &ctx, ask).await?;
    change(session, &ctx, async |it| {
        it.check_on_turn();
        let Some(active_turn_id) = it.state.turn.as_ref().map(|turn| turn.id.clone()) else {
            it.accept(message, Delivery::Turn);
            return Ok(Asked::Start {
                turn_id: it.start_turn().await?,
                stats: Stats { pending_messages: 0 },
            });
        };
        it.enqueue(message)?;
        Ok(Asked::Queue {
            turn_id: (),
            active_turn_id,
            stats: Stats { pending_messages: it.state.queue.len() },
        })
    })
    .await
}

pub(super) async fn steer(session: Session, ctx: Context, steer: Ask) -> Result<bool> {
    let message = receive(session, &ctx, steer).await?;
    change(session, &ctx, async |it| {
        it.check_on_turn();
        match &it.state.turn {
            Some(turn) if !turn.is_live() => return Ok(false),
            Some(turn) if turn.steers >= MAX_STEERS => {
                return Err(too_many(format!("this turn has had {MAX_STEERS} steers")));
            }
            Some(_) => it.check_room(&message)?,
            None => return Ok(false),
        }
        it.accept(message, Delivery::Steer);
        let parcel = Parcel(mem::take(&mut it.state.queue));
        it.wake(|turn| {
            turn.steers += 1;
            turn.mail.push(parcel);
        });
        Ok(true)
    })
    .await
}

pub(super) async fn interrupt(
    session: Session,
    ctx: Context,
    interrupt: Interrupt,
) -> Result<bool> {
    let reason = text("reason", &interrupt.reason, MAX_REASON_BYTES)?;
    let replacement = match interrupt.message {
        Some(message) => Some(receive(session, &ctx, Ask::new(message)).await?),
        None => None,
    };
    change(session, &ctx, async |it| {
        it.check_on_turn();
        let Some(is_first) = it.state.turn.as_ref().map(|turn| turn.interrupt.is_none()) else {
            return Ok(false);
        };
        let queued = replacement.map(|message| it.enqueue(message)).transpose()?.is_some();
        if is_first {
            it.wake(|turn| turn.interrupt = Some(reason));
        }
        Ok(is_first || queued)
    })
    .await
}

/// Gives the running turn its mail. Any other invocation gets `None`.
pub(super) async fn collect(
    session: Session,
    ctx: Context,
    collect: Collect,
) -> Result<Option<Envelope>> {
    change(session, &ctx, async |it| {
        Ok(it.heard_from(&collect.invocation, collect.logged).map(|turn| {
            turn.wake = Some(collect.wake);
            turn.decisions.retain(|(id, _)| !collect.closed.contains(id));
            Envelope {
                mail: turn.mail.clone(),
                decisions: turn.decisions.clone(),
                interrupt: turn.interrupt.clone(),
            }
        }))
    })
    .await
}

/// Frees the agent and starts what is queued. Returns the ending that the turn is to log.
pub(super) async fn on_turn_end(
    session: Session,
    ctx: Context,
    report: Report,
) -> Result<Option<Ending>> {
    change(session, &ctx, async |it| {
        let Some(turn) = it.heard_from(&report.invocation, report.logged) else {
            return Ok(report.ending);
        };
        let ending = match (report.ending, turn.interrupt.clone()) {
            (None, _) => return it.relaunch(|turn| Launch::RollOver { turn }).await.map(|()| None),
            // Whoever interrupted was told that it worked.
            (
                Some(Ending::Completed { response, .. } | Ending::Stopped { response, .. }),
                Some(reason),
            ) => Ending::Interrupted { reason, response: Some(response) },
            (Some(ending), _) => ending,
        };
        it.free();
        if !it.state.queue.is_empty() {
            it.start_turn().await?;
        }
        Ok(Some(ending))
    })
    .await
}

/// Tells the controller if an invocation dies. Its commands must never change: every later version
/// has to replay it.
pub(super) async fn watch_turn(session: Session, ctx: Context, watched: Watched) -> Result<()> {
    // Cancelling the watcher must not look like the end of the turn.
    if let Err(error) = ctx.shielded().attach::<IgnoredAny>(&watched.invocation).await {
        ctx.send(session.on_turn_lost.key(ctx.key()), &Lost { watched, error });
    }
    Ok(())
}

/// A watcher that soon gives up: enough to find an invocation that is dead already.
pub(super) async fn check_turn(session: Session, ctx: Context, watched: Watched) -> Result<()> {
    let patience = ctx.sleep(CHECK_FOR).boxed();
    race([watch_turn(session, ctx, watched).boxed(), patience]).await.1
}

pub(super) async fn on_turn_lost(
    session: Session,
    ctx: Context,
    Lost { watched, error }: Lost,
) -> Result<()> {
    change(session, &ctx, async |it| {
        if it.state.last_lost.replace(watched.invocation.clone()).as_ref()
            == Some(&watched.invocation)
        {
            return Ok(());
        }
        match it.state.turn.as_mut().filter(|turn| turn.id == watched.turn) {
            Some(turn) if turn.invocation != watched.invocation => {}
            // Not even the log can be closed. What waits will open the next turn that is asked for.
            Some(turn)
                if (turn.closing && !error.is_journal_mismatch())
                    || turn.continuations > MAX_CONTINUATIONS =>
            {
                it.free()
            }
            Some(turn) => {
                turn.closing |= !error.is_journal_mismatch();
                turn.continuations += 1;
                let closing = turn.closing;
                it.relaunch(|turn| {
                    if closing {
                        Launch::Close { turn, error }
                    } else {
                        Launch::Continue { turn, error }
                    }
                })
                .await?;
            }
            // It died after it had reported, perhaps before logging its end.
            None => drop(ctx.send(
                session.do_turn.key(ctx.key()),
                &Launch::Close { turn: watched.turn, error },
            )),
        }
        Ok(())
    })
    .await
}

/// Loads the state, applies one transition, and stores the state if that succeeded.
pub(super) async fn change<T>(
    session: Session,
    ctx: &Context,
    transition: impl AsyncFnOnce(&mut Change) -> Result<T>,
) -> Result<T> {
    // A cancellation that came between starting a turn and storing that would orphan the turn.
    let ctx = ctx.shielded();
    let mut change = Change { session, ctx: ctx.clone(), state: load(&ctx).await? };
    let approvals = change.state.approvals().to_vec();
    let result = transition(&mut change).await?;
    if change.state.last_message > 0 {
        ctx.set(STATE, &change.state);
    }
    approvals::note_changes(&ctx, &approvals, change.state.approvals()).await?;
    Ok(result)
}

pub(super) async fn load(ctx: &Context) -> Result<Controller> {
    Ok(ctx.get(STATE).await?.unwrap_or_default())
}

impl Controller {
    pub fn approvals(&self) -> &[String] {
        self.turn.as_ref().map_or(&[], |turn| &turn.approvals)
    }
}

pub(super) struct Change {
    session: Session,
    ctx: Context,
    pub state: Controller,
}

impl Change {
    /// An operator who kills everything kills the watcher too, and nobody is left to report it.
    pub fn check_on_turn(&self) {
        if let Some(Active { id, invocation, .. }) = &self.state.turn {
            let watched = Watched { turn: id.clone(), invocation: invocation.clone() };
            self.ctx.send(self.session.check_turn.key(self.ctx.key()), &watched);
        }
    }

    fn accept(&mut self, Received { text, files, data }: Received, delivery: Delivery) {
        self.state.last_message += 1;
        self.state.queue.push(Input {
            number: self.state.last_message,
            text,
            files,
            data,
            delivery,
        });
    }

    fn enqueue(&mut self, message: Received) -> Result<()> {
        if self.state.queue.len() >= MAX_QUEUED {
            return Err(too_many(format!("{MAX_QUEUED} messages are queued already")));
        }
        self.check_room(&message)?;
        self.accept(message, Delivery::Queued);
        Ok(())
    }

    fn check_room(&self, more: &Received) -> Result<()> {
        let mail = self.state.turn.iter().flat_map(|turn| &turn.mail).map(Parcel::bytes);
        let waiting: usize =
            mail.chain(self.state.queue.iter().map(|input| input.text.len())).sum();
        match waiting + more.text.len() <= MAX_WAITING_BYTES {
            true => Ok(()),
            false => Err(too_many(format!(
                "at most {} KiB of messages can wait for one agent",
                MAX_WAITING_BYTES >> 10
            ))),
        }
    }

    /// Changes the running turn's mail, and wakes it if it is listening.
    pub fn wake(&mut self, change: impl FnOnce(&mut Active)) {
        let Some(turn) = &mut self.state.turn else { return };
        change(turn);
        if let Some(signal) = turn.wake.take() {
            self.ctx.send_signal(&turn.invocation, signal, &());
        }
    }

    /// The running turn, if `invocation` is the one that runs it. Forgets the mail that it has logged.
    fn heard_from(&mut self, invocation: &InvocationId, logged: u64) -> Option<&mut Active> {
        let turn = self.state.turn.as_mut().filter(|turn| turn.invocation == *invocation)?;
        turn.mail.retain(|parcel| parcel.0.iter().any(|input| input.number > logged));
        Some(turn)
    }

    /// Ends the turn. The mail that it never took goes to the front of the queue.
    fn free(&mut self) {
        let untaken = self
            .state
            .turn
            .take()
            .into_iter()
            .flat_map(|turn| turn.mail)
            .flat_map(|parcel| parcel.0);
        self.state
            .queue
            .splice(..0, untaken.map(|input| Input { delivery: Delivery::Queued, ..input }));
    }

    /// Opens one turn with all that is queued.
    async fn start_turn(&mut self) -> Result<TurnId> {
        let (id, invocation) = self.launch(Launch::New).await?;
        let mail = vec![Parcel(mem::take(&mut self.state.queue))];
        self.state.turn = Some(Active {
            id: id.clone(),
            invocation,
            mail,
            interrupt: None,
            steers: 0,
            approvals: Vec::new(),
            decisions: Vec::new(),
            wake: None,
            continuations: 0,
            closing: false,
        });
        Ok(id)
    }

    async fn relaunch(&mut self, launch: impl FnOnce(TurnId) -> Launch) -> Result<()> {
        let Some(turn) = self.state.turn.take() else { return Ok(()) };
        let (_, invocation) = self.launch(launch(turn.id.clone())).await?;
        self.state.turn = Some(Active { invocation, wake: None, ..turn });
        Ok(())
    }

    async fn launch(&self, launch: Launch) -> Result<(TurnId, InvocationId)> {
        let key = self.ctx.key();
        let invocation = self.ctx.send(self.session.do_turn.key(key), &launch).await?;
        let turn = launch.turn(&invocation);
        let watched = Watched { turn: turn.clone(), invocation: invocation.clone() };
        self.ctx.send(self.session.watch_turn.key(key), &watched);
        Ok((turn, invocation))
    }
}

impl Parcel {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|input| input.text.len()).sum()
    }

    pub fn last_number(&self) -> u64 {
        self.0.last().map_or(0, |input| input.number)
    }

    /// The records for those of its messages that come after number `logged`.
    pub fn into_records(self, logged: u64) -> Vec<Record> {
        let inputs = Vec::from_iter(self.0.into_iter().filter(|input| input.number > logged));
        let queued = inputs.iter().filter(|input| input.delivery == Delivery::Queued).count();
        let marker = match inputs.last().map(|input| input.delivery) {
            Some(Delivery::Steer) => Some(Record::Steered { queued }),
            _ => (queued > 0).then_some(Record::Dispatched { queued }),
        };
        inputs.into_iter().map(Record::Message).chain(marker).collect()
    }
}

fn too_many(why: String) -> Error {
    Error::new(429, format!("{why}; wait for the turn to end, or interrupt it"))
}
