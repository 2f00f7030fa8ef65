//! `outlast history`

use outlast::{Client, Result, session::ReadHistory};
use outlast_service::AGENT;

use crate::{
    show::{self, DIM, Transcript},
    terminal,
};

/// Prints a page at a time, however long the history is.
pub(crate) async fn print(client: &Client, agent: &str, from: u64, as_json: bool) -> Result<()> {
    let (mut transcript, mut read) =
        (Transcript::default(), ReadHistory { from_sequence: from, limit: 100 });
    loop {
        let page = client.call(AGENT.history.key(agent), &read).await?;
        if page.entries.is_empty() {
            let running = transcript.running().iter().map(|call| show::call(DIM, "…", call));
            return terminal::print(&Vec::from_iter(running)).map(drop);
        }
        for numbered in &page.entries {
            let is_read = match as_json {
                true => terminal::print_json(numbered)?,
                false => terminal::print(&transcript.lines(&numbered.entry))?,
            };
            if !is_read {
                return Ok(());
            }
        }
        read.from_sequence = page.next_sequence;
    }
}
