//! Tool search: a deferred tool costs the model nothing until it has been found.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use heck::ToSnakeCase;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Document, Meaning, find};
use crate::{AgentBuilder, CallContext, Tool, ToolError, agent::Tools, counted, run::Event};

const MAX_MATCHES: usize = 5;
const MAX_DESCRIPTION_CHARS: usize = 400;
const MAX_PROVIDERS_NAMED: usize = 20;
const MAX_WORDS_EACH: usize = 8;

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
    /// Has `searchTools` go by meaning as well as by keywords.
    pub fn search_by_meaning(mut self, meaning: Meaning) -> Self {
        self.definition.meaning = Some(meaning);
        self
    }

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

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Found {
    Matches(Vec<Match>),
    /// What there is instead.
    Nothing(String),
}

pub(crate) fn search_tool() -> Tool {
    let description = "You have more tools than are listed. This finds up to five of them, which you can \
        call from your next step on. Search before you say that something cannot be done.";
    let mut tool = Tool::wait("searchTools", description, search);
    tool.traits.background = false;
    tool.label("Looking for tools")
}

async fn search(cx: CallContext, Search { query }: Search) -> Result<Value, ToolError> {
    let (tools, meaning) = (cx.role.tools.clone(), cx.role.agent.0.meaning.clone());
    let found =
        cx.step("search", async move { Ok(look(&tools, &query, meaning.as_ref()).await) }).await?;
    let (matches, message) = match found {
        Found::Matches(matches) => (matches, "You can call these now.".into()),
        Found::Nothing(all) => (Vec::new(), format!("No tool matches. Try other words.{all}")),
    };
    cx.seat.tell(Event::Found(matches.iter().map(|it| it.name.clone()).collect()));
    Ok(json!({ "matches": matches, "message": message }))
}

async fn look(tools: &Tools, query: &str, meaning: Option<&Meaning>) -> Found {
    let tools = Vec::from_iter(tools.values().map(|it| &**it).filter(|tool| tool.is_deferred));
    let documents = Vec::from_iter(tools.iter().map(|tool| tool.document()));
    let ranked = find(query, &documents, meaning, usize::MAX).await;
    let usable = ranked.into_iter().map(|position| tools[position]).filter(|tool| {
        tool.check().inspect_err(|error| tracing::warn!("left out a tool: {error}")).is_ok()
    });
    let matches = usable.take(MAX_MATCHES).map(|tool| Match {
        name: tool.name().to_owned(),
        description: tool.description().chars().take(MAX_DESCRIPTION_CHARS).collect(),
    });
    let matches = Vec::from_iter(matches);
    if matches.is_empty() { Found::Nothing(overview(&tools)) } else { Found::Matches(matches) }
}

/// A line for each provider, with the words that its tools' names use most.
fn overview(tools: &[&Tool]) -> String {
    let mut providers = BTreeMap::<&str, Vec<&str>>::new();
    for tool in tools {
        // An MCP tool's name starts with its server's.
        let name = tool.name().splitn(3, "__").last().unwrap_or_default();
        providers.entry(&tool.provider).or_default().push(name);
    }
    let lines = providers.iter().take(MAX_PROVIDERS_NAMED).map(|(provider, names)| {
        let provider = if provider.is_empty() { "your own" } else { provider };
        let count = counted(names.len() as u64, "tool");
        format!("\n- {provider:.64} ({count}): {}", commonest_words(names))
    });
    let rest = providers.len().checked_sub(MAX_PROVIDERS_NAMED).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| format!("\n- and {rest} more"));
    format!(" By provider, tools' names have words like:{}", String::from_iter(lines.chain(rest)))
}

fn commonest_words(names: &[&str]) -> String {
    let (all, mut counts) = (names.join(" ").to_snake_case(), BTreeMap::<&str, usize>::new());
    for word in all.split('_').filter(|word| word.starts_with(char::is_alphabetic)) {
        *counts.entry(word).or_default() += 1;
    }
    let mut words = Vec::from_iter(counts.keys().copied());
    words.sort_by_key(|word| Reverse(counts[word]));
    words.truncate(MAX_WORDS_EACH);
    words.join(", ")
}
