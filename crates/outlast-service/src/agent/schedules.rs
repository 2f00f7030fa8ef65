//! Messages that an agent is sent later, once or again and again.
//!
//! Each firing is an invocation of its own, booked by a delayed send. A schedule knows which one it
//! is waiting for, so the timer of one that was replaced or cancelled does nothing.

use std::time::Duration;

use outlast::{
    App, Context, Error, InvocationId, KeyedHandler, Result, TurnId,
    session::{Deliver, Topic, WhenBusy, publish, text},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Shared, changing, check_turn, identity::Identity, internal, reading};
pub use crate::timing::Repeat;
use crate::{
    stored,
    timing::{Start, millis},
};

/// Adds a schedule, or replaces the one with its id.
pub const CREATE_SCHEDULE: KeyedHandler<CreateSchedule, Created> = changing("createSchedule");
/// Removes one. A message that it has delivered stays delivered.
pub const CANCEL_SCHEDULE: KeyedHandler<CancelSchedule, Cancelled> = changing("cancelSchedule");
/// All of them, in the order in which they were made.
pub const SCHEDULES: KeyedHandler<(), Vec<Schedule>> = reading("schedules");
/// Sets going those that came with a copy of the agent, and returns how many that is. One whose
/// time has passed fires at once.
pub const RESUME_SCHEDULES: KeyedHandler<(), usize> = changing("resumeSchedules");
const FIRE: KeyedHandler<(), ()> = internal("fire");

const KEY: &str = "schedules";
const MAX_SCHEDULES: usize = 32;
const MAX_ID_CHARS: usize = 64;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// When the agent has no room for a message that is due.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// What to send, and when. Give one of `delaySeconds`, `at` and `cron`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// Your own name for it. Using one again replaces that schedule.
    pub schedule_id: String,
    /// What the agent is sent, with all that it will need in order to act.
    pub message: String,
    /// How long until it is first sent, up to a year.
    pub delay_seconds: Option<u64>,
    /// Or when, such as 2030-01-31T09:00:00, with an offset or in `timeZone`.
    pub at: Option<String>,
    /// With either of those: how long between repeats. Null for once.
    pub repeat_every_seconds: Option<u64>,
    /// Or a cron expression of five fields, such as `30 8 * * 1-5`.
    pub cron: Option<String>,
    /// Such as Europe/Berlin. The default is UTC.
    pub time_zone: Option<String>,
    /// What it does if a turn is running then.
    pub when_busy: WhenBusy,
}

/// The input of [`CREATE_SCHEDULE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateSchedule {
    /// The schedule.
    #[serde(flatten)]
    pub spec: ScheduleSpec,
    /// The turn that asks, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
}

/// The input of [`CANCEL_SCHEDULE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CancelSchedule {
    /// Which one.
    pub schedule_id: String,
    /// The turn that asks, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
}

/// A schedule that is waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "see `ScheduleSpec`")]
pub struct Schedule {
    pub schedule_id: String,
    pub message: String,
    #[serde(flatten)]
    pub repeat: Repeat,
    pub when_busy: WhenBusy,
    /// In milliseconds since 1970.
    pub next_run_at: u64,
    /// It came with a copy of the agent, and does not fire until it is resumed or replaced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

/// The result of [`CREATE_SCHEDULE`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Created {
    /// Whether there now is such a schedule.
    pub accepted: bool,
    /// If so, whether it took another's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<bool>,
    /// And what it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// If not, why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The result of [`CANCEL_SCHEDULE`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cancelled {
    /// Always true.
    pub accepted: bool,
    /// Whether there was one.
    pub cancelled: bool,
}

#[derive(Serialize, Deserialize)]
struct Armed {
    schedule: Schedule,
    /// There is none while it is paused, or its agent has moved.
    timer: Option<InvocationId>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(CREATE_SCHEDULE, create)
        .bind(CANCEL_SCHEDULE, cancel)
        .bind(FIRE, fire)
        .bind(SCHEDULES, async |ctx, _, ()| list(&ctx).await)
        .bind(RESUME_SCHEDULES, resume)
}

pub(super) async fn list(ctx: &Context) -> Result<Vec<Schedule>> {
    Ok(Vec::from_iter(load(ctx).await?.into_iter().map(|armed| armed.schedule)))
}

async fn resume(ctx: Context, _: Shared, (): ()) -> Result<usize> {
    let ctx = &ctx.shielded();
    super::check_open(ctx).await?;
    let mut all = list(ctx).await?;
    let resumed = all.iter_mut().map(|it| usize::from(std::mem::take(&mut it.paused))).sum();
    replace_all(ctx, all, true).await.map(|()| resumed)
}

/// Stores these in place of the agent's own. If they `may_fire`, those that are not paused get timers.
pub(super) async fn replace_all(ctx: &Context, new: Vec<Schedule>, may_fire: bool) -> Result<()> {
    let (old, mut all) = (load(ctx).await?, Vec::new());
    if old.is_empty() && new.is_empty() {
        return Ok(());
    }
    let now = millis(ctx.now().await?);
    for schedule in new {
        let delay = Duration::from_millis(schedule.next_run_at.saturating_sub(now));
        let timer = if may_fire && !schedule.paused { arm(ctx, delay).await? } else { None };
        all.push(Armed { schedule, timer });
    }
    save(ctx, all).await?;
    old.iter().for_each(|armed| armed.disarm(ctx));
    Ok(())
}

impl Armed {
    fn disarm(&self, ctx: &Context) {
        self.timer.iter().for_each(|timer| ctx.cancel(timer));
    }
}

async fn load(ctx: &Context) -> Result<Vec<Armed>> {
    stored::load(ctx, KEY).await
}

async fn save(ctx: &Context, all: Vec<Armed>) -> Result<()> {
    stored::save_or_clear(ctx, KEY, Some(all).filter(|all| !all.is_empty()));
    publish(ctx, Topic::Schedules).await
}

async fn check_caller(
    ctx: &Context,
    shared: &Shared,
    turn: Option<TurnId>,
    tool: &str,
) -> Result<()> {
    let checking = shared.session.control(ctx, async |it| match turn {
        Some(turn) => check_turn(it, &turn, tool).await.map(drop),
        None => it.status().check_open(),
    });
    checking.await
}

async fn arm(ctx: &Context, delay: Duration) -> Result<Option<InvocationId>> {
    ctx.send_after(delay, FIRE.key(ctx.key()), &()).await.map(Some)
}

async fn create(
    ctx: Context,
    shared: Shared,
    CreateSchedule { spec, turn_id }: CreateSchedule,
) -> Result<Created> {
    let ScheduleSpec {
        schedule_id,
        message,
        delay_seconds,
        at,
        repeat_every_seconds,
        cron,
        time_zone,
        when_busy,
    } = spec;
    let schedule_id = text("scheduleId", &schedule_id, 4 * MAX_ID_CHARS)?;
    super::at_most(schedule_id.chars().count(), MAX_ID_CHARS, "characters in `scheduleId`")?;
    let (ctx, message) = (ctx.shielded(), text("message", &message, MAX_MESSAGE_BYTES)?);
    let repeat = Repeat { repeat_every_seconds, cron, time_zone };
    let (clock, timing) = (ctx.clock(), repeat.clone());
    let first = ctx.step("first", async move {
        let now = clock.now();
        Ok((millis(now), timing.first(Start { delay_seconds, at: at.as_deref() }, now)?))
    });
    let (now, next_run_at) = first.await?;
    check_caller(&ctx, &shared, turn_id, "createSchedule").await?;

    let (mut all, identity) = futures::try_join!(load(&ctx), Identity::enlist(&ctx))?;
    let place = all.iter().position(|armed| armed.schedule.schedule_id == schedule_id);
    let room = super::at_most(all.len() + usize::from(place.is_none()), MAX_SCHEDULES, "schedules");
    if let Err(error) = identity.check_not_child("given a schedule").and(room) {
        return Ok(Created { error: Some(error.to_string()), ..Created::default() });
    }
    let schedule = Schedule { schedule_id, message, repeat, when_busy, next_run_at, paused: false };
    let armed = Armed {
        schedule: schedule.clone(),
        timer: arm(&ctx, Duration::from_millis(next_run_at - now)).await?,
    };
    match place {
        Some(place) => std::mem::replace(&mut all[place], armed).disarm(&ctx),
        None => all.push(armed),
    }
    save(&ctx, all).await?;
    Ok(Created {
        accepted: true,
        replaced: Some(place.is_some()),
        schedule: Some(schedule),
        error: None,
    })
}

async fn cancel(
    ctx: Context,
    shared: Shared,
    CancelSchedule { schedule_id, turn_id }: CancelSchedule,
) -> Result<Cancelled> {
    let id = text("scheduleId", &schedule_id, 4 * MAX_ID_CHARS)?;
    check_caller(&ctx, &shared, turn_id, "cancelSchedule").await?;
    let cancelled = remove(&ctx, |schedule| schedule.schedule_id == id).await?;
    Ok(Cancelled { accepted: true, cancelled })
}

pub(super) async fn clear(ctx: &Context) -> Result<()> {
    remove(ctx, |_| true).await.map(drop)
}

async fn remove(ctx: &Context, goes: impl Fn(&Schedule) -> bool) -> Result<bool> {
    let (gone, kept): (Vec<_>, _) =
        load(ctx).await?.into_iter().partition(|armed| goes(&armed.schedule));
    if !gone.is_empty() {
        save(ctx, kept).await?;
    }
    gone.iter().for_each(|armed| armed.disarm(ctx));
    Ok(!gone.is_empty())
}

async fn fire(ctx: Context, shared: Shared, (): ()) -> Result<()> {
    let ctx = ctx.shielded();
    let mut all = load(&ctx).await?;
    let Some(place) =
        all.iter().position(|armed| armed.timer.as_ref() == Some(ctx.invocation_id()))
    else {
        return Ok(());
    };
    let Schedule { schedule_id, message, repeat, when_busy, next_run_at, .. } =
        all[place].schedule.clone();
    let (source, source_id) = ("schedule".into(), Some(schedule_id));
    let deliver =
        Deliver { source, source_id, message, when_busy, interrupt_reason: None, coalesce: true };

    let delay = match shared.session.control(&ctx, async |it| it.deliver(deliver).await).await {
        Err(full) if full.code() == 429 => TRY_AGAIN_AFTER,
        Err(error) => return Err(error),
        Ok(()) => {
            let clock = ctx.clock();
            let next = ctx.step("next", async move {
                // A timer can go off a moment early by this machine's clock.
                let now =
                    clock.now().max(std::time::UNIX_EPOCH + Duration::from_millis(next_run_at));
                Ok::<_, Error>(
                    repeat.next(now)?.map(|next| (next, next.saturating_sub(millis(clock.now())))),
                )
            });
            let Some((next_run_at, delay)) = next.await? else {
                all.remove(place);
                return save(&ctx, all).await;
            };
            all[place].schedule.next_run_at = next_run_at;
            Duration::from_millis(delay)
        }
    };
    all[place].timer = arm(&ctx, delay).await?;
    save(&ctx, all).await
}
