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
mod client_tools;
mod compacting;
mod controller;
mod erasing;
mod fork;
mod history;
mod keeper;
mod messages;
mod moving;
mod notifications;
mod pages;
mod receipts;
mod turn;

use std::time::Duration;

use outlast_engine::{App, Context, Handler, InvocationId, KeyedHandler, Result};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::{
    approvals::{Opening, Withdrawal},
    compacting::Compacted,
    controller::{Answering, Collect, Envelope, Lost, Report, Watched},
    erasing::Stage,
    fork::{Pull, Pulled},
    notifications::Watcher,
    pages::{Located, Search},
    turn::Launch,
};
pub use self::{
    approvals::{Resolution, ResolveApproval},
    client::{Answer, call_once, idempotency_key, is_unreachable, patiently},
    client_tools::{ClientTool, ClientToolCall, ClientToolOutcome, ResolveClientTool},
    controller::{Controller, Part},
    fork::{Fork, Forked},
    history::{
        Attached, CallReport, CallStatus, Delivery, Entry, Event, History, Numbered, Phase,
        ReadHistory, ToolPhase, TurnStatus,
    },
    keeper::{Keeper, Kept, Status},
    messages::{
        Ask, Asked, DelegatedBy, Deliver, Delivered, Interrupt, Queued, Routing, Stats, Steer,
        WhenBusy, Withdraw, text,
    },
    moving::{Blob, Hold},
    notifications::{Snapshot, Topic, Versions, Watch, publish},
    pages::{LogRecord, Place, Span, Stretch, read_history},
};
pub(crate) use self::{
    pages::{Pages, all_records},
    receipts::Note,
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
    /// Takes a message from a program. It starts a turn, or does as it says if one is running.
    pub deliver: KeyedHandler<Deliver, ()>,
    /// The messages that wait for a turn.
    pub queue: KeyedHandler<(), Vec<Queued>>,
    /// Takes one of those back. False if a turn has it already.
    pub withdraw: KeyedHandler<Withdraw, bool>,
    /// What the agent is doing.
    pub status: KeyedHandler<(), Status>,
    /// What waits for a person, oldest first.
    pub approvals: KeyedHandler<(), Vec<Approval>>,
    /// Decides one. False if it is not waiting: the first decision wins.
    pub resolve_approval: KeyedHandler<ResolveApproval, bool>,
    /// The calls that wait for the client that [offered](Ask::offer) their tools, oldest first.
    pub client_tool_calls: KeyedHandler<(), Vec<ClientToolCall>>,
    /// Answers one. False if it is not waiting: the first answer wins.
    pub resolve_client_tool: KeyedHandler<ResolveClientTool, bool>,
    /// Says what has changed, and when.
    pub notifications: KeyedHandler<(), Snapshot>,
    /// Waits for the next change.
    pub watch: KeyedHandler<Watch, Snapshot>,
    /// Reads a page of the history.
    pub history: KeyedHandler<ReadHistory, History>,
    /// The sequence number of the last entry, or 0.
    pub last_sequence: KeyedHandler<(), u64>,
    /// Makes this agent, which must be new, from another as that was between two turns.
    pub fork: KeyedHandler<Fork, Forked>,
    /// Stops the agent, and removes all that the engine has of it. Its id is then as good as new.
    pub erase: KeyedHandler<(), ()>,
    /// The same for a [`Keeper`] to call while it erases another, which scrubs the files for both.
    pub erase_below: KeyedHandler<(), ()>,
    /// Reads a stretch of the log, for an export.
    pub read_log: KeyedHandler<Span, Stretch>,
    /// The names of the agent's values in the side store, for an export.
    pub blob_names: KeyedHandler<(), Vec<String>>,
    /// Reads one of those.
    pub read_blob: KeyedHandler<String, Blob>,

    pub(crate) receipt: KeyedHandler<Note, Option<String>>,
    name: &'static str,
    log_name: &'static str,
    do_turn: KeyedHandler<Launch, Option<Outcome>>,
    watch_turn: KeyedHandler<Watched, ()>,
    check_turn: KeyedHandler<Watched, ()>,
    collect: KeyedHandler<Collect, Option<Envelope>>,
    on_turn_end: KeyedHandler<Report, Option<Ending>>,
    on_turn_lost: KeyedHandler<Lost, ()>,
    open_approval: KeyedHandler<Opening, ()>,
    withdraw_approval: KeyedHandler<Withdrawal, Option<Decision>>,
    answer: KeyedHandler<Answering, ()>,
    compact: KeyedHandler<Result<Value>, ()>,
    apply_compaction: KeyedHandler<Compacted, ()>,
    locate: KeyedHandler<Search, Located>,
    pull: KeyedHandler<Pull, Pulled>,
    append: KeyedHandler<Vec<LogRecord>, ()>,
    settle: KeyedHandler<(), ()>,
    clear_log: KeyedHandler<(), ()>,
    erase_stage: KeyedHandler<Stage, ()>,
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
            deliver: public(Handler::exclusive(controller, "deliver"), 60),
            queue: public(Handler::shared(controller, "queue"), 0),
            withdraw: public(Handler::exclusive(controller, "withdraw"), 60),
            status: public(Handler::shared(controller, "status"), 0),
            approvals: public(Handler::shared(controller, "approvals"), 0),
            resolve_approval: public(Handler::exclusive(controller, "resolveApproval"), 60),
            client_tool_calls: public(Handler::shared(controller, "clientToolCalls"), 0),
            resolve_client_tool: public(Handler::exclusive(controller, "resolveClientTool"), 60),
            notifications: public(Handler::shared(controller, "notifications"), 0),
            watch: public(Handler::shared(controller, "watch"), 10),
            history: public(Handler::shared(log, "history"), 0),
            last_sequence: public(Handler::shared(log, "lastSequence"), 0),
            fork: public(Handler::exclusive(controller, "fork"), 60).forget_journal(),
            erase: public(Handler::shared(controller, "erase"), 0).scrub_afterwards(),
            erase_below: private(Handler::shared(controller, "eraseBelow")),
            read_log: public(Handler::shared(log, "readLog"), 0),
            blob_names: public(Handler::shared(controller, "blobNames"), 0),
            read_blob: public(Handler::shared(controller, "readBlob"), 0),

            receipt: public(Handler::shared(controller, "receipt"), 0),
            name: controller,
            log_name: log,
            do_turn: public(Handler::exclusive(log, "doTurn"), 60).private(),
            watch_turn: private(Handler::shared(controller, "watchTurn")),
            check_turn: private(Handler::shared(controller, "checkTurn")),
            collect: private(Handler::exclusive(controller, "collect")),
            on_turn_end: private(Handler::exclusive(controller, "onTurnEnd")),
            on_turn_lost: private(Handler::exclusive(controller, "onTurnLost")),
            open_approval: private(Handler::exclusive(controller, "requestApproval")),
            withdraw_approval: private(Handler::exclusive(controller, "cancelApproval")),
            answer: private(Handler::exclusive(log, "answer")),
            compact: private(Handler::shared(log, "compact")),
            apply_compaction: private(Handler::exclusive(log, "applyCompaction")),
            locate: private(Handler::shared(log, "locate")),
            pull: private(Handler::exclusive(log, "pull")),
            append: private(Handler::exclusive(log, "append")),
            settle: private(Handler::exclusive(log, "settle")),
            clear_log: private(Handler::exclusive(log, "clearLog")),
            erase_stage: private(Handler::exclusive(controller, "eraseStage")),
            publish: private(Handler::exclusive(controller, "publish")),
            subscribe: private(Handler::exclusive(controller, "subscribe")),
            unsubscribe: private(Handler::exclusive(controller, "unsubscribe")),
        }
    }

    pub(crate) fn log_name(self) -> &'static str {
        self.log_name
    }

    /// The owner of an agent's attachments and large results in the side store.
    fn blobs(self, ctx: &Context) -> String {
        self.blobs_of(ctx.key())
    }

    fn blobs_of(self, agent: &str) -> String {
        format!("{}/{agent}", self.name)
    }

    /// Adds the session's handlers to `app`, with `agent` taking every turn.
    pub fn bind<S: Clone + Send + Sync + 'static>(self, app: App<S>, agent: Agent) -> App<S> {
        self.kept_by(agent).bind(app)
    }
}

impl Kept {
    /// Adds the session's handlers to `app`.
    pub fn bind<S: Clone + Send + Sync + 'static>(&self, app: App<S>) -> App<S> {
        Binder(self, self.bind_all_but_requests(app))
            .bind(self.ask, async |it, ctx, ask| {
                it.control(&ctx, async |it| it.ask(ask).await).await
            })
            .bind(self.steer, async |it, ctx, steer| {
                it.control(&ctx, async |it| it.steer(steer).await).await
            })
            .bind(self.interrupt, async |it, ctx, why| {
                it.control(&ctx, async |it| it.interrupt(why).await).await
            })
            .bind(self.deliver, async |it, ctx, what| {
                it.control(&ctx, async |it| it.deliver(what).await).await
            })
            .bind(self.fork, async |it, ctx, fork| {
                it.control(&ctx, async |it| it.fork(fork, async |_| Ok(())).await).await
            })
            .bind(self.approvals, async |it, ctx, ()| it.read_approvals(&ctx).await)
            .bind(self.resolve_approval, async |it, ctx, how| {
                it.control(&ctx, async |it| it.resolve_approval(how).await).await
            })
            .1
    }

    /// The same, but leaves you to bind `ask`, `steer`, `interrupt`, `deliver`, `fork`, `approvals`
    /// and `resolveApproval`, with checks or fields of your own around [`control`](Self::control).
    pub fn bind_all_but_requests<S: Clone + Send + Sync + 'static>(&self, app: App<S>) -> App<S> {
        Binder(self, app)
            .bind(self.queue, async |it, ctx, ()| it.read_queue(&ctx).await)
            .bind(self.withdraw, async |it, ctx, what| {
                it.control(&ctx, async |it| Ok(it.withdraw(what.message_id))).await
            })
            .bind(self.status, async |it, ctx, ()| it.read_status(&ctx).await)
            .bind(self.client_tool_calls, async |it, ctx, ()| it.read_client_tool_calls(&ctx).await)
            .bind(self.resolve_client_tool, async |it, ctx, how| {
                it.control(&ctx, async |it| it.resolve_client_tool(how).await).await
            })
            .bind(self.receipt, receipts::note)
            .bind(self.collect, controller::collect)
            .bind(self.on_turn_end, controller::on_turn_end)
            .bind(self.on_turn_lost, controller::on_turn_lost)
            .bind(self.watch_turn, controller::watch_turn)
            .bind(self.check_turn, controller::check_turn)
            .bind(self.answer, controller::answer)
            .bind(self.open_approval, approvals::open)
            .bind(self.withdraw_approval, approvals::withdraw)
            .bind(self.notifications, |_, ctx, ()| notifications::snapshot(ctx))
            .bind(self.watch, |it, ctx, watch| notifications::watch(*it, ctx, watch))
            .bind(self.publish, async |_, ctx, topic| publish(&ctx, topic).await)
            .bind(self.subscribe, |_, ctx, watcher| notifications::subscribe(ctx, watcher))
            .bind(self.unsubscribe, |_, ctx, watcher| notifications::unsubscribe(ctx, watcher))
            .bind(self.history, async |_, ctx, read| read_history(&ctx, read).await)
            .bind(self.last_sequence, |_, ctx, ()| pages::last_sequence(ctx))
            .bind(self.read_log, |_, ctx, span| pages::read_stretch(ctx, span))
            .bind(self.locate, |_, ctx, search| pages::locate(ctx, search))
            .bind(self.pull, fork::pull)
            .bind(self.append, async |it, ctx, records| {
                it.append_copies(&ctx, records).await.map(drop)
            })
            .bind(self.blob_names, moving::blob_names)
            .bind(self.read_blob, moving::read_blob)
            .bind(self.settle, async |_, _, ()| Ok(()))
            .bind(self.erase, erasing::erase)
            .bind(self.erase_below, erasing::erase)
            .bind(self.erase_stage, erasing::stage)
            .bind(self.clear_log, async |_, ctx: Context, ()| {
                ctx.clear_all();
                Ok(())
            })
            .bind(self.do_turn, turn::do_turn)
            .bind(self.compact, compacting::compact)
            .bind(self.apply_compaction, |_, ctx, compacted| compacting::apply(ctx, compacted))
            .1
    }
}

/// Binds handlers that take the session in place of the app's own state.
struct Binder<'a, S>(&'a Kept, App<S>);

impl<S: Clone + Send + Sync + 'static> Binder<'_, S> {
    fn bind<I: DeserializeOwned + 'static, O: Serialize + 'static, F>(
        self,
        handler: KeyedHandler<I, O>,
        code: impl Fn(Kept, Context, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let session = self.0.clone();
        Self(self.0, self.1.bind(handler, move |ctx, _, input| code(session.clone(), ctx, input)))
    }
}
