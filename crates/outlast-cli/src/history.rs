//! `outlast history`

use outlast::{
    Client, Result,
    session::{Numbered, ReadHistory},
};
use outlast_service::AGENT;

use crate::{
    show::{self, DIM, Transcript},
    terminal,
};

/// Gives `take` each entry from number `from` on, a page at a time, until it returns false.
pub(crate) async fn read(
    client: &Client,
    agent: &str,
    from: u64,
    mut take: impl FnMut(&Numbered) -> Result<bool>,
) -> Result<()> {
    let mut read = ReadHistory { from_sequence: from, limit: 100 };
    loop {
        let page = client.call(AGENT.history.key(agent), &read).await?;
        if page.entries.is_empty() {
            return Ok(());
        }
        for numbered in &page.entries {
            if !take(numbered)? {
                return Ok(());
            }
        }
        read.from_sequence = page.next_sequence;
    }
}

pub(crate) async fn print(client: &Client, agent: &str, from: u64, as_json: bool) -> Result<()> {
    let mut transcript = Transcript::default();
    let print = |numbered: &Numbered| match as_json {
        true => terminal::print_json(numbered),
        false => terminal::print(&transcript.lines(&numbered.entry)),
    };
    read(client, agent, from, print).await?;
    let running = transcript.running().iter().map(|call| show::call(DIM, "…", call));
    terminal::print(&Vec::from_iter(running)).map(drop)
}
