//! Tool search: a deferred tool costs the model nothing until it has been found.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Document, rank};
use crate::{AgentBuilder, CallContext, Tool, ToolError, agent::Tools, run::Event};

const MAX_MATCHES: usize = 5;
const MAX_DESCRIPTION_CHARS: usize = 400;

impl Tool {
    /// Keeps it out of the context until the model finds it with `searchTools`, which the agent then
    /// has. It stays until the turn ends, or 40 others have been found since. Other tools can always call it.
    pub fn deferred(mut self) -> Self {
        self.is_deferred = true;
        self
    }

    /// Where it comes from, such as a server's name. Search goes by that too.
    pub fn provider(mut self, name: impl Into<String>) -> Self {
        (self.provider, self.document) = (name.into(), Arc::default());
        self
    }

    fn document(&self) -> &Document {
        self.document.get_or_init(|| {
            let parameters = self.schema.json["properties"].as_object().into_iter().flatten();
            Document::named(self.name())
                .with(3.0, &self.provider)
                .with(1.0, self.description())
                .with(0.5, &Vec::from_iter(parameters.map(|(name, _)| name.as_str())).join(" "))
        })
    }
}

impl AgentBuilder {
    /// Shows the model every tool from the start, [deferred](Tool::deferred) or not.
    pub fn without_tool_search(mut self) -> Self {
        self.definition.shows_all_tools = true;
        self
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// A tool's name, or a few words for what it should do.
    #[schemars(length(min = 1, max = 2000))]
    query: String,
}

#[derive(Serialize, Deserialize)]
struct Match {
    name: String,
    description: String,
}

pub(crate) fn search_tool() -> Tool {
    let description = "You have more tools than are listed. This finds up to five of them, which you can \
        call from your next step on. Search before you say that something cannot be done.";
    let mut tool = Tool::wait("searchTools", description, search);
    tool.traits.background = false;
    tool.label("Looking for tools")
}

async fn search(cx: CallContext, Search { query }: Search) -> Result<Value, ToolError> {
    let tools = cx.role.tools.clone();
    let matches = cx.step("search", async move { Ok(find(&tools, &query)) }).await?;
    let message = match matches.is_empty() {
        true => "No tool matches. Try other words.",
        false => "You can call these now.",
    };
    cx.seat.tell(Event::Found(matches.iter().map(|it| it.name.clone()).collect()));
    Ok(json!({ "matches": matches, "message": message }))
}

fn find(tools: &Tools, query: &str) -> Vec<Match> {
    let tools = Vec::from_iter(tools.values().filter(|tool| tool.is_deferred));
    let ranked = rank(query, tools.iter().map(|tool| tool.document()), usize::MAX);
    let usable = ranked.into_iter().map(|position| tools[position]).filter(|tool| {
        tool.check().inspect_err(|error| tracing::warn!("left out a tool: {error}")).is_ok()
    });
    let matches = usable.take(MAX_MATCHES).map(|tool| Match {
        name: tool.name().to_owned(),
        description: tool.description().chars().take(MAX_DESCRIPTION_CHARS).collect(),
    });
    matches.collect()
}
