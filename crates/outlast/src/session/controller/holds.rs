//! Agents that take no messages for now: one that is still arriving, and one that has moved away.

use outlast_engine::{Context, Error, InvocationId, Result};
use serde::{Deserialize, Serialize};

use super::{Controller, STATE, State};
use crate::session::{Blob, Hold, LogRecord, Session, notifications};

/// A copy that is being made. Another one may take its place, and is then the only one listened to.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    by: InvocationId,
    parts: u64,
}

/// Names one part of an arriving agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// What [`Controller::begin_arrival`] returned.
    pub arrival: InvocationId,
    /// From 0, with no gaps.
    pub number: u64,
}

impl Session {
    /// Whether anything is stored of this agent, from any handler of the controller's object. One
    /// that has not finished arriving does not count.
    pub async fn exists(self, ctx: &Context) -> Result<bool> {
        let (status, keys) = futures::try_join!(self.read_status(ctx), ctx.keys())?;
        Ok(status.hold != Some(Hold::Arriving) && keys.iter().any(|it| it != notifications::STATE))
    }
}

impl Controller {
    /// Has an idle agent refuse messages, since it now lives elsewhere. It fails if the agent has
    /// had another message than `last_message`, which [`Session::at_rest`] gave.
    pub fn move_away(&mut self, last_message: u64) -> Result<()> {
        if self.state.last_message != last_message {
            return Err(Hold::busy());
        }
        self.state.has_moved = true;
        Ok(())
    }

    /// Undoes that.
    pub fn move_back(&mut self) {
        self.state.has_moved = false;
    }

    /// Starts to make an agent out of parts. It takes no messages until it has [arrived](Self::arrive).
    /// There must be none with this id, but for one that never arrived, which is deleted.
    pub async fn begin_arrival(&mut self) -> Result<InvocationId> {
        if self.session.exists(&self.ctx).await? {
            return Err(Error::new(409, "there is an agent with that id already"));
        }
        self.begin_arrival_over_what_is_here().await
    }

    /// The same, but first deletes an agent that has moved away.
    pub async fn begin_return(&mut self) -> Result<InvocationId> {
        match self.state.has_moved {
            true => self.begin_arrival_over_what_is_here().await,
            false => self.begin_arrival().await,
        }
    }

    async fn begin_arrival_over_what_is_here(&mut self) -> Result<InvocationId> {
        let (by, is_in_use) = (self.ctx.invocation_id().clone(), self.status().hold.is_some());
        // Stored at once, so that a kill leaves nothing that looks whole.
        self.state =
            State { arrival: Some(Arrival { by: by.clone(), parts: 0 }), ..State::default() };
        self.ctx.set(STATE, &self.state);
        if is_in_use {
            self.wipe_all_but_state().await?;
        }
        Ok(by)
    }

    /// Whether `part` is the next one. False means that it has come before, and is to be passed over.
    pub fn expects(&mut self, part: &Part) -> Result<bool> {
        match self.state.arrival.as_mut().filter(|it| it.by == part.arrival) {
            Some(Arrival { parts, .. }) if part.number <= *parts => {
                let is_next = part.number == *parts;
                *parts += u64::from(is_next);
                Ok(is_next)
            }
            _ => Err(Error::new(409, "another import or fork has taken this agent over")),
        }
    }

    /// Adds to the log and the side store of an arriving agent.
    pub async fn take_in(&mut self, records: Vec<LogRecord>, blobs: Vec<Blob>) -> Result<()> {
        let (session, ctx) = (*self.session, &self.ctx);
        if self.state.arrival.is_none() {
            return Err(Error::new(409, "the agent is not arriving"));
        }
        if !records.is_empty() {
            ctx.call(session.append.key(ctx.key()), &records).await?;
        }
        let numbers = records.iter().filter_map(|it| it.0.message_number());
        self.state.last_message = numbers.fold(self.state.last_message, u64::max);
        session.store_blobs(ctx, blobs).await
    }

    /// Lets it take messages, numbered from after `last_message`.
    pub fn arrive(&mut self, last_message: u64) {
        self.state.last_message = self.state.last_message.max(last_message);
        self.state.arrival = None;
        self.ctx.set(STATE, &self.state);
    }

    /// Deletes all that is stored of the agent. Those who watch it go on doing so.
    pub(in crate::session) async fn wipe(&mut self) -> Result<()> {
        self.wipe_all_but_state().await?;
        self.ctx.clear(STATE);
        Ok(())
    }

    pub(in crate::session) async fn wipe_all_but_state(&self) -> Result<()> {
        let (session, ctx) = (*self.session, &self.ctx);
        ctx.call(session.clear_log.key(ctx.key()), &()).await?;
        ctx.clear_side_store(session.blobs(ctx)).await?;
        let keys = ctx.keys().await?.into_iter();
        keys.filter(|key| key != STATE && key != notifications::STATE)
            .for_each(|key| ctx.clear(key));
        Ok(())
    }
}
