//! What it takes to copy an agent out of a session. [`Controller`](super::Controller) takes one in.

use std::time::Duration;

use futures::FutureExt;
use outlast_engine::{Context, Error, Result, race};
use serde::{Deserialize, Serialize};

use super::{Kept, Session, controller::last_message_if_idle};

/// A turn logs its end a moment after the controller has let it go.
const PATIENCE: Duration = Duration::from_secs(10);

/// Why an agent takes no messages for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Hold {
    /// A fork or an import of it has not finished.
    Arriving,
    /// It lives elsewhere now.
    Moved,
}

impl Hold {
    pub(super) fn refusal(self) -> Error {
        Error::new(
            409,
            match self {
                Self::Arriving => {
                    "the agent's fork or import has not finished; wait, or run that again"
                }
                Self::Moved => "the agent has moved to another service",
            },
        )
    }

    pub(super) fn busy() -> Error {
        Error::new(409, "the agent is busy")
    }
}

/// One of an agent's values in the side store, such as a part of a file or of a large result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Blob {
    pub name: String,
    pub value: String,
}

impl Session {
    /// The number of the agent's last message, once its log has all of its last turn. It fails with
    /// status 409 if the agent is busy. Call it from a shared handler of the controller's object.
    pub async fn at_rest(self, ctx: &Context) -> Result<u64> {
        let last_message = last_message_if_idle(ctx).await?.ok_or_else(Hold::busy)?;
        match self.log_is_free(ctx).await? {
            true => Ok(last_message),
            false => Err(Hold::busy()),
        }
    }

    /// Waits a while for whatever holds the log's object.
    pub(super) async fn log_is_free(self, ctx: &Context) -> Result<bool> {
        let free = ctx.call(self.settle.key(ctx.key()), &()).boxed();
        let (first, result) = race([free, ctx.sleep(PATIENCE).boxed()]).await;
        result.map(|()| first == 0)
    }

    pub(super) async fn store_blobs(self, ctx: &Context, blobs: Vec<Blob>) -> Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let store = ctx.side_store(self.blobs(ctx));
        let storing = async move {
            for Blob { name, value } in blobs {
                store.put_if_absent(&name, &value).await?;
            }
            Ok(())
        };
        ctx.step("store blobs", storing).await
    }
}

pub(super) async fn blob_names(session: Kept, ctx: Context, (): ()) -> Result<Vec<String>> {
    let store = ctx.side_store(session.blobs(&ctx));
    ctx.step("names", async move { store.names().await }).await
}

pub(super) async fn read_blob(session: Kept, ctx: Context, name: String) -> Result<Blob> {
    let store = ctx.side_store(session.blobs(&ctx));
    let reading = async move {
        let value =
            store.get(&name).await?.ok_or_else(|| Error::new(404, "there is no such blob"))?;
        Ok(Blob { name, value })
    };
    ctx.step("read", reading).await
}
