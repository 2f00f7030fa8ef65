//! Sending to one chat: in order, in parts that fit, and through rate limits and outages.

use std::time::Duration;

use outlast::{App, Context, Handler, KeyedHandler, Result, Transient};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Telegram, bot::Refusal, forgotten};

/// By chat.
pub(super) const SEND: KeyedHandler<Letter, ()> =
    forgotten(Handler::exclusive("TelegramOutbox", "send")).private();

/// Over sixty messages.
pub(super) const MAX_TEXT_BYTES: usize = 256 << 10;
/// In UTF-16 units.
const MAX_MESSAGE_LENGTH: usize = 4_096;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// About a day of the longest pauses.
const MAX_PAUSES: u32 = 300;

#[derive(Serialize, Deserialize)]
pub(super) struct Letter {
    pub text: String,
    /// They go on the last part, so whoever presses one has been sent all the text.
    pub buttons: Option<Value>,
}

impl From<String> for Letter {
    fn from(text: String) -> Self {
        Self { text, buttons: None }
    }
}

impl Letter {
    pub fn cut_to_fit(mut text: String) -> Self {
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text += "\n\n[The rest is too long for Telegram. It is in the web UI.]";
        }
        text.into()
    }
}

pub(super) fn bind(app: App<Telegram>) -> App<Telegram> {
    app.bind(SEND, send)
}

/// Does not wait for it.
pub(super) fn post(ctx: &Context, chat: i64, letter: &Letter) {
    ctx.send(SEND.key(chat.to_string()), letter);
}

async fn send(ctx: Context, telegram: Telegram, Letter { text, buttons }: Letter) -> Result<()> {
    let (chat, mut pauses) = (ctx.key().parse::<i64>()?, 0);
    let mut parts = parts(&text).into_iter().peekable();
    while let Some(part) = parts.next() {
        // For a preview Telegram fetches the link, which a model may have been talked into writing.
        let mut message = json!({ "chat_id": chat, "text": part, "link_preview_options": { "is_disabled": true } });
        if let (None, Some(buttons)) = (parts.peek(), &buttons) {
            message["reply_markup"] = buttons.clone();
        }
        let mut pause = FIRST_PAUSE;
        while let Some(Refusal { error, retry_after }) = attempt(&ctx, &telegram, &message).await? {
            if error.retry_after().is_none() || pauses == MAX_PAUSES {
                return Err(error.context(format_args!("Telegram, chat {chat}")));
            }
            ctx.sleep(retry_after.unwrap_or(pause)).await?;
            (pause, pauses) = (LONGEST_PAUSE.min(pause * 2), pauses + 1);
        }
    }
    Ok(())
}

async fn attempt(ctx: &Context, telegram: &Telegram, message: &Value) -> Result<Option<Refusal>> {
    let (telegram, message) = (telegram.clone(), message.clone());
    let sending = async move {
        let refusal = telegram.bot()?.call::<IgnoredAny>("sendMessage", &message).await.err();
        if let Some(Refusal { error, retry_after: None }) = &refusal {
            tracing::warn!("Telegram: chat {}: {error}", message["chat_id"]);
        }
        Ok(refusal)
    };
    ctx.step("sendMessage", sending).await
}

/// Cuts after a line if it can, or else after a word. Telegram refuses a part that is blank.
fn parts(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let mut length = 0;
        let overflow = text.find(|it: char| {
            length += it.len_utf16();
            length > MAX_MESSAGE_LENGTH
        });
        let cut = overflow.map_or(text.len(), |end| {
            let after = |gap| text[..end].rfind(gap).map(|at| at + 1).filter(|at| *at > end / 2);
            after('\n').or_else(|| after(' ')).unwrap_or(end)
        });
        let (part, rest) = text.split_at(cut);
        parts.extend(Some(part).filter(|it| !it.trim().is_empty()));
        text = rest;
    }
    parts
}
