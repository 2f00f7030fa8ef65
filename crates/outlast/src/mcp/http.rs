//! Streamable HTTP.

#![expect(clippy::disallowed_types, reason = "rmcp takes headers in a HashMap")]

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use futures::{TryFutureExt, stream::BoxStream};
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderName, HeaderValue},
};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest},
    transport::{
        StreamableHttpClientTransport,
        common::client_side_sse::ExponentialBackoff,
        streamable_http_client::{
            HttpStatusError, SseError, StreamableHttpClient, StreamableHttpClientTransportConfig,
            StreamableHttpError, StreamableHttpPostResponse,
        },
    },
};

use super::{
    connection::IDEMPOTENCY_KEY,
    secrets::{Resolved, has_references},
};
use crate::secrets::Secrets;

const OUR_OWN_HEADERS: [&str; 6] = [
    "accept",
    "content-type",
    "idempotency-key",
    "last-event-id",
    "mcp-protocol-version",
    "mcp-session-id",
];
/// Every turn shares a stateless connection, and a slow call must not hold up the others.
const MAX_CALLS_AT_ONCE: usize = 1_024;

type Headers = HashMap<HeaderName, HeaderValue>;
type Failed = StreamableHttpError<reqwest::Error>;

/// Checks all that can be known before references are read.
pub(super) fn check(
    url: &str,
    headers: &BTreeMap<String, String>,
    has_token: bool,
) -> Result<(), String> {
    if !has_references(url) {
        parse_url(url)?;
    }
    if parse_headers(headers)?.contains_key(&AUTHORIZATION) && has_token {
        return Err("`headers` has Authorization, and there is a token too".into());
    }
    Ok(())
}

fn parse_url(url: &str) -> Result<Url, String> {
    let url = outlast_engine::http::base_url(url).map_err(|error| format!("`url` is {error}"))?;
    match (url.username(), url.password()) {
        ("", None) => Ok(url),
        _ => Err("`url` has a user name or a password; use a token or a header".into()),
    }
}

fn parse_headers(headers: &BTreeMap<String, String>) -> Result<Headers, String> {
    let parse = |(name, value): (&String, &String)| {
        let name = HeaderName::try_from(name).or(Err("`headers` has a name that is not valid"))?;
        if OUR_OWN_HEADERS.contains(&name.as_str()) {
            return Err(format!("`headers.{name}` is set by Outlast"));
        }
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| format!("`headers.{name}` is not one line of text"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    headers.iter().map(parse).collect()
}

pub(super) fn transport(
    url: &str,
    headers: &BTreeMap<String, String>,
    Resolved { token, secrets, .. }: &Resolved,
    shared: &OnceLock<reqwest::Client>,
) -> Result<StreamableHttpClientTransport<Client>, String> {
    let url = parse_url(url)?;
    let http = match shared.get() {
        Some(http) => http,
        None => {
            let http = outlast_engine::http::client(&url).map_err(|error| error.to_string())?;
            shared.get_or_init(|| http)
        }
    };
    let mut resuming = ExponentialBackoff::default();
    resuming.max_times = Some(2);
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(parse_headers(headers)?)
        .max_concurrent_requests(MAX_CALLS_AT_ONCE)
        // That would send any call again, whether or not it is safe to repeat.
        .reinit_on_expired_session(false);
    (config.auth_header, config.retry_config) = (token.clone(), Arc::new(resuming));
    let client = Client { http: http.clone(), secrets: secrets.clone() };
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// rmcp's own client, with a header for each call, and errors that are fit for rmcp to log.
#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    secrets: Secrets,
}

impl Client {
    fn scrub(&self, mut error: Failed) -> Failed {
        match error {
            Failed::Client(error) => return Failed::Client(error.without_url()),
            Failed::UnexpectedContentType(_) => return Failed::UnexpectedContentType(None),
            // The status is given only as text, ahead of the body.
            Failed::UnexpectedServerResponse(text) => {
                let status = text.strip_prefix("HTTP ").and_then(|it| it.get(..3)?.parse().ok());
                return match status {
                    Some(status) => HttpStatusError::new(status, None).into(),
                    None => Failed::UnexpectedServerResponse("not JSON-RPC".into()),
                };
            }
            Failed::AuthRequired(ref mut it) => {
                it.www_authenticate_header = self.secrets.redact(&it.www_authenticate_header);
            }
            Failed::InsufficientScope(ref mut it) => {
                it.www_authenticate_header = self.secrets.redact(&it.www_authenticate_header);
                it.required_scope = None;
            }
            _ => {}
        }
        error
    }
}

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        mut headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Failed> {
        if let Some(key) = idempotency_key(&message) {
            headers.insert(HeaderName::from_static("idempotency-key"), key);
        }
        let posting = self.http.post_message(uri, message, session, token, headers);
        posting.map_err(|error| self.scrub(error)).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Failed> {
        self.http.delete_session(uri, session, token, headers).map_err(|it| self.scrub(it)).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<rmcp_sse::Sse, SseError>>, Failed> {
        let getting = self.http.get_stream(uri, session, last_event, token, headers);
        getting.map_err(|error| self.scrub(error)).await
    }
}

fn idempotency_key(message: &ClientJsonRpcMessage) -> Option<HeaderValue> {
    let ClientJsonRpcMessage::Request(message) = message else { return None };
    let ClientRequest::CallToolRequest(call) = &message.request else { return None };
    call.params.meta.as_ref()?.get(IDEMPOTENCY_KEY)?.as_str()?.try_into().ok()
}
