//! Which replica fetches updates. Telegram allows one reader.
//!
//! Two at once would only cut off each other's requests, so this need not be exact.

#![expect(clippy::disallowed_methods, reason = "a replica's side is not handler code")]

use std::time::{Duration, SystemTime};

use outlast::{App, Client, Context, Handler, KeyedHandler, Result};
use tokio::time::{sleep, timeout};

use super::{Telegram, forgotten};
use crate::stored;

/// Takes the replica's name, and says whether the lease is now its own.
const TAKE: KeyedHandler<String, bool> = forgotten(Handler::exclusive("TelegramLease", "take"));

const LASTS: Duration = Duration::from_secs(10);
const RENEWED_EVERY: Duration = Duration::from_secs(3);

pub(super) fn bind(app: App<Telegram>) -> App<Telegram> {
    app.bind(TAKE, take)
}

async fn take(ctx: Context, _: Telegram, replica: String) -> Result<bool> {
    let (held, now) = (stored::find::<(String, SystemTime)>(&ctx, "held").await?, ctx.now().await?);
    let is_free = held.is_none_or(|(holder, until)| holder == replica || until <= now);
    if is_free {
        stored::save(&ctx, "held", &(replica, now + LASTS));
    }
    Ok(is_free)
}

pub(super) struct Lease {
    pub client: Client,
    pub bot: String,
    /// The same after a restart, so that a lone replica never waits for itself.
    pub replica: String,
}

impl Lease {
    pub async fn won(&self) {
        while !self.take().await {
            sleep(RENEWED_EVERY).await;
        }
    }

    /// Renews it for as long as it can.
    pub async fn lost(&self) {
        while self.take().await {
            sleep(RENEWED_EVERY).await;
        }
    }

    async fn take(&self) -> bool {
        let taking = self.client.call(TAKE.key(&self.bot), &self.replica);
        matches!(timeout(LASTS, taking).await, Ok(Ok(true)))
    }
}
