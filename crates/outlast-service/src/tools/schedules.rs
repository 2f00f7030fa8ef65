//! The tools with which an agent has itself woken later.

use outlast::{CallContext, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    agent::schedules::{
        CANCEL_SCHEDULE, CREATE_SCHEDULE, CancelSchedule, CreateSchedule, SCHEDULES, Schedule,
        ScheduleSpec,
    },
    timing::iso,
};

pub(crate) const NAMES: [&str; 3] = ["createSchedule", "listSchedules", "cancelSchedule"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Which {
    schedule_id: String,
}

pub(super) fn tools() -> [Tool; 3] {
    let creating = "Has a message sent to you later, once or repeatedly, after this turn has ended. Use it \
        for reminders and recurring work. To wait within this turn, use sleep.";
    [
        Tool::durable(NAMES[0], creating, create).label("Scheduling"),
        Tool::durable(NAMES[1], "Lists your schedules.", list).label("Listing schedules"),
        Tool::durable(NAMES[2], "Removes a schedule.", cancel).label("Cancelling a schedule"),
    ]
}

fn for_model(schedule: &Schedule) -> Value {
    let mut shown = json!(schedule);
    shown["nextRunAt"] = iso(schedule.next_run_at).into();
    shown
}

async fn create(cx: CallContext, spec: ScheduleSpec) -> Result<Value, ToolError> {
    let create = CreateSchedule { spec, turn_id: Some(cx.turn_id().clone()) };
    let created = cx.call(CREATE_SCHEDULE.key(cx.key()), &create).await?;
    let schedule = created
        .schedule
        .ok_or_else(|| ToolError::new("refused", created.error.unwrap_or_default()))?;
    Ok(json!({ "accepted": true, "replaced": created.replaced, "schedule": for_model(&schedule) }))
}

async fn list(cx: CallContext, (): ()) -> Result<Value, ToolError> {
    Ok(cx.call(SCHEDULES.key(cx.key()), &()).await?.iter().map(for_model).collect())
}

async fn cancel(cx: CallContext, Which { schedule_id }: Which) -> Result<&'static str, ToolError> {
    let cancel = CancelSchedule { schedule_id, turn_id: Some(cx.turn_id().clone()) };
    Ok(match cx.call(CANCEL_SCHEDULE.key(cx.key()), &cancel).await?.cancelled {
        true => "The schedule has been cancelled.",
        false => "There was no schedule with that id.",
    })
}
