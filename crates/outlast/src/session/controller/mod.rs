//! The controller: which turn is running, and what waits for it.
//!
//! A message stays here until the turn says that it is in the log; a signal only wakes the turn to
//! come and collect. So a turn can die at any point and nothing is lost. Each handler ends in one
//! write, so one that is killed has either happened or not.

mod holds;
mod requests;
mod turns;

use outlast_engine::{Context, InvocationId, Result};
use serde::{Deserialize, Serialize};

use self::holds::Arrival;
pub use self::holds::Part;
pub(super) use self::requests::MAX_TEXT_BYTES;
pub(super) use self::turns::{
    Answering, Collect, Envelope, Lost, Report, Watched, answer, check_turn, collect, on_turn_end,
    on_turn_lost, watch_turn,
};
use super::{Delivery, Format, Hold, Kept, Session, Status, approvals};
use crate::{
    Decision, TurnId,
    approval::is_client_request,
    log::{Input, Record},
};

const STATE: &str = "controller";

/// One agent's controller, within one of its exclusive handlers. See [`Kept::control`].
pub struct Controller {
    pub(super) session: Kept,
    pub(super) ctx: Context,
    pub(super) state: State,
    /// This transition has steered or interrupted the turn.
    has_overruled: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    format: Format,
    last_message: u64,
    pub turn: Option<Active>,
    queue: Vec<Input>,
    /// The awakeables that wait for the end of the turn that takes a message, by its number.
    waiters: Vec<(u64, String)>,
    /// Several watchers may report one loss.
    last_lost: Option<InvocationId>,
    is_retired: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_moved: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    arrival: Option<Arrival>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Active {
    id: TurnId,
    /// The one that runs the turn now. No other is listened to.
    pub invocation: InvocationId,
    opening_message: u64,
    mail: Vec<Parcel>,
    interrupt: Option<String>,
    steers: u32,
    /// The source and id of each delivery that has opened or steered it.
    delivered: Vec<(String, String)>,
    /// The ids of the approvals and client tool calls that wait, oldest first.
    pub approvals: Vec<String>,
    /// Those that have been decided, until the turn has logged that.
    pub decisions: Vec<(String, Decision)>,
    /// The signal that the turn waits on. One sent before a turn has started would be lost.
    wake: Option<String>,
    continuations: u32,
    /// They can be large, so they have a key of their own.
    #[serde(default)]
    has_client_tools: bool,
    /// The turn was lost, and `invocation` is only there to close its log.
    closing: bool,
}

/// Messages that are logged together: those that open a turn, or a steer and the queue before it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parcel(Vec<Input>);

impl Kept {
    /// Loads the controller, lets `transition` act on it, and stores it if that succeeds.
    ///
    /// Call it from an exclusive handler of the controller's object. This is how a handler of your
    /// own starts, steers or ends a turn. One that it starts does nothing until the handler returns.
    pub async fn control<T>(
        &self,
        ctx: &Context,
        transition: impl AsyncFnOnce(&mut Controller) -> Result<T>,
    ) -> Result<T> {
        // A cancellation that came between starting a turn and storing that would orphan the turn.
        let ctx = ctx.shielded();
        let (session, state) = (self.clone(), load(&ctx).await?);
        let mut controller = Controller { session, ctx: ctx.clone(), state, has_overruled: false };
        let (before, waited) = (controller.status(), controller.state.waiting().to_vec());
        let result = transition(&mut controller).await?;
        let after = controller.status();
        if controller.state.last_message > 0 || before != after || after.hold.is_some() {
            ctx.set(STATE, &controller.state);
        }
        approvals::note_changes(&ctx, &waited, controller.state.waiting()).await?;
        if before != after {
            self.keeper.changed(&ctx, &before, &after).await?;
        }
        if controller.has_overruled {
            // On Restate a signal takes a moment, in which a reply could start the very call that the
            // sender was told had been stopped. This call takes the same way, behind the signal.
            ctx.call(self.last_sequence.key(ctx.key()), &()).await?;
        }
        Ok(result)
    }
}

impl Session {
    /// The agent's status, from any handler of the controller's object.
    pub async fn read_status(self, ctx: &Context) -> Result<Status> {
        Ok(load(ctx).await?.status())
    }
}

pub(super) async fn client_request_ids(ctx: &Context) -> Result<Vec<String>> {
    Ok(load(ctx).await?.waiting().iter().filter(|id| is_client_request(id)).cloned().collect())
}

pub(super) async fn last_message_if_idle(ctx: &Context) -> Result<Option<u64>> {
    let State { last_message, turn, queue, .. } = load(ctx).await?;
    Ok((turn.is_none() && queue.is_empty()).then_some(last_message))
}

async fn load(ctx: &Context) -> Result<State> {
    Ok(ctx.get(STATE).await?.unwrap_or_default())
}

impl State {
    fn waiting(&self) -> &[String] {
        self.turn.as_ref().map_or(&[], |turn| &turn.approvals)
    }

    fn status(&self) -> Status {
        let turn = self.turn.as_ref();
        Status {
            turn_id: turn.map(|turn| turn.id.clone()),
            is_live: turn.is_some_and(Active::is_live),
            approval_ids: self
                .waiting()
                .iter()
                .filter(|id| !is_client_request(id))
                .cloned()
                .collect(),
            is_retired: self.is_retired,
            hold: (self.arrival.as_ref().map(|_| Hold::Arriving))
                .or(self.has_moved.then_some(Hold::Moved)),
        }
    }
}

impl Controller {
    /// What the agent is doing.
    pub fn status(&self) -> Status {
        self.state.status()
    }

    /// The number of the message that opened the running turn. Note it with what that turn stores,
    /// and a [fork](Self::fork) can tell what came later.
    pub fn opening_message(&self) -> Option<u64> {
        self.state.turn.as_ref().map(|turn| turn.opening_message)
    }

    /// Changes the running turn's mail, and wakes it if it is listening.
    pub(super) fn wake(&mut self, change: impl FnOnce(&mut Active)) {
        let Some(turn) = &mut self.state.turn else { return };
        change(turn);
        if let Some(signal) = turn.wake.take() {
            self.ctx.send_signal(&turn.invocation, signal, &());
        }
    }
}

impl Active {
    /// Whether it takes steers and decisions.
    pub fn is_live(&self) -> bool {
        self.interrupt.is_none() && !self.closing
    }

    fn post(&mut self, messages: Vec<Input>) {
        self.delivered.extend(messages.iter().filter_map(Input::delivery_key));
        self.mail.push(Parcel(messages));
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
        inputs.into_iter().map(|input| Record::Message(Box::new(input))).chain(marker).collect()
    }
}
