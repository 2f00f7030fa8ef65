//! Conversations that keep their history, and can be steered and interrupted.
//!
//! A session is two objects that share a key, the agent's id. The controller takes messages and
//! never waits for a turn. The other holds the log, and runs one turn at a time.
//!
//! ```no_run
//! use outlast::{Agent, App, Embedded, session::Session};
//!
//! const SUPPORT: Session = Session::new("Support", "SupportSession");
//!
//! # async fn example() -> outlast::Result<()> {
//! let agent = Agent::builder("openai:gpt-5.6-luna").build()?;
//! let running = SUPPORT.bind(App::new(()), agent).start(Embedded::new("data")).await?;
//!
//! let answer = SUPPORT.ask_and_wait(&running.client(), "customer-7", "Where is my order?").await?;
//! println!("{}", answer.text);
//! # Ok(())
//! # }
//! ```

mod client;
mod controller;
mod history;
mod messages;
mod notifications;
mod pages;
mod turn;

use std::time::Duration;

use outlast_engine::{App, Handler, InvocationId, KeyedHandler};
use serde::{Deserialize, Serialize};

pub use self::{
    client::Answer,
    history::{
        Attached, CallReport, CallStatus, Delivery, Entry, Event, History, Numbered, Phase,
        ReadHistory, ToolPhase, TurnStatus,
    },
    messages::{Ask, Asked, Interrupt, Stats},
    notifications::{Snapshot, Versions, Watch},
};
use self::{
    controller::{Collect, Envelope, Lost, Report, Watched},
    notifications::Watcher,
    turn::Launch,
};
pub use crate::tool::Problem;
use crate::{Agent, Ending, Outcome};

/// The handlers of one kind of session. Each is called with the agent's id as its key.
#[derive(Clone, Copy)]
pub struct Session {
    /// Starts a turn, or queues the message if one is running.
    pub ask: KeyedHandler<Ask, Asked>,
    /// Hands a message, and all that is queued, to the running turn. False if there is none.
    pub steer: KeyedHandler<Ask, bool>,
    /// Ends the running turn with a summary. False if that changed nothing.
    pub interrupt: KeyedHandler<Interrupt, bool>,
    /// Says what has changed, and when.
    pub notifications: KeyedHandler<(), Snapshot>,
    /// Waits for the next change.
    pub watch: KeyedHandler<Watch, Snapshot>,
    /// Reads a page of the history.
    pub history: KeyedHandler<ReadHistory, History>,
    /// The sequence number of the last entry, or 0.
    pub last_sequence: KeyedHandler<(), u64>,

    name: &'static str,
    do_turn: KeyedHandler<Launch, Option<Outcome>>,
    watch_turn: KeyedHandler<Watched, ()>,
    check_turn: KeyedHandler<Watched, ()>,
    collect: KeyedHandler<Collect, Option<Envelope>>,
    on_turn_end: KeyedHandler<Report, Option<Ending>>,
    on_turn_lost: KeyedHandler<Lost, ()>,
    publish: KeyedHandler<(), ()>,
    subscribe: KeyedHandler<Watcher, Snapshot>,
    unsubscribe: KeyedHandler<InvocationId, Snapshot>,
}

impl Session {
    /// Names the two objects.
    pub const fn new(controller: &'static str, log: &'static str) -> Self {
        // Parking any of these would hold its object, and so the conversation, for good.
        const fn public<I, O>(handler: KeyedHandler<I, O>, minutes: u64) -> KeyedHandler<I, O> {
            handler.never_park().keep_for(Duration::from_mins(minutes))
        }
        const fn private<I, O>(handler: KeyedHandler<I, O>) -> KeyedHandler<I, O> {
            public(handler, 0).private()
        }
        Self {
            ask: public(Handler::exclusive(controller, "ask"), 60),
            steer: public(Handler::exclusive(controller, "steer"), 60),
            interrupt: public(Handler::exclusive(controller, "interrupt"), 60),
            notifications: public(Handler::shared(controller, "notifications"), 0),
            watch: public(Handler::shared(controller, "watch"), 10),
            history: public(Handler::shared(log, "history"), 0),
            last_sequence: public(Handler::shared(log, "lastSequence"), 0),

            name: controller,
            do_turn: public(Handler::exclusive(log, "doTurn"), 60).private(),
            watch_turn: private(Handler::shared(controller, "watchTurn")),
            check_turn: private(Handler::shared(controller, "checkTurn")),
            collect: private(Handler::exclusive(controller, "collect")),
            on_turn_end: private(Handler::exclusive(controller, "onTurnEnd")),
            on_turn_lost: private(Handler::exclusive(controller, "onTurnLost")),
            publish: private(Handler::exclusive(controller, "publish")),
            subscribe: private(Handler::exclusive(controller, "subscribe")),
            unsubscribe: private(Handler::exclusive(controller, "unsubscribe")),
        }
    }

    /// Adds the session's handlers to `app`, with `agent` taking every turn.
    pub fn bind<S: Clone + Send + Sync + 'static>(self, app: App<S>, agent: Agent) -> App<S> {
        app.bind(self.ask, move |ctx, _, ask| controller::ask(self, ctx, ask))
            .bind(self.steer, move |ctx, _, steer| controller::steer(self, ctx, steer))
            .bind(self.interrupt, move |ctx, _, interrupt| {
                controller::interrupt(self, ctx, interrupt)
            })
            .bind(self.collect, move |ctx, _, collect| controller::collect(self, ctx, collect))
            .bind(self.on_turn_end, move |ctx, _, report| {
                controller::on_turn_end(self, ctx, report)
            })
            .bind(self.on_turn_lost, move |ctx, _, lost| controller::on_turn_lost(self, ctx, lost))
            .bind(self.watch_turn, move |ctx, _, watched| {
                controller::watch_turn(self, ctx, watched)
            })
            .bind(self.check_turn, move |ctx, _, watched| {
                controller::check_turn(self, ctx, watched)
            })
            .bind(self.notifications, |ctx, _, ()| notifications::snapshot(ctx))
            .bind(self.watch, move |ctx, _, watch| notifications::watch(self, ctx, watch))
            .bind(self.publish, |ctx, _, ()| notifications::publish(ctx))
            .bind(self.subscribe, |ctx, _, watcher| notifications::subscribe(ctx, watcher))
            .bind(self.unsubscribe, |ctx, _, watcher| notifications::unsubscribe(ctx, watcher))
            .bind(self.history, |ctx, _, read| pages::history(ctx, read))
            .bind(self.last_sequence, |ctx, _, ()| pages::last_sequence(ctx))
            .bind(self.do_turn, move |ctx, _, launch| {
                turn::do_turn(self, ctx, agent.clone(), launch)
            })
    }
}

/// The version of what a session stores. Reading any other fails, so that it is never overwritten.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
struct Format;

const FORMAT: u32 = 1;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        FORMAT
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        match version {
            FORMAT => Ok(Self),
            _ => Err(format!(
                "this agent is stored in format {version}, which needs a newer Outlast"
            )),
        }
    }
}
