//! One call to a tool: sent at most once, unless the tool is safe to repeat.

use std::{sync::Arc, time::Duration};

use outlast_engine::{Context, Result, Retry};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ToolInfo,
    connection::Connection,
    failure::{Failure, Kind},
    output,
    pool::{Caller, Deadline, Link, RETRY},
};
use crate::{
    Problem, ToolError,
    tool::{Claim, ToolResult, take_claim},
};

/// Long enough to outlast any stray attempt at a step that has been recorded.
const KEEP_CLAIMS: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub(super) struct Call {
    /// Or why it cannot be called. That is settings, so only a step may act on it.
    pub link: Result<Link, Failure>,
    pub server: String,
    pub tool: String,
    pub arguments: Value,
    pub caller: Caller,
    pub idempotency_key: String,
    /// What the turn's catalogue says, if there is one.
    pub is_repeatable: Option<bool>,
}

/// What a step records of one try.
#[derive(Serialize, Deserialize)]
struct Tried {
    result: Result<Value, Problem>,
    refusal: Option<Failure>,
    has_claim: bool,
}

impl Call {
    /// For use inside the step of a plain tool, which takes the claim.
    pub async fn run(self) -> Result<Value, ToolError> {
        self.try_once(None).await.result.map_err(Into::into)
    }

    /// As handler code: one step, and another each time that a hook gets new credentials.
    pub async fn in_steps(self, ctx: &Context) -> Result<Value> {
        let name = format!("mcp {}/{}", self.server, self.tool);
        let mut attempt = 0;
        loop {
            attempt += 1;
            let owner = format!("{}:mcp-{attempt}", self.idempotency_key);
            let (call, claim) = (self.clone(), (ctx.side_store(&owner), "claim".to_owned()));
            let tried = ctx.step(&name, async move { Ok(call.try_once(Some(&claim)).await) }).await;
            if tried.as_ref().map_or(true, |tried| tried.has_claim) {
                ctx.clear_side_store_after(KEEP_CLAIMS, owner);
            }
            let Tried { result, refusal, .. } = tried?;
            match (refusal, &self.link) {
                (Some(refusal), Ok(link)) if link.reauthorize(ctx, &refusal, attempt).await? => {}
                _ => return result.map_err(|problem| ToolError::from(problem).into_error()),
            }
        }
    }

    async fn try_once(&self, claim: Option<&Claim>) -> Tried {
        let link = match &self.link {
            Ok(link) => link,
            Err(failure) => return self.unsent(failure.clone(), claim).await,
        };
        let deadline = Deadline::after(link.server.timeout);
        let retry = || RETRY.give_up_after(deadline.left());
        let (connection, tool) = match retry().run(|| self.prepare(link, deadline)).await {
            Ok(prepared) => prepared,
            Err(failure) => return self.unsent(link.mark_refusal(failure), claim).await,
        };
        let is_repeatable = tool.is_repeatable() && self.is_repeatable != Some(false);
        if self.is_repeatable == Some(true) && !is_repeatable && claim.is_none() {
            // Nothing has been claimed, so an earlier attempt may have got further.
            let why =
                "its server no longer says that the tool is safe to repeat, so it was not sent now";
            return Tried::of(Err(ToolError::outcome_unknown(why)), false);
        }
        let claim = claim.filter(|_| !is_repeatable);
        if let Some(claim) = claim
            && let Err(error) = take_claim(claim).await
        {
            return Tried::of(Err(error), true);
        }

        let mut prepared = Some(connection);
        let send = || self.send(link, prepared.take(), is_repeatable, deadline);
        let retry = if is_repeatable { retry() } else { Retry::attempts(1) };
        let answer = retry.run(send).await;
        match answer.map_err(|failure| link.mark_refusal(failure)) {
            Ok(answer) => Tried::of(output::shape(answer), claim.is_some()),
            Err(failure) => Tried {
                result: Err(failure.for_tool(&self.server, is_repeatable).problem),
                refusal: failure.can_reauthorize.then_some(failure),
                has_claim: claim.is_some(),
            },
        }
    }

    /// All that comes before the call itself, and so may be repeated.
    async fn prepare(
        &self,
        link: &Link,
        deadline: Deadline,
    ) -> Result<(Arc<Connection>, ToolInfo), Failure> {
        let missing = || Failure::new(Kind::Rejected, format!("it offers no tool `{}`", self.tool));
        if !link.server.offers(&self.tool) {
            return Err(missing());
        }
        if !self.arguments.is_object() && !self.arguments.is_null() {
            return Err(Failure::new(Kind::Rejected, "a tool's arguments must be a JSON object"));
        }
        let connection = link.connect(&self.caller, deadline).await?;
        let found = link.request(&connection, deadline, connection.find(&self.tool)).await;
        Ok((connection, found.map_err(Failure::before_sending)?.ok_or_else(missing)?))
    }

    async fn send(
        &self,
        link: &Link,
        prepared: Option<Arc<Connection>>,
        is_repeatable: bool,
        deadline: Deadline,
    ) -> Result<Value, Failure> {
        let is_first = prepared.is_some();
        let connection = match prepared {
            Some(connection) => connection,
            None => self.prepare(link, deadline).await?.0,
        };
        let arguments = self.arguments.as_object().cloned().unwrap_or_default();
        let calling = connection.call(&self.tool, arguments, &self.idempotency_key);
        link.request(&connection, deadline, calling).await.map_err(|mut failure| {
            // Some servers say 401 when they have forgotten a session. A new one will tell.
            if failure.kind == Kind::Refused && connection.has_session && is_first && is_repeatable
            {
                failure.kind = Kind::Lost;
            }
            failure
        })
    }

    /// This attempt sent nothing, but one that a crash cut off may have.
    async fn unsent(&self, failure: Failure, claim: Option<&Claim>) -> Tried {
        if let Some((store, name)) = claim
            && store.get(name).await.map_or(true, |nonce| nonce.is_some())
        {
            return Tried::of(ToolResult::cut_off().into_output().map(|_| Value::Null), true);
        }
        let error = failure.for_tool(&self.server, true);
        let error =
            ToolError::new(error.code(), format!("The call was not sent: {}", error.message()));
        Tried {
            refusal: failure.can_reauthorize.then_some(failure),
            ..Tried::of(Err(error), false)
        }
    }
}

impl Tried {
    fn of(result: Result<Value, ToolError>, has_claim: bool) -> Self {
        Self { result: result.map_err(|error| error.problem), refusal: None, has_claim }
    }
}
