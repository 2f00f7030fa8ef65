//! The whole test suite, as one binary. Run it with `scripts/test`.
//!
//! Only the world outside is scripted: the model, the weather and the mail. The engines, the
//! binary, the sockets and the kills are real.

#![allow(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the bans are for handler code"
)]

#[macro_use]
mod support;

mod ag_ui;
mod agents;
mod bad_input;
mod benchmarks;
mod board_chat;
mod chaos;
mod command_line;
mod continuing;
mod controls;
mod crashes;
mod engine;
mod evals;
mod family;
mod fuzz;
mod housekeeping;
mod interop;
mod lessons;
mod library;
#[cfg(target_os = "linux")]
mod limits;
mod live;
mod mcp;
mod models;
mod operator;
mod outside_agents;
mod random_controls;
mod restate;
mod sandbox;
mod service;
mod simulation;
#[cfg(target_os = "linux")]
mod soak;
mod tasks;
mod telegram;
mod terminal;
mod turns;
mod web;
