//! The service's own tools. To add one, write its file and add its line here.

mod memory;
pub(crate) mod schedules;
pub(crate) mod sub_agents;
mod weather;

use outlast::{Result, Tool, web_search::WebSearch};

use crate::Settings;

pub(crate) fn built_in(settings: &Settings) -> Result<Vec<Tool>> {
    let mut tools = vec![Tool::sleep(), Tool::cancel_operation(), Tool::human_approval()];
    tools.push(weather::tool()?);
    tools.push(WebSearch::from_env()?.tool());
    tools.extend(memory::tools());
    tools.extend(schedules::tools());
    tools.extend(sub_agents::tools(&settings.site()));
    Ok(tools)
}
