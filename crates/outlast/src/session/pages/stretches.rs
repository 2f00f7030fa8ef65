//! Reading the log's own records a stretch at a time, to copy them elsewhere.

use std::ops::RangeInclusive;

use futures::future::try_join_all;
use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Page, entries, sealed, tail};
use crate::{TurnId, log::Record};

const PAGES_AT_ONCE: u64 = 32;
/// A stretch ends before the record that would take it past this.
const STRETCH_BYTES: usize = 1 << 20;

/// One record of a log: a message, a reply, a result, or a note of the loop's. It is for copying;
/// to read a conversation, use its history.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogRecord(pub(crate) Record);

/// Just before one record of a log. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    page: u64,
    record: usize,
}

/// Which part of a log to read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    /// Where to start.
    pub from: Place,
    /// Where to stop, if not at the end.
    pub until: Option<Place>,
}

/// The first megabyte or so of a [`Span`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Stretch {
    /// Its records, in order.
    pub records: Vec<LogRecord>,
    /// What is left to read, if anything is.
    pub rest: Option<Span>,
}

/// A place between two turns.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Boundary {
    Before(TurnId),
    After(TurnId),
    AfterLast,
}

/// It goes backwards, since recent turns are the ones most wanted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Search {
    pub boundary: Boundary,
    pub from_page: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Located {
    At(Place),
    /// Not yet. It may be on this page, or an earlier one.
    Earlier(u64),
    Nowhere,
}

async fn pages(ctx: &Context, tail: &Page, numbers: RangeInclusive<u64>) -> Result<Vec<Page>> {
    let has_tail = numbers.contains(&tail.number);
    let older = numbers.take_while(|&number| number < tail.number);
    let mut pages = try_join_all(Vec::from_iter(older.map(|number| sealed(ctx, number)))).await?;
    pages.extend(has_tail.then(|| tail.clone()));
    Ok(pages)
}

pub(crate) async fn read_stretch(ctx: Context, Span { from, until }: Span) -> Result<Stretch> {
    let tail = tail(&ctx).await?;
    let end = Place { page: tail.number, record: tail.records.len() };
    let last = until.unwrap_or(end);
    if from.max(last) > end {
        return Err(Error::new(409, "the log is shorter than that; it may have been erased"));
    }
    let (mut records, mut bytes) = (Vec::new(), 0);
    for first in (from.page..=last.page).step_by(PAGES_AT_ONCE as usize) {
        for page in pages(&ctx, &tail, first..=last.page.min(first + PAGES_AT_ONCE - 1)).await? {
            for (record, json) in page.records.iter().enumerate() {
                let place = Place { page: page.number, record };
                if (from..last).contains(&place) {
                    bytes += json.get().len();
                    if bytes > STRETCH_BYTES && !records.is_empty() {
                        return Ok(Stretch { records, rest: Some(Span { from: place, until }) });
                    }
                    records.push(serde_json::from_str(json.get())?);
                }
            }
        }
    }
    Ok(Stretch { records, rest: None })
}

pub(crate) async fn locate(
    ctx: Context,
    Search { boundary, from_page }: Search,
) -> Result<Located> {
    let tail = tail(&ctx).await?;
    let newest = from_page.unwrap_or(tail.number);
    let oldest = newest.saturating_sub(PAGES_AT_ONCE - 1);
    let mut found = None;
    for page in pages(&ctx, &tail, oldest..=newest).await? {
        let mut cursor = page.cursor.clone();
        for (position, record) in page.records().enumerate() {
            let (record, at) = (record?, |record| Some(Ok(Place { page: page.number, record })));
            entries(&record, &mut cursor);
            found = match (&record, &boundary) {
                (Record::Began { turn, .. }, Boundary::Before(it)) if turn == it => at(position),
                (Record::Began { turn, .. }, Boundary::After(it)) if turn == it => {
                    Some(Err(Error::new(409, "that turn has not ended")))
                }
                (Record::Ended { .. }, Boundary::After(it)) if cursor.turn == *it => {
                    at(position + 1)
                }
                (Record::Ended { .. }, Boundary::AfterLast) => at(position + 1),
                _ => continue,
            };
        }
    }
    match found {
        Some(place) => place.map(Located::At),
        None => Ok(oldest.checked_sub(1).map_or(Located::Nowhere, Located::Earlier)),
    }
}
