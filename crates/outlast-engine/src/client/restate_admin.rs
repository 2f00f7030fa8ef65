//! Listing and purging invocations, by way of the SQL route of Restate's admin API.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, header::ACCEPT};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Api, InvocationInfo, Purge, Status};
use crate::{Error, InvocationId, Result, Retry, payload};

const PURGE_AT_ONCE: usize = 16;
/// About a minute with no progress.
const PURGE_RETRY: Retry =
    Retry::attempts(70).first_delay(Duration::from_millis(5)).max_delay(Duration::from_secs(1));

pub(super) async fn invocations(admin: &Api, limit: u32) -> Result<Vec<InvocationInfo>> {
    let sql = format!(
        "SELECT id, target, status, last_failure AS reason FROM sys_invocation \
         WHERE status != 'completed' ORDER BY created_at LIMIT {limit}"
    );
    let mut invocations: Vec<InvocationInfo> = query(admin, &sql).await?;
    if invocations.iter().any(|invocation| invocation.status == Status::Parked) {
        let mut reasons = reasons_for_pauses(admin).await?;
        for parked in invocations.iter_mut().filter(|it| it.status == Status::Parked) {
            parked.reason = reasons.remove(&parked.id);
        }
    }
    Ok(invocations)
}

/// `last_failure` is forgotten at a pause. The journal's events still have it.
async fn reasons_for_pauses(admin: &Api) -> Result<BTreeMap<InvocationId, String>> {
    #[derive(Deserialize)]
    struct Pause {
        id: InvocationId,
        event_json: String,
    }
    let sql = "SELECT id, event_json FROM sys_journal_events WHERE event_type = 'Paused' \
               ORDER BY appended_at";
    let reason = |pause: Pause| {
        let event: Value = serde_json::from_str(&pause.event_json).ok()?;
        Some((pause.id, event["last_failure"]["error_message"].as_str()?.to_owned()))
    };
    Ok(query(admin, sql).await?.into_iter().filter_map(reason).collect())
}

/// Restate purges only what has finished, and a kill takes a moment.
pub(super) async fn purge(admin: &Api, Purge { object, key, spared }: &Purge) -> Result<()> {
    #[derive(Deserialize)]
    struct Row {
        id: InvocationId,
        status: String,
    }
    let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let others = spared.iter().map(|name| format!(" AND target_handler_name != {}", quoted(name)));
    let sql = format!(
        "SELECT id, status FROM sys_invocation_status \
         WHERE target_service_name = {} AND target_service_key = {}{}",
        quoted(object),
        quoted(key),
        String::from_iter(others)
    );
    let remove = |Row { id, status }| async move {
        let action = if status == "completed" { "purge" } else { "kill" };
        let request = admin.request(Method::PATCH, ["invocations", id.as_str(), action])?;
        match admin.fetch(request).await {
            // It has finished or expired meanwhile.
            Err(error) if matches!(error.code(), 404 | 409) => Ok(()),
            done => done.map(drop),
        }
    };
    let pass = || async {
        let rows: Vec<Row> = query(admin, &sql).await?;
        let is_clean = rows.is_empty();
        stream::iter(rows).map(Ok).try_for_each_concurrent(PURGE_AT_ONCE, remove).await?;
        is_clean.then_some(()).ok_or_else(|| Error::new(503, "invocations keep coming"))
    };
    PURGE_RETRY.run(pass).await
}

async fn query<T: DeserializeOwned>(admin: &Api, sql: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Table<T> {
        rows: Vec<T>,
    }
    let request = admin.request(Method::POST, ["query"])?.header(ACCEPT, "application/json");
    let table = admin.fetch(request.json(&json!({ "query": sql }))).await?;
    Ok(payload::decode::<Table<T>>(&table)?.rows)
}
