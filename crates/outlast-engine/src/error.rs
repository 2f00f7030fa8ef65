use std::{any::Any, fmt};

use serde::{Deserialize, Serialize};

/// The result of a handler, or of anything that a handler awaits.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure as the journal holds it: an HTTP status and a message.
///
/// It is final. A handler that returns one has failed, and its caller gets the same error. Any
/// standard error converts with `?`, to status 500.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    code: u16,
    message: String,
}

const MAX_MESSAGE_BYTES: usize = 16 << 10;
const JOURNAL_MISMATCH: u16 = 570;

impl Error {
    /// An error with an HTTP status from 400 to 599. Any other becomes 500.
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let code = if (400..600).contains(&code) { code } else { 500 };
        Self { code, message }
    }

    /// The caller's mistake: status 400.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, message)
    }

    /// Our own failure: status 500.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(500, message)
    }

    /// What a cancelled invocation's operations fail with.
    pub fn cancelled() -> Self {
        Self::new(409, "cancelled")
    }

    #[cfg(feature = "embedded")]
    pub(crate) fn journal_mismatch(message: String) -> Self {
        Self::new(JOURNAL_MISMATCH, message)
    }

    /// A caught panic, with its message.
    pub fn from_panic(what: &str, panic: &(dyn Any + Send)) -> Self {
        let text = (panic.downcast_ref::<&str>().copied())
            .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Self::internal(format!("{what} panicked: {}", text.unwrap_or("no message")))
    }

    /// The HTTP status.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The cause, for a person.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{doing}: {}", self.message))
    }

    /// Whether the invocation was cancelled.
    pub fn is_cancelled(&self) -> bool {
        // Restate spells it both ways.
        self.code == 409 && matches!(self.message.as_str(), "cancelled" | "canceled")
    }

    /// Whether a replay failed because the handler no longer does what its journal says.
    pub fn is_journal_mismatch(&self) -> bool {
        self.code == JOURNAL_MISMATCH
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// A `main` that returns an error prints this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::internal(message)
    }
}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.message.into()
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        error.message.into()
    }
}
