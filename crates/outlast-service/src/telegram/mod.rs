//! A Telegram bot: listed users chat with an agent and decide approvals, and tasks send their results.
//!
//! | | File |
//! |---|---|
//! | Fetching updates, on one replica at a time | `reader.rs`, `lease.rs` |
//! | What an update asks for, and whether its sender may | `update.rs` |
//! | Doing that once, and relaying the agent's answers | `chat.rs` |
//! | Showing and deciding approvals | `approvals.rs` |
//! | Sending, in order and patiently | `outbox.rs` |
//!
//! Nothing here keeps what was said. Its state holds only ids, and a call that carries text is
//! forgotten as it ends.

mod approvals;
mod bot;
mod chat;
mod history;
mod lease;
mod outbox;
mod reader;
mod update;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use outlast::{App, Context, Error, Handler, Result, session::Status};

pub use self::bot::TelegramSettings;
use self::outbox::{Letter, MAX_TEXT_BYTES, SEND};
pub(crate) use self::{bot::Bot, reader::Reader};

/// The handlers are there with or without a bot, so no journal depends on the settings.
#[derive(Clone)]
pub(crate) struct Telegram(pub Option<Arc<Bot>>);

impl Telegram {
    pub fn app(&self) -> App<Self> {
        let parts = [approvals::bind, chat::bind, lease::bind, outbox::bind];
        parts.into_iter().fold(App::new(self.clone()), |app, bind| bind(app))
    }

    /// For use inside a step.
    fn bot(&self) -> Result<&Bot> {
        let off = || Error::bad_request(format!("there is no Telegram bot; set {}", bot::TOKEN));
        self.0.as_deref().ok_or_else(off)
    }
}

/// Sends `text`, as plain text and in as many messages as it takes, and waits until Telegram has it.
///
/// With no `chat`, it goes where approvals do. A rate limit or an outage is waited out for about a
/// day. Telegram takes no idempotency key, so a crash may repeat one message.
pub async fn send(ctx: &Context, chat: Option<i64>, text: &str) -> Result<()> {
    let letter = Letter::from(outlast::session::text("text", text, MAX_TEXT_BYTES)?);
    let chats = match chat {
        Some(chat) => vec![chat],
        None => ctx.call(approvals::CHATS, &()).await?,
    };
    let sent = join_all(chats.iter().map(|chat| ctx.call(SEND.key(chat.to_string()), &letter)));
    // A listed user who has never written to the bot cannot be reached, and must not fail the rest.
    let nobody = || Err(Error::bad_request("[telegram] names no `chat` and no `users`"));
    sent.await.into_iter().reduce(Result::or).unwrap_or_else(nobody)
}

/// Follows each change of an agent's status, in its controller.
pub(crate) fn changed(ctx: &Context, before: &Status, after: &Status) {
    for id in after.approval_ids.iter().filter(|id| !before.approval_ids.contains(id)) {
        ctx.send(approvals::ASKED, &(ctx.key().to_owned(), id.clone()));
    }
    let ended = before.turn_id.as_ref().filter(|_| before.turn_id != after.turn_id);
    if let Some((turn, _)) = ended.zip(chat::of_agent(ctx.key())) {
        ctx.send(chat::RELAY.key(ctx.key()), turn);
    }
}

/// Parking it would hold its chat for good, and keeping it would keep its text.
const fn forgotten<I, O, K>(handler: Handler<I, O, K>) -> Handler<I, O, K> {
    handler.never_park().keep_for(Duration::ZERO)
}
