//! The service's own tools. To add one, write its file and add its line here.

mod weather;

use outlast::{Result, Tool, web_search::WebSearch};

pub(crate) fn built_in() -> Result<Vec<Tool>> {
    Ok(vec![
        Tool::sleep(),
        Tool::cancel_operation(),
        Tool::human_approval(),
        weather::tool()?,
        WebSearch::from_env()?.tool(),
    ])
}
