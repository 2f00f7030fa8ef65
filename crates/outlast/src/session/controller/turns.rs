//! The controller's dealings with turns: starting them, and hearing how they end or are lost.

use std::{mem, time::Duration};

use futures::FutureExt;
use outlast_engine::{Context, Error, InvocationId, Result, race};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::{Active, Controller, Parcel};
use crate::{
    Decision, Ending, Outcome, TurnId,
    log::Input,
    session::{
        ClientTool, Delivery, Kept, notifications,
        turn::{Launch, Reason},
    },
};

const BRIEF: &str = "brief";
const CLIENT_TOOLS: &str = "clientTools";
const CHECK_FOR: Duration = Duration::from_secs(10);
/// Only for a turn that cannot replay even its first lines. Others stop after one try with no progress.
const MAX_CONTINUATIONS: u32 = 100;

#[derive(Serialize, Deserialize)]
pub(crate) struct Collect {
    pub invocation: InvocationId,
    /// The number of the last message in the log.
    pub logged: u64,
    /// The approvals whose ends it has logged since it last said so.
    pub closed: Vec<String>,
    pub wake: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(in crate::session) mail: Vec<Parcel>,
    pub decisions: Vec<(String, Decision)>,
    pub interrupt: Option<String>,
    pub is_followed: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub invocation: InvocationId,
    pub logged: u64,
    /// Absent if the turn is not over, but wants a new invocation with an empty journal.
    pub outcome: Option<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answering {
    awakeables: Vec<String>,
    outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Watched {
    turn: TurnId,
    invocation: InvocationId,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Lost {
    watched: Watched,
    error: Error,
}

/// Gives the running turn its mail. Any other invocation gets `None`.
pub(crate) async fn collect(
    session: Kept,
    ctx: Context,
    collect: Collect,
) -> Result<Option<Envelope>> {
    let is_followed = notifications::is_followed(&ctx);
    let collecting = session.control(&ctx, async |it| {
        let is_followed = is_followed.await?;
        Ok(it.heard_from(&collect.invocation, collect.logged).map(|turn| {
            turn.wake = Some(collect.wake);
            turn.decisions.retain(|(id, _)| !collect.closed.contains(id));
            Envelope {
                mail: turn.mail.clone(),
                decisions: turn.decisions.clone(),
                interrupt: turn.interrupt.clone(),
                is_followed,
            }
        }))
    });
    collecting.await
}

/// Frees the agent and starts what is queued. Returns the ending that the turn is to log.
pub(crate) async fn on_turn_end(
    session: Kept,
    ctx: Context,
    report: Report,
) -> Result<Option<Ending>> {
    let ending = session.control(&ctx, async |it| {
        let Some(turn) = it.heard_from(&report.invocation, report.logged) else {
            return Ok(report.outcome.map(|outcome| outcome.ending));
        };
        let Some(mut outcome) = report.outcome else {
            return it.relaunch(|turn| Reason::RollOver { turn }).await.map(|()| None);
        };
        // Whoever interrupted was told that it worked.
        if let (
            Ending::Completed { response, .. } | Ending::Stopped { response, .. },
            Some(reason),
        ) = (&mut outcome.ending, turn.interrupt.clone())
        {
            outcome.ending = Ending::Interrupted { reason, response: Some(mem::take(response)) };
        }
        let answered = it.state.waiters.extract_if(.., |(number, _)| *number <= report.logged);
        let answering = Answering { awakeables: answered.map(|(_, id)| id).collect(), outcome };
        if !answering.awakeables.is_empty() {
            it.ctx.send(it.session.answer.key(it.ctx.key()), &answering);
        }
        it.free();
        if !it.state.queue.is_empty() {
            it.start_turn(Vec::new()).await?;
        }
        Ok(Some(answering.outcome.ending))
    });
    ending.await
}

/// It waits behind the turn, so whoever has the answer finds it in the history too.
pub(crate) async fn answer(
    _: Kept,
    ctx: Context,
    Answering { awakeables, outcome }: Answering,
) -> Result<()> {
    awakeables.into_iter().for_each(|awakeable| ctx.resolve_awakeable(awakeable, &outcome));
    Ok(())
}

/// Tells the controller if an invocation dies. Its commands must never change: every later version
/// has to replay it.
pub(crate) async fn watch_turn(session: Kept, ctx: Context, watched: Watched) -> Result<()> {
    // Cancelling the watcher must not look like the end of the turn.
    if let Err(error) = ctx.shielded().attach::<IgnoredAny>(&watched.invocation).await {
        ctx.send(session.on_turn_lost.key(ctx.key()), &Lost { watched, error });
    }
    Ok(())
}

/// A watcher that soon gives up: enough to find an invocation that is dead already.
pub(crate) async fn check_turn(session: Kept, ctx: Context, watched: Watched) -> Result<()> {
    let patience = ctx.sleep(CHECK_FOR).boxed();
    race([watch_turn(session, ctx, watched).boxed(), patience]).await.1
}

pub(crate) async fn on_turn_lost(
    session: Kept,
    ctx: Context,
    Lost { watched, error }: Lost,
) -> Result<()> {
    let recovering = session.control(&ctx, async |it| {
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
                it.turn_waiters_away(|_| true, &error.context("the turn was lost"));
                it.free();
            }
            Some(turn) => {
                turn.closing |= !error.is_journal_mismatch();
                turn.continuations += 1;
                match turn.closing {
                    true => it.relaunch(|turn| Reason::Close { turn, error }).await?,
                    false => it.relaunch(|turn| Reason::Continue { turn, error }).await?,
                }
            }
            // It died after it had reported, perhaps before logging its end.
            None => {
                let launch = Launch {
                    reason: Reason::Close { turn: watched.turn, error },
                    brief: it.brief().await?,
                    client_tools: Vec::new(),
                };
                it.ctx.send(it.session.do_turn.key(it.ctx.key()), &launch);
            }
        }
        Ok(())
    });
    recovering.await
}

impl Controller {
    /// An operator who kills everything kills the watcher too, and nobody is left to report it.
    pub(in crate::session) fn check_on_turn(&self) {
        if let Some(Active { id, invocation, .. }) = &self.state.turn {
            let watched = Watched { turn: id.clone(), invocation: invocation.clone() };
            self.ctx.send(self.session.check_turn.key(self.ctx.key()), &watched);
        }
    }

    /// The running turn, if `invocation` is the one that runs it. Forgets the mail that it has logged.
    fn heard_from(&mut self, invocation: &InvocationId, logged: u64) -> Option<&mut Active> {
        let turn = self.state.turn.as_mut().filter(|turn| turn.invocation == *invocation)?;
        turn.mail.retain(|parcel| parcel.last_number() > logged);
        turn.mail.iter_mut().for_each(|parcel| parcel.0.retain(|input| input.number > logged));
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
        self.state.queue.splice(
            ..0,
            untaken.map(|input| Input {
                was_steer: input.was_steer || input.delivery == Delivery::Steer,
                delivery: Delivery::Queued,
                ..input
            }),
        );
        if self.state.is_retired {
            self.drop_queue();
        }
    }

    /// Retires the agent, and cancels its turn without waiting to hear from that.
    pub(in crate::session) fn abandon(&mut self) {
        self.state.turn.iter().for_each(|turn| self.ctx.cancel(&turn.invocation));
        self.turn_waiters_away(|_| true, &Error::new(410, "the agent has been erased"));
        self.state.is_retired = true;
        self.free();
    }

    /// Opens one turn with all that is queued.
    pub(super) async fn start_turn(&mut self, client_tools: Vec<ClientTool>) -> Result<TurnId> {
        let mut messages = mem::take(&mut self.state.queue);
        let choices = messages.iter_mut().filter_map(|input| input.choices.take()).collect();
        let brief = self.session.keeper.brief(&self.ctx, choices).await;
        self.ctx.set(BRIEF, &brief);
        let has_client_tools = !client_tools.is_empty();
        if has_client_tools {
            self.ctx.set(CLIENT_TOOLS, &client_tools);
        }
        let (id, invocation) =
            self.launch(Launch { reason: Reason::New, brief, client_tools }).await?;
        let mut turn = Active {
            id: id.clone(),
            invocation,
            opening_message: messages.first().map_or(0, |input| input.number),
            mail: Vec::new(),
            interrupt: None,
            steers: 0,
            delivered: Vec::new(),
            approvals: Vec::new(),
            decisions: Vec::new(),
            wake: None,
            continuations: 0,
            has_client_tools,
            closing: false,
        };
        turn.post(messages);
        self.state.turn = Some(turn);
        Ok(id)
    }

    /// What the [`Keeper`](crate::session::Keeper) gave the newest turn.
    pub async fn brief(&self) -> Result<Result<Value>> {
        Ok(self.ctx.get(BRIEF).await?.unwrap_or(Ok(Value::Null)))
    }

    async fn relaunch(&mut self, reason: impl FnOnce(TurnId) -> Reason) -> Result<()> {
        let Some(turn) = self.state.turn.take() else { return Ok(()) };
        let client_tools = match turn.has_client_tools {
            true => self.ctx.get(CLIENT_TOOLS).await?.unwrap_or_default(),
            false => Vec::new(),
        };
        let (reason, brief) = (reason(turn.id.clone()), self.brief().await?);
        let (_, invocation) = self.launch(Launch { reason, brief, client_tools }).await?;
        self.state.turn = Some(Active { invocation, wake: None, ..turn });
        Ok(())
    }

    async fn launch(&self, launch: Launch) -> Result<(TurnId, InvocationId)> {
        let key = self.ctx.key();
        let invocation = self.ctx.send(self.session.do_turn.key(key), &launch).await?;
        let turn = launch.reason.turn(&invocation);
        let watched = Watched { turn: turn.clone(), invocation: invocation.clone() };
        self.ctx.send(self.session.watch_turn.key(key), &watched);
        Ok((turn, invocation))
    }
}
