//! How long copying and erasing take, and how much memory, as a history grows.

use std::time::Instant;

use super::*;
use crate::support::process::{clean, outlast as binary};

fn peak_megabytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().trim_end_matches(" kB").parse::<u64>().ok()? >> 10)
}

async fn measure(world: &World, arguments: &[&str]) -> String {
    let mut command = clean(binary(), world.directory.path());
    command.args(arguments).args(&world.location);
    let (start, mut process, mut peak) =
        (Instant::now(), crate::support::process::Process::start(&mut command), 0);
    while !process.has_exited() {
        peak = peak_megabytes(process.id()).unwrap_or(peak);
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    assert_lacks(process.output(), "error");
    let server = peak_megabytes(world.process.id()).unwrap();
    assert!(peak.max(server) < 150, "{peak} and {server} MB");
    format!("{} {:.2?} ({peak} MB, server {server} MB)", arguments[0], start.elapsed())
}

#[tokio::test]
#[ignore = "a benchmark: run scripts/bench"]
async fn copying_and_erasing_a_long_history() {
    for backend in [Backend::Sqlite, Backend::Restate] {
        for turns in [3_334, 33_334] {
            let world = World::start(backend).await;
            write_long_history(&world, &path(&world, "in.jsonl"), turns).await;
            let megabytes = fs::metadata(path(&world, "in.jsonl")).unwrap().len() >> 20;
            println!("{backend:?}, {} entries, {megabytes} MB:", turns * 3);
            for arguments in [
                &["import", "in.jsonl"][..],
                &["export", "out.jsonl", "--agent", "long"],
                &["fork", "copy", "--agent", "long"],
                &["erase", "--agent", "long", "--yes"],
            ] {
                println!("  {}", measure(&world, arguments).await);
            }
        }
    }
}
