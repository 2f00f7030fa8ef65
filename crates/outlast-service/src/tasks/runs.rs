//! A task's runs: beginning one, the record of how each went, and resuming one that failed.
//!
//! A run does not report its own end, since it may be killed. Another invocation waits for that.

use std::time::Duration;

use futures::{FutureExt, select_biased};
use outlast::{App, Context, Error, Handler, InvocationId, KeyedHandler, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Kind, Shared, brief,
    destination::{self, Message},
    pipeline, prospect, request, research,
    settings::{Recipe, Task, Work, optional_text},
    start_of, watcher,
    worker::Worker,
};
use crate::{stored, timing::millis};

/// Begins a run now, beside any others, and does not wait for it.
pub const RUN: KeyedHandler<Option<Begin>, Run> = changing("run");
/// Carries a failed or cancelled run on. Its finished stages and its approvals stand.
pub const RESUME: KeyedHandler<Option<Which>, Run> = changing("resume");
/// Asks one run to stop, or else all that are under way, and returns their numbers.
pub const CANCEL: KeyedHandler<Option<Which>, Vec<u64>> = request("cancel");
/// Waits for the end of a run, and returns it with its text.
pub const RESULT: KeyedHandler<Option<Which>, Run> = request("result");

const RECENT: KeyedHandler<(), Vec<Run>> = request("runs").private();
const REACHED: KeyedHandler<(InvocationId, String), ()> = brief(changing("reached")).private();
const WATCH: KeyedHandler<InvocationId, ()> = request("watch").private();
const ENDED: KeyedHandler<(InvocationId, Result<Done>), Option<Run>> =
    brief(changing("ended")).private();
const PERFORM: Handler<Order, Done> = Handler::new("Tasks", "perform").never_park().private();

const KEY: &str = "runs";
const MAX_UNDER_WAY: usize = 100;
const MAX_ENDED: usize = 20;
const MAX_DETAIL_BYTES: usize = 2 << 10;
const RESUMABLE_FOR: Duration = Duration::from_hours(30 * 24);

const fn changing<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    Handler::exclusive("Task", name).never_park()
}

/// The input of [`RUN`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Begin {
    /// For research or a pipeline, in place of the one that is set up.
    pub topic: Option<String>,
}

/// Names a run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    /// Its number. The default is the latest.
    pub run: Option<u64>,
}

/// One run of a task. Times are in milliseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    /// From 1, for each task.
    pub number: u64,
    /// The idempotency key of what research or a pipeline delivers. It outlasts a resume.
    pub key: String,
    /// The invocation that does the work.
    pub invocation_id: InvocationId,
    /// What it is about.
    pub topic: Option<String>,
    /// How it stands.
    pub status: RunStatus,
    /// The stage that it has reached, what came of it, or why it failed.
    pub detail: String,
    /// When it began.
    pub started_at: u64,
    /// When it ended.
    pub ended_at: Option<u64>,
    /// The report, the notes or the draft. Only [`RESULT`] gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// How a run stands. A person's no is an outcome, not a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum RunStatus {
    Running,
    Completed,
    Published,
    Rejected,
    Expired,
    Cancelled,
    Failed,
}

#[derive(Serialize, Deserialize)]
struct Order {
    task: String,
    key: String,
    topic: Option<String>,
}

/// What a run comes to.
#[derive(Serialize, Deserialize)]
pub(super) struct Done {
    pub status: RunStatus,
    pub detail: String,
    pub text: Option<String>,
}

impl Done {
    pub fn completed(detail: impl Into<String>, text: Option<String>) -> Self {
        Self { status: RunStatus::Completed, detail: detail.into(), text }
    }
}

/// What the code of a run works with.
pub(super) struct Job {
    pub ctx: Context,
    pub tasks: Shared,
    pub recipe: Recipe,
    pub worker: Worker,
    pub key: String,
}

impl Job {
    pub fn new(ctx: Context, tasks: Shared, recipe: Recipe, key: String) -> Result<Self> {
        Ok(Self { worker: Worker::new(&tasks, &recipe)?, ctx, tasks, recipe, key })
    }

    pub fn reach(&self, stage: impl Into<String>) {
        let reached = (self.ctx.invocation_id().clone(), stage.into());
        self.ctx.send(REACHED.key(&self.recipe.task), &reached);
    }

    /// Keeps what `work` gives beyond this journal, so that a resumed run does not do it again.
    pub async fn keep<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let place = || (self.ctx.side_store(&self.key), name.to_owned());
        let (store, name) = place();
        if let Some(kept) = self.ctx.step("recall", async move { store.get(&name).await }).await? {
            return Ok(serde_json::from_str(&kept)?);
        }
        let value = work.await?;
        let ((store, name), json) = (place(), serde_json::to_string(&value)?);
        self.ctx
            .step("keep", async move { store.put_if_absent(&name, &json).await.map(drop) })
            .await?;
        Ok(value)
    }
}

impl Task {
    pub(super) fn topic_or(&self, given: Option<String>) -> Result<Option<String>> {
        let (name, topic) = (&self.recipe.task, optional_text("topic", &given)?);
        match (matches!(self.kind, Kind::Research | Kind::Pipeline), topic.or(self.topic.clone())) {
            (true, None) => Err(Error::bad_request(format!(
                "the task {name} has no `topic`; set one, or give one to `outlast task run {name}`"
            ))),
            (false, Some(_)) => {
                Err(Error::bad_request(format!("a {} task takes no topic", self.kind)))
            }
            (_, topic) => Ok(topic),
        }
    }
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(RUN, run)
        .bind(RESUME, resume)
        .bind(CANCEL, cancel)
        .bind(RESULT, result)
        .bind(RECENT, async |ctx, _, ()| load(&ctx).await)
        .bind(REACHED, reached)
        .bind(WATCH, async |ctx, _, run| watch(&ctx, run).await.map(drop))
        .bind(ENDED, ended)
        .bind(PERFORM, perform)
}

pub(super) async fn recent(ctx: &Context, task: &str) -> Result<Vec<Run>> {
    ctx.call(RECENT.key(task), &()).await
}

async fn load(ctx: &Context) -> Result<Vec<Run>> {
    stored::load(ctx, KEY).await
}

fn text_key(number: u64) -> String {
    format!("text/{number}")
}

fn find<'a>(ctx: &Context, runs: &'a mut [Run], which: Option<Which>) -> Result<&'a mut Run> {
    let number = which.unwrap_or_default().run;
    runs.iter_mut().find(|run| number.is_none_or(|number| run.number == number)).ok_or_else(|| {
        let run = number.map_or("any run".into(), |number| format!("a run {number}"));
        Error::new(404, format!("there is no record of {run} of the task {:.80}", ctx.key()))
    })
}

async fn run(ctx: Context, tasks: Shared, begin: Option<Begin>) -> Result<Run> {
    let (ctx, name, given) =
        (ctx.shielded(), ctx.key().to_owned(), begin.unwrap_or_default().topic);
    let topic = ctx.step("topic", async move { tasks.get(&name)?.topic_or(given) }).await?;
    let (mut runs, now) = futures::try_join!(load(&ctx), ctx.now())?;
    if runs.iter().filter(|run| run.status == RunStatus::Running).count() >= MAX_UNDER_WAY {
        return Err(Error::new(429, format!("{MAX_UNDER_WAY} runs are under way already")));
    }
    let number = runs.first().map_or(0, |latest| latest.number) + 1;
    let key = format!("{}-{number}-{:08x}", ctx.key(), ctx.random::<u32>());
    let run = Run {
        invocation_id: launch(&ctx, &key, &topic).await?,
        number,
        key,
        topic,
        status: RunStatus::Running,
        detail: String::new(),
        started_at: millis(now),
        ended_at: None,
        text: None,
    };
    runs.insert(0, run.clone());
    stored::save(&ctx, KEY, &runs);
    Ok(run)
}

async fn resume(ctx: Context, _: Shared, which: Option<Which>) -> Result<Run> {
    let ctx = ctx.shielded();
    let mut runs = load(&ctx).await?;
    let run = find(&ctx, &mut runs, which)?;
    if !matches!(run.status, RunStatus::Failed | RunStatus::Cancelled) {
        let why = format!("run {} has not failed, and was not cancelled", run.number);
        return Err(Error::new(409, why));
    }
    run.invocation_id = launch(&ctx, &run.key, &run.topic).await?;
    (run.status, run.detail, run.ended_at) = (RunStatus::Running, String::new(), None);
    let run = run.clone();
    stored::save(&ctx, KEY, &runs);
    Ok(run)
}

async fn launch(ctx: &Context, key: &str, topic: &Option<String>) -> Result<InvocationId> {
    let order = Order { task: ctx.key().into(), key: key.into(), topic: topic.clone() };
    let invocation = ctx.send(PERFORM, &order).await?;
    ctx.send(WATCH.key(ctx.key()), &invocation);
    Ok(invocation)
}

async fn perform(ctx: Context, tasks: Shared, Order { task, key, topic }: Order) -> Result<Done> {
    let now = tasks.clone();
    let recipe = ctx.step("settings", async move { Ok(now.get(&task)?.recipe.clone()) }).await?;
    let (job, topic) = (Job::new(ctx, tasks, recipe, key)?, topic.unwrap_or_default());
    match &job.recipe.work {
        Work::Research(stages) => research::run(&job, stages, &topic).await,
        Work::Watcher(watching) => watcher::run(&job, watching).await,
        Work::Pipeline => pipeline::run(&job, &topic).await,
        Work::Prospect(prospecting) => prospect::run(&job, prospecting).await,
    }
}

async fn cancel(ctx: Context, _: Shared, which: Option<Which>) -> Result<Vec<u64>> {
    let (mut runs, number) = (load(&ctx).await?, which.unwrap_or_default().run);
    find(&ctx, &mut runs, which)?;
    runs.retain(|run| run.status == RunStatus::Running && number.is_none_or(|it| it == run.number));
    runs.iter().for_each(|run| ctx.cancel(&run.invocation_id));
    Ok(runs.iter().map(|run| run.number).collect())
}

async fn result(ctx: Context, _: Shared, which: Option<Which>) -> Result<Run> {
    let mut run = find(&ctx, &mut load(&ctx).await?, which)?.clone();
    if run.status == RunStatus::Running {
        let ended = watch(&ctx, run.invocation_id).await?;
        run = ended.ok_or_else(|| Error::new(409, "that run has been resumed; ask again"))?;
    }
    Ok(Run { text: stored::find(&ctx, &text_key(run.number)).await?, ..run })
}

async fn watch(ctx: &Context, run: InvocationId) -> Result<Option<Run>> {
    // The cancellation of one who only waits must not pass for the run's.
    let ending = select_biased! {
        ending = ctx.shielded().attach(&run).fuse() => ending,
        _ = ctx.cancelled().fuse() => return Err(Error::cancelled()),
    };
    ctx.call(ENDED.key(ctx.key()), &(run, ending)).await
}

async fn reached(ctx: Context, _: Shared, (id, stage): (InvocationId, String)) -> Result<()> {
    let mut runs = load(&ctx).await?;
    let is_it = |run: &&mut Run| run.invocation_id == id && run.status == RunStatus::Running;
    if let Some(run) = runs.iter_mut().find(is_it) {
        run.detail = stage;
        stored::save(&ctx, KEY, &runs);
    }
    Ok(())
}

async fn ended(
    ctx: Context,
    _: Shared,
    (id, ending): (InvocationId, Result<Done>),
) -> Result<Option<Run>> {
    let ctx = ctx.shielded();
    let (mut runs, now) = futures::try_join!(load(&ctx), ctx.now())?;
    let Some(run) = runs.iter_mut().find(|run| run.invocation_id == id) else { return Ok(None) };
    if run.status != RunStatus::Running {
        return Ok(Some(run.clone()));
    }
    ctx.clear_side_store_after(
        if ending.is_ok() { Duration::ZERO } else { RESUMABLE_FOR },
        &run.key,
    );
    let Done { status, detail, text } = ending.unwrap_or_else(|error| match error.is_cancelled() {
        true => Done { status: RunStatus::Cancelled, detail: String::new(), text: None },
        false => Done { status: RunStatus::Failed, detail: error.message().into(), text: None },
    });
    run.detail = start_of(&detail, MAX_DETAIL_BYTES).into();
    (run.status, run.ended_at) = (status, Some(millis(now)));
    let run = run.clone();
    stored::save_or_clear(&ctx, &text_key(run.number), text);

    // By when they ended, so that one which took long is not the first to go.
    let mut ended = Vec::from_iter(runs.iter().filter_map(|it| Some((it.ended_at?, it.number))));
    ended.retain(|(_, number)| *number != runs[0].number);
    ended.sort();
    for (_, number) in ended.iter().rev().skip(MAX_ENDED - 1) {
        runs.retain(|run| run.number != *number);
        ctx.clear(text_key(*number));
    }
    stored::save(&ctx, KEY, &runs);

    if status == RunStatus::Failed {
        let text = format!("Run {} of the task {} failed: {detail}", run.number, ctx.key());
        destination::report(
            &ctx,
            Message::new(ctx.key(), "failure", id.as_str(), text)
                .with(json!({ "run": run.number })),
        );
    }
    Ok(Some(run))
}
