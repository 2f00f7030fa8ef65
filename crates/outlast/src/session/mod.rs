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

mod approvals;
mod client;
mod compacting;
mod controller;
mod history;
mod messages;
mod notifications;
mod pages;
mod turn;

use std::time::Duration;

use outlast_engine::{App, Context, Handler, InvocationId, KeyedHandler};

pub(crate) use self::pages::{Pages, all_records};
use self::{
    approvals::{Opening, Withdrawal},
    compacting::Compacted,
    controller::{Collect, Envelope, Lost, Report, Watched},
    notifications::{Topic, Watcher},
    turn::Launch,
};
pub use self::{
    approvals::{Resolution, ResolveApproval},
    client::Answer,
    history::{
        Attached, CallReport, CallStatus, Delivery, Entry, Event, History, Numbered, Phase,
        ReadHistory, ToolPhase, TurnStatus,
    },
    messages::{Ask, Asked, Interrupt, Stats, Steer},
    notifications::{Snapshot, Versions, Watch},
    pages::read_history,
};
use crate::{Agent, Approval, Decision, Ending, Outcome, log::Format};

/// The handlers of one kind of session. Each is called with the agent's id as its key.
#[derive(Clone, Copy)]
pub struct Session {
    /// Starts a turn, or queues the message if one is running.
    pub ask: KeyedHandler<Ask, Asked>,
    /// Hands a message, and all that is queued, to the running turn. False if there is none.
    pub steer: KeyedHandler<Ask, bool>,
    /// Ends the running turn with a summary. False if that changed nothing.
    pub interrupt: KeyedHandler<Interrupt, bool>,
    /// What waits for a person, oldest first.
    pub approvals: KeyedHandler<(), Vec<Approval>>,
    /// Decides one. False if it is not waiting: the first decision wins.
    pub resolve_approval: KeyedHandler<ResolveApproval, bool>,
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
    open_approval: KeyedHandler<Opening, ()>,
    withdraw_approval: KeyedHandler<Withdrawal, Option<Decision>>,
    compact: KeyedHandler<(), ()>,
    apply_compaction: KeyedHandler<Compacted, ()>,
    publish: KeyedHandler<Topic, ()>,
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
            approvals: public(Handler::shared(controller, "approvals"), 0),
            resolve_approval: public(Handler::exclusive(controller, "resolveApproval"), 60),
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
            open_approval: private(Handler::exclusive(controller, "requestApproval")),
            withdraw_approval: private(Handler::exclusive(controller, "cancelApproval")),
            compact: private(Handler::shared(log, "compact")),
            apply_compaction: private(Handler::exclusive(log, "applyCompaction")),
            publish: private(Handler::exclusive(controller, "publish")),
            subscribe: private(Handler::exclusive(controller, "subscribe")),
            unsubscribe: private(Handler::exclusive(controller, "unsubscribe")),
        }
    }

    /// The owner of an agent's attachments and large results in the side store.
    fn blobs(self, ctx: &Context) -> String {
        format!("{}/{}", self.name, ctx.key())
    }

    /// Adds the session's handlers to `app`, with `agent` taking every turn.
    pub fn bind<S: Clone + Send + Sync + 'static>(self, app: App<S>, agent: Agent) -> App<S> {
        let compactor = agent.clone();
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
            .bind(self.publish, async |ctx, _, topic| notifications::publish(&ctx, topic).await)
            .bind(self.subscribe, |ctx, _, watcher| notifications::subscribe(ctx, watcher))
            .bind(self.unsubscribe, |ctx, _, watcher| notifications::unsubscribe(ctx, watcher))
            .bind(self.history, async |ctx, _, read| read_history(&ctx, read).await)
            .bind(self.approvals, |ctx, _, ()| approvals::list(ctx))
            .bind(self.resolve_approval, move |ctx, _, it| approvals::resolve(self, ctx, it))
            .bind(self.open_approval, move |ctx, _, it| approvals::open(self, ctx, it))
            .bind(self.withdraw_approval, move |ctx, _, it| approvals::withdraw(self, ctx, it))
            .bind(self.compact, move |ctx, _, ()| compacting::compact(self, ctx, compactor.clone()))
            .bind(self.apply_compaction, |ctx, _, it| compacting::apply(ctx, it))
            .bind(self.last_sequence, |ctx, _, ()| pages::last_sequence(ctx))
            .bind(self.do_turn, move |ctx, _, launch| {
                turn::do_turn(self, ctx, agent.clone(), launch)
            })
    }
}
