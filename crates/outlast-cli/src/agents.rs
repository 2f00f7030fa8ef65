//! `outlast agents`

use outlast::{Client, Result};
use outlast_service::index::{Activity, LIST, ListAgents, Listed};

use crate::{
    show::{self, ACCENT, BOLD, DIM, Line, PLAIN, WARNING},
    terminal,
};

pub(crate) async fn list(client: &Client, as_json: bool) -> Result<()> {
    let (mut agents, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let page =
            client.call(LIST, &Some(ListAgents { after, limit: 1_000, status: None })).await?;
        agents.extend(page.agents);
        next = page.next;
    }
    if as_json {
        terminal::print_json(&agents)?;
    } else if agents.is_empty() {
        terminal::complain("There are no agents yet. Start one with `outlast chat`.");
    } else {
        let heading = ["ID", "STATUS", "NAME", "PARENT"].map(|name| Line::new(BOLD, name)).into();
        terminal::print(&show::table(
            [heading].into_iter().chain(agents.iter().map(row)).collect(),
        ))?;
    }
    Ok(())
}

fn row(Listed { agent_id, metadata, status }: &Listed) -> Vec<Line> {
    let status = match status {
        Activity::Idle => Line::new(PLAIN, "idle"),
        Activity::Working => Line::new(ACCENT, "working"),
        Activity::Waiting => Line::new(WARNING, "waiting"),
        Activity::Moved => Line::new(DIM, "moved"),
        Activity::Retired => Line::new(DIM, "retired"),
    };
    let parent = metadata.parent_agent_id.as_deref().unwrap_or("");
    let plain = |text| Line::new(PLAIN, text);
    vec![plain(agent_id), status, plain(&metadata.name), plain(parent)]
}
