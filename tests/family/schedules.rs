//! Schedules, on the real clock. The calendar's odd days are in `calendar`.

use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{asked, deliveries, fill_queue, playing, result};
use crate::support::{Backend, addressed::Addressed, assert_contains, eventually, world::World};

on_both_engines!(schedules_are_kept_and_fire, nothing_due_is_lost_to_a_full_queue_or_to_downtime);

/// Its message is its id.
fn spec(id: &str, when: Value) -> Value {
    let mut spec = json!({ "scheduleId": id, "message": id, "whenBusy": "queue" });
    spec.as_object_mut().unwrap().extend(when.as_object().unwrap().clone());
    spec
}

async fn create(agent: &Addressed, id: &str, when: Value) -> Value {
    agent.call("createSchedule", spec(id, when)).await
}

async fn ids(agent: &Addressed) -> Vec<Value> {
    agent.list("schedules").await.iter().map(|it| it["scheduleId"].clone()).collect()
}

fn due(schedule: &Value) -> Timestamp {
    Timestamp::from_millisecond(schedule["nextRunAt"].as_i64().unwrap()).unwrap()
}

async fn schedules_are_kept_and_fire(backend: Backend) {
    let world = World::start(backend).await;
    there_are_at_most_32(&world).await;
    times_are_read_in_their_zone(&world).await;
    mistakes_are_named(&world).await;
    only_the_newest_timer_of_a_schedule_delivers(&world).await;
    a_turn_can_have_itself_woken(&world).await;
}

async fn there_are_at_most_32(world: &World) {
    let (agent, later) = (
        Addressed::new(world, "many"),
        || json!({ "delaySeconds": 9000, "repeatEverySeconds": null }),
    );
    let names = Vec::from_iter((0..32).map(|number| format!("s{number}")));
    for name in &names {
        assert_eq!(create(&agent, name, later()).await["replaced"], false);
    }
    assert_contains(&create(&agent, "more", later()).await["error"], "32");
    assert_eq!(create(&agent, "s7", later()).await["replaced"], true);
    assert_eq!(ids(&agent).await, names);
    for cancelled in [true, false] {
        let answer = agent.call("cancelSchedule", json!({ "scheduleId": "s7" })).await;
        assert_eq!(answer, json!({ "accepted": true, "cancelled": cancelled }));
    }
    assert_eq!(agent.call("notifications", json!({})).await["versions"]["schedules"], 34);

    agent.call("retire", json!({})).await;
    assert!(ids(&agent).await.is_empty());
    assert_eq!(agent.post("createSchedule", spec("late", later())).await.0, 410);
}

async fn times_are_read_in_their_zone(world: &World) {
    let (agent, year) =
        (Addressed::new(world, "zones"), Timestamp::now().in_tz("UTC").unwrap().year() + 2);
    let expected: Timestamp = format!("{year}-01-31T00:00Z").parse().unwrap();
    for (time, zone) in
        [("09:00", "Asia/Tokyo"), ("01:00+01:00", "Asia/Tokyo"), ("09:00[Asia/Tokyo]", "UTC")]
    {
        let when = json!({ "at": format!("{year}-01-31T{time}"), "timeZone": zone });
        assert_eq!(due(&create(&agent, "at", when).await["schedule"]), expected, "{time}");
    }
    let cron = json!({ "cron": "15 9 29 2 *", "timeZone": "Asia/Kolkata" });
    let schedule = create(&agent, "leap", cron).await["schedule"].clone();
    assert_contains(due(&schedule), "-02-29T03:45:00Z");
    assert_eq!(agent.list("schedules").await[1], schedule);
}

async fn mistakes_are_named(world: &World) {
    let agent = Addressed::new(world, "careless");
    for (when, named) in [
        (json!({}), "exactly one"),
        (json!({ "delaySeconds": 5, "cron": "* * * * *" }), "exactly one"),
        (json!({ "cron": "* * * * *", "repeatEverySeconds": 5 }), "repeatEverySeconds"),
        (json!({ "delaySeconds": 0 }), "delaySeconds"),
        (json!({ "delaySeconds": 5, "repeatEverySeconds": u64::MAX }), "31536000"),
        (json!({ "cron": "* * * * * *" }), "five fields"),
        (json!({ "cron": "61 * * * *" }), "cron"),
        (json!({ "cron": "0 0 30 2 *" }), "no time that will come"),
        (json!({ "cron": "* * * * *", "timeZone": "Berlin" }), "Europe/Berlin"),
        (json!({ "at": "tomorrow" }), "write it like"),
        (json!({ "at": "2001-01-01T00:00Z" }), "has passed"),
        (json!({ "at": "2999-01-01T00:00Z" }), "10 years"),
        (json!({ "at": "9999-12-31T23:59:59" }), "`at`"),
        (json!({ "delaySeconds": 5, "scheduleId": "x".repeat(65) }), "64"),
    ] {
        let (status, answer) = agent.post("createSchedule", spec("s", when.clone())).await;
        assert_eq!(status, 400, "{when}: {answer}");
        assert_contains(answer, named);
    }
    let stale = spec("s", json!({ "delaySeconds": 5, "turnId": "ended" }));
    assert_eq!(agent.post("createSchedule", stale).await.0, 409);
    assert!(ids(&agent).await.is_empty());
}

async fn only_the_newest_timer_of_a_schedule_delivers(world: &World) {
    let agent = Addressed::new(world, "timers");
    create(&agent, "cancelled", json!({ "delaySeconds": 2 })).await;
    agent.call("cancelSchedule", json!({ "scheduleId": "cancelled" })).await;
    create(&agent, "postponed", json!({ "delaySeconds": 2 })).await;
    create(&agent, "postponed", json!({ "delaySeconds": 9000 })).await;
    create(&agent, "at", json!({ "at": (Timestamp::now() + 2.seconds()).to_string() })).await;

    // The firings that come while its turn runs are one with it.
    let first = asked(world, "[Delivered by \"schedule\"]\nat").await;
    let tick = json!({ "delaySeconds": 1, "repeatEverySeconds": 1, "whenBusy": "steer" });
    create(&agent, "tick", tick).await;
    first.abandoned().await;
    let steered = asked(world, "tick").await;
    let next_tick = async || due(agent.list("schedules").await.last().unwrap());
    let seen = next_tick().await;
    eventually(async || (next_tick().await > seen + 500.milliseconds()).then_some(())).await;
    agent.call("cancelSchedule", json!({ "scheduleId": "tick" })).await;
    steered.say("Tock.");

    agent.sees("completed").await;
    assert_eq!(deliveries(&agent).await, ["at", "tick"]);
    assert_eq!(ids(&agent).await, ["postponed"]);
}

async fn a_turn_can_have_itself_woken(world: &World) {
    let agent = Addressed::new(world, "forgetful");
    agent.ask("Remind me").await;
    let create = |id, when| (id, "createSchedule", spec(id, when));
    asked(world, "Remind me").await.call(&[create("yearly", json!({ "cron": "0 0 1 1 *" }))]);
    asked(world, "-01-01T00:00:00Z").await.call(&[("list", "listSchedules", json!({}))]);
    let request = asked(world, "-01-01T00:00:00Z").await;
    assert_eq!(result(&request, "list")[0]["cron"], "0 0 1 1 *");
    request.call(&[("cancel", "cancelSchedule", json!({ "scheduleId": "yearly" }))]);
    asked(world, "has been cancelled").await.call(&[create("tea", json!({ "delaySeconds": 1 }))]);
    asked(world, "accepted").await.say("I will.");

    asked(world, "tea").await.say("Tea time.");
    agent.sees("completed: Tea time.").await;
    assert!(ids(&agent).await.is_empty());
}

async fn nothing_due_is_lost_to_a_full_queue_or_to_downtime(backend: Backend) {
    let mut world = World::start(backend).await;
    let [full, absent] = ["full", "absent"].map(|id| Addressed::new(&world, id));
    let _busy = fill_queue(&world, &full).await;
    create(&full, "patient", json!({ "delaySeconds": 1 })).await;
    let version =
        async || full.call("notifications", json!({})).await["versions"]["schedules"].clone();
    let (created, first) = (version().await, ids(&full).await);
    eventually(async || (version().await != created).then_some(())).await;
    assert_eq!(ids(&full).await, first);

    create(&absent, "once", json!({ "delaySeconds": 2 })).await;
    let hourly = json!({ "delaySeconds": 2, "repeatEverySeconds": 3600 });
    create(&absent, "hourly", hourly).await;
    world.process.kill();
    tokio::time::sleep(Duration::from_secs(3)).await;
    let recovery = Timestamp::now();
    world.crash_and_restart().await;

    let reply = |request: crate::support::outside::Request| request.say("Noted.");
    let has = async |agent, count| {
        eventually(async || Some(deliveries(agent).await).filter(|it| it.len() >= count)).await
    };
    let (mut missed, waited) =
        playing(&world, reply, async { (has(&absent, 2).await, has(&full, 1).await) }).await;
    missed.sort();
    assert_eq!([missed, waited].concat(), ["hourly", "once", "patient"]);
    let [hourly] = &absent.list("schedules").await[..] else { panic!("only one repeats") };
    assert!(due(hourly) >= recovery + 1.hour(), "it counts from the firing");
    eventually(async || ids(&full).await.is_empty().then_some(())).await;
}
