//! Measures what waiting costs in the embedded engine: `sleepers DIRECTORY [COUNT]`. Linux only.
//!
//! It puts 100,000 invocations to sleep for a week, reads its own memory and idle CPU, and then
//! times a new process from its start to its first answer on the same directory.

#![allow(clippy::disallowed_methods, reason = "the measuring is done outside handlers")]

use std::{
    env, fs,
    process::Command,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use outlast::{App, Context, Embedded, Error, Handler, Result, Status};

const NAP: Handler<(), ()> = Handler::new("Sleeper", "nap");
const PING: Handler<(), ()> = Handler::new("Sleeper", "ping");
const IDLE: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> Result<()> {
    let directory =
        env::args().nth(1).ok_or(Error::bad_request("usage: sleepers DIRECTORY [COUNT]"))?;
    let count: u32 = env::args().nth(2).map_or(Ok(100_000), |count| count.parse())?;
    let app = App::new(())
        .bind(NAP, async |ctx: Context, (), ()| ctx.sleep(Duration::from_hours(7 * 24)).await)
        .bind(PING, async |_, (), ()| Ok(()));
    let running = app.start(Embedded::new(&directory)).await?;
    let client = running.client();
    if count == 0 {
        return client.call(PING, &()).await;
    }

    let start = Instant::now();
    let sends = stream::iter(0..count).map(|_| client.send(NAP, &())).buffer_unordered(64);
    sends.try_for_each(async |_| Ok(())).await?;
    println!("{count} sent in {:.1?}", start.elapsed());
    tokio::time::sleep(Duration::from_secs(2)).await;

    let before = cpu()?;
    tokio::time::sleep(IDLE).await;
    println!("CPU in {IDLE:?} of idling: {:.1?}", cpu()? - before);
    println!("memory: {} now, {} at the peak", memory("VmRSS:")?, memory("VmHWM:")?);
    let invocations = client.invocations(count).await?;
    println!("asleep: {}", invocations.iter().filter(|it| it.status == Status::Suspended).count());
    running.shutdown().await;

    let start = Instant::now();
    let restarted = Command::new(env::current_exe()?).args([&directory, "0"]).status()?;
    println!("a new process answered and ended in {:.1?} ({restarted})", start.elapsed());
    Ok(())
}

fn memory(field: &str) -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    Ok(status.lines().find_map(|line| line.strip_prefix(field)).unwrap_or("?").trim().to_owned())
}

/// The time that all threads have spent on a CPU.
fn cpu() -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir("/proc/self/task")? {
        let times = fs::read_to_string(thread?.path().join("schedstat"))?;
        total += Duration::from_nanos(times.split(' ').next().unwrap_or("").parse()?);
    }
    Ok(total)
}
