//! What can go wrong with a request, and whether the server may have acted on it.

use std::time::Duration;

use outlast_engine::Transient;
use rmcp::{
    ErrorData, ServiceError,
    model::ErrorCode,
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};
use serde::{Deserialize, Serialize};

use crate::secrets::Secrets;
use crate::{ToolError, model::asked_wait, tool::clip};

const MAX_SAID_CHARS: usize = 1_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    pub kind: Kind,
    /// In our own words, so that a note to the model may hold it.
    pub why: String,
    /// In the server's. For a refusal, its challenge.
    pub said: Option<String>,
    /// Whether the server has a hook for this refusal. It is recorded, since a replay branches on it.
    #[serde(default)]
    pub can_reauthorize: bool,
    #[serde(skip)]
    wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// It did not run, and may work later.
    Unreachable,
    /// It did not run, for want of credentials.
    Refused,
    /// It did not run, and would not if it were sent again.
    Rejected,
    /// The server answered with a protocol error.
    Declined,
    /// The server answered with an internal error. It may have run.
    Faulted,
    /// No answer came. It may have run, and may work later.
    Lost,
    /// No usable answer came in time. It may have run.
    Unanswered,
}

impl Failure {
    pub fn new(kind: Kind, why: impl Into<String>) -> Self {
        Self { kind, why: why.into(), said: None, can_reauthorize: false, wait: Duration::ZERO }
    }

    pub fn not_configured() -> Self {
        Self::new(Kind::Rejected, "it is not configured")
    }

    pub fn too_slow(patience: Duration) -> Self {
        Self::new(Kind::Unanswered, format!("it did not answer within {patience:?}"))
    }

    pub fn saying(self, words: &str, secrets: &Secrets) -> Self {
        let said = clip(secrets.redact(words.trim()), MAX_SAID_CHARS);
        Self { said: Some(said).filter(|said| !said.is_empty()), ..self }
    }

    /// For a request that only prepares a call, which therefore has not been sent.
    pub fn before_sending(self) -> Self {
        let kind = match self.kind {
            Kind::Faulted | Kind::Lost => Kind::Unreachable,
            Kind::Declined | Kind::Unanswered => Kind::Rejected,
            kind => kind,
        };
        Self { kind, ..self }
    }

    pub fn of_request(error: ServiceError, secrets: &Secrets) -> Self {
        match error {
            ServiceError::McpError(error) => Self::of_answer(&error, secrets),
            ServiceError::TransportSend(error) => Self::of_transport(&error, secrets),
            ServiceError::TransportClosed => Self::new(Kind::Lost, "the connection was lost"),
            ServiceError::ResponseTooLarge { .. } => Self::too_large(),
            ServiceError::Cancelled { .. } => Self::new(Kind::Unanswered, "it gave up the request"),
            _ => Self::unreadable(),
        }
    }

    pub fn of_handshake(error: ClientInitializeError, secrets: &Secrets) -> Self {
        use ClientInitializeError as Error;
        let failure = match error {
            Error::LegacyFallbackFailed { fallback, .. } => Self::of_handshake(*fallback, secrets),
            Error::JsonRpcError(error) => Self::of_answer(&error, secrets),
            Error::TransportError { error, .. } => Self::of_transport(&error, secrets),
            Error::ConnectionClosed(_) => Self::new(Kind::Lost, "the connection was lost"),
            Error::NoCompatibleProtocolVersion { .. } => {
                Self::new(Kind::Rejected, "it speaks no version of MCP that was offered")
            }
            _ => Self::unreadable(),
        };
        failure.before_sending()
    }

    fn of_answer(ErrorData { code, message, .. }: &ErrorData, secrets: &Secrets) -> Self {
        let kind = if *code == ErrorCode::INTERNAL_ERROR { Kind::Faulted } else { Kind::Declined };
        Self::new(kind, format!("it answered with error {}", code.0)).saying(message, secrets)
    }

    fn of_transport(error: &DynamicTransportError, secrets: &Secrets) -> Self {
        use StreamableHttpError as Http;
        match error.error.downcast_ref::<Http<reqwest::Error>>() {
            Some(Http::Client(error)) if error.is_connect() => {
                let cause = outlast_engine::Error::from(error);
                Self::new(Kind::Unreachable, "it cannot be reached")
                    .saying(cause.message(), secrets)
            }
            Some(Http::Client(error)) if error.is_builder() => {
                Self::new(Kind::Rejected, "its token cannot be sent in a header")
            }
            Some(Http::AuthRequired(refusal)) => {
                Self::of_status(401).saying(&refusal.www_authenticate_header, secrets)
            }
            Some(Http::InsufficientScope(refusal)) => {
                Self::of_status(403).saying(&refusal.www_authenticate_header, secrets)
            }
            Some(Http::HttpStatus(answer)) => Self {
                wait: asked_wait(answer.retry_after.as_deref()),
                ..Self::of_status(answer.status)
            },
            Some(Http::SessionExpired) => Self::new(Kind::Lost, "it had forgotten the session"),
            Some(Http::ResponseBodyTooLarge { .. }) => Self::too_large(),
            Some(Http::UnexpectedContentType(_) | Http::UnexpectedServerResponse(_)) => {
                Self::unreadable()
            }
            _ => Self::new(Kind::Lost, "the connection was lost"),
        }
    }

    fn of_status(status: u16) -> Self {
        let (kind, what) = match status {
            300..=399 => (Kind::Rejected, "it answered with a redirect, which is not followed"),
            401 | 403 => (Kind::Refused, "it refused the credentials"),
            408 | 429 => (Kind::Unreachable, "it is busy"),
            409 | 500.. => (Kind::Lost, "it failed"),
            _ => (Kind::Rejected, "it rejected the request"),
        };
        Self::new(kind, format!("{what} (HTTP {status})"))
    }

    fn too_large() -> Self {
        Self::new(Kind::Unanswered, "its answer was larger than 16 MiB")
    }

    pub fn unreadable() -> Self {
        Self::new(Kind::Unanswered, "its answer was not valid MCP")
    }

    /// What the caller of a tool is told.
    pub fn for_tool(&self, server: &str, is_repeatable: bool) -> ToolError {
        let message = format!("the MCP server `{server}`: {self}");
        match self.kind {
            Kind::Faulted | Kind::Lost | Kind::Unanswered if !is_repeatable => {
                ToolError::outcome_unknown(message)
            }
            Kind::Declined | Kind::Faulted => ToolError::new("mcp_error", message),
            Kind::Refused => ToolError::new("unauthorized", message),
            _ => ToolError::new("unavailable", message),
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.why)?;
        // Quoted, so that it cannot pass for our own words or for another line of a log.
        self.said.iter().try_for_each(|said| write!(f, ": {said:?}"))
    }
}

impl Transient for Failure {
    fn retry_after(&self) -> Option<Duration> {
        matches!(self.kind, Kind::Unreachable | Kind::Faulted | Kind::Lost).then_some(self.wait)
    }
}
