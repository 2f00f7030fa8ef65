//! What an agent remembers from one turn to the next.

mod store;

use std::collections::BTreeSet;

use outlast::{
    App, Context, Error, KeyedHandler, Result, TurnId,
    search::{Document, find},
    session::text,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::store::Dated;
use self::store::Draft;
pub(super) use self::store::{clear, copy_in, copy_out, count, next_number};
use super::{
    Shared, at_most, changing, check_open, check_turn, identity::Identity, internal, reading,
};

/// Up to ten memories whose descriptions match, best first.
pub const SEARCH_MEMORIES: KeyedHandler<Search, Vec<Described>> = reading("searchMemories");
/// Those of these memories that there are, oldest first.
pub const READ_MEMORIES: KeyedHandler<Read, Vec<Memory>> = reading("readMemories");
/// Forgets one. False if there was none.
pub const DELETE_MEMORY: KeyedHandler<Delete, bool> = changing("deleteMemory");
pub(crate) const UPDATE_MEMORY: KeyedHandler<(TurnId, Vec<Change>), Vec<Applied>> =
    internal("updateMemory");

const MAX_MATCHES: usize = 10;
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

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(SEARCH_MEMORIES, search).bind(READ_MEMORIES, read).bind(DELETE_MEMORY, delete).bind(
        UPDATE_MEMORY,
        async |ctx, shared: Shared, (turn, changes)| {
            let checking = shared.session.control(&ctx, async |it| {
                check_turn(it, &turn, "manageMemory").await.map(|_| it.opening_message())
            });
            apply(&ctx, changes, checking.await?.unwrap_or(0)).await
        },
    )
}

fn id(number: u64) -> String {
    format!("mem{number}")
}

fn number(text: &str) -> Option<u64> {
    text.trim().strip_prefix("mem")?.parse().ok().filter(|&number| id(number) == text.trim())
}

pub(super) async fn descriptions(ctx: &Context) -> Result<Vec<Described>> {
    Ok(store::descriptions(ctx)
        .await?
        .map(|(number, description)| Described { id: id(number), description })
        .collect())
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
    let plain = |Dated { number, description, content, .. }| Memory {
        id: id(number),
        description,
        content,
    };
    Ok(store::read(&ctx, &Vec::from_iter(numbers)).await?.into_iter().map(plain).collect())
}

async fn delete(ctx: Context, _: Shared, Delete { id }: Delete) -> Result<bool> {
    let id = Some(text("id", &id, MAX_QUERY_BYTES)?);
    check_open(&ctx).await?;
    Identity::load(&ctx).await?.check_not_child("changed from outside")?;
    match apply(
        &ctx,
        vec![Change { operation: Operation::Delete, id, description: None, content: None }],
        0,
    )
    .await
    {
        Err(unknown) if unknown.code() == 404 => Ok(false),
        applied => applied.map(|_| true),
    }
}

/// All of the changes, or none.
async fn apply(ctx: &Context, changes: Vec<Change>, as_of: u64) -> Result<Vec<Applied>> {
    at_most(changes.len(), MAX_AT_ONCE, "changes at once")?;
    let ctx = &ctx.shielded();
    let named = changes.iter().filter_map(|change| number(change.id.as_ref()?));
    let creations =
        changes.iter().filter(|change| change.operation == Operation::Create).count() as u64;
    let (mut draft, mut applied) = (Draft::of(ctx, named, creations).await?, Vec::new());

    for Change { operation, id: named, description, content } in changes {
        let unknown = || {
            let named = named.as_deref().unwrap_or("");
            Error::new(404, format!("there is no memory {named:.64?}; nothing was changed"))
        };
        let number = match operation {
            Operation::Create => draft.next_number(),
            _ => {
                named.as_deref().and_then(number).filter(|it| draft.has(*it)).ok_or_else(unknown)?
            }
        };
        let (description, content) = (description.unwrap_or_default(), content.unwrap_or_default());
        match operation {
            Operation::Delete => draft.remove(number),
            _ => draft.write(Dated { number, description, content, as_of })?,
        }
        applied.push(Applied { operation, id: id(number) });
    }
    draft.save(ctx).await.map(|()| applied)
}
