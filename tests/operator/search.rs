//! Search by meaning.

use std::sync::Arc;

use outlast::{
    Agent, Error, Result, Tool,
    search::{Document, Embedder, Meaning, find},
    testing::{self, Script},
};
use parking_lot::Mutex;

use super::*;

/// Keeps its batches. It fails on the text `fail`, and never answers `hang`.
#[derive(Clone, Default)]
struct Topics(Arc<Mutex<Vec<Vec<String>>>>);

#[outlast::async_trait]
impl Embedder for Topics {
    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        self.0.lock().push(texts.to_vec());
        match &*texts[0] {
            "fail" => Err(Error::internal("down")),
            "hang" => std::future::pending().await,
            _ => Ok(texts.iter().map(|text| vector(text)).collect()),
        }
    }
}

async fn search(query: &str, texts: &[impl AsRef<str>], meaning: &Meaning) -> Vec<usize> {
    let documents =
        Vec::from_iter(texts.iter().map(|it| Document::default().with(1.0, it.as_ref())));
    find(query, &Vec::from_iter(&documents), Some(meaning), 5).await
}

#[tokio::test]
async fn both_kinds_of_match_count_and_both_together_count_most() {
    let texts = ["A red hat", "My vehicle", "", "A red vehicle", "Tea"];
    assert_eq!(search("red car", &texts, &Meaning::new(Topics::default())).await, [3, 1, 0]);
}

#[tokio::test]
async fn each_text_is_embedded_once_in_batches_within_the_limits() {
    let model = Topics::default();
    let meaning = Meaning::new(model.clone());
    let texts = Vec::from_iter((0..250).map(|number| format!("{number} {}", "é".repeat(600))));
    tokio::join!(search("car", &texts, &meaning), search("bill", &texts, &meaning));
    search("car", &texts, &meaning).await;
    let batches = model.0.lock();
    assert_eq!(batches.concat().len(), 252);
    assert!(batches.iter().all(|it| it.len() <= 100 && it.iter().all(|text| text.len() <= 1000)));
}

#[tokio::test]
async fn the_cache_forgets_what_was_used_longest_ago() {
    let model = Topics::default();
    let meaning = Meaning::new(model.clone());
    for numbers in [0..1, 1..10_001, 10_001..20_001, 0..1] {
        search("car", &Vec::from_iter(numbers.map(|it| it.to_string())), &meaning).await;
    }
    let sent = model.0.lock().concat();
    assert_eq!(["0", "car"].map(|text| sent.iter().filter(|it| *it == text).count()), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn keywords_decide_while_the_model_fails_or_hangs() {
    let (texts, meaning) = (["To fail", "To hang", "My vehicle"], Meaning::new(Topics::default()));
    assert_eq!(search("fail", &texts, &meaning).await, [0]);
    assert_eq!(search("car", &texts, &meaning).await, [2]);
    assert_eq!(search("hang", &texts, &meaning).await, [1]);
}

async fn tool_search(meaning: Option<Meaning>) -> String {
    let tool = |name: &str, provider: &str| {
        Tool::new(name, "Does it.", async |_, ()| Ok(())).provider(provider).deferred()
    };
    let tools = [
        tool("mcp__books__listInvoices", "books"),
        tool("mcp__books__listPayees", "books"),
        tool("sendEmail", ""),
    ];
    let model = Script::new().calls("searchTools", json!({ "query": "bill" })).says("Done.");
    let agent = Agent::builder(model.clone()).tools(tools);
    let agent = meaning.into_iter().fold(agent, |agent, it| agent.search_by_meaning(it));
    let mut world = testing::World::new(agent).await;
    world.ask("Go").await;
    world.answer().await;
    model.last_request().results()[0].to_owned()
}

#[tokio::test]
async fn a_tool_is_found_by_meaning_or_else_the_model_hears_what_there_is() {
    let found = tool_search(Some(Meaning::new(Topics::default()))).await;
    assert_contains(
        found,
        r#""matches":[{"name":"mcp__books__listInvoices","description":"Does it."}]"#,
    );
    let nothing = tool_search(None).await;
    assert_contains(&nothing, "books (2 tools): list, invoices, payees");
    assert_contains(&nothing, "your own (1 tool): email, send");
}

async fn remembering(variables: &[(&str, &str)]) -> World {
    let world = serving(variables).await;
    let changes = ["My vehicle", "Tea"]
        .map(|it| json!({ "operation": "create", "description": it, "content": "Green" }));
    world.ask("Remember").await;
    world.model.next().await.call(&[("a", "manageMemory", json!({ "changes": changes }))]);
    world.model.next().await.say("Done.");
    world
}

#[tokio::test]
async fn memories_are_found_through_the_embeddings_route_only_if_a_model_is_set() {
    let query = json!({ "query": "car" });
    let plain = in_time(remembering(&[])).await;
    assert_eq!(plain.agent("searchMemories", query.clone()).await, json!([]));
    assert_eq!(plain.model.count(), 2);

    for (model, path) in [("openai:e", "/v1/embeddings"), ("google:e", "/v1beta/openai/embeddings")]
    {
        let world = in_time(remembering(&[("EMBEDDING_MODEL", model)])).await;
        let (found, ()) = tokio::join!(world.agent("searchMemories", query.clone()), async {
            let request = in_time(world.model.next()).await;
            assert_eq!((&*request.path, &request.body["model"]), (path, &json!("e")));
            assert_eq!(request.headers["authorization"], "Bearer key-marker");
            embed(request);
        });
        assert_eq!(found, json!([{ "id": "mem0", "description": "My vehicle" }]));
    }
}
