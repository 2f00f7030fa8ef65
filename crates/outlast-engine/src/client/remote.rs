//! The client's side of Restate's HTTP routes, which the embedded engine answers too.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{
    Method, RequestBuilder,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{Answer, Control, Ingress, InvocationInfo, Lookup, Sent};
use crate::{
    Error, InvocationId, Result,
    handler::Address,
    http,
    journal::{Outcome, Request},
    payload,
};

const JSON: &str = "application/json";
const NOT_READY: u16 = 470;

pub(super) struct Remote {
    ingress: Api,
    /// Restate's admin API. The embedded engine has those routes on its ingress.
    admin: Option<Api>,
}

impl Remote {
    pub fn new(
        url: &str,
        token: Option<&str>,
        admin: Option<(&str, Option<&str>)>,
    ) -> Result<Self> {
        let admin =
            admin.map(|(url, token)| Api::new("Restate's admin API", url, token)).transpose()?;
        Ok(Self { ingress: Api::new("the ingress", url, token)?, admin })
    }

    fn invoke(&self, request: Request, suffix: Option<&str>) -> Result<RequestBuilder> {
        let mut http =
            self.ingress.request(Method::POST, path_of(&request.address).chain(suffix))?;
        if let Some(key) = request.idempotency_key {
            http = http.header("idempotency-key", key);
        }
        Ok(if request.input.is_empty() {
            http
        } else {
            http.header(CONTENT_TYPE, JSON).body(request.input)
        })
    }

    async fn look_up(&self, lookup: Lookup, action: &str) -> Result<Answer> {
        let mut path = vec!["restate"];
        match &lookup {
            Lookup::Id(id) => path.extend(["invocation", id.as_str()]),
            Lookup::Workflow { name, key } => path.extend(["workflow", name, key]),
            Lookup::Idempotent { address, idempotency_key } => {
                path.extend(
                    ["invocation"]
                        .into_iter()
                        .chain(path_of(address))
                        .chain([idempotency_key.as_str()]),
                );
            }
        }
        path.push(action);
        self.ingress.exchange(self.ingress.request(Method::GET, path)?).await
    }

    /// Uses a route that only the embedded ingress has.
    async fn embedded_admin(&self, http: RequestBuilder) -> Outcome {
        self.ingress.fetch(http).await.map_err(|error| match error.message() {
            "not found" => Error::bad_request("on Restate this needs the URL of its admin API"),
            _ => error,
        })
    }
}

#[async_trait]
impl Ingress for Remote {
    async fn call(&self, request: Request) -> Result<Answer> {
        self.ingress.exchange(self.invoke(request, None)?).await
    }

    async fn send(&self, request: Request, delay: Duration) -> Result<Sent> {
        let mut http = self.invoke(request, Some("send"))?;
        if !delay.is_zero() {
            http = http.query(&[("delay", format!("{}ms", delay.as_millis()))]);
        }
        payload::decode(&self.ingress.fetch(http).await?)
    }

    async fn attach(&self, lookup: Lookup) -> Result<Answer> {
        self.look_up(lookup, "attach").await
    }

    async fn output(&self, lookup: Lookup) -> Result<Option<Answer>> {
        let answer = self.look_up(lookup, "output").await?;
        let not_ready = answer.outcome.as_ref().is_err_and(|error| error.code() == NOT_READY);
        Ok((!not_ready).then_some(answer))
    }

    async fn complete_awakeable(&self, id: &str, outcome: Outcome) -> Result<()> {
        let post =
            |action| self.ingress.request(Method::POST, ["restate", "awakeables", id, action]);
        let http = match outcome {
            Ok(value) => post("resolve")?.header(CONTENT_TYPE, JSON).body(value),
            Err(error) => post("reject")?.body(error.message().to_owned()),
        };
        self.ingress.fetch(http).await.map(drop)
    }

    async fn invocations(&self, limit: u32) -> Result<Vec<InvocationInfo>> {
        #[derive(Deserialize)]
        struct Table {
            rows: Vec<InvocationInfo>,
        }
        let table = if let Some(admin) = &self.admin {
            let query = format!(
                "SELECT id, target, status, last_failure AS reason FROM sys_invocation \
                 WHERE status != 'completed' ORDER BY created_at LIMIT {limit}"
            );
            let http = admin.request(Method::POST, ["query"])?;
            admin.fetch(http.header(ACCEPT, JSON).json(&json!({ "query": query }))).await
        } else {
            let http = self.ingress.request(Method::GET, ["restate", "admin", "invocations"])?;
            self.embedded_admin(http.query(&[("limit", limit)])).await
        };
        Ok(payload::decode::<Table>(&table?)?.rows)
    }

    async fn control(&self, invocation: &InvocationId, control: Control) -> Result<()> {
        let path = ["invocations", invocation.as_str(), control.as_str()];
        if let Some(admin) = &self.admin {
            admin.fetch(admin.request(Method::PATCH, path)?).await?;
        } else {
            let path = ["restate", "admin"].into_iter().chain(path);
            self.embedded_admin(self.ingress.request(Method::PATCH, path)?).await?;
        }
        Ok(())
    }
}

fn path_of(address: &Address) -> impl Iterator<Item = &str> {
    [Some(&*address.service), address.key.as_deref(), Some(&address.handler)].into_iter().flatten()
}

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

    async fn exchange(&self, request: RequestBuilder) -> Result<Answer> {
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
