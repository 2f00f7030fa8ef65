//! The bot's settings, and calls to the Bot API.

use std::{collections::BTreeSet, num::ParseIntError, time::Duration};

use outlast::{Error, Result, http, variable};
use reqwest::Url;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::settings::table::{commas, table};

/// Not `TELEGRAM_BOT_TOKEN`: that is Hermes's, and two readers of one bot take each other's updates.
pub(super) const TOKEN: &str = "OUTLAST_TELEGRAM_TOKEN";
/// Beyond the time for which a request asks Telegram to wait.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A hundred updates, each with a long message and the one that it replies to.
const MAX_REPLY_BYTES: usize = 16 << 20;

table! {
    /// The table `[telegram]` of `outlast.toml`.
    TelegramSettings {
        /// The ids of those who may chat and decide. With none, nobody may.
        users: Vec<i64> = "OUTLAST_TELEGRAM_USERS" by numbers;
        /// Where approvals and tasks' results go. By default, to each of the users.
        chat: i64 = "OUTLAST_TELEGRAM_CHAT";
        /// Another address for the Bot API.
        base_url: String = "OUTLAST_TELEGRAM_BASE_URL";
    }
}

fn numbers(text: &str) -> Result<Vec<i64>, ParseIntError> {
    let Ok(words) = commas(text);
    words.iter().map(|word| word.parse()).collect()
}

impl TelegramSettings {
    /// Whether there is a bot, which is when its token is set.
    pub fn is_on(&self) -> bool {
        variable(TOKEN).is_some()
    }
}

pub(crate) struct Bot {
    /// The part of the token that is no secret.
    pub(super) id: String,
    pub(super) users: BTreeSet<i64>,
    chat: Option<i64>,
    secret: String,
    base: Url,
    http: reqwest::Client,
}

/// Why a call failed. It holds nothing of the token.
#[derive(Serialize, Deserialize)]
pub(super) struct Refusal {
    pub error: Error,
    pub retry_after: Option<Duration>,
}

#[derive(Deserialize)]
struct Reply<T> {
    result: Option<T>,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
}

impl Bot {
    pub fn new(settings: &TelegramSettings) -> Result<Option<Self>> {
        let TelegramSettings { users, chat, base_url, origins } = settings;
        let users = BTreeSet::from_iter(users.iter().flatten().copied());
        let wrong = |key, why: &str| origins.blame(key, Err(Error::bad_request(why)));
        let Some(token) = variable(TOKEN) else {
            let why = format!("there is no bot; set {TOKEN}");
            return match (users.is_empty(), chat) {
                (true, None) => Ok(None),
                (true, Some(_)) => wrong("chat", &why),
                (false, _) => wrong("users", &why),
            };
        };
        if users.first().is_some_and(|id| *id <= 0) {
            return wrong("users", "a user's id is above 0; a group's goes in `chat`");
        }
        let is_token = |(id, secret): &(&str, &str)| {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-".contains(it);
            id.parse::<u64>().is_ok() && !secret.is_empty() && secret.chars().all(is_plain)
        };
        let (id, secret) = token.trim().split_once(':').filter(is_token).ok_or_else(|| {
            Error::bad_request(format!(
                "{TOKEN} is not like 123456:ABC-def, as @BotFather gives it"
            ))
        })?;
        let base = http::base_url(base_url.as_deref().unwrap_or("https://api.telegram.org"));
        let base = origins.blame("base_url", base)?;
        let http = http::client(&base)?;
        Ok(Some(Self { id: id.into(), users, chat: *chat, secret: secret.into(), base, http }))
    }

    /// Where approvals and tasks' results go.
    pub(super) fn chats(&self) -> Vec<i64> {
        self.chat.map_or_else(|| self.users.iter().copied().collect(), |chat| vec![chat])
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        parameters: &Value,
    ) -> Result<T, Refusal> {
        let mut url = self.base.clone();
        let root = self.base.path().trim_end_matches('/');
        url.set_path(&format!("{root}/bot{}:{}/{method}", self.id, self.secret));
        let waits = Duration::from_secs(parameters["timeout"].as_u64().unwrap_or(0));
        let request = self.http.post(url).json(parameters).timeout(waits + TIMEOUT);

        let refusal = |code, why: &str, retry_after| {
            let why = format!("{method} failed: {why}").replace(&self.secret, "[redacted]");
            Refusal { error: Error::new(code, why), retry_after }
        };
        let lost = |it: reqwest::Error| refusal(503, Error::from(it.without_url()).message(), None);
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let body = http::body(response, MAX_REPLY_BYTES).await.map_err(lost)?;
        match serde_json::from_slice(&body.unwrap_or_default()) {
            Ok(Reply { result: Some(result), .. }) => Ok(result),
            Ok(Reply { description: Some(why), parameters, .. }) => {
                let retry_after = parameters["retry_after"].as_u64().map(Duration::from_secs);
                Err(refusal(status.as_u16(), &why, retry_after))
            }
            _ => Err(refusal(status.as_u16(), &format!("an unreadable reply, {status}"), None)),
        }
    }
}
