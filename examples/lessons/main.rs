//! Runs a lesson by its number: `cargo run --example lesson -- 03`.
//!
//! Each lesson is a whole program. They share this binary only so that they are linked once.

use std::process::{ExitCode, Termination};

#[path = "18_ag_ui.rs"]
mod ag_ui;
#[path = "06_approval.rs"]
mod approval;
#[path = "27_attachments.rs"]
mod attachments;
#[path = "22_background.rs"]
mod background;
#[path = "28_discovery.rs"]
mod discovery;
#[path = "26_final_value.rs"]
mod final_value;
#[path = "13_guard.rs"]
mod guard;
#[path = "24_handoff.rs"]
mod handoff;
#[path = "01_hello.rs"]
mod hello;
#[path = "03_history.rs"]
mod history;
#[path = "09_live_controls.rs"]
mod live_controls;
#[path = "25_long_context.rs"]
mod long_context;
#[path = "17_mcp.rs"]
mod mcp;
#[path = "31_outside_agent.rs"]
mod outside_agent;
#[path = "08_parallel_workers.rs"]
mod parallel_workers;
#[path = "15_peer_review.rs"]
mod peer_review;
#[path = "20_programs.rs"]
mod programs;
#[path = "16_progress.rs"]
mod progress;
#[path = "07_race.rs"]
mod race;
#[path = "12_routing.rs"]
mod routing;
#[path = "11_sandbox.rs"]
mod sandbox;
#[path = "10_service_as_tool.rs"]
mod service_as_tool;
#[path = "29_session.rs"]
mod session;
#[path = "19_skills.rs"]
mod skills;
#[path = "23_sub_agents.rs"]
mod sub_agents;
#[path = "30_testing.rs"]
mod testing;
#[path = "21_tool_search.rs"]
mod tool_search;
#[path = "02_tools.rs"]
mod tools;
#[path = "04_typed_output.rs"]
mod typed_output;
#[path = "14_web_search.rs"]
mod web_search;
#[path = "05_write_and_review.rs"]
mod write_and_review;

type Main = fn() -> ExitCode;

const LESSONS: &[(&str, Main)] = &[
    ("01_hello.rs", || hello::main().report()),
    ("02_tools.rs", || tools::main().report()),
    ("03_history.rs", || history::main().report()),
    ("04_typed_output.rs", || typed_output::main().report()),
    ("05_write_and_review.rs", || write_and_review::main().report()),
    ("06_approval.rs", || approval::main().report()),
    ("07_race.rs", || race::main().report()),
    ("08_parallel_workers.rs", || parallel_workers::main().report()),
    ("09_live_controls.rs", || live_controls::main().report()),
    ("10_service_as_tool.rs", || service_as_tool::main().report()),
    ("11_sandbox.rs", || sandbox::main().report()),
    ("12_routing.rs", || routing::main().report()),
    ("13_guard.rs", || guard::main().report()),
    ("14_web_search.rs", || web_search::main().report()),
    ("15_peer_review.rs", || peer_review::main().report()),
    ("16_progress.rs", || progress::main().report()),
    ("17_mcp.rs", || mcp::main().report()),
    ("18_ag_ui.rs", || ag_ui::main().report()),
    ("19_skills.rs", || skills::main().report()),
    ("20_programs.rs", || programs::main().report()),
    ("21_tool_search.rs", || tool_search::main().report()),
    ("22_background.rs", || background::main().report()),
    ("23_sub_agents.rs", || sub_agents::main().report()),
    ("24_handoff.rs", || handoff::main().report()),
    ("25_long_context.rs", || long_context::main().report()),
    ("26_final_value.rs", || final_value::main().report()),
    ("27_attachments.rs", || attachments::main().report()),
    ("28_discovery.rs", || discovery::main().report()),
    ("29_session.rs", || session::main().report()),
    ("30_testing.rs", || {
        testing::main();
        ExitCode::SUCCESS
    }),
    ("31_outside_agent.rs", || outside_agent::main().report()),
];

fn main() -> ExitCode {
    let prefix = format!("{:0>2}_", std::env::args().nth(1).unwrap_or_default());
    if let Some((_, lesson)) = LESSONS.iter().find(|(file, _)| file.starts_with(&prefix)) {
        return lesson();
    }
    eprintln!("Give the number of a lesson:");
    LESSONS.iter().for_each(|(file, _)| eprintln!("  {file}"));
    ExitCode::from(2)
}
