//! What is still stored once every agent has been erased.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use super::gauges::all_under;
use crate::support::{http, restate::RestateServer};

/// All but turns' claims, if an invocation is due to clear them, and the timers that would have
/// forgotten a purged invocation. Both go by themselves, and hold nothing that the agent was told.
const IN_SQLITE: [&str; 7] = [
    "SELECT concat_ws(' ', 'state', service, key, name, cast(value AS TEXT)) FROM state
        WHERE name NOT LIKE 'claim/%'
        OR key NOT IN (SELECT key FROM invocations WHERE status = 'scheduled')",
    "SELECT concat_ws(' ', status, service, key, handler) FROM invocations
        WHERE service != 'OutlastSideStore'",
    "SELECT 'journal of ' || invocation FROM journal
        WHERE invocation NOT IN (SELECT number FROM invocations)",
    "SELECT concat_ws(' ', 'timer', handle, 'of', invocation) FROM timers
        WHERE invocation NOT IN (SELECT number FROM invocations) AND handle != -2",
    "SELECT 'queue of ' || key FROM queues",
    "SELECT 'waiter for ' || invocation FROM waiters",
    "SELECT 'promise of ' || key FROM promises UNION SELECT 'waiter at ' || key FROM promise_waiters",
];

const IN_RESTATE: [&str; 2] = [
    "SELECT service_name, service_key, key, value_utf8 FROM state
        LEFT JOIN sys_invocation_status ON target_service_key = service_key AND status = 'scheduled'
        WHERE key NOT LIKE 'claim/%' OR id IS NULL",
    "SELECT status, target FROM sys_invocation_status WHERE target_service_name != 'OutlastSideStore'",
];

pub async fn find(data: &Path, restate: Option<&RestateServer>) -> Vec<String> {
    let mut found = match restate {
        Some(restate) => in_restate(restate).await,
        None => in_sqlite(&data.join("outlast.db")),
    };
    let volumes = data.join("sandboxes");
    let sandboxes = all_under(&volumes).into_iter().filter(|it| it.parent() != Some(&volumes));
    found.extend(sandboxes.map(|path| path.display().to_string()));
    found
}

fn in_sqlite(file: &Path) -> Vec<String> {
    let database = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let rows = |query| -> rusqlite::Result<Vec<String>> {
        database.prepare(query)?.query_map([], |row| row.get(0))?.collect()
    };
    IN_SQLITE.into_iter().flat_map(|query| rows(query).unwrap()).collect()
}

async fn in_restate(restate: &RestateServer) -> Vec<String> {
    let mut found = Vec::new();
    for query in IN_RESTATE {
        let request =
            http().post(format!("{}/query", restate.admin)).header("accept", "application/json");
        let response = request.json(&json!({ "query": query })).send().await.unwrap();
        let answer: Value = response.json().await.unwrap();
        let rows = answer["rows"].as_array().unwrap_or_else(|| panic!("{answer}"));
        found.extend(rows.iter().map(Value::to_string));
    }
    found
}
