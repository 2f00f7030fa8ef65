//! A turn in a handler of your own, with no history before it and nobody to steer it.

use std::{future::pending, time::Duration};

use outlast_engine::{Context, Error, Result};

use super::{Ending, Host, Mail, Outcome, Settings, Turn};
use crate::{
    Agent, Ask,
    log::{Input, Record},
    model::store_attachments,
    session::Delivery,
};

pub(crate) async fn alone(ctx: &Context, agent: &Agent, ask: Ask) -> Result<Outcome> {
    let Ask { message: text, attachments } = ask;
    if text.trim().is_empty() {
        return Err(Error::bad_request("the message is empty"));
    }
    let (ctx, cancelled) = (&ctx.shielded(), ctx.cancelled());
    let settings = Settings::record(ctx, agent).await?;
    let id = settings.fresh_id.clone();
    let files = store_attachments(ctx, format!("{id}/files"), attachments).await?;
    let has_files = !files.is_empty();
    let mut turn = Turn::new(ctx, agent, settings, Alone, cancelled);
    turn.begin(id);
    turn.record(Record::Message(Input { number: 1, text, files, delivery: Delivery::Turn }));

    let ending = turn.run().await.expect("this host never asks to roll over");
    let outcome = turn.end(ending).await;
    if has_files {
        ctx.clear_side_store_after(Duration::ZERO, format!("{}/files", outcome.turn_id));
    }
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
