//! Why a model gave no reply, and what might help.

use std::{fmt, time::Duration};

use outlast_engine::Transient;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const LONGEST_WAIT: Duration = Duration::from_mins(1);
const MAX_MESSAGE_BYTES: usize = 4 << 10;

/// How providers say that a request does not fit the model's window.
const OVERFLOW: &[&str] = &[
    "context length",
    "context_length",
    "context size",
    "context window",
    "exceeds the maximum number of tokens",
    "input is too long",
    "maximum prompt length",
    "prompt is too long",
];

/// Why an attempt brought no reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelError {
    message: String,
    retry_after: Option<Duration>,
    pub(crate) cause: Cause,
    /// How many attempts it is worth when there is another model to ask.
    #[serde(skip)]
    pub(crate) attempts_before_fallback: u32,
    /// The provider will not deal with what the conversation is about.
    #[serde(skip)]
    pub(crate) is_refusal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    /// The conversation is too long.
    Overflow,
    /// Something in the conversation may be what the provider objects to.
    Rejected,
    Other,
}

impl ModelError {
    /// A failure that may pass, such as a lost connection. The call is tried again.
    pub fn transient(message: impl Into<String>) -> Self {
        let retry_after = Some(Duration::ZERO);
        Self { retry_after, attempts_before_fallback: 2, ..Self::permanent(message) }
    }

    /// A failure that will not, such as a wrong key. The next model is tried, or the turn fails.
    pub fn permanent(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            retry_after: None,
            cause: Cause::Other,
            attempts_before_fallback: 1,
            is_refusal: false,
        }
    }

    /// The request does not fit the model's window. It is sent once more, shorter.
    pub fn overflow(message: impl Into<String>) -> Self {
        Self { cause: Cause::Overflow, ..Self::permanent(message) }
    }

    /// The provider objects to the request. Later ones leave out the files and signatures in it.
    pub fn rejected(message: impl Into<String>) -> Self {
        Self { cause: Cause::Rejected, ..Self::permanent(message) }
    }

    /// The provider refuses the content. No fallback is asked, unless the agent allows that.
    pub fn refused(message: impl Into<String>) -> Self {
        Self { is_refusal: true, ..Self::rejected(message) }
    }

    /// Asks for at least this long before any next attempt, up to a minute.
    #[must_use]
    pub fn wait(mut self, time: Duration) -> Self {
        self.retry_after = self.retry_after.map(|asked| asked.max(time).min(LONGEST_WAIT));
        self
    }

    /// Whether the request did not fit the model's window.
    pub fn is_overflow(&self) -> bool {
        self.cause == Cause::Overflow
    }

    /// A provider's error. It has no `status` if it came in the middle of a stream.
    pub(super) fn from_provider(status: Option<u16>, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let words = find(&json, "message")
            .and_then(Value::as_str)
            .or(json["error"].as_str())
            .unwrap_or(body)
            .trim();
        let message = match status.and_then(|status| reqwest::StatusCode::from_u16(status).ok()) {
            Some(status) => format!("the server answered {status}: {words}"),
            None => format!("the server reported an error: {words}"),
        };
        let body = body.to_lowercase();
        let says = |any: &[&str]| any.iter().any(|phrase| body.contains(phrase));
        let code = find(&json, "code")
            .and_then(|code| code.as_u64().or_else(|| code.as_str()?.parse().ok()));
        let implied = || match () {
            () if says(&["invalid_request", "invalid_prompt", "validationexception"]) => 400,
            () if says(&["authentication_error", "permission_error"]) => 401,
            () => 503,
        };
        match status
            .map(u64::from)
            .or(code.filter(|code| (400..600).contains(code)))
            .unwrap_or_else(implied)
        {
            _ if says(&["insufficient_quota", "credit balance"]) => Self::permanent(message),
            429 => Self { attempts_before_fallback: 1, ..Self::transient(message) },
            408 | 409 => Self::transient(message),
            status if status == 413 || says(OVERFLOW) => Self::overflow(message),
            400 | 415 | 422 => Self::rejected(message),
            404 | 500 if says(&["image input"]) => Self::rejected(message),
            500 | 502 => Self { attempts_before_fallback: 3, ..Self::transient(message) },
            500.. => Self::transient(message),
            _ => Self::permanent(message),
        }
    }

    /// Cuts `secrets` out of the message, and the message down to size.
    pub(super) fn without(mut self, secrets: &[String]) -> Self {
        self.message =
            secrets.iter().fold(self.message, |message, secret| message.replace(secret, "[key]"));
        self.message.truncate(self.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        self
    }

    pub(crate) fn reworded(self, message: String) -> Self {
        Self { message, ..self }
    }
}

/// The outermost field called `name`. Each provider wraps its errors in another way.
fn find<'a>(json: &'a Value, name: &str) -> Option<&'a Value> {
    match json {
        Value::Object(fields) => fields
            .get(name)
            .filter(|it| !it.is_null())
            .or_else(|| fields.values().find_map(|inner| find(inner, name))),
        Value::Array(items) => find(items.first()?, name),
        _ => None,
    }
}

impl Transient for ModelError {
    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ModelError {}
