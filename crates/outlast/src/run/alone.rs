//! A turn in a handler of your own, with no history before it and nobody to steer it.

use std::future::pending;

use outlast_engine::{Context, Error, Result};

use super::{Ending, Host, Mail, Outcome, Settings, Turn};
use crate::{
    Agent,
    log::{Input, Record},
    session::Delivery,
};

pub(crate) async fn alone(ctx: &Context, agent: &Agent, text: String) -> Result<Outcome> {
    if text.trim().is_empty() {
        return Err(Error::bad_request("the message is empty"));
    }
    let (ctx, cancelled) = (&ctx.shielded(), ctx.cancelled());
    let settings = Settings::record(ctx, agent).await?;
    let id = settings.fresh_id.clone();
    let mut turn = Turn::new(ctx, agent, settings, Alone, cancelled);
    turn.record(Record::Began(id));
    turn.record(Record::Message(Input { number: 1, text, delivery: Delivery::Turn }));

    let ending = turn.run().await.expect("this host never asks to roll over");
    let outcome = turn.end(ending);
    match &outcome.ending {
        Ending::Failed { error } => Err(Error::internal(error)),
        Ending::Interrupted { .. } => Err(Error::cancelled()),
        _ => Ok(outcome),
    }
}

/// The journal is the only record that such a turn needs.
struct Alone;

impl Host for Alone {
    fn store(&mut self, _: Vec<Record>) {}

    async fn stored(&self) {}

    async fn woken(&mut self) {
        pending().await
    }

    async fn collect(&mut self, _: u64) -> Result<Mail> {
        Ok(Mail::default())
    }

    fn wants_to_roll_over(&self) -> bool {
        false
    }
}
