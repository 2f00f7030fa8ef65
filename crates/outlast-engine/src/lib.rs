//! Durable execution: handlers that carry on after a crash from where they were.
//!
//! A handler is an async function that does everything through its [`Context`]. The engine records
//! each result in a journal. After a restart it runs the handler again from the top and gives it
//! the recorded results, in the recorded order, until it has caught up.
//!
//! The same handler runs on `Embedded` (one process, one SQLite file) or on `Restate`.
//!
//! ```no_run
//! use outlast_engine::{App, Context, Engine, Handler, KeyedHandler, Result};
//!
//! const ADD: KeyedHandler<u64, u64> = Handler::exclusive("Counter", "add");
//!
//! async fn add(ctx: Context, _: (), amount: u64) -> Result<u64> {
//!     let total = ctx.get("total").await?.unwrap_or(0) + amount;
//!     ctx.set("total", &total);
//!     Ok(total)
//! }
//!
//! # async fn serve() -> Result<()> {
//! App::new(()).bind(ADD, add).serve(Engine::from_env()?).await
//! # }
//! ```

#![warn(missing_docs)]
#![allow(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the bans are for handler code; the engine is what reads clocks on its behalf"
)]

#[cfg(not(any(feature = "embedded", feature = "restate")))]
compile_error!("enable at least one engine: the feature `embedded` or `restate`");

mod app;
mod client;
mod clock;
mod context;
#[cfg(feature = "embedded")]
mod embedded;
mod engine;
mod error;
mod executor;
mod handler;
pub mod http;
mod journal;
mod payload;
#[cfg(feature = "restate")]
mod restate;
mod retry;
mod side_store;

pub use app::App;
pub use client::{Client, HandlerInfo, InvocationInfo, Status};
pub use clock::Clock;
pub use context::{Awakeable, Call, Context, Step, Stop, Task, join, race};
#[cfg(feature = "embedded")]
pub use embedded::{Embedded, Simulation};
pub use engine::{Engine, Running, shutdown_signal, variable};
pub use error::{Error, Result};
pub use executor::Operation;
pub use handler::{Handler, InvocationId, Keyed, KeyedHandler, Target, Unkeyed};
pub use payload::MAX_PAYLOAD_BYTES;
#[cfg(feature = "restate")]
pub use restate::Restate;
pub use retry::{Retry, Transient};
pub use side_store::SideStore;
