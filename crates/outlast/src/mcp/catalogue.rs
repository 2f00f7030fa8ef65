//! Listing the servers' tools, within limits, in a step.

#![expect(clippy::disallowed_methods, reason = "servers are listed inside a step")]

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use futures::future::join_all;
use outlast_engine::{Context, MAX_PAYLOAD_BYTES, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Server,
    connection::Listing,
    failure::Failure,
    pool::{Caller, Deadline, Link, RETRY},
    schema,
};
use crate::tool::clip;

const MAX_TOOLS: usize = 128;
const MAX_DESCRIPTION_CHARS: usize = 4_000;
/// The servers share this equally, so that none can keep the others' tools from being recorded.
const MAX_BYTES: usize = MAX_PAYLOAD_BYTES / 2;
const PATIENCE_WHEN_SLOW: Duration = Duration::from_secs(1);
/// How long a listing goes on after its turn has stopped waiting, as for a package to download.
const OVERTIME: Duration = Duration::from_mins(1);

/// A tool, as its server describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolInfo {
    /// The server's own name for it.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments, before any repair.
    pub input_schema: Value,
    /// Whether the server says that it changes nothing (`readOnlyHint`).
    pub is_read_only: bool,
    /// Whether the server says that a second call changes nothing more (`idempotentHint`).
    pub is_idempotent: bool,
}

impl ToolInfo {
    pub(super) fn read(tool: &Value) -> Option<Self> {
        let description = tool["description"].as_str().or(tool["title"].as_str()).unwrap_or("");
        let mut input_schema = tool["inputSchema"].clone();
        // Requests must stay the same byte for byte, or providers' caches miss.
        input_schema.sort_all_objects();
        Some(Self {
            name: tool["name"].as_str().filter(|name| !name.is_empty())?.to_owned(),
            description: clip(description.to_owned(), MAX_DESCRIPTION_CHARS),
            input_schema,
            is_read_only: tool["annotations"]["readOnlyHint"] == true,
            is_idempotent: tool["annotations"]["idempotentHint"] == true,
        })
    }

    pub(super) fn is_repeatable(&self) -> bool {
        self.is_read_only || self.is_idempotent
    }
}

/// All that shapes a turn's use of one server, so that new settings cannot break a replay.
#[derive(Serialize, Deserialize)]
pub(super) struct Catalogue {
    pub fingerprint: String,
    pub timeout: Duration,
    pub is_deferred: bool,
    pub can_reauthorize: bool,
    pub tools: Vec<Entry>,
    pub left_out: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub info: ToolInfo,
    pub needs_approval: bool,
}

/// By server.
pub(super) type Catalogues = BTreeMap<String, Result<Catalogue, Failure>>;

/// Lists the servers side by side, and again those that a hook gets new credentials for.
pub(super) async fn record(
    ctx: &Context,
    links: &BTreeMap<String, Link>,
    caller: &Caller,
) -> Result<Catalogues> {
    let (mut catalogues, mut asking) = (Catalogues::new(), Vec::from_iter(links.values()));
    let max_bytes = MAX_BYTES / links.len().max(1);
    for attempt in 1.. {
        let lists = asking.drain(..).map(|link| list(link.clone(), caller.clone(), max_bytes));
        let lists = join_all(lists);
        let listed =
            ctx.step("mcp tools", async { Ok(Catalogues::from_iter(lists.await)) }).await?;
        for (id, catalogue) in listed {
            if let (Err(failure), Some(link)) = (&catalogue, links.get(&id))
                && link.reauthorize(ctx, failure, attempt).await?
            {
                asking.push(link);
            }
            catalogues.insert(id, catalogue);
        }
        if asking.is_empty() {
            break;
        }
    }
    Ok(catalogues)
}

async fn list(
    link: Link,
    caller: Caller,
    max_bytes: usize,
) -> (String, Result<Catalogue, Failure>) {
    let (server, is_slow) = (&link.server, &link.pool.is_slow);
    let patience = match is_slow.load(Relaxed) {
        true => PATIENCE_WHEN_SLOW.min(server.listing_timeout),
        false => server.listing_timeout,
    };
    let listed = match timeout(patience, tokio::spawn(keep_asking(link.clone(), caller))).await {
        Ok(Ok(listed)) => listed,
        _ => {
            is_slow.store(true, Relaxed);
            Err(Failure::too_slow(server.listing_timeout))
        }
    };
    let listed = listed.map_err(|failure| {
        tracing::warn!("the MCP server `{}` is unavailable: {failure}", server.id);
        link.mark_refusal(failure)
    });
    (server.id.clone(), listed.map(|tools| Catalogue::of(server, &tools, max_bytes)))
}

async fn keep_asking(link: Link, caller: Caller) -> Result<Listing, Failure> {
    let deadline = Deadline::after(link.server.listing_timeout.saturating_add(OVERTIME));
    let ask = || async {
        let connection = link.connect(&caller, deadline).await?;
        link.request(&connection, deadline, connection.list()).await
    };
    let listed = RETRY.give_up_after(link.server.listing_timeout).run(ask).await;
    link.pool.is_slow.store(deadline.left().is_zero(), Relaxed);
    listed
}

impl Catalogue {
    fn of(server: &Server, listing: &Listing, mut bytes_left: usize) -> Self {
        let (mut tools, mut left_out) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for info in listing.values().filter(|tool| server.offers(&tool.name)) {
            let bytes = serde_json::to_string(info).map_or(usize::MAX, |json| json.len());
            let flaw = if tools.len() == MAX_TOOLS {
                format!("a server may offer {MAX_TOOLS}; choose among them")
            } else if bytes > bytes_left {
                "there is no room left in the journal".into()
            } else if let Err(why) = schema::check(&info.input_schema) {
                why
            } else {
                bytes_left -= bytes;
                tools.push(Entry {
                    needs_approval: (server.needs_approval)(info),
                    info: info.clone(),
                });
                continue;
            };
            left_out.entry(flaw).or_default().push(&info.name);
        }
        for (flaw, names) in &left_out {
            let names = clip(format!("{names:?}"), 500);
            tracing::warn!("left out the tools {names} of the MCP server `{}`: {flaw}", server.id);
        }
        Self {
            fingerprint: server.fingerprint(),
            timeout: server.timeout,
            is_deferred: server.is_deferred,
            can_reauthorize: server.on_refusal.is_some(),
            tools,
            left_out: left_out.values().map(Vec::len).sum(),
        }
    }
}
