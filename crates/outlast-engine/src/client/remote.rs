//! The client's side of Restate's HTTP routes, which the embedded engine answers too.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Method, RequestBuilder, header::CONTENT_TYPE};

use super::{
    Answer, Api, Control, HandlerInfo, Ingress, InvocationInfo, Lookup, Purge, Sent,
    handlers::Listing, restate_admin,
};
use crate::{
    Error, InvocationId, Result,
    handler::Address,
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
            "not found" => needs_admin(),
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

    async fn handlers(&self) -> Result<Vec<HandlerInfo>> {
        if let Some(admin) = &self.admin {
            let listing = admin.fetch(admin.request(Method::GET, ["services"])?).await?;
            return payload::decode(&listing).map(Listing::handlers);
        }
        let http = self.ingress.request(Method::GET, ["restate", "admin", "handlers"])?;
        payload::decode(&self.embedded_admin(http).await?)
    }

    async fn invocations(&self, limit: u32) -> Result<Vec<InvocationInfo>> {
        if let Some(admin) = &self.admin {
            return restate_admin::invocations(admin, limit).await;
        }
        let http = self.ingress.request(Method::GET, ["restate", "admin", "invocations"])?;
        payload::decode(&self.embedded_admin(http.query(&[("limit", limit)])).await?)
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

    async fn purge(&self, purge: Purge) -> Result<()> {
        restate_admin::purge(self.admin.as_ref().ok_or_else(needs_admin)?, &purge).await
    }
}

fn needs_admin() -> Error {
    Error::bad_request("on Restate this needs the URL of its admin API")
}

fn path_of(address: &Address) -> impl Iterator<Item = &str> {
    [Some(&*address.service), address.key.as_deref(), Some(&address.handler)].into_iter().flatten()
}
