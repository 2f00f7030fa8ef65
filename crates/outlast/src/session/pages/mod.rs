//! The log, as it lies in an object's state.
//!
//! New records go to the tail, which is sealed as a numbered page once it passes a few kilobytes.
//! So an append rewrites little, and a large record is written once. The tail is written last and
//! says how many pages there are, which makes each append all or nothing.

mod stretches;

use outlast_engine::{Context, Error, MAX_PAYLOAD_BYTES, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

pub(super) use self::stretches::{Boundary, Located, Search, locate, read_stretch};
pub use self::stretches::{LogRecord, Place, Span, Stretch};
use super::{
    Format, History, Numbered, ReadHistory,
    history::{Cursor, entries},
};
use crate::{log::Record, run::Recalled};

const TAIL: &str = "log";
const CHECKPOINT: &str = "log/checkpoint";
const PAGE_BYTES: usize = 4 << 10;
const LEAST_BYTES_TO_SKIP: usize = 64 << 10;
const MAX_LIMIT: usize = 100;
/// A read ends early past this much of the log, all of which goes into its journal.
const MAX_HISTORY_BYTES: usize = 2 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Page {
    format: Format,
    number: u64,
    /// How many history entries the pages before this one make, and how many this one does.
    entries_before: u64,
    entries: u64,
    /// As it stood when this page began.
    cursor: Cursor,
    /// How many compactions the log holds, up to the end of this page.
    compactions: u64,
    has_checkpoint: bool,
    records: Vec<Box<RawValue>>,
}

/// What the log comes to at some point, so that loading need not read all that compaction has left
/// behind. It is only a cache: one that cannot be read is passed over.
#[derive(Serialize, Deserialize)]
struct Checkpoint<R> {
    /// Goes up whenever what is derived from the log changes.
    version: u32,
    page: u64,
    record: usize,
    recalled: R,
}

const CHECKPOINT_VERSION: u32 = 1;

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

/// Gives `take` each record from this place on, and returns their size.
async fn read(
    ctx: &Context,
    tail: &Page,
    (page, record): (u64, usize),
    mut take: impl FnMut(Record),
) -> Result<usize> {
    let (mut skip, mut bytes) = (record, 0);
    let mut read_page = |page: &Page| {
        bytes += page.bytes();
        page.records().skip(std::mem::take(&mut skip)).try_for_each(|record| record.map(&mut take))
    };
    // All are asked for before the first is awaited.
    for page in Vec::from_iter((page..tail.number).map(|number| sealed(ctx, number))) {
        read_page(&page.await?)?;
    }
    read_page(tail)?;
    Ok(bytes)
}

pub(crate) async fn all_records(ctx: &Context) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    read(ctx, &tail(ctx).await?, (0, 0), |record| records.push(record)).await?;
    Ok(records)
}

/// The writing end of the log.
pub(crate) struct Pages {
    tail: Page,
    cursor: Cursor,
    bytes_since_checkpoint: usize,
}

impl Pages {
    pub async fn load(ctx: &Context) -> Result<(Self, Recalled)> {
        let tail = tail(ctx).await?;
        let checkpoint = match tail.has_checkpoint {
            true => ctx.get::<Checkpoint<Recalled>>(CHECKPOINT).await.ok().flatten(),
            false => None,
        };
        let (place, mut recalled) = (checkpoint.filter(|it| it.version == CHECKPOINT_VERSION))
            .map_or_else(Default::default, |it| ((it.page, it.record), it.recalled));
        let bytes_since_checkpoint =
            read(ctx, &tail, place, |record| recalled.apply(&record)).await?;
        Ok((Self { bytes_since_checkpoint, ..Self::ending_with(tail)? }, recalled))
    }

    /// For appending, without the cost of reading it all.
    pub(super) async fn end(ctx: &Context) -> Result<Self> {
        Self::ending_with(tail(ctx).await?)
    }

    fn ending_with(tail: Page) -> Result<Self> {
        let mut cursor = tail.cursor.clone();
        tail.records()
            .try_for_each(|record| record.map(|record| drop(entries(&record, &mut cursor))))?;
        Ok(Self { tail, cursor, bytes_since_checkpoint: 0 })
    }

    pub(super) fn entries(&self) -> u64 {
        self.tail.entries_before + self.tail.entries
    }

    pub(super) fn compactions(&self) -> u64 {
        self.tail.compactions
    }

    pub async fn is_unchanged(&self, ctx: &Context) -> Result<bool> {
        let now = tail(ctx).await?;
        Ok((now.number, now.records.len()) == (self.tail.number, self.tail.records.len()))
    }

    /// Saves `recalled`, which must be what the whole log comes to, if that would halve the next load.
    pub fn checkpoint(&mut self, ctx: &Context, recalled: &Recalled) {
        if self.bytes_since_checkpoint < LEAST_BYTES_TO_SKIP + 8 * recalled.view.tokens() as usize {
            return;
        }
        let (page, record) = (self.tail.number, self.tail.records.len());
        let checkpoint =
            to_raw_value(&Checkpoint { version: CHECKPOINT_VERSION, page, record, recalled });
        if let Some(checkpoint) = checkpoint.ok().filter(|it| it.get().len() < MAX_PAYLOAD_BYTES) {
            ctx.set(CHECKPOINT, &checkpoint);
            (self.tail.has_checkpoint, self.bytes_since_checkpoint) = (true, 0);
            ctx.set(TAIL, &self.tail);
        }
    }

    /// Returns whether the history grew.
    pub fn append(&mut self, ctx: &Context, records: &[Record]) -> bool {
        let before = self.entries();
        for record in records {
            self.tail.entries += entries(record, &mut self.cursor).len() as u64;
            self.tail.compactions += u64::from(matches!(record, Record::Compacted(_)));
            let record = to_raw_value(record).expect("a record is plain data");
            self.bytes_since_checkpoint += record.get().len();
            self.tail.records.push(record);
            if self.tail.bytes() > PAGE_BYTES {
                let Page { number, entries_before, entries, compactions, has_checkpoint, .. } =
                    self.tail;
                ctx.set(key(number), &self.tail);
                let (number, entries_before, cursor) =
                    (number + 1, entries_before + entries, self.cursor.clone());
                self.tail = Page {
                    number,
                    entries_before,
                    cursor,
                    compactions,
                    has_checkpoint,
                    ..Page::default()
                };
            }
        }
        ctx.set(TAIL, &self.tail);
        self.entries() > before
    }
}

pub(super) async fn last_sequence(ctx: Context) -> Result<u64> {
    tail(&ctx).await.map(|tail| tail.entries_before + tail.entries)
}

/// A page of the history of the conversation in this object's state. Any of its handlers may read it.
pub async fn read_history(
    ctx: &Context,
    ReadHistory { from_sequence: from, limit }: ReadHistory,
) -> Result<History> {
    if from == 0 {
        return Err(Error::bad_request("`fromSequence` starts at 1"));
    } else if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Error::bad_request(format!("`limit` must be from 1 to {MAX_LIMIT}")));
    }
    let tail = tail(ctx).await?;
    let (mut found, mut bytes) = (Vec::new(), 0);
    for number in page_with(ctx, from, &tail).await?..=tail.number {
        let older;
        let page = if number == tail.number {
            &tail
        } else {
            older = sealed(ctx, number).await?;
            &older
        };
        let (mut cursor, mut sequences) = (page.cursor.clone(), page.entries_before + 1..);
        for record in page.records() {
            let numbered = entries(&record?, &mut cursor).into_iter().zip(&mut sequences);
            found.extend(
                numbered
                    .map(|(entry, sequence)| Numbered { sequence, at: cursor.at, entry })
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
