//! How near texts are in meaning, by their vectors from an embedding model.

#![expect(clippy::disallowed_methods, reason = "a search runs inside a step")]

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    channel::oneshot::{Receiver, Sender, channel},
    future::Shared,
    stream,
};
use hashlink::LruCache;
use outlast_engine::{Error, Result};
use parking_lot::Mutex;
use tokio::time::timeout;

/// Google takes 100 texts at once. OpenAI takes 2,048, of 8,192 tokens each and 300,000 in all.
const BATCH: usize = 100;
/// So that a text also fits a small model's 512 tokens.
pub(super) const MAX_TEXT_BYTES: usize = 1_000;
const BATCHES_AT_ONCE: usize = 4;
/// One search never pushes its own vectors out of the cache.
pub(super) const MAX_COMPARED: usize = 10_000;
const MAX_CACHED: usize = 2 * MAX_COMPARED;
/// A search gives up first. Its requests go on, so that the next one finds their vectors.
const SEARCH_PATIENCE: Duration = Duration::from_secs(10);
const REQUEST_PATIENCE: Duration = Duration::from_mins(1);

/// An embedding model. [`ProviderModel::embedder`](crate::model::ProviderModel::embedder) makes one.
#[async_trait]
pub trait Embedder: Send + Sync + 'static {
    /// A vector for each text, in order. There are at most 100, and each has 1 to 1,000 bytes.
    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>>;
}

/// An embedding model, and the vectors of the 20,000 texts that were last used. Clones share them.
#[derive(Clone)]
pub struct Meaning {
    embedder: Arc<dyn Embedder>,
    /// A text is here from when it is asked for, so searches that overlap share one request.
    cache: Arc<Mutex<LruCache<String, Promised>>>,
}

/// Of length 1.
type Vector = Arc<[f32]>;
type Promised = Shared<Receiver<Vector>>;
type Wanted = Vec<(String, Sender<Vector>)>;

impl Meaning {
    /// It makes no request until something is searched for.
    pub fn new(embedder: impl Embedder) -> Self {
        let cache = Arc::new(Mutex::new(LruCache::new(MAX_CACHED)));
        Self { embedder: Arc::new(embedder), cache }
    }

    /// The cosine between `query` and each text, unless the model fails or is slow.
    pub(super) async fn cosines(&self, query: &str, texts: &[&str]) -> Option<Vec<f32>> {
        let mut wanted = Wanted::new();
        let all = [query].into_iter().chain(texts.iter().copied());
        let promised = Vec::from_iter(all.map(|text| self.promise(text, &mut wanted)));
        tokio::spawn(self.clone().fetch(wanted));

        let vectors = stream::iter(promised).then(|it| it).try_collect::<Vec<Vector>>();
        let vectors = timeout(SEARCH_PATIENCE, vectors.boxed()).await;
        let slow = |_: &_| tracing::warn!("searching by keywords: the embedding model is slow");
        let vectors = vectors.inspect_err(slow).ok()?.ok()?;
        let (query, vectors) = vectors.split_first()?;
        vectors.iter().map(|it| (it.len() == query.len()).then(|| dot(query, it))).collect()
    }

    fn promise(&self, text: &str, wanted: &mut Wanted) -> Promised {
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let has_failed = |it: &Promised| matches!(it.clone().now_or_never(), Some(Err(_)));
        let mut cache = self.cache.lock();
        if let Some(promised) = cache.get(text).filter(|it| !has_failed(it)) {
            return promised.clone();
        }
        let (sender, receiver) = channel();
        let promised = receiver.shared();
        cache.insert(text.to_owned(), promised.clone());
        wanted.push((text.to_owned(), sender));
        promised
    }

    /// Stops at the first failure, which drops every promise that it has yet to keep.
    async fn fetch(self, wanted: Wanted) {
        let batches = stream::iter(wanted).chunks(BATCH).map(Ok);
        let fetched = batches.try_for_each_concurrent(BATCHES_AT_ONCE, |it| self.fetch_batch(it));
        if let Err(error) = fetched.await {
            tracing::warn!("searching by keywords: the embedding model failed: {error}");
        }
    }

    async fn fetch_batch(&self, batch: Wanted) -> Result<()> {
        let (texts, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let vectors = self.embed(&texts).await?;
        senders.into_iter().zip(vectors).for_each(|(sender, vector)| drop(sender.send(vector)));
        Ok(())
    }

    /// Makes one small request, to see whether the model works.
    pub async fn check(&self) -> Result<()> {
        self.embed(&["Hello".into()]).await.map(drop)
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vector>> {
        let vectors = timeout(REQUEST_PATIENCE, self.embedder.embed(texts)).await??;
        let vectors = Option::<Vec<_>>::from_iter(vectors.iter().map(|it| unit(it)));
        let vectors = vectors.filter(|vectors| vectors.len() == texts.len());
        vectors.ok_or_else(|| Error::internal("the reply lacks a usable vector for some text"))
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn unit(vector: &[f32]) -> Option<Vector> {
    let length = dot(vector, vector).sqrt();
    length.is_normal().then(|| vector.iter().map(|it| it / length).collect())
}
