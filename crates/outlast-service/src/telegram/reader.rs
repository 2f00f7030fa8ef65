//! Fetching updates, and handing each to the engine.
//!
//! This is no handler, so waiting costs no journal. Telegram keeps an update until the next request
//! confirms it, and that is made only once the engine has it.

#![expect(clippy::disallowed_methods, reason = "this is not handler code")]

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::select;
use outlast::{Client, variable};
use serde_json::{json, value::RawValue};
use tokio::task::JoinHandle;

use super::{
    Bot,
    bot::Refusal,
    chat::RECEIVE,
    lease::Lease,
    update::{self, Incoming},
};
use crate::Settings;

const LONG_POLL_SECONDS: u64 = 25;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Reads until it is dropped.
pub(crate) struct Reader(JoinHandle<()>);

impl Reader {
    pub fn start(bot: Arc<Bot>, client: Client, settings: &Settings) -> Self {
        let lease = settings.restate.as_ref().map(|_| {
            let host = variable("HOSTNAME").unwrap_or_default();
            let replica = format!("{host} {}", settings.replica_url());
            Lease { client: client.clone(), bot: bot.id.clone(), replica }
        });
        Self(tokio::spawn(async move {
            let Some(lease) = lease else { return read(&bot, &client).await };
            loop {
                lease.won().await;
                select(pin!(read(&bot, &client)), pin!(lease.lost())).await;
            }
        }))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn read(bot: &Bot, client: &Client) {
    let (mut offset, mut pause, mut last_error) = (None, FIRST_PAUSE, None);
    loop {
        let Err(Refusal { error, retry_after }) = read_once(bot, client, &mut offset).await else {
            (pause, last_error) = (FIRST_PAUSE, None);
            continue;
        };
        if last_error.as_ref() != Some(&error) {
            tracing::warn!("Telegram: {error}; trying again until it works");
        }
        tokio::time::sleep(retry_after.unwrap_or(pause)).await;
        (pause, last_error) = (LONGEST_PAUSE.min(pause * 2), Some(error));
    }
}

async fn read_once(bot: &Bot, client: &Client, offset: &mut Option<i64>) -> Result<(), Refusal> {
    let wanted = ["message", "callback_query"];
    let request = json!({
        "offset": offset.unwrap_or(0), "timeout": LONG_POLL_SECONDS, "allowed_updates": wanted,
    });
    let updates: Vec<Box<RawValue>> = bot.call("getUpdates", &request).await?;
    // It has done its work. After a quiet week, ids start again at random.
    *offset = None;
    for json in &updates {
        let Some(id) = update::id(json) else { continue };
        match Incoming::read(bot, json) {
            Ok(Some(incoming)) => {
                let sent = client.send(RECEIVE.key(incoming.chat.to_string()), &incoming).await;
                sent.map_err(|error| Refusal { error, retry_after: None })?;
            }
            Ok(None) => {}
            Err(_) => tracing::warn!("Telegram: update {id} cannot be read, and is left out"),
        }
        *offset = Some(id.saturating_add(1));
    }
    if offset.is_none() && !updates.is_empty() {
        let error = outlast::Error::internal("getUpdates gave updates that have no ids");
        return Err(Refusal { error, retry_after: None });
    }
    Ok(())
}
