use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use url::Url;

use super::Answer;
use crate::{Error, InvocationId, Result, http, journal::Outcome};

/// An HTTP service whose errors are JSON with a `message`.
pub(crate) struct Api {
    name: &'static str,
    base: Url,
    token: Option<String>,
    http: reqwest::Client,
}

impl Api {
    pub fn new(name: &'static str, url: &str, token: Option<&str>) -> Result<Self> {
        let base = http::base_url(url)
            .map_err(|error| error.context(format_args!("the address of {name}")))?;
        Ok(Self { name, http: http::client(&base)?, base, token: token.map(str::to_owned) })
    }

    pub fn request<'a>(
        &self,
        method: Method,
        path: impl IntoIterator<Item = &'a str>,
    ) -> Result<RequestBuilder> {
        let path = Vec::from_iter(path);
        if let Some(dots) = path.iter().find(|segment| matches!(**segment, "." | "..")) {
            return Err(Error::bad_request(format!(
                "`{dots}` cannot be part of a URL; use another name"
            )));
        }
        let request = self.http.request(method, http::route(&self.base, path));
        Ok(match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        })
    }

    pub async fn fetch(&self, request: RequestBuilder) -> Outcome {
        self.exchange(request).await?.outcome
    }

    pub async fn exchange(&self, request: RequestBuilder) -> Result<Answer> {
        #[derive(Deserialize)]
        struct Refusal {
            message: String,
        }
        let unreachable = |error: reqwest::Error| {
            let code = if error.is_builder() { 400 } else { 503 };
            let (origin, cause) =
                (self.base.origin().ascii_serialization(), Error::from(error.without_url()));
            Error::new(code, format!("no answer from {} at {origin}: {cause}", self.name))
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let id = response.headers().get("x-restate-id").and_then(|id| id.to_str().ok());
        let id = id.map(|id| InvocationId::from(id.to_owned()));
        let body = response.bytes().await.map_err(unreachable)?;
        if status.is_success() {
            return Ok(Answer { id, outcome: Ok(body) });
        }
        let message = match serde_json::from_slice(&body) {
            Ok(Refusal { message }) => message,
            Err(_) => {
                format!("{} answered {status}: {}", self.name, String::from_utf8_lossy(&body))
            }
        };
        Ok(Answer { id, outcome: Err(Error::new(status.as_u16(), message)) })
    }
}
