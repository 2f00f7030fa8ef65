//! What an agent remembers from one turn to the next.
//!
//! Each memory's content has a key of its own. Descriptions are kept in pages, by number, so a change
//! rewrites little and a search reads no content.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use outlast::{
    App, Context, Error, KeyedHandler, Result, TurnId,
    search::{Document, find},
    session::{Topic, publish, text},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Shared, at_most, changing, check_not_retired, check_turn, identity::Identity, internal, reading,
};
use crate::stored;

/// Up to ten memories whose descriptions match, best first.
pub const SEARCH_MEMORIES: KeyedHandler<Search, Vec<Described>> = reading("searchMemories");
/// Those of these memories that there are, oldest first.
pub const READ_MEMORIES: KeyedHandler<Read, Vec<Memory>> = reading("readMemories");
/// Forgets one. False if there was none.
pub const DELETE_MEMORY: KeyedHandler<Delete, bool> = changing("deleteMemory");
pub(crate) const UPDATE_MEMORY: KeyedHandler<(TurnId, Vec<Change>), Vec<Applied>> =
    internal("updateMemory");

const KEY: &str = "memories";
const PER_PAGE: u64 = 256;
const MAX_MATCHES: usize = 10;
/// All the descriptions together must fit in one result.
const MAX_MEMORIES: usize = 100_000;
const MAX_DESCRIBED_BYTES: usize = 10 << 20;
const MAX_DESCRIPTION_BYTES: usize = 2 << 10;
const MAX_CONTENT_BYTES: usize = 64 << 10;
const MAX_QUERY_BYTES: usize = 8 << 10;
const MAX_AT_ONCE: usize = 100;

/// The input of [`SEARCH_MEMORIES`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A few words that its description might have.
    pub query: String,
}

/// The input of [`READ_MEMORIES`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// From 1 to 100 ids, such as `mem0`.
    pub ids: Vec<String>,
}

/// The input of [`DELETE_MEMORY`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    /// Which one.
    pub id: String,
}

/// A memory without its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Described {
    /// `mem0`, `mem1` and so on. None is ever used again.
    pub id: String,
    /// What it is found by.
    pub description: String,
}

/// A whole memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see `Described`")]
pub struct Memory {
    pub id: String,
    pub description: String,
    pub content: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Change {
    operation: Operation,
    /// Null to create.
    id: Option<String>,
    /// One line, with the words that you would later search for. Null to delete.
    description: Option<String>,
    /// All of it: an update replaces what was there. Null to delete.
    content: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Create,
    Update,
    Delete,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Applied {
    operation: Operation,
    id: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    next: u64,
    count: usize,
    described_bytes: usize,
    /// Those that are not empty.
    pages: BTreeSet<u64>,
}

type Page = BTreeMap<u64, String>;

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(SEARCH_MEMORIES, search).bind(READ_MEMORIES, read).bind(DELETE_MEMORY, delete).bind(
        UPDATE_MEMORY,
        async |ctx, shared: Shared, (turn, changes)| {
            shared
                .session
                .control(&ctx, async |it| check_turn(it, &turn, "manageMemory").await)
                .await?;
            apply(&ctx, changes).await
        },
    )
}

fn id(number: u64) -> String {
    format!("mem{number}")
}

fn number(text: &str) -> Option<u64> {
    text.trim().strip_prefix("mem")?.parse().ok().filter(|&number| id(number) == text.trim())
}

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

pub(super) async fn count(ctx: &Context) -> Result<usize> {
    Ok(stored::load::<Totals>(ctx, KEY).await?.count)
}

pub(super) async fn descriptions(ctx: &Context) -> Result<Vec<Described>> {
    let all =
        pages(ctx, stored::load::<Totals>(ctx, KEY).await?.pages).await?.into_values().flatten();
    Ok(all.map(|(number, description)| Described { id: id(number), description }).collect())
}

async fn search(ctx: Context, shared: Shared, Search { query }: Search) -> Result<Vec<Described>> {
    let (query, all) = (text("query", &query, MAX_QUERY_BYTES)?, descriptions(&ctx).await?);
    let searching = async move {
        let document = |it: Described| (Document::default().with(1.0, &it.description), it);
        let indexing = move || Vec::from_iter(all.into_iter().map(document));
        let all = tokio::task::spawn_blocking(indexing).await?;
        let documents = Vec::from_iter(all.iter().map(|(document, _)| document));
        let found = find(&query, &documents, shared.workshop.meaning.as_ref(), MAX_MATCHES).await;
        Ok(found.into_iter().map(|position| all[position].1.clone()).collect())
    };
    ctx.step("search", searching).await
}

async fn read(ctx: Context, _: Shared, Read { ids }: Read) -> Result<Vec<Memory>> {
    if ids.is_empty() || ids.iter().any(|id| id.trim().is_empty()) {
        return Err(Error::bad_request("`ids` is empty, or has an id that is"));
    }
    at_most(ids.len(), MAX_AT_ONCE, "`ids`")?;
    let numbers = BTreeSet::from_iter(ids.iter().filter_map(|id| number(id)));
    let contents =
        try_join_all(numbers.iter().map(|&number| stored::find(&ctx, &content_key(number))));
    let (contents, pages) =
        futures::try_join!(contents, pages(&ctx, numbers.iter().map(|it| it / PER_PAGE)))?;
    let whole = |(number, content): (u64, Option<String>)| {
        let description = pages[&(number / PER_PAGE)].get(&number)?.clone();
        Some(Memory { id: id(number), description, content: content? })
    };
    Ok(numbers.into_iter().zip(contents).filter_map(whole).collect())
}

async fn delete(ctx: Context, _: Shared, Delete { id }: Delete) -> Result<bool> {
    let id = Some(text("id", &id, MAX_QUERY_BYTES)?);
    check_not_retired(&ctx).await?;
    Identity::load(&ctx).await?.check_not_child("changed from outside")?;
    match apply(
        &ctx,
        vec![Change { operation: Operation::Delete, id, description: None, content: None }],
    )
    .await
    {
        Err(unknown) if unknown.code() == 404 => Ok(false),
        applied => applied.map(|_| true),
    }
}

/// All of the changes, or none. Nothing is written until each has been checked.
async fn apply(ctx: &Context, changes: Vec<Change>) -> Result<Vec<Applied>> {
    at_most(changes.len(), MAX_AT_ONCE, "changes at once")?;
    let ctx = &ctx.shielded();
    let mut totals: Totals = stored::load(ctx, KEY).await?;
    let named = changes.iter().filter_map(|change| number(change.id.as_ref()?));
    let creations =
        changes.iter().filter(|change| change.operation == Operation::Create).count() as u64;
    let mut pages =
        pages(ctx, named.chain(totals.next..totals.next + creations).map(|it| it / PER_PAGE))
            .await?;

    let (mut applied, mut contents) = (Vec::new(), BTreeMap::new());
    for Change { operation, id: named, description, content } in changes {
        let exists = |number: &u64| pages[&(number / PER_PAGE)].contains_key(number);
        let unknown = || {
            Error::new(
                404,
                format!(
                    "there is no memory {:.64?}; nothing was changed",
                    named.as_deref().unwrap_or("")
                ),
            )
        };
        let number = match operation {
            Operation::Create => totals.next,
            _ => named.as_deref().and_then(number).filter(exists).ok_or_else(unknown)?,
        };
        totals.next = totals.next.max(number + 1);
        let page = pages.entry(number / PER_PAGE).or_default();
        if let Some(old) = page.remove(&number) {
            (totals.count, totals.described_bytes) =
                (totals.count - 1, totals.described_bytes - old.len());
        }
        contents.insert(number, None);
        if operation != Operation::Delete {
            let description =
                text("description", &description.unwrap_or_default(), MAX_DESCRIPTION_BYTES)?;
            contents.insert(
                number,
                Some(text("content", &content.unwrap_or_default(), MAX_CONTENT_BYTES)?),
            );
            (totals.count, totals.described_bytes) =
                (totals.count + 1, totals.described_bytes + description.len());
            page.insert(number, description);
        }
        applied.push(Applied { operation, id: id(number) });
    }
    at_most(totals.count, MAX_MEMORIES, "memories")?;
    at_most(totals.described_bytes, MAX_DESCRIBED_BYTES, "bytes in all descriptions together")?;

    for (number, content) in contents {
        stored::save_or_clear(ctx, &content_key(number), content);
    }
    for (number, page) in pages {
        let _ = if page.is_empty() {
            totals.pages.remove(&number)
        } else {
            totals.pages.insert(number)
        };
        stored::save_or_clear(ctx, &page_key(number), Some(page).filter(|page| !page.is_empty()));
    }
    stored::save(ctx, KEY, &totals);
    publish(ctx, Topic::Profile).await.map(|()| applied)
}

pub(super) async fn clear(ctx: &Context) -> Result<()> {
    let keys = ctx.keys().await?.into_iter();
    keys.filter(|key| key.starts_with(KEY) || key.starts_with("memory/"))
        .for_each(|key| ctx.clear(key));
    Ok(())
}
