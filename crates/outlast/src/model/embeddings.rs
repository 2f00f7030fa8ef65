//! The `/embeddings` route that OpenAI defined, and that Google, OpenRouter and local servers copy.

use async_trait::async_trait;
use outlast_engine::{Error, Result, http};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::{
    ModelError, ProviderModel,
    chat::Dialect,
    providers::{Connection, Wire},
    transport,
};
use crate::search::Embedder;

struct Embeddings {
    connection: Connection,
    url: Url,
    http: reqwest::Client,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    /// Google leaves out a zero.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl ProviderModel {
    /// Takes it as an embedding model, such as `openai:text-embedding-3-small`.
    pub fn embedder(self) -> Result<impl Embedder> {
        let (connection, wire) = self.locate()?;
        let route: &[&str] = match wire {
            Wire::Gemini => &["v1beta", "openai", "embeddings"],
            Wire::Messages | Wire::Converse | Wire::Chat(Dialect::DeepSeek) => {
                return Err(Error::bad_request(
                    "that provider has no /embeddings route; \
                    use openai, google, openrouter, ollama or openai-compatible",
                ));
            }
            Wire::Responses | Wire::Chat(_) => &["embeddings"],
        };
        let base = connection.url()?;
        let (url, http) = (http::route(base, route.iter().copied()), http::client(base)?);
        Ok(Embeddings { connection, url, http })
    }
}

impl Embeddings {
    async fn attempt(&self, texts: &[String]) -> Result<Reply, ModelError> {
        let Connection { model, key, .. } = &self.connection;
        let post =
            self.http.post(self.url.clone()).json(&json!({ "model": model, "input": texts }));
        let post = key.iter().fold(post, |post, key| post.bearer_auth(key)).build();
        let post = post.map_err(|error| ModelError::permanent(error.without_url().to_string()))?;
        let text = transport::send(&self.http, post).await?.1.text(usize::MAX).await?;
        serde_json::from_str(&text)
            .map_err(|error| ModelError::permanent(format!("the reply has no vectors: {error}")))
    }
}

#[async_trait]
impl Embedder for Embeddings {
    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let Reply { mut data } = self.attempt(texts).await.map_err(|error| {
            Error::internal(error.without(self.connection.key.as_slice()).to_string())
        })?;
        data.sort_by_key(|item| item.index);
        Ok(data.into_iter().map(|item| item.embedding).collect())
    }
}
