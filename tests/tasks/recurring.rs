//! A recurring task of one's own, on a clock that the test owns.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use outlast::{App, Client, Context, Error, Result, Running, Simulation};
use outlast_service::tasks::recurring::{Plan, Recurring, Status};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;

const JOB: Recurring<String> = Recurring::new("Job", "JobCycle");
/// When a simulation starts: 2030-01-01T00:00Z.
const START: Duration = Duration::from_secs(1_893_456_000);

on_both_engines!(a_schedule_outlives_a_kill_and_a_failed_run);

/// The minute at which each cycle began, by its number.
type Cycles = Arc<Mutex<Vec<u64>>>;

async fn cycle(ctx: Context, cycles: Cycles, input: String) -> Result<usize> {
    let (number, now) = (ctx.get("number").await?.unwrap_or(0), ctx.now().await?);
    ctx.set("number", &(number + 1));
    if cycles.lock().len() == number {
        cycles.lock().push(now.duration_since(UNIX_EPOCH + START)?.as_secs() / 60);
    }
    match (&*input, number) {
        ("faulty", 0) => return Err(Error::internal("It broke.")),
        ("faulty", 1) => panic!("It broke badly."),
        ("faulty", 2) | ("slow", 0) => ctx.sleep(Duration::from_mins(200)).await?,
        _ => {}
    }
    Ok(number)
}

struct Bench {
    simulation: Simulation,
    cycles: Cycles,
    running: Running,
}

impl Bench {
    async fn new() -> Self {
        Self::on(Simulation::new().unwrap(), Cycles::default()).await
    }

    async fn on(simulation: Simulation, cycles: Cycles) -> Self {
        let app = JOB.bind(App::new(cycles.clone()), cycle);
        Self { running: app.start(simulation.engine()).await.unwrap(), simulation, cycles }
    }

    fn client(&self) -> Client {
        self.running.client()
    }

    async fn start(&self, schedule: &str, input: &str) -> Result<Status> {
        self.client().call(JOB.start.key("k"), &Plan::new(schedule, input.to_owned())).await
    }

    async fn after(&self, minutes: u64) -> Status {
        sleep(Duration::from_mins(minutes)).await;
        self.client().call(JOB.status.key("k"), &()).await.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn each_form_of_schedule_runs_when_it_says() {
    for (schedule, minutes) in [
        ("every 2h", &[0, 120, 240][..]),
        ("Every 100 minutes", &[0, 100, 200]),
        ("30m", &[30]),
        ("15 1,3 * * *", &[75, 195]),
        ("2030-01-01T03:00+01:00", &[120]),
        ("2030-01-01 01:30", &[90]),
    ] {
        let bench = Bench::new().await;
        bench.start(schedule, "").await.unwrap();
        let status = bench.after(250).await;
        assert_eq!(*bench.cycles.lock(), minutes, "{schedule}");
        assert_eq!(status.plan.is_some(), minutes.len() > 1, "{schedule}");
    }
    let refusal = Bench::new().await.start("2029-01-01T00:00", "").await.unwrap_err();
    assert_contains(refusal, "that has passed");
}

#[tokio::test(start_paused = true)]
async fn starting_twice_leaves_one_schedule_and_old_ticks_do_nothing() {
    let bench = Bench::new().await;
    bench.start("every 1h", "").await.unwrap();
    bench.after(10).await;
    bench.start("every 1h", "").await.unwrap();
    bench.after(60).await;
    bench.start("every 100m", "").await.unwrap();
    bench.after(110).await;
    bench.client().call(JOB.stop.key("k"), &()).await.unwrap();
    let status = bench.after(1_000).await;
    assert_eq!(*bench.cycles.lock(), [0, 60, 70, 170]);
    assert_eq!((status.next_run_at, status.last_result), (None, Some(json!(3))));
    assert_eq!(bench.client().invocations(10).await.unwrap().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_error_a_panic_and_a_kill_each_cost_one_cycle() {
    let bench = Bench::new().await;
    bench.start("every 1h", "faulty").await.unwrap();
    assert_contains(bench.after(30).await.last_error.unwrap(), "It broke.");
    assert_contains(bench.after(60).await.last_error.unwrap(), "It broke badly.");
    bench.after(60).await.running.unwrap();
    // The cycle, and whatever waits for it.
    for invocation in bench.client().invocations(10).await.unwrap().iter().rev() {
        if !invocation.target.ends_with("/tick") {
            bench.client().kill(&invocation.id).await.unwrap();
        }
    }
    let status = bench.after(60).await;
    assert_eq!(*bench.cycles.lock(), [0, 60, 120, 180]);
    assert_eq!((status.cycles, status.failures_in_a_row), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_long_cycle_or_downtime_comes_to_one_more_cycle() {
    let bench = Bench::new().await;
    bench.start("every 1h", "slow").await.unwrap();
    bench.after(250).await;
    bench.running.shutdown().await;
    sleep(Duration::from_mins(750)).await;
    let bench = Bench::on(bench.simulation, bench.cycles).await;
    bench.after(70).await;
    assert_eq!(*bench.cycles.lock(), [0, 200, 240, 1_000, 1_060]);
}

#[tokio::test(start_paused = true)]
async fn no_crash_loses_or_repeats_a_cycle() {
    for commits in 1.. {
        let mut bench = Bench::new().await;
        bench.start("every 1h", "").await.unwrap();
        bench.simulation.crash_after(commits);
        let end = tokio::time::Instant::now() + Duration::from_mins(90);
        if tokio::time::timeout_at(end, bench.simulation.crashed()).await.is_err() {
            return assert!(commits > 10);
        }
        bench = Bench::on(bench.simulation, bench.cycles).await;
        tokio::time::sleep_until(end).await;
        assert_eq!(bench.after(60).await.cycles, 3, "after {commits}");
        assert_eq!(*bench.cycles.lock(), [0, 60, 120], "after {commits}");
    }
}

async fn a_schedule_outlives_a_kill_and_a_failed_run(backend: Backend) {
    let table = format!(
        "type = 'research'\ntopic = 'Tides'\nschedule = 'every 1s'\n{WEBHOOKS}
        stages = [{{ name = 'only', prompt = 'Answer.' }}]"
    );
    let mut world = serving(backend, &table).await;
    task(&world, &["start", "t"]).await;
    world.model.next().await.refuse(401, "No key.");
    assert_contains(&accept(world.collector.next().await)["text"], "Run 1 of the task t failed");

    let _cut_off = world.model.next().await;
    world.crash_and_restart().await;
    world.model.next().await.say("Second.");
    assert_contains(&accept(world.mail.next().await)["key"], "t-2-");

    let last = world.model.next().await;
    let status = task(&world, &["stop", "t"]).await;
    assert_eq!((&status["nextRunAt"], &status["runs"][0]["number"]), (&json!(null), &json!(3)));
    last.say("Third.");
    assert_eq!(accept(world.mail.next().await)["text"], "Third.");
}
