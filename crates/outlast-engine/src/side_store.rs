//! A small store that is not journaled, for use inside steps.
//!
//! A step cannot issue commands, and all that a handler reads is copied into its journal. This
//! store has neither limit. Its values are the state of a built-in object, keyed by their owner:
//! the embedded engine reaches them directly, and Restate through its ingress.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{App, Client, Context, Handler, KeyedHandler, Result, Retry};

pub(crate) const SERVICE: &str = "OutlastSideStore";

const fn unrecorded<I, O>(handler: KeyedHandler<I, O>) -> KeyedHandler<I, O> {
    handler.keep_for(Duration::ZERO)
}

const PUT_IF_ABSENT: KeyedHandler<Entry, String> =
    unrecorded(Handler::exclusive(SERVICE, "putIfAbsent"));
const GET: KeyedHandler<String, Option<String>> = unrecorded(Handler::shared(SERVICE, "get"));
const NAMES: KeyedHandler<(), Vec<String>> = unrecorded(Handler::shared(SERVICE, "names"));
const DELETE: KeyedHandler<String, ()> = unrecorded(Handler::exclusive(SERVICE, "delete"));
const CLEAR: KeyedHandler<(), ()> = unrecorded(Handler::exclusive(SERVICE, "clear")).private();

/// About a minute, which outlasts the election of a new leader.
const RETRY: Retry = Retry::attempts(18).first_delay(Duration::from_millis(50));

/// One owner's part of the side store. Use it inside steps only.
#[derive(Clone)]
pub struct SideStore {
    shelves: Arc<dyn Shelves>,
    owner: String,
}

impl SideStore {
    /// Another owner's part.
    #[must_use]
    pub fn of(&self, owner: impl Into<String>) -> Self {
        Self { shelves: self.shelves.clone(), owner: owner.into() }
    }

    /// Stores `value` unless `name` has one, and returns the value that it has now.
    pub async fn put_if_absent(&self, name: &str, value: &str) -> Result<String> {
        RETRY.run(|| self.shelves.put_if_absent(&self.owner, name, value)).await
    }

    /// The value of `name`, if it has one.
    pub async fn get(&self, name: &str) -> Result<Option<String>> {
        RETRY.run(|| self.shelves.get(&self.owner, name)).await
    }

    /// The names that have a value, sorted.
    pub async fn names(&self) -> Result<Vec<String>> {
        RETRY.run(|| self.shelves.names(&self.owner)).await
    }

    /// Removes the value of `name`, if it has one.
    pub async fn delete(&self, name: &str) -> Result<()> {
        RETRY.run(|| self.shelves.delete(&self.owner, name)).await
    }
}

impl Context {
    /// The part of the side store that belongs to `owner`, to move into a step.
    pub fn side_store(&self, owner: impl Into<String>) -> SideStore {
        SideStore { shelves: self.outside().shelves.clone(), owner: owner.into() }
    }

    /// Removes all that `owner` has in the side store.
    pub async fn clear_side_store(&self, owner: impl Into<String>) -> Result<()> {
        self.call(CLEAR.key(owner), &()).await
    }

    /// The same, after `delay`.
    pub fn clear_side_store_after(&self, delay: Duration, owner: impl Into<String>) {
        self.send_after(delay, CLEAR.key(owner), &());
    }
}

impl Client {
    /// The part of a Restate app's side store that belongs to `owner`, from outside any handler.
    pub fn side_store(&self, owner: impl Into<String>) -> SideStore {
        SideStore { shelves: Arc::new(self.clone()), owner: owner.into() }
    }
}

/// How an engine reaches the values. Every operation is safe to repeat.
#[async_trait]
pub(crate) trait Shelves: Send + Sync {
    async fn put_if_absent(&self, owner: &str, name: &str, value: &str) -> Result<String>;
    async fn get(&self, owner: &str, name: &str) -> Result<Option<String>>;
    async fn names(&self, owner: &str) -> Result<Vec<String>>;
    async fn delete(&self, owner: &str, name: &str) -> Result<()>;
}

#[async_trait]
impl Shelves for Client {
    async fn put_if_absent(&self, owner: &str, name: &str, value: &str) -> Result<String> {
        self.call(PUT_IF_ABSENT.key(owner), &Entry { name: name.into(), value: value.into() }).await
    }

    async fn get(&self, owner: &str, name: &str) -> Result<Option<String>> {
        self.call(GET.key(owner), &name.to_owned()).await
    }

    async fn names(&self, owner: &str) -> Result<Vec<String>> {
        self.call(NAMES.key(owner), &()).await
    }

    async fn delete(&self, owner: &str, name: &str) -> Result<()> {
        self.call(DELETE.key(owner), &name.to_owned()).await
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    value: String,
}

/// Adds what every engine needs of the built-in object.
pub(crate) fn bind<S: Clone + Send + Sync + 'static>(app: App<S>) -> App<S> {
    app.bind(CLEAR, async |ctx: Context, _, ()| {
        ctx.clear_all();
        Ok(())
    })
}

/// Adds the handlers that a [`Client`] uses to reach the values.
#[cfg(feature = "restate")]
pub(crate) fn bind_for_ingress<S: Clone + Send + Sync + 'static>(app: App<S>) -> App<S> {
    app.bind(PUT_IF_ABSENT, async |ctx: Context, _, Entry { name, value }| {
        Ok(ctx.get(&name).await?.unwrap_or_else(|| {
            ctx.set(name, &value);
            value
        }))
    })
    .bind(GET, async |ctx: Context, _, name| ctx.get(name).await)
    .bind(NAMES, async |ctx: Context, _, ()| ctx.keys().await)
    .bind(DELETE, async |ctx: Context, _, name| {
        ctx.clear(name);
        Ok(())
    })
}
