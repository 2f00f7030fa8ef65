//! Each feature, timed through each interface on a job of the usual size and on one ten times that.
//! Run them with `scripts/bench`.

mod adapters;
mod interfaces;
mod library;
mod old_agent;
pub mod service;
pub mod table;

use crate::support::Backend;

pub const ENGINES: [Backend; 2] = [Backend::Sqlite, Backend::Restate];
