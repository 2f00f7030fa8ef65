//! How memories lie in an agent's state.
//!
//! Each one's content has a key of its own. Descriptions are kept in pages, by number, so a change
//! rewrites little and a search reads no content.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use outlast::{
    Context, Result,
    session::{Topic, publish, text},
};
use serde::{Deserialize, Serialize};

use crate::{agent::at_most, stored};

const KEY: &str = "memories";
const PER_PAGE: u64 = 256;
/// All the descriptions together must fit in one result.
const MAX_MEMORIES: usize = 100_000;
const MAX_DESCRIBED_BYTES: usize = 10 << 20;
const MAX_DESCRIPTION_BYTES: usize = 2 << 10;
const MAX_CONTENT_BYTES: usize = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    next: u64,
    count: usize,
    described_bytes: usize,
    /// Those that are not empty.
    pages: BTreeSet<u64>,
}

#[derive(Serialize, Deserialize)]
struct Content {
    text: String,
    as_of: u64,
}

/// A memory, as it is copied to another agent or service.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Dated {
    pub number: u64,
    pub description: String,
    pub content: String,
    /// The number of the message that opened the turn that last wrote it.
    pub as_of: u64,
}

type Page = BTreeMap<u64, String>;

fn page_key(page: u64) -> String {
    format!("{KEY}/{page}")
}

fn content_key(number: u64) -> String {
    format!("memory/{number}")
}

async fn pages(
    ctx: &Context,
    numbers: impl IntoIterator<Item = u64>,
) -> Result<BTreeMap<u64, Page>> {
    let numbers = BTreeSet::from_iter(numbers);
    let pages =
        try_join_all(numbers.iter().map(|&page| stored::load(ctx, &page_key(page)))).await?;
    Ok(numbers.into_iter().zip(pages).collect())
}

pub(in crate::agent) async fn count(ctx: &Context) -> Result<usize> {
    Ok(stored::load::<Totals>(ctx, KEY).await?.count)
}

pub(super) async fn descriptions(ctx: &Context) -> Result<impl Iterator<Item = (u64, String)>> {
    Ok(pages(ctx, stored::load::<Totals>(ctx, KEY).await?.pages).await?.into_values().flatten())
}

/// Those of these that there are.
pub(super) async fn read(ctx: &Context, numbers: &[u64]) -> Result<Vec<Dated>> {
    dated(ctx, &pages(ctx, numbers.iter().map(|it| it / PER_PAGE)).await?, numbers).await
}

async fn dated(ctx: &Context, pages: &BTreeMap<u64, Page>, numbers: &[u64]) -> Result<Vec<Dated>> {
    let contents = numbers.iter().map(|&number| stored::find(ctx, &content_key(number)));
    let whole = |(&number, content): (&u64, Option<Content>)| {
        let (description, Content { text, as_of }) =
            (pages[&(number / PER_PAGE)].get(&number)?.clone(), content?);
        Some(Dated { number, description, content: text, as_of })
    };
    Ok(numbers.iter().zip(try_join_all(contents).await?).filter_map(whole).collect())
}

/// The number that the next new memory gets.
pub(in crate::agent) async fn next_number(ctx: &Context) -> Result<u64> {
    Ok(stored::load::<Totals>(ctx, KEY).await?.next)
}

/// Up to a megabyte or so of the memories numbered `from` or more. None means that there are none.
pub(in crate::agent) async fn copy_out(ctx: &Context, from: u64) -> Result<Vec<Dated>> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    for &page in stored::load::<Totals>(ctx, KEY).await?.pages.range(from / PER_PAGE..) {
        let pages = pages(ctx, [page]).await?;
        for some in Vec::from_iter(pages[&page].range(from..).map(|(number, _)| *number)).chunks(16)
        {
            let some = dated(ctx, &pages, some).await?;
            bytes += some.iter().map(Dated::bytes).sum::<usize>();
            found.extend(some);
            if bytes > 1 << 20 {
                return Ok(found);
            }
        }
        if !found.is_empty() {
            break;
        }
    }
    Ok(found)
}

/// Stores copies under their own numbers. New memories get numbers from `next` on.
pub(in crate::agent) async fn copy_in(ctx: &Context, copies: Vec<Dated>, next: u64) -> Result<()> {
    if copies.is_empty() && next == 0 {
        return Ok(());
    }
    let mut draft = Draft::of(ctx, copies.iter().map(|it| it.number), 0).await?;
    draft.totals.next = draft.totals.next.max(next);
    copies.into_iter().try_for_each(|copy| draft.write(copy))?;
    draft.save(ctx).await
}

impl Dated {
    fn bytes(&self) -> usize {
        self.description.len() + self.content.len()
    }

    pub(crate) fn tidy(self) -> Result<Self> {
        Ok(Self {
            description: text("description", &self.description, MAX_DESCRIPTION_BYTES)?,
            content: text("content", &self.content, MAX_CONTENT_BYTES)?,
            ..self
        })
    }
}

/// Changes to some pages. Nothing is written until each has been checked.
pub(super) struct Draft {
    totals: Totals,
    pages: BTreeMap<u64, Page>,
    contents: BTreeMap<u64, Option<Content>>,
}

impl Draft {
    /// For changes to the memories with these `numbers`, and for so many `new` ones.
    pub async fn of(ctx: &Context, numbers: impl Iterator<Item = u64>, new: u64) -> Result<Self> {
        let totals: Totals = stored::load(ctx, KEY).await?;
        let numbers = numbers.chain(totals.next..totals.next + new);
        let pages = pages(ctx, numbers.map(|it| it / PER_PAGE)).await?;
        Ok(Self { totals, pages, contents: BTreeMap::new() })
    }

    pub fn next_number(&self) -> u64 {
        self.totals.next
    }

    pub fn has(&self, number: u64) -> bool {
        self.pages[&(number / PER_PAGE)].contains_key(&number)
    }

    pub fn remove(&mut self, number: u64) {
        if let Some(old) = self.pages.entry(number / PER_PAGE).or_default().remove(&number) {
            self.totals.count -= 1;
            self.totals.described_bytes -= old.len();
        }
        self.contents.insert(number, None);
    }

    pub fn write(&mut self, memory: Dated) -> Result<()> {
        let Dated { number, description, content, as_of } = memory.tidy()?;
        self.remove(number);
        self.totals.next = self.totals.next.max(number.saturating_add(1));
        self.totals.count += 1;
        self.totals.described_bytes += description.len();
        self.pages.entry(number / PER_PAGE).or_default().insert(number, description);
        self.contents.insert(number, Some(Content { text: content, as_of }));
        Ok(())
    }

    pub async fn save(self, ctx: &Context) -> Result<()> {
        let Self { mut totals, pages, contents } = self;
        at_most(totals.count, MAX_MEMORIES, "memories")?;
        at_most(totals.described_bytes, MAX_DESCRIBED_BYTES, "bytes in all descriptions together")?;
        for (number, content) in contents {
            stored::save_or_clear(ctx, &content_key(number), content);
        }
        for (number, page) in pages {
            match page.is_empty() {
                true => totals.pages.remove(&number),
                false => totals.pages.insert(number),
            };
            stored::save_or_clear(ctx, &page_key(number), Some(page).filter(|it| !it.is_empty()));
        }
        stored::save(ctx, KEY, &totals);
        publish(ctx, Topic::Profile).await
    }
}

pub(in crate::agent) async fn clear(ctx: &Context) -> Result<()> {
    let keys = ctx.keys().await?.into_iter();
    keys.filter(|key| key.starts_with(KEY) || key.starts_with("memory/"))
        .for_each(|key| ctx.clear(key));
    Ok(())
}
