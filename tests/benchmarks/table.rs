//! What a job costs, and the Markdown table that shows how that grows.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    fs,
    time::{Duration, Instant},
};

#[derive(Clone, Default)]
pub struct Cost {
    pub time: Duration,
    /// Of the process that runs the agent. Restate's own is not counted.
    cpu: Duration,
    note: String,
}

impl Cost {
    pub async fn of(process: u32, job: impl Future<Output = ()>) -> Self {
        let (before, start) = (nanoseconds_by_thread(process), Instant::now());
        job.await;
        let (time, after) = (start.elapsed(), nanoseconds_by_thread(process));
        let used = after.iter().map(|(thread, now)| now - before.get(thread).unwrap_or(&0));
        Self { time, cpu: Duration::from_nanos(used.sum()), note: String::new() }
    }

    /// Of a job in the test's own process.
    pub async fn here(job: impl Future<Output = ()>) -> Self {
        Self::of(std::process::id(), job).await
    }

    pub async fn median(rounds: usize, mut round: impl AsyncFnMut() -> Self) -> Self {
        let mut costs = Vec::new();
        for _ in 0..rounds {
            costs.push(Box::pin(round()).await);
        }
        Self::median_of(costs)
    }

    pub fn median_of(mut costs: Vec<Self>) -> Self {
        costs.sort_by_key(|cost| cost.time);
        costs.swap_remove(costs.len() / 2)
    }

    pub fn noting(self, note: String) -> Self {
        Self { note: format!(", {note}"), ..self }
    }
}

impl Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [time, cpu] = [self.time, self.cpu].map(|it| it.as_secs_f64() * 1e3);
        write!(out, "{time:.1} ({cpu:.1}){}", self.note)
    }
}

fn nanoseconds_by_thread(process: u32) -> BTreeMap<String, u64> {
    // A thread's count is brought up to date when it gives way.
    std::thread::yield_now();
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().filter_map(|thread| {
        let path = thread.ok()?.path().join("schedstat");
        let used = fs::read_to_string(&path).ok()?.split(' ').next()?.parse().ok()?;
        Some((path.display().to_string(), used))
    });
    threads.collect()
}

/// An unoptimized build, which can show only how a cost grows, takes a tenth of the larger jobs.
pub const fn sized(usual: usize) -> usize {
    if cfg!(debug_assertions) { usual / 10 } else { usual }
}

pub fn heading(title: impl Display) {
    print_heading(title, "At N", "At 10 N");
}

pub fn print_heading(title: impl Display, small: &str, large: &str) {
    println!("\n| {title} | N | {small}, ms (CPU) | {large} | Growth |\n|---|--:|--:|--:|--:|");
}

/// Runs `job` at both sizes. `ROW` in the environment leaves out the rows whose names lack its text.
pub async fn row(name: &str, usual: usize, mut job: impl AsyncFnMut(usize) -> Cost) {
    if name.contains(&std::env::var("ROW").unwrap_or_default()) {
        // Unoptimized, a job is too large for the stack.
        let (small, large) = (Box::pin(job(usual)).await, Box::pin(job(10 * usual)).await);
        print_row(name, usual, &small, &large);
    }
}

pub fn print_row(name: &str, size: impl Display, small: &Cost, large: &Cost) {
    let (time, cpu) =
        (large.time.div_duration_f64(small.time), large.cpu.div_duration_f64(small.cpu));
    println!("| {name} | {size} | {small} | {large} | {time:.1} ({cpu:.1}) |");
}
