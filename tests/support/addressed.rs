//! One of the service's many agents, by its id.

use reqwest::Url;
use serde_json::{Value, json};

use super::{
    eventually, http,
    world::{World, line},
};

/// It borrows nothing, so it lasts across a restart.
#[derive(Clone)]
pub struct Addressed {
    ingress: Url,
    pub id: String,
}

impl Addressed {
    pub fn new(world: &World, id: &str) -> Self {
        Self { ingress: world.ingress.parse().unwrap(), id: id.into() }
    }

    pub fn request(&self, object: &str, handler: &str, body: &Value) -> reqwest::RequestBuilder {
        let mut url = self.ingress.clone();
        url.path_segments_mut().unwrap().extend([object, &self.id, handler]);
        http().post(url).json(body)
    }

    async fn post_to(&self, object: &str, handler: &str, body: Value) -> (u16, Value) {
        let response = self.request(object, handler, &body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    pub async fn post(&self, handler: &str, body: Value) -> (u16, Value) {
        self.post_to("Agent", handler, body).await
    }

    /// Calls a handler, which must succeed.
    pub async fn call(&self, handler: &str, body: Value) -> Value {
        let (status, answer) = self.post(handler, body).await;
        assert_eq!(status, 200, "{handler}: {answer}");
        answer
    }

    /// Calls one that takes nothing, and gives a list.
    pub async fn list(&self, handler: &str) -> Vec<Value> {
        serde_json::from_value(self.call(handler, json!({})).await).unwrap()
    }

    pub async fn ask(&self, message: &str) -> Value {
        self.call("ask", json!({ "message": message })).await
    }

    pub async fn children(&self) -> Vec<Self> {
        let child =
            |it: &Value| Self { id: it["agentId"].as_str().unwrap().into(), ..self.clone() };
        self.list("children").await.iter().map(child).collect()
    }

    pub async fn history(&self) -> Vec<Value> {
        let mut entries = Vec::new();
        loop {
            let read = json!({ "fromSequence": entries.len() + 1, "limit": 100 });
            let (_, page) = self.post_to("AgentSession", "history", read).await;
            match &page["entries"].as_array().unwrap_or_else(|| panic!("{page}"))[..] {
                [] => return entries,
                page => entries.extend(page.iter().map(|numbered| numbered["entry"].clone())),
            }
        }
    }

    /// The history without its progress entries, a short line to each.
    pub async fn story(&self) -> Vec<String> {
        self.history().await.iter().filter(|entry| entry["type"] != "progress").map(line).collect()
    }

    /// Waits for an entry whose line starts with `start`.
    pub async fn sees(&self, start: &str) -> Value {
        let is_it = |entry: &Value| line(entry).starts_with(start);
        eventually(async || self.history().await.into_iter().find(is_it)).await
    }

    /// Waits for an approval, and gives the oldest.
    pub async fn approval(&self) -> Value {
        eventually(async || self.list("approvals").await.into_iter().next()).await
    }

    pub async fn decide(&self, approval: &Value, decision: &str) -> bool {
        let resolve = json!({ "approvalId": approval["approvalId"], "decision": decision });
        self.call("resolveApproval", resolve).await == true
    }
}
