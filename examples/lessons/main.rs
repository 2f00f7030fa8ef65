//! Runs a lesson by its number: `cargo run --example lesson -- 03`.
//!
//! Each lesson is a whole program. They share this binary only so that they are linked once.
//! `cargo fmt` does not look inside macros, so format them with `rustfmt --edition 2024`.

use std::process::{ExitCode, Termination};

macro_rules! lessons {
    ($($file:literal as $name:ident,)+) => {
        $(#[path = $file] mod $name;)+
        const LESSONS: &[(&str, fn() -> ExitCode)] = &[$(($file, || $name::main().report())),+];
    };
}

lessons! {
    "01_hello.rs" as hello,
    "02_tools.rs" as tools,
    "03_history.rs" as history,
    "04_typed_output.rs" as typed_output,
    "05_write_and_review.rs" as write_and_review,
    "06_approval.rs" as approval,
    "07_race.rs" as race,
    "08_parallel_workers.rs" as parallel_workers,
    "09_live_controls.rs" as live_controls,
    "10_service_as_tool.rs" as service_as_tool,
    "12_routing.rs" as routing,
    "13_guard.rs" as guard,
    "15_peer_review.rs" as peer_review,
    "16_progress.rs" as progress,
    "17_mcp.rs" as mcp,
    "19_skills.rs" as skills,
    "20_programs.rs" as programs,
    "21_tool_search.rs" as tool_search,
    "22_background.rs" as background,
    "23_sub_agents.rs" as sub_agents,
    "24_handoff.rs" as handoff,
    "25_long_context.rs" as long_context,
    "26_final_value.rs" as final_value,
    "27_attachments.rs" as attachments,
    "28_discovery.rs" as discovery,
    "29_session.rs" as session,
    "30_testing.rs" as testing,
}

fn main() -> ExitCode {
    let prefix = format!("{:0>2}_", std::env::args().nth(1).unwrap_or_default());
    if let Some((_, lesson)) = LESSONS.iter().find(|(file, _)| file.starts_with(&prefix)) {
        return lesson();
    }
    eprintln!("Give the number of a lesson:");
    LESSONS.iter().for_each(|(file, _)| eprintln!("  {file}"));
    ExitCode::from(2)
}
