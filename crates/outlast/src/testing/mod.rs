//! Testing an agent: a scripted model, an engine in memory, a clock that the test owns, and crashes.
//!
//! Turn on the feature `testing` for your tests. This one takes milliseconds:
//!
//! ```
//! use {serde_json::json, std::time::Duration};
//! use outlast::{Agent, Tool, testing::{Script, World}};
//! # #[derive(serde::Deserialize, schemars::JsonSchema)]
//! # struct Refund { order: u64 }
//! # let refund = Tool::new("refund", "Refunds an order.", async |_, _: Refund| Ok("Done."));
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
//! let model = Script::new().calls("refund", json!({ "order": 7 })).says("Refunded.");
//! let mut world = World::new(Agent::builder(model).tools([refund.needs_approval()])).await;
//! world.ask("Refund order 7").await;
//! let approval = world.approval().await;
//!
//! world.crash_and_restart().await;
//! world.advance(Duration::from_hours(72)).await;
//! world.approve(&approval).await;
//!
//! assert_eq!(world.answer().await.text, "Refunded.");
//! assert_eq!(world.runs_of("refund"), 1);
//! # });
//! ```

#![expect(clippy::disallowed_methods, reason = "this drives handlers from outside")]

mod script;
mod world;

pub use self::{
    script::{Script, Seen},
    world::{World, crash_here},
};
