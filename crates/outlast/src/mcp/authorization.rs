//! Waiting for new credentials when a server refuses the ones it was given.

use outlast_engine::{Context, Result};

use super::{
    failure::{Failure, Kind},
    pool::Link,
};

const MAX_TRIES: u32 = 3;

/// A server's refusal of its credentials. See
/// [`Server::on_authorization_required`](super::Server::on_authorization_required).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// The server's id.
    pub server: String,
    /// Its `WWW-Authenticate` header, which may say where to sign in, and for what scope.
    pub challenge: Option<String>,
    /// Which try was refused: 1 or 2.
    pub attempt: u32,
}

impl Link {
    /// Notes in a failure, before it is recorded, whether the hook applies to it.
    pub(super) fn mark_refusal(&self, mut failure: Failure) -> Failure {
        failure.can_reauthorize = failure.kind == Kind::Refused && self.server.on_refusal.is_some();
        failure
    }

    /// Whether to try again after `failure`, once the hook has had its say. It is handler code.
    pub(super) async fn reauthorize(
        &self,
        ctx: &Context,
        failure: &Failure,
        attempt: u32,
    ) -> Result<bool> {
        let applies = failure.can_reauthorize && attempt < MAX_TRIES;
        let Some(hook) = self.server.on_refusal.as_ref().filter(|_| applies) else {
            return Ok(false);
        };
        let (server, challenge) = (self.server.id.clone(), failure.said.clone());
        match hook(ctx.clone(), Refusal { server, challenge, attempt }).await {
            Err(error) if error.is_cancelled() => Err(error),
            authorized => Ok(authorized.is_ok()),
        }
    }
}
