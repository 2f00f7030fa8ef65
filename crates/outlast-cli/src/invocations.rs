//! `outlast invocations`

use outlast::{Client, InvocationInfo, Result};

use crate::{arguments::Action, terminal};

pub(crate) async fn run(client: &Client, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List { limit: Action::LIMIT }) {
        Action::Cancel { id } => client.cancel(&id.into()).await,
        Action::Kill { id } => client.kill(&id.into()).await,
        Action::Resume { id } => client.resume(&id.into()).await,
        Action::List { limit } => {
            client.invocations(limit).await?.iter().try_for_each(|invocation| {
                let InvocationInfo { id, status, target, reason, .. } = invocation;
                let line = format!(
                    "{id}  {:9}  {target}  {}",
                    status.as_str(),
                    reason.as_deref().unwrap_or("")
                );
                terminal::say(line.replace('\n', " ").trim_end())
            })
        }
    }
}
