//! The log, as it lies in an object's state.
//!
//! New records go to the tail, which is sealed as a numbered page once it passes a few kilobytes.
//! So an append rewrites little, and a large record is written once. The tail is written last and
//! says how many pages there are, which makes each append all or nothing.

use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{Format, History, Numbered, ReadHistory, history::entries};
use crate::{TurnId, log::Record};

const TAIL: &str = "log";
const PAGE_BYTES: usize = 4 << 10;
const MAX_LIMIT: usize = 100;
/// A read ends early past this much of the log, all of which goes into its journal.
const MAX_HISTORY_BYTES: usize = 2 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Page {
    format: Format,
    number: u64,
    /// How many history entries the pages before this one make, and how many this one does.
    entries_before: u64,
    entries: u64,
    /// The turn that was under way when this page began.
    turn: TurnId,
    records: Vec<Box<RawValue>>,
}

impl Page {
    fn records(&self) -> impl Iterator<Item = Result<Record>> {
        self.records.iter().map(|record| Ok(serde_json::from_str(record.get())?))
    }

    fn bytes(&self) -> usize {
        self.records.iter().map(|record| record.get().len()).sum()
    }
}

fn key(number: u64) -> String {
    format!("{TAIL}/{number}")
}

async fn tail(ctx: &Context) -> Result<Page> {
    Ok(ctx.get(TAIL).await?.unwrap_or_default())
}

fn sealed(ctx: &Context, number: u64) -> impl Future<Output = Result<Page>> + use<> {
    let page = ctx.get(key(number));
    async move {
        page.await?.ok_or_else(|| Error::internal(format!("page {number} of the log is missing")))
    }
}

/// The writing end of the log.
pub(super) struct Pages {
    tail: Page,
    turn: TurnId,
}

impl Pages {
    pub async fn load(ctx: &Context) -> Result<(Self, Vec<Record>)> {
        let tail = tail(ctx).await?;
        let mut records = Vec::new();
        // All are asked for before the first is awaited.
        for page in Vec::from_iter((0..tail.number).map(|number| sealed(ctx, number))) {
            records.extend(page.await?.records().collect::<Result<Vec<_>>>()?);
        }
        records.extend(tail.records().collect::<Result<Vec<_>>>()?);
        let began = |record: &Record| {
            if let Record::Began { turn, .. } = record { Some(turn.clone()) } else { None }
        };
        Ok((Self { tail, turn: records.iter().rev().find_map(began).unwrap_or_default() }, records))
    }

    /// Returns whether the history grew.
    pub fn append(&mut self, ctx: &Context, records: &[Record]) -> bool {
        let before = self.tail.entries_before + self.tail.entries;
        for record in records {
            self.tail.entries += entries(record, &mut self.turn).len() as u64;
            self.tail.records.push(to_raw_value(record).expect("a record is plain data"));
            if self.tail.bytes() > PAGE_BYTES {
                let Page { number, entries_before, entries, .. } = self.tail;
                ctx.set(key(number), &self.tail);
                let (number, entries_before, turn) =
                    (number + 1, entries_before + entries, self.turn.clone());
                self.tail = Page { number, entries_before, turn, ..Page::default() };
            }
        }
        ctx.set(TAIL, &self.tail);
        self.tail.entries_before + self.tail.entries > before
    }
}

pub(super) async fn last_sequence(ctx: Context) -> Result<u64> {
    tail(&ctx).await.map(|tail| tail.entries_before + tail.entries)
}

pub(super) async fn history(
    ctx: Context,
    ReadHistory { from_sequence: from, limit }: ReadHistory,
) -> Result<History> {
    if from == 0 {
        return Err(Error::bad_request("`fromSequence` starts at 1"));
    } else if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Error::bad_request(format!("`limit` must be from 1 to {MAX_LIMIT}")));
    }
    let tail = tail(&ctx).await?;
    let (mut found, mut bytes) = (Vec::new(), 0);
    for number in page_with(&ctx, from, &tail).await?..=tail.number {
        let older;
        let page = if number == tail.number {
            &tail
        } else {
            older = sealed(&ctx, number).await?;
            &older
        };
        let (mut turn, mut sequences) = (page.turn.clone(), page.entries_before + 1..);
        for record in page.records() {
            let numbered = entries(&record?, &mut turn).into_iter().zip(&mut sequences);
            found.extend(
                numbered
                    .map(|(entry, sequence)| Numbered { sequence, entry })
                    .filter(|entry| entry.sequence >= from),
            );
        }
        bytes += page.bytes();
        if found.len() >= limit || (bytes > MAX_HISTORY_BYTES && !found.is_empty()) {
            break;
        }
    }
    found.truncate(limit);
    Ok(History { next_sequence: from + found.len() as u64, entries: found })
}

/// The number of the page that holds the entry `sequence`, by bisection.
async fn page_with(ctx: &Context, sequence: u64, tail: &Page) -> Result<u64> {
    if sequence > tail.entries_before {
        return Ok(tail.number);
    }
    let (mut low, mut high) = (0, tail.number);
    // Readers mostly want the very start or the newest entries, so those pages are tried first.
    let mut guess = if sequence == 1 { 0 } else { high - 1 };
    while low < high {
        let page = sealed(ctx, guess).await?;
        if sequence <= page.entries_before {
            high = guess;
        } else if sequence > page.entries_before + page.entries {
            low = guess + 1;
        } else {
            return Ok(guess);
        }
        guess = low.midpoint(high);
    }
    Ok(low)
}
