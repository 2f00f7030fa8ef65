//! Forks: a new agent whose log starts as a copy of the start of another's.
//!
//! Only records are copied, so nothing runs again. Decisions hold for one turn, and a fork starts
//! between two, so none carries over. It has its own copy of each file and large result that those
//! records refer to, and so owes nothing to the original afterwards.

use std::collections::BTreeSet;

use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{
    Controller, Delivery, Kept, LogRecord, Pages, Place, Session, Span,
    controller::MAX_TEXT_BYTES,
    pages::{Boundary, Located, Search},
    text,
};
use crate::{
    TurnId,
    log::{Input, Record},
};

const MAX_ID_BYTES: usize = 1 << 10;

/// Where a new agent starts. With neither `after` nor `redo`, that is the end of the last turn
/// that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fork {
    /// The id of the original.
    pub from: String,
    /// The last turn that the fork has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<TurnId>,
    /// Or the first that it lacks. The messages that opened that turn are sent to the fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redo: Option<TurnId>,
    /// Starts the fork's first turn. With `redo`, it takes the place of those messages' text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Fork {
    /// From the end of the last turn of `agent` that has ended.
    pub fn of(agent: impl Into<String>) -> Self {
        Self { from: agent.into(), after: None, redo: None, message: None }
    }

    /// From the end of that turn.
    pub fn after(agent: impl Into<String>, turn: TurnId) -> Self {
        Self { after: Some(turn), ..Self::of(agent) }
    }

    /// From just before that turn, which the fork then takes afresh.
    pub fn redoing(agent: impl Into<String>, turn: TurnId) -> Self {
        Self { redo: Some(turn), ..Self::of(agent) }
    }

    /// With this message.
    #[must_use]
    pub fn saying(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }
}

/// What came of a [`Fork`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Forked {
    /// The fork's first turn, if one has started.
    pub turn_id: Option<TurnId>,
}

/// One stretch of the copying. Each is an invocation, so that no journal holds a whole log.
#[derive(Serialize, Deserialize)]
pub(super) struct Pull {
    from: String,
    span: Span,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pulled {
    last_message: u64,
    rest: Option<Span>,
}

impl Controller {
    /// What the [handler](Session::fork) of that name does.
    ///
    /// `furnish` runs once the log has been copied, and before any turn starts, to copy state of
    /// your own. It is given the number of the last message in the copy; compare
    /// [`opening_message`](Self::opening_message). If anything fails, no trace of the fork is left.
    pub async fn fork(
        &mut self,
        Fork { from, after, redo, message }: Fork,
        furnish: impl AsyncFnOnce(u64) -> Result<()>,
    ) -> Result<Forked> {
        text("from", &from, MAX_ID_BYTES)?;
        let is_redo = redo.is_some();
        let boundary = match (after, redo) {
            (Some(_), Some(_)) => {
                return Err(Error::bad_request("give `after` or `redo`, not both"));
            }
            (Some(turn), None) => Boundary::After(turn),
            (None, Some(turn)) => Boundary::Before(turn),
            (None, None) => Boundary::AfterLast,
        };
        let (session, ctx) = (*self.session, self.ctx.clone());
        let place = session.find(&ctx, &from, boundary).await?;
        let mut opening = match is_redo {
            true => session.opening_messages(&ctx, &from, place).await?,
            false => Vec::new(),
        };
        if let Some(message) = message {
            let files = opening.drain(..).flat_map(|input| input.files).collect();
            opening.push(Input {
                files,
                ..Input::new(0, text("message", &message, MAX_TEXT_BYTES)?, Delivery::Turn)
            });
        } else if is_redo && opening.is_empty() {
            return Err(Error::new(409, "that turn took no message, so give a `message`"));
        }

        self.begin_arrival().await?;
        let copying = async {
            let (mut rest, mut last) = (Some(Span { until: Some(place), ..Span::default() }), 0);
            while let Some(span) = rest {
                let pull = Pull { from: from.clone(), span };
                let pulled = ctx.call(session.pull.key(ctx.key()), &pull).await?;
                (rest, last) = (pulled.rest, pulled.last_message.max(last));
            }
            let owner = session.blobs(&ctx);
            let blobs = opening.iter_mut().flat_map(|input| input.move_to(&owner)).collect();
            session.copy_blobs(&ctx, &from, blobs).await?;
            furnish(last).await.map(|()| last)
        };
        match copying.await {
            Ok(last_message) => self.arrive(last_message),
            Err(error) => return self.wipe().await.and(Err(error)),
        }
        Ok(Forked { turn_id: self.open_with(opening).await? })
    }
}

impl Session {
    async fn find(self, ctx: &Context, agent: &str, boundary: Boundary) -> Result<Place> {
        let mut search = Search { boundary, from_page: None };
        loop {
            match (ctx.call(self.locate.key(agent), &search).await?, &search.boundary) {
                (Located::At(place), _) => return Ok(place),
                (Located::Earlier(page), _) => search.from_page = Some(page),
                (Located::Nowhere, Boundary::AfterLast) => {
                    return Err(Error::new(404, format!("no turn of {agent:?} has ended")));
                }
                (Located::Nowhere, _) => {
                    return Err(Error::new(404, format!("{agent:?} has no such turn")));
                }
            }
        }
    }

    /// Those of the turn that begins at `from`.
    async fn opening_messages(self, ctx: &Context, agent: &str, from: Place) -> Result<Vec<Input>> {
        let (mut messages, mut rest) = (Vec::new(), Some(Span { from, until: None }));
        while let Some(span) = rest {
            let stretch = ctx.call(self.read_log.key(agent), &span).await?;
            for LogRecord(record) in stretch.records {
                match record {
                    Record::Message(input) => messages.push(*input),
                    Record::Thinking | Record::Ended { .. } => return Ok(messages),
                    _ => {}
                }
            }
            rest = stretch.rest;
        }
        Ok(messages)
    }

    async fn copy_blobs(self, ctx: &Context, from: &str, blobs: BTreeSet<String>) -> Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let (theirs, ours) = (ctx.side_store(self.blobs_of(from)), ctx.side_store(self.blobs(ctx)));
        let copying = async move {
            let is_wanted =
                |name: &&String| name.split('/').nth(1).is_some_and(|blob| blobs.contains(blob));
            for name in theirs.names().await?.iter().filter(is_wanted) {
                let gone = || Error::new(409, "the original is being erased");
                ours.put_if_absent(name, &theirs.get(name).await?.ok_or_else(gone)?).await?;
            }
            Ok(())
        };
        ctx.step("copy blobs", copying).await
    }

    /// Adds records to the log of the object that `ctx` runs in. Returns the blobs that they need.
    pub(super) async fn append_copies(
        self,
        ctx: &Context,
        records: Vec<LogRecord>,
    ) -> Result<BTreeSet<String>> {
        let (owner, mut records) =
            (self.blobs(ctx), Vec::from_iter(records.into_iter().map(|it| it.0)));
        let blobs = records.iter_mut().flat_map(|record| record.move_to(&owner)).collect();
        Pages::end(ctx).await?.append(ctx, &records);
        Ok(blobs)
    }
}

pub(super) async fn pull(session: Kept, ctx: Context, Pull { from, span }: Pull) -> Result<Pulled> {
    let stretch = ctx.call(session.read_log.key(&from), &span).await?;
    let last_message = stretch.records.iter().filter_map(|it| it.0.message_number()).max();
    let blobs = session.append_copies(&ctx, stretch.records).await?;
    session.copy_blobs(&ctx, &from, blobs).await?;
    Ok(Pulled { last_message: last_message.unwrap_or(0), rest: stretch.rest })
}
