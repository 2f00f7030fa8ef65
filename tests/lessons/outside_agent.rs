//! Lesson 31.

use std::fs;

use super::Lesson;
use crate::support::{Backend, eventually};

on!(a_kill_leaves_no_process_and_an_error_is_no_essay: sqlite = Sqlite, replaying = Replaying);

async fn a_kill_leaves_no_process_and_an_error_is_no_essay(backend: Backend) {
    let mut lesson = Lesson::start("31", backend).await;
    let essay = lesson.call("Essay/write", "bridges").await;
    assert_eq!(essay, "[Write it from this outline: [Outline an essay on: bridges]]");
    assert_eq!(lesson.status_of("Essay/write", "unauthorized").await, 422);

    let seconds = format!("600.{}", rand::random::<u32>());
    let sleeper = async || {
        let command = format!("sleep\0{seconds}\0").into_bytes();
        let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
        processes.find(|it| fs::read(it.join("cmdline")).is_ok_and(|it| it == command))
    };
    let sent = lesson.call("Essay/write/send", format!("sleep {seconds}")).await;
    for _attempt in 0..2 {
        let running = eventually(&sleeper).await;
        lesson.crash_and_restart().await;
        eventually(async || (sleeper().await.as_ref() != Some(&running)).then_some(())).await;
    }
    let failure = lesson.result_of(&sent).await;
    assert!(failure["message"].as_str().unwrap().starts_with("[outcome_unknown]"), "{failure}");
    assert_eq!(sleeper().await, None);
}
