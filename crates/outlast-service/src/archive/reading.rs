//! Reading agents out of a service.

use outlast::{
    Client, Error, KeyedHandler, Result,
    session::{Span, patiently},
};
use serde::{Serialize, de::DeserializeOwned};

use super::format::Line;
use crate::{
    AGENT,
    agent::moving::{COPY_MEMORIES, DESCRIBE, Described},
};

/// For a handler that is safe to repeat.
pub(super) async fn call<I: Serialize + 'static, O: DeserializeOwned>(
    client: &Client,
    handler: KeyedHandler<I, O>,
    agent: &str,
    input: &I,
) -> Result<O> {
    patiently(|| client.call(handler.key(agent), input)).await
}

/// The agent `id` and all below it, each after its own sub-agents. It fails if any is busy.
pub(super) async fn family(client: &Client, id: &str) -> Result<Vec<Described>> {
    let (mut family, mut unread) = (Vec::<Described>::new(), vec![id.to_owned()]);
    while let Some(member) = unread.pop() {
        let found =
            call(client, DESCRIBE, &member, &()).await.map_err(|error| match member == id {
                true => error,
                false => error.context(format_args!("its sub-agent {member}")),
            })?;
        let parent = found.as_ref().and_then(|it| it.head.parent.as_ref());
        match (&found, parent) {
            (None, _) if member == id => return Err(Error::new(404, "there is no such agent")),
            (None, _) => return Err(Error::new(409, format!("its sub-agent {member} is missing"))),
            (_, Some(parent)) if member == id => {
                let why = format!("it is a sub-agent, and is exported with its parent {parent:?}");
                return Err(Error::bad_request(why));
            }
            (Some(described), _) => unread.extend(described.head.below().cloned()),
        }
        family.extend(found);
    }
    family.reverse();
    Ok(family)
}

/// Gives `take` each line that follows an agent's own.
pub(super) async fn contents(
    client: &Client,
    id: &str,
    mut take: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let mut next = Some(0);
    while let Some(from) = next {
        let memories = call(client, COPY_MEMORIES, id, &from).await?;
        next = memories.last().map(|last| last.number + 1);
        memories.into_iter().map(Line::Memory).try_for_each(&mut take)?;
    }
    let mut rest = Some(Span::default());
    while let Some(span) = rest {
        let stretch = call(client, AGENT.read_log, id, &span).await?;
        rest = stretch.rest;
        stretch.records.into_iter().map(Line::Record).try_for_each(&mut take)?;
    }
    for name in call(client, AGENT.blob_names, id, &()).await? {
        take(Line::Blob(call(client, AGENT.read_blob, id, &name).await?))?;
    }
    Ok(())
}
