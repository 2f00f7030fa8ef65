//! One sandbox's life: made, resumed, suspended and destroyed.
//!
//! The side store says which provider has it, and where. All else here is in memory, and is worked
//! out again by whichever process needs it.

use std::sync::Arc;

use outlast_engine::{Context, Operation, Retry, SideStore};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Address, Provider, digest};
use crate::ToolError;

const RECORD: &str = "home";
const RETRY: Retry = Retry::attempts(3);

pub(super) struct Sandbox {
    id: String,
    providers: Vec<Arc<dyn Provider>>,
    store: SideStore,
    /// Set while it is ready. Whoever holds the lock is resuming it or letting it go.
    ready: Mutex<Option<Home>>,
    /// Held from the moment that an edit reads a file until it has written it.
    pub writing: Mutex<()>,
    users: Arc<()>,
}

/// Keeps other turns from suspending a sandbox.
pub(super) struct Hold(#[expect(dead_code, reason = "it is only counted")] Arc<()>);

#[derive(Clone)]
pub(super) struct Home {
    pub provider: Arc<dyn Provider>,
    pub address: Address,
}

#[derive(Serialize, Deserialize)]
struct Record {
    provider: String,
    place: String,
}

impl Sandbox {
    pub fn new(ctx: &Context, id: &str, providers: Vec<Arc<dyn Provider>>) -> Self {
        Self {
            id: id.to_owned(),
            providers,
            store: ctx.side_store(format!("sandbox/{}", digest(id))),
            ready: Mutex::default(),
            writing: Mutex::default(),
            users: Arc::default(),
        }
    }

    pub fn hold(&self) -> Hold {
        Hold(self.users.clone())
    }

    /// Who has it, or would if it were made now.
    pub async fn provider(&self) -> Result<Arc<dyn Provider>, ToolError> {
        Ok(self.recorded().await?.map_or_else(|| self.providers[0].clone(), |home| home.provider))
    }

    /// Callers wait for one another, so one attempt serves them all. If it fails or is dropped, the
    /// next caller makes its own.
    pub async fn resume(&self) -> Result<Home, ToolError> {
        let mut ready = self.ready.lock().await;
        if let Some(home) = &*ready {
            return Ok(home.clone());
        }
        // It is recorded before it is made, so that none is ever made and then forgotten.
        let home = match self.recorded().await? {
            Some(home) => home,
            None => self.record().await?,
        };
        home.provider.resume(&home.address).await?;
        Ok(ready.insert(home).clone())
    }

    /// Suspends it, unless another turn has a hold on it.
    pub fn release(self: Arc<Self>, ctx: &Context, hold: Hold) -> Operation<()> {
        ctx.step("suspend sandbox", async move {
            drop(hold);
            RETRY.run(|| self.suspend_if_idle()).await.map_err(ToolError::into_error)
        })
    }

    pub fn destroy(self: Arc<Self>, ctx: &Context) -> Operation<()> {
        ctx.step("destroy sandbox", async move {
            RETRY.run(|| self.delete()).await.map_err(ToolError::into_error)
        })
    }

    pub fn disown(self: Arc<Self>, ctx: &Context) -> Operation<()> {
        ctx.step("disown sandbox", async move { self.store.delete(RECORD).await })
    }

    pub async fn suspend_if_idle(&self) -> Result<(), ToolError> {
        let mut ready = self.ready.lock().await;
        if Arc::strong_count(&self.users) > 1 {
            return Ok(());
        }
        *ready = None;
        // A sandbox whose provider is gone has failed its calls. It need not fail the turn too.
        match self.store.get(RECORD).await?.and_then(|record| self.home(&record).ok()) {
            Some(home) => home.provider.suspend(&home.address).await,
            None => Ok(()),
        }
    }

    async fn delete(&self) -> Result<(), ToolError> {
        let mut ready = self.ready.lock().await;
        *ready = None;
        if let Some(home) = self.recorded().await? {
            home.provider.destroy(&home.address).await?;
            self.store.delete(RECORD).await?;
        }
        Ok(())
    }

    pub async fn recorded(&self) -> Result<Option<Home>, ToolError> {
        self.store.get(RECORD).await?.map(|record| self.home(&record)).transpose()
    }

    pub async fn record(&self) -> Result<Home, ToolError> {
        let provider = &self.providers[0];
        let record =
            Record { provider: provider.name().to_owned(), place: provider.place().await? };
        self.home(&self.store.put_if_absent(RECORD, &serde_json::to_string(&record)?).await?)
    }

    fn home(&self, record: &str) -> Result<Home, ToolError> {
        let Record { provider: name, place } = serde_json::from_str(record)?;
        let Some(provider) = self.providers.iter().find(|provider| provider.name() == name) else {
            return Err(unavailable(format!(
                "This sandbox is kept by the provider `{name}`, which this program no longer has."
            )));
        };
        Ok(Home { provider: provider.clone(), address: Address { id: self.id.clone(), place } })
    }
}

/// The sandbox cannot be reached from here, until somebody mends the set-up.
pub(super) fn unavailable(why: String) -> ToolError {
    ToolError::new("sandbox_unavailable", why)
}
