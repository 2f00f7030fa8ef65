//! What replies cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Message, Reply, Request};

const BYTES_PER_TOKEN: usize = 4;

/// A guess that errs on the high side for JSON, whose punctuation takes many tokens.
pub(crate) fn estimate_tokens(text: &str) -> u64 {
    let is_json = text.starts_with(['{', '[']) && text.ends_with(['}', ']']);
    text.len().div_ceil(if is_json { 2 } else { BYTES_PER_TOKEN }) as u64
}

/// Tokens and money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Read by the model, cached ones included.
    pub input: u64,
    /// Written by it, reasoning included.
    pub output: u64,
    /// The part of `input` that came from the provider's cache.
    pub cache_read: u64,
    /// The part of `input` that went into it.
    pub cache_write: u64,
    /// The provider did not count some of these, so they were estimated from the text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// In US dollars. `None` if the price of any of it is unknown.
    pub cost: Option<f64>,
}

impl Usage {
    /// Gives a reply's usage its cost, and its tokens if the provider gave none.
    pub(crate) fn settle(reply: &mut Reply, request: Request<'_>, price: Option<Price>) {
        if (reply.usage.input, reply.usage.output) == (0, 0) {
            let tools = request
                .tools
                .iter()
                .map(|tool| tool.description.len() + tool.parameters.get().len());
            let input = request.instructions.len()
                + request.messages.iter().map(Message::text_len).chain(tools).sum::<usize>();
            let [input, output] =
                [input, reply.text_len()].map(|bytes| bytes.div_ceil(BYTES_PER_TOKEN) as u64);
            reply.usage = Self { input, output, estimated: true, ..Self::default() };
        }
        reply.usage.cost = price.map(|price| price.of(reply.usage)).or(reply.usage.cost);
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        if more == Self::default() {
            return;
        }
        let is_first = *self == Self::default();
        self.cost = if is_first { more.cost } else { self.cost.zip(more.cost).map(|(a, b)| a + b) };
        self.input = self.input.saturating_add(more.input);
        self.output = self.output.saturating_add(more.output);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
        self.estimated |= more.estimated;
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// Of input that is not cached.
    pub input: f64,
    /// Of output.
    pub output: f64,
    /// Of input read from the cache. Unset, it costs as other input does.
    pub cache_read: Option<f64>,
    /// Of input written to the cache. The same.
    pub cache_write: Option<f64>,
}

impl Price {
    /// A price with nothing special for the cache.
    pub fn per_million(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: None, cache_write: None }
    }

    pub(crate) fn is_valid(&self) -> bool {
        let rates = [Some(self.input), Some(self.output), self.cache_read, self.cache_write];
        rates.into_iter().flatten().all(|rate| rate.is_finite() && rate >= 0.0)
    }

    fn of(&self, usage: Usage) -> f64 {
        let uncached =
            usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let parts = [
            (uncached, self.input),
            (usage.output, self.output),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
        ];
        parts.into_iter().map(|(tokens, rate)| tokens as f64 * rate).sum::<f64>() / 1e6
    }
}
