//! Listing invocations through the SQL route of Restate's admin API.

use std::collections::BTreeMap;

use reqwest::{Method, header::ACCEPT};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Api, InvocationInfo, Status};
use crate::{InvocationId, Result, payload};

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

async fn query<T: DeserializeOwned>(admin: &Api, sql: &str) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Table<T> {
        rows: Vec<T>,
    }
    let request = admin.request(Method::POST, ["query"])?.header(ACCEPT, "application/json");
    let table = admin.fetch(request.json(&json!({ "query": sql }))).await?;
    Ok(payload::decode::<Table<T>>(&table)?.rows)
}
