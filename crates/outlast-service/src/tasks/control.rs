//! Starting and stopping a task's schedule, and seeing how it stands. The key is the task's name.

use std::time::Duration;

use futures::future::try_join_all;
use outlast::{App, Context, Error, Handler, KeyedHandler, Result};
use serde::{Deserialize, Serialize};

use super::{
    Kind, Shared, Tasks,
    gate::{self, Pending},
    prospect::Candidates,
    recurring::{Plan, Recurring},
    request,
    runs::{self, Begin, RESULT, RUN, Run, Which},
    settings::Work,
    watcher,
};

/// Every task that is set up, by name, each with its latest run and none of its approvals.
pub const LIST: Handler<(), Vec<TaskStatus>> =
    Handler::new("Tasks", "list").never_park().keep_for(Duration::ZERO);
/// Checks what the task reads from, and begins its schedule as it is set up now.
pub const START: KeyedHandler<(), TaskStatus> = request("start");
/// Ends its schedule. Runs that have begun go on.
pub const STOP: KeyedHandler<(), TaskStatus> = request("stop");
/// How it stands.
pub const STATUS: KeyedHandler<(), TaskStatus> = request("status");

const SCHEDULE: Recurring<()> = Recurring::new("TaskSchedule", "TaskCycle");

/// How a task stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskStatus {
    /// As in `[tasks.NAME]`.
    pub name: String,
    /// What it does, unless it is no longer set up.
    #[serde(rename = "type")]
    pub kind: Option<Kind>,
    /// The schedule that it was started on, unless it is stopped.
    pub schedule: Option<String>,
    /// When that is next due, in milliseconds since 1970.
    pub next_run_at: Option<u64>,
    /// Those under way and the last that ended, newest first.
    pub runs: Vec<Run>,
    /// What waits for a person, oldest first.
    pub approvals: Vec<Pending>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    let app = SCHEDULE.bind(app, cycle).bind(LIST, list).bind(START, start).bind(STOP, stop);
    app.bind(STATUS, async |ctx, tasks, ()| status(&ctx, tasks).await)
}

impl Tasks {
    /// Looks at what the task reads from, and says what it found.
    pub(crate) async fn examine(&self, name: &str) -> Result<String> {
        match &self.get(name)?.recipe.work {
            Work::Watcher(it) => Ok(format!("the head is {}", it.repository.head().await?)),
            Work::Prospect(it) => Ok(Candidates::read(&it.candidates)?.summary()),
            Work::Research(_) | Work::Pipeline => Ok("valid".into()),
        }
    }
}

/// The run's own record says how it went.
async fn cycle(ctx: Context, _: Shared, (): ()) -> Result<u64> {
    let run = ctx.call(RUN.key(ctx.key()), &Some(Begin::default())).await?.number;
    ctx.call(RESULT.key(ctx.key()), &Some(Which { run: Some(run) })).await.map(|_| run)
}

async fn start(ctx: Context, tasks: Shared, (): ()) -> Result<TaskStatus> {
    let (name, now) = (ctx.key().to_owned(), tasks.clone());
    let checked = ctx.step("check", async move {
        let task = now.get(&name)?;
        let schedule = task.schedule.clone().ok_or_else(|| {
            let fix = format!("give it one, or run it once with `outlast task run {name}`");
            Error::bad_request(format!("the task {name} has no `schedule`; {fix}"))
        })?;
        task.topic_or(None)?;
        let head = match task.recipe.work.repository() {
            Some(repository) => Some((repository.clone(), repository.head().await?)),
            None => now.examine(&name).await.map(|_| None)?,
        };
        Ok((Plan { schedule, time_zone: task.time_zone.clone(), input: () }, head))
    });
    let (plan, head) = checked.await?;
    // The first cycle may be days away.
    if let Some((repository, head)) = head {
        watcher::begin_at(&ctx, &repository, &head);
    }
    ctx.call(SCHEDULE.start.key(ctx.key()), &plan).await?;
    status(&ctx, tasks).await
}

async fn stop(ctx: Context, tasks: Shared, (): ()) -> Result<TaskStatus> {
    ctx.call(SCHEDULE.stop.key(ctx.key()), &()).await?;
    status(&ctx, tasks).await
}

async fn status(ctx: &Context, tasks: Shared) -> Result<TaskStatus> {
    let name = ctx.key().to_owned();
    let kind = ctx.step("settings", async move { Ok(tasks.get(&name)?.kind) }).await;
    let (status, approvals) = futures::try_join!(
        outline(ctx, ctx.key().into(), kind.clone().ok()),
        gate::pending(ctx, Some(ctx.key().into())),
    )?;
    // One that was taken out of the settings can still be looked at, and stopped.
    if status.schedule.is_none() && status.runs.is_empty() {
        kind?;
    }
    Ok(TaskStatus { approvals, ..status })
}

async fn list(ctx: Context, tasks: Shared, (): ()) -> Result<Vec<TaskStatus>> {
    let kinds = async move {
        Ok(Vec::from_iter(tasks.all.iter().map(|(name, task)| (name.clone(), task.kind))))
    };
    let kinds = ctx.step("settings", kinds).await?.into_iter();
    let mut all = try_join_all(kinds.map(|(name, kind)| outline(&ctx, name, Some(kind)))).await?;
    all.iter_mut().for_each(|task| task.runs.truncate(1));
    Ok(all)
}

async fn outline(ctx: &Context, name: String, kind: Option<Kind>) -> Result<TaskStatus> {
    let (timing, runs) =
        futures::try_join!(ctx.call(SCHEDULE.status.key(&name), &()), runs::recent(ctx, &name))?;
    let (schedule, next_run_at) = (timing.plan.map(|plan| plan.schedule), timing.next_run_at);
    Ok(TaskStatus { name, kind, schedule, next_run_at, runs, approvals: Vec::new() })
}
