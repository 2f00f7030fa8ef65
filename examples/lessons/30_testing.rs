//! Testing an agent with a scripted model, an engine in memory, and a clock that the test owns. It
//! needs the feature `testing`, and no key or server. Days pass in milliseconds.
//!
//! `main` runs these tests. In your own crate, mark each with `#[tokio::test]` instead.
//!
//! ```sh
//! cargo run --example lesson -- 30
//! ```

use std::time::Duration;

use outlast::{
    Agent, AgentBuilder, Tool,
    model::IntoModel,
    testing::{Script, World, crash_here},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize, JsonSchema)]
struct Refund {
    dollars: u32,
}

/// The agent under test. It takes its model, so that a test can give it a script.
fn support(model: impl IntoModel) -> AgentBuilder {
    let refund = async |_, Refund { dollars }| Ok(format!("Refunded ${dollars}."));
    let refund = Tool::new("refund", "Refunds an order.", refund)
        .needs_approval_if(|refund: Refund| refund.dollars > 100)
        .approve_within(Duration::from_hours(7 * 24));
    Agent::builder(model).tools([refund])
}

async fn an_approval_outlives_a_crash() {
    let model = Script::new().calls("refund", json!({ "dollars": 250 })).says("Done.");
    let mut world = World::new(support(model)).await;
    world.ask("Refund me").await;
    let approval = world.approval().await;

    world.crash_and_restart().await;
    world.advance(Duration::from_hours(3 * 24)).await;
    world.approve(&approval).await;

    assert_eq!(world.answer().await.text, "Done.");
    assert_eq!(world.runs_of("refund"), 1);
}

async fn an_approval_expires_after_a_week() {
    let model = Script::new().calls("refund", json!({ "dollars": 250 })).says("Sorry.");
    let mut world = World::new(support(model.clone())).await;
    world.ask("Refund me").await;

    world.advance(Duration::from_hours(8 * 24)).await;

    assert!(model.last_request().last().contains("denied"));
    assert_eq!(world.runs_of("refund"), 0);
}

async fn a_payment_that_is_cut_off_is_not_repeated() {
    let model = Script::new().calls("pay", json!({ "dollars": 20 })).says("I will check.");
    let agent = Agent::builder(model.clone()).tool("pay", "Pays.", async |_, _: Refund| {
        crash_here().await;
        Ok("Paid.")
    });
    let mut world = World::new(agent).await;
    world.ask("Pay me").await;
    world.answer().await;

    assert!(model.last_request().last().contains("outcome_unknown"));
    assert_eq!(world.runs_of("pay"), 1);
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() {
    an_approval_outlives_a_crash().await;
    an_approval_expires_after_a_week().await;
    a_payment_that_is_cut_off_is_not_repeated().await;
    println!("All passed.");
}
