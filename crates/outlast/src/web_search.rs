//! Searching the web, with [Tavily](https://tavily.com).
//!
//! ```
//! use outlast::{Agent, web_search::WebSearch};
//!
//! let agent = Agent::builder("ollama:qwen3").tools([WebSearch::from_env()?.tool()]).build()?;
//! # Ok::<(), outlast::Error>(())
//! ```
//!
//! A search that did not work is a failure. It is never shown as one that found nothing.

use std::{sync::Arc, time::Duration};

use outlast_engine::{Error, Result, Retry, http, variable};
use reqwest::{Response, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{Tool, ToolError};

const TAVILY: &str = "https://api.tavily.com";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1_000_000;
const MAX_TITLE_CHARS: usize = 300;
const MAX_SNIPPET_CHARS: usize = 1_500;
const DEFAULT_RESULTS: u8 = 5;

/// A client of Tavily. With no key it uses the free access, which has a low limit. Cloning is cheap.
#[derive(Clone)]
#[must_use]
pub struct WebSearch {
    url: Url,
    key: Option<String>,
    /// Made at the first search, since reading the system's certificates would slow every start.
    client: Arc<OnceCell<reqwest::Client>>,
}

/// What a search found. It is also the output of the [tool](WebSearch::tool).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Found {
    /// What was searched for.
    pub query: String,
    /// The best first.
    pub results: Vec<Page>,
}

/// One result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page {
    /// At most 300 characters.
    pub title: String,
    /// Its address.
    pub url: String,
    /// At most 1,500 characters of what it says.
    #[serde(alias = "content")]
    pub snippet: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Arguments {
    /// What to look for. It is sent to an outside service, so leave out anything private.
    #[schemars(length(min = 1, max = 1_000))]
    query: String,
    /// How many pages to return.
    #[schemars(range(min = 1, max = 10))]
    max_results: Option<u8>,
}

#[derive(Deserialize)]
struct Reply {
    results: Vec<Page>,
}

impl WebSearch {
    /// Tavily, or what `TAVILY_BASE_URL` names, with the key in `TAVILY_API_KEY` if there is one.
    pub fn from_env() -> Result<Self> {
        let search = Self::at(variable("TAVILY_BASE_URL").as_deref().unwrap_or(TAVILY));
        let search = search.map_err(|error| error.context("TAVILY_BASE_URL"))?;
        Ok(Self { key: variable("TAVILY_API_KEY"), ..search })
    }

    /// Tavily's API at this base URL, with no key.
    pub fn at(base_url: &str) -> Result<Self> {
        let url = http::route(&http::base_url(base_url)?, ["search"]);
        Ok(Self { url, key: None, client: Arc::default() })
    }

    /// Sets the key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// `webSearch`. It tries twice if the server or the connection fails.
    pub fn tool(self) -> Tool {
        let description = "Searches the web. Returns each page's title, address and an excerpt. \
            Cite the addresses that you rely on.";
        let search = move |_, Arguments { query, max_results }| {
            let web = self.clone();
            async move { web.search(&query, max_results.unwrap_or(DEFAULT_RESULTS)).await }
        };
        Tool::new("webSearch", description, search)
            .safe_to_repeat_with(Retry::attempts(2))
            .label("Searching the web")
    }

    /// One attempt at one search, for a step or a tool of your own.
    pub async fn search(&self, query: &str, max_results: u8) -> Result<Found, ToolError> {
        if query.trim().is_empty() {
            return Err(ToolError::invalid_input("The query is empty."));
        }
        let client = self.client.get_or_try_init(async || http::client(&self.url)).await?;
        let request = client.post(self.url.clone()).timeout(TIMEOUT);
        let request = match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request.header("X-Tavily-Access-Mode", "keyless"),
        };
        let body = json!({ "query": query, "max_results": max_results, "search_depth": "basic" });
        let response = request.json(&body).send().await.map_err(no_answer)?;

        // The body of a refusal is not repeated, since it may hold the key.
        let answered = format!("Tavily answered with status {}", response.status().as_u16());
        let Reply { mut results } = match response.status().as_u16() {
            200..300 => read(response).await?,
            429 | 432 | 433 => {
                let why = format!("{answered}: the limit on searches has been reached.");
                return Err(ToolError::new("quota_exceeded", why));
            }
            500.. => return Err(Error::internal(answered).into()),
            _ => return Err(ToolError::new("search_refused", answered)),
        };
        results.truncate(max_results.into());
        for Page { title, snippet, .. } in &mut results {
            *title = title.chars().take(MAX_TITLE_CHARS).collect();
            *snippet = snippet.chars().take(MAX_SNIPPET_CHARS).collect();
        }
        Ok(Found { query: query.to_owned(), results })
    }
}

async fn read(response: Response) -> Result<Reply, ToolError> {
    let unusable =
        |why| ToolError::new("invalid_reply", format!("Tavily's reply is unusable: {why}"));
    let body = http::body(response, MAX_REPLY_BYTES).await.map_err(no_answer)?;
    let body = body.ok_or_else(|| unusable(format!("it is over {MAX_REPLY_BYTES} bytes")))?;
    serde_json::from_slice(&body).map_err(|error| unusable(error.to_string()))
}

fn no_answer(error: reqwest::Error) -> Error {
    Error::from(error.without_url()).context("no answer from Tavily")
}
