//! Looking for a recent entry of an agent's history, from inside a step, so that only it is recorded.

use std::time::Duration;

use outlast::{
    Client, Error, Result, Retry,
    session::{Entry, ReadHistory},
};

use crate::AGENT;

const FIRST_DEPTH: u64 = 25;
const GREATEST_DEPTH: u64 = 1_600;

/// A controller knows of a turn's end, or of a decision, a moment before the history does. So this
/// looks again, and further back each time, until it is out of `patience`.
pub(super) async fn find<T>(
    client: &Client,
    agent: &str,
    patience: Duration,
    pick: impl Fn(Entry) -> Option<T>,
) -> Option<T> {
    let retry = Retry::attempts(u32::MAX).first_delay(Duration::from_millis(10));
    let mut next_depth = FIRST_DEPTH;
    let looking = retry.give_up_after(patience).run(|| {
        let depth = next_depth;
        next_depth = GREATEST_DEPTH.min(depth * 2);
        look(client, agent, depth, &pick)
    });
    looking.await.ok()
}

async fn look<T>(
    client: &Client,
    agent: &str,
    depth: u64,
    pick: &impl Fn(Entry) -> Option<T>,
) -> Result<T> {
    let last = client.call(AGENT.last_sequence.key(agent), &()).await?;
    if last == 0 {
        return Err(Error::new(404, "the agent has been erased"));
    }
    let mut read = ReadHistory { from_sequence: last.saturating_sub(depth) + 1, limit: 100 };
    loop {
        let page = client.call(AGENT.history.key(agent), &read).await?;
        if page.entries.is_empty() {
            return Err(Error::new(503, "it is not there yet"));
        }
        read.from_sequence = page.next_sequence;
        if let Some(found) = page.entries.into_iter().find_map(|it| pick(it.entry)) {
            return Ok(found);
        }
    }
}
