//! `outlast approvals`, `approve` and `reject`

use outlast::{
    Client, Error, Result,
    session::{Resolution, ResolveApproval},
};
use outlast_service::{
    agent::approvals::{APPROVALS, Waiting},
    inbox::{self, DECIDE, Decided, INBOX, Item, Standing},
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
        let cards = waiting.iter().map(|it| show::approval(&it.approval, Some(&it.owner())));
        terminal::print(&Vec::from_iter(cards).join(&Line::default()))?;
    }
    Ok(())
}

pub(crate) async fn decide(client: &Client, decide: Decide, decision: Resolution) -> Result<()> {
    let Decide { id, agent, reason, format } = decide;
    let resolve = ResolveApproval { approval_id: id.clone(), decision, reason };
    let decide = inbox::Decide { resolve, agent_id: agent, by: None };
    if let Decided { accepted: false, standing } = client.call(DECIDE, &decide).await? {
        let why = match standing {
            Some(Standing::Approved) => "it was approved",
            Some(Standing::Rejected) => "it was rejected",
            Some(Standing::Expired) => "it has expired",
            None => "it is decided, withdrawn or unknown",
        };
        return Err(Error::new(404, format!("{id} is not waiting: {why}")));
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
async fn waiting(client: &Client, agent: Option<&str>) -> Result<Vec<Item>> {
    let Some(agent) = agent else { return client.call(INBOX, &()).await };
    let owned = |it: Waiting| Item::of_agent(it.agent_id.unwrap_or(agent.into()), it.approval);
    Ok(client.call(APPROVALS.key(agent), &()).await?.into_iter().map(owned).collect())
}
