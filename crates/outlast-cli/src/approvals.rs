//! `outlast approvals`, `approve` and `reject`

use outlast::{
    Client, Error, Result,
    session::{Resolution, ResolveApproval},
};
use outlast_service::{
    AGENT,
    agent::approvals::{APPROVALS, Waiting},
    inbox::INBOX,
};
use serde_json::json;

use crate::{
    arguments::Decide,
    show::{self, Line},
    terminal,
};

pub(crate) async fn list(client: &Client, agent: Option<&str>, as_json: bool) -> Result<()> {
    let waiting = waiting(client, agent).await?;
    if as_json {
        terminal::print_json(&waiting)?;
    } else if waiting.is_empty() {
        terminal::complain("Nothing waits for approval.");
    } else {
        let cards = waiting.iter().map(|it| show::approval(&it.approval, it.agent_id.as_deref()));
        terminal::print(&Vec::from_iter(cards).join(&Line::default()))?;
    }
    Ok(())
}

pub(crate) async fn decide(client: &Client, decide: Decide, decision: Resolution) -> Result<()> {
    let Decide { id, agent, reason, format } = decide;
    let not_waiting =
        || Error::new(404, format!("{id} is not waiting: it is decided, withdrawn or unknown"));
    let owner = match agent {
        Some(agent) => agent,
        None => owner(client, &id).await?.ok_or_else(not_waiting)?,
    };
    let resolve = ResolveApproval { approval_id: id.clone(), decision, reason };
    if !client.call(AGENT.resolve_approval.key(&owner), &resolve).await? {
        return Err(not_waiting());
    }
    match decision {
        _ if format.json => {
            terminal::print_json(&json!({ "approvalId": id, "decision": decision })).map(drop)
        }
        Resolution::Approved => terminal::say("Approved."),
        Resolution::Rejected => terminal::say("Rejected."),
    }
}

/// Each with its owner.
async fn waiting(client: &Client, agent: Option<&str>) -> Result<Vec<Waiting>> {
    let Some(agent) = agent else { return client.call(INBOX, &()).await };
    let owned = |it: Waiting| Waiting { agent_id: it.agent_id.or(Some(agent.into())), ..it };
    Ok(client.call(APPROVALS.key(agent), &()).await?.into_iter().map(owned).collect())
}

async fn owner(client: &Client, id: &str) -> Result<Option<String>> {
    let found = waiting(client, None).await?.into_iter().find(|it| it.approval.id == id);
    Ok(found.and_then(|it| it.agent_id))
}
