//! Making a turn's tools from the recorded catalogues: their names, and the note to the model.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    time::Duration,
};

use outlast_engine::{Result, Retry};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    call::Call,
    catalogue::{self, Catalogue, Catalogues, Entry},
    failure::{Failure, Kind},
    pool::{Caller, Link},
    schema,
};
use crate::{CallContext, Tool, ToolContext, Toolset, TurnContext, counted};

const MAX_NAME: usize = 64;
/// Lets a call's own deadline come first, since it knows whether anything was sent.
const SLACK: Duration = Duration::from_mins(1);

pub(super) async fn for_turn(cx: &TurnContext, links: &BTreeMap<String, Link>) -> Result<Toolset> {
    let caller = Caller::turn(cx);
    let catalogues = catalogue::record(cx, links, &caller).await?;

    let mut offered = Vec::new();
    for (server, catalogue) in &catalogues {
        let Ok(catalogue) = catalogue else { continue };
        offered.extend(catalogue.tools.iter().map(|entry| (server, catalogue, entry)));
    }
    // A name that needs no cleaning keeps its meaning when a look-alike turns up.
    offered
        .sort_by_key(|(server, _, entry)| [server, &entry.info.name].map(|it| clean(it) != **it));
    let mut taken = BTreeSet::new();
    let tools = offered.into_iter().map(|(server, catalogue, entry)| {
        let call = Call {
            link: still_as_recorded(links.get(server), catalogue, entry),
            server: server.clone(),
            tool: entry.info.name.clone(),
            arguments: Value::Null,
            caller: caller.clone(),
            idempotency_key: String::new(),
            is_repeatable: Some(entry.info.is_repeatable()),
        };
        tool(name(server, &entry.info.name, &mut taken), catalogue, entry, call)
    });
    let toolset = Toolset::new(tools);

    let links = links.clone();
    let toolset = toolset.at_end(move |_| {
        links.values().for_each(|link| link.release(&caller));
        ready(Ok(()))
    });
    Ok(if catalogues.is_empty() { toolset } else { toolset.note(note(&catalogues)) })
}

/// What was listed, and perhaps approved, must not go to another server or past a new gate.
fn still_as_recorded(
    link: Option<&Link>,
    catalogue: &Catalogue,
    entry: &Entry,
) -> Result<Link, Failure> {
    let link = link.ok_or_else(Failure::not_configured)?;
    let is_newly_gated = !entry.needs_approval && (link.server.needs_approval)(&entry.info);
    if is_newly_gated || link.server.fingerprint() != catalogue.fingerprint {
        return Err(Failure::new(Kind::Rejected, "its settings have changed since the turn began"));
    }
    Ok(link.clone())
}

fn tool(name: String, catalogue: &Catalogue, entry: &Entry, call: Call) -> Tool {
    let (Entry { info, needs_approval }, server) = (entry, call.server.clone());
    let call =
        move |idempotency_key, arguments| Call { idempotency_key, arguments, ..call.clone() };
    let mut tool = if catalogue.can_reauthorize {
        // Only handler code can wait for new credentials.
        Tool::durable(name, &info.description, move |cx: CallContext, arguments| {
            let call = call(cx.idempotency_key(), arguments);
            async move { Ok(call.in_steps(&cx).await?) }
        })
    } else {
        let run =
            move |cx: ToolContext, arguments| call(cx.idempotency_key().into(), arguments).run();
        let tool = Tool::new(name, &info.description, run);
        let tool = tool.timeout(catalogue.timeout.saturating_add(SLACK));
        // The call does its own retries.
        if info.is_repeatable() { tool.safe_to_repeat_with(Retry::attempts(1)) } else { tool }
    };
    tool = tool.schema(schema::repair(&info.input_schema)).provider(server);
    if catalogue.is_deferred {
        tool = tool.deferred();
    }
    if *needs_approval { tool.needs_approval() } else { tool }
}

fn clean(text: &str) -> String {
    text.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
}

fn name(server: &str, tool: &str, taken: &mut BTreeSet<String>) -> String {
    let mut name = clean(&format!("mcp__{server}__{tool}"));
    if name.len() > MAX_NAME || taken.contains(&name) {
        let suffix = format!("__{}", crate::hex(&Sha256::digest(format!("{server}\0{tool}"))[..4]));
        name.truncate(MAX_NAME - suffix.len());
        name += &suffix;
    }
    taken.insert(name.clone());
    name
}

/// It holds none of the servers' own words.
fn note(catalogues: &Catalogues) -> String {
    let lines = catalogues.iter().map(|(server, catalogue)| match catalogue {
        Ok(Catalogue { tools, left_out, .. }) => {
            let count = counted(tools.len() as u64, "tool");
            match left_out {
                0 => format!("\n- {server}: {count}"),
                _ => format!("\n- {server}: {count}, and {left_out} that cannot be used"),
            }
        }
        Err(failure) => format!("\n- {server}: unavailable, because {}", failure.why),
    });
    format!("MCP servers, whose tools are named mcp__<server>__<tool>:{}", String::from_iter(lines))
}
