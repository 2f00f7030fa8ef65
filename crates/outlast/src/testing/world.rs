//! An engine in memory, on a clock that the test owns.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    panic::Location,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::BoxFuture, select_biased};
use outlast_engine::{App, Client, Embedded, InvocationId, Result, Running, Simulation, Target};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::Notify, time::sleep};

use crate::{
    Agent, AgentBuilder, Approval, Ask,
    session::{Answer, Entry, Interrupt, ReadHistory, ResolveApproval, Session},
};

const SESSION: Session = Session::new("TestAgent", "TestAgentSession");
const KEY: &str = "test";
/// The clock moves only once nothing else can, so this is long enough for all that is due.
const A_MOMENT: Duration = Duration::from_millis(50);
/// Longer than the longest sleep that a model can ask for.
const PATIENCE: Duration = Duration::from_hours(2 * 365 * 24);

thread_local! {
    /// A world, its handlers and their steps all run on the test's thread.
    static CRASHES: RefCell<Option<Crashes>> = const { RefCell::new(None) };
}

struct Crashes {
    wanted: Arc<Notify>,
    past: BTreeSet<&'static Location<'static>>,
}

/// Crashes the [`World`] the first time that this line is reached. It starts again at once.
///
/// Await it inside a tool or a step: after an effect, say, and before its result is recorded.
///
/// # Panics
///
/// If there is no world.
#[track_caller]
pub fn crash_here() -> impl Future<Output = ()> {
    let here = Location::caller();
    async move {
        let is_first = CRASHES.with_borrow_mut(|crashes| {
            let crashes = crashes.as_mut().expect("`crash_here` works only in a `World`");
            crashes.past.insert(here).then(|| crashes.wanted.notify_one()).is_some()
        });
        if is_first {
            std::future::pending().await
        }
    }
}

type Start = Box<dyn Fn(Embedded) -> BoxFuture<'static, Result<Running>>>;

/// An agent in a [session](crate::session), or handlers of your own, with nothing else running.
///
/// Make it in a plain `#[tokio::test]`. It pauses tokio's clock, so time passes only in
/// [`advance`](Self::advance), or while the test waits for something. A tool that waits on real I/O
/// would therefore time out at once. Methods panic when things go wrong, as assertions do.
pub struct World {
    simulation: Simulation,
    start: Start,
    running: Option<Running>,
    agent: Option<Agent>,
    crash_wanted: Arc<Notify>,
    /// The first entry of the history that `answer` has not been through.
    unread: u64,
}

impl World {
    /// A world with one agent.
    pub async fn new(agent: AgentBuilder) -> Self {
        Self::with_handlers(agent, |app| app).await
    }

    /// The same, with handlers for it to call.
    pub async fn with_handlers(
        agent: AgentBuilder,
        bind: impl Fn(App<()>) -> App<()> + 'static,
    ) -> Self {
        let agent = agent.build().expect("the agent cannot be built");
        let served = agent.clone();
        let world = Self::of(move || SESSION.bind(bind(App::new(())), served.clone())).await;
        Self { agent: Some(agent), ..world }
    }

    /// A world whose agent is made anew at each restart, as after a deploy. [`runs_of`](Self::runs_of)
    /// does not follow that.
    pub async fn deploying(agent: impl Fn() -> AgentBuilder + 'static) -> Self {
        let build = move || agent().build().expect("the agent cannot be built");
        let agent = Some(build());
        Self { agent, ..Self::of(move || SESSION.bind(App::new(()), build())).await }
    }

    /// A world with an app of your own. Drive it with [`call`](Self::call) and [`send`](Self::send).
    pub async fn of<S: Clone + Send + Sync + 'static>(app: impl Fn() -> App<S> + 'static) -> Self {
        let (before, crash_wanted) = (tokio::time::Instant::now(), Arc::new(Notify::new()));
        std::thread::sleep(Duration::from_micros(1));
        // Pausing a clock that stands still already is an error.
        if !before.elapsed().is_zero() {
            tokio::time::pause();
        }
        CRASHES.set(Some(Crashes { wanted: crash_wanted.clone(), past: BTreeSet::new() }));
        let simulation = Simulation::new().expect("SQLite opens in memory");
        let start: Start = Box::new(move |engine| app().start(engine).boxed());
        let mut world =
            Self { simulation, start, running: None, agent: None, crash_wanted, unread: 1 };
        world.crash_and_restart().await;
        world
    }

    /// Stops the engine as a `kill -9` would, and starts another on the same database.
    pub async fn crash_and_restart(&mut self) {
        if self.running.take().is_some() {
            sleep(Duration::from_millis(1)).await;
        }
        let running = (self.start)(self.simulation.engine()).await;
        self.running = Some(running.expect("the app cannot be started"));
    }

    /// Lets `time` pass, and everything happen that is due in it.
    pub async fn advance(&mut self, time: Duration) {
        let until = tokio::time::Instant::now() + time.max(A_MOMENT);
        self.wait("time to pass", |_| tokio::time::sleep_until(until).map(Ok))
            .await
            .expect("it cannot fail");
    }

    /// The time, as handlers have it. It starts at the beginning of 2030.
    pub fn now(&self) -> SystemTime {
        self.simulation.clock().now()
    }

    /// A client of the engine that is running now.
    pub fn client(&self) -> Client {
        self.running.as_ref().expect("it is restarted at once").client()
    }

    /// Starts a handler, and lets it get as far as it can without time passing.
    pub async fn send<I: Serialize + 'static, O>(
        &mut self,
        target: impl Into<Target<I, O>>,
        input: &I,
    ) -> InvocationId {
        let invocation =
            self.client().send(target, input).await.expect("the handler cannot be called");
        self.advance(A_MOMENT).await;
        invocation
    }

    /// Waits for the result of a handler, for as long as that takes on the world's clock.
    pub async fn result<O: DeserializeOwned + 'static>(
        &mut self,
        invocation: &InvocationId,
    ) -> Result<O> {
        self.wait("the handler to finish", async |client| client.attach(invocation).await).await
    }

    /// Both of those.
    pub async fn call<I: Serialize + 'static, O: DeserializeOwned + 'static>(
        &mut self,
        target: impl Into<Target<I, O>>,
        input: &I,
    ) -> Result<O> {
        // With a key, the result is kept even if the handler keeps none.
        let invocation =
            self.client().send(target.into().idempotency_key(crate::nonce()), input).await?;
        self.result(&invocation).await
    }

    async fn control<I: Serialize + 'static, O: DeserializeOwned + 'static>(
        &mut self,
        target: Target<I, O>,
        input: &I,
    ) -> O {
        self.agent();
        let answer = self.call(target, input).await.expect("the agent refused");
        self.advance(A_MOMENT).await;
        answer
    }

    /// Sends the agent a message, and lets it get as far as it can without time passing.
    pub async fn ask(&mut self, message: impl Into<Ask>) {
        self.control(SESSION.ask.key(KEY), &message.into()).await;
    }

    /// Steers the running turn. False if there is none.
    pub async fn steer(&mut self, message: impl Into<Ask>) -> bool {
        self.control(SESSION.steer.key(KEY), &message.into()).await
    }

    /// Interrupts the running turn. False if there is none.
    pub async fn interrupt(&mut self, reason: &str) -> bool {
        self.control(
            SESSION.interrupt.key(KEY),
            &Interrupt { reason: reason.into(), message: None },
        )
        .await
    }

    /// The approvals that wait just now.
    pub async fn approvals(&mut self) -> Vec<Approval> {
        let list = async |client: Client| client.call(SESSION.approvals.key(KEY), &()).await;
        self.wait("the approvals", list).await.expect("the approvals cannot be read")
    }

    /// Waits until an approval does, and returns the oldest.
    pub async fn approval(&mut self) -> Approval {
        loop {
            let next = self.history().await.len() as u64 + 1;
            if let Some(approval) = self.approvals().await.into_iter().next() {
                return approval;
            }
            self.next_entry("an approval", next, |entry| Some(entry.clone())).await;
        }
    }

    /// Says yes. False if it no longer waits.
    pub async fn approve(&mut self, approval: &Approval) -> bool {
        self.control(SESSION.resolve_approval.key(KEY), &ResolveApproval::approve(approval)).await
    }

    /// Says no. False if it no longer waits.
    pub async fn reject(&mut self, approval: &Approval, reason: &str) -> bool {
        self.control(SESSION.resolve_approval.key(KEY), &ResolveApproval::reject(approval, reason))
            .await
    }

    /// Waits for the end of a turn: the first, and then the next each time.
    pub async fn answer(&mut self) -> Answer {
        let (sequence, answer) = self.next_entry("the turn to end", self.unread, Answer::of).await;
        self.unread = sequence + 1;
        answer
    }

    /// The agent's history so far.
    pub async fn history(&mut self) -> Vec<Entry> {
        self.agent();
        let mut entries = Vec::new();
        loop {
            let read = ReadHistory { from_sequence: entries.len() as u64 + 1, limit: 100 };
            let page = self.wait("the history", async |client| {
                client.call(SESSION.history.key(KEY), &read).await
            });
            match page.await.expect("the history cannot be read").entries {
                page if page.is_empty() => return entries,
                page => entries.extend(page.into_iter().map(|numbered| numbered.entry)),
            }
        }
    }

    /// How often the code of this tool has been started, in the agent or in any under it. Each retry
    /// counts, and so does each replay of a durable tool.
    pub fn runs_of(&self, tool: &str) -> usize {
        fn find(agent: &Agent, name: &str) -> Option<usize> {
            let own = agent.0.tools.get(name).map(|tool| tool.runs.load(Relaxed));
            own.or_else(|| agent.tools().find_map(|tool| find(tool.agent.as_ref()?, name)))
        }
        find(self.agent(), tool).expect("the agent has no such tool")
    }

    fn agent(&self) -> &Agent {
        self.agent.as_ref().expect(
            "this world has handlers, and no agent of its own: make it with `World::new` for this",
        )
    }

    async fn next_entry<T>(
        &mut self,
        what: &str,
        from: u64,
        pick: impl Fn(&Entry) -> Option<T>,
    ) -> (u64, T) {
        let found = self.wait(what, async |client| {
            // Not `follow`: a long poll every minute would make a year take long.
            let (mut from_sequence, mut pause) = (from, A_MOMENT);
            loop {
                let read = ReadHistory { from_sequence, limit: 100 };
                let page = client.call(SESSION.history.key(KEY), &read).await?;
                if let Some(found) =
                    page.entries.iter().find_map(|it| Some((it.sequence, pick(&it.entry)?)))
                {
                    return Ok(found);
                } else if page.entries.is_empty() {
                    sleep(pause).await;
                    pause += pause / 20;
                }
                from_sequence = page.next_sequence;
            }
        });
        found.await.expect("the history cannot be read")
    }

    /// Awaits `work`, and starts it again after each crash that comes first.
    async fn wait<T>(&mut self, what: &str, work: impl AsyncFn(Client) -> Result<T>) -> Result<T> {
        let mut patience = pin!(sleep(PATIENCE).fuse());
        loop {
            select_biased! {
                () = self.crash_wanted.notified().fuse() => {}
                result = work(self.client()).fuse() => return result,
                () = patience => panic!("waited two years for {what}"),
            }
            self.crash_and_restart().await;
        }
    }
}
