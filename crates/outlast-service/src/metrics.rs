//! Prometheus metrics, counted from the spans of turns, model calls and tools.
//!
//! They are this process's own, and start from zero with it. A replay counts nothing again.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError, atomic::AtomicU64},
};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use outlast::{
    Result,
    trace::{Span, Tracer},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use serde_json::Value;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// From a quick tool to a turn that waits a day for a person.
const SECONDS: [f64; 12] = [0.01, 0.05, 0.25, 1., 2.5, 5., 10., 30., 60., 300., 3600., 86_400.];
const TOKENS: [(&str, &str); 4] = [
    ("input", "gen_ai.usage.input_tokens"),
    ("output", "gen_ai.usage.output_tokens"),
    ("cache_read", "gen_ai.usage.cache_read.input_tokens"),
    ("cache_write", "gen_ai.usage.cache_creation.input_tokens"),
];

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    turns: Timed,
    model_calls: Timed,
    tool_calls: Timed,
    tokens: Family<Labels, Counter>,
    dollars: Family<Labels, Counter<f64, AtomicU64>>,
    models: Names<64>,
    tools: Names<256>,
    codes: Names<32>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("outlast");
        let (tokens, dollars) = (Family::default(), Family::default());
        registry.register("model_tokens", "Tokens that models read and wrote", tokens.clone());
        registry.register("model_cost_dollars", "What those with a price cost", dollars.clone());
        Self {
            turns: Timed::new(&mut registry, "turn", "Turns that have ended"),
            model_calls: Timed::new(&mut registry, "model_call", "Attempts at a model call"),
            tool_calls: Timed::new(&mut registry, "tool_call", "Tool calls that have ended"),
            registry,
            tokens,
            dollars,
            models: Names::default(),
            tools: Names::default(),
            codes: Names::default(),
        }
    }

    pub fn router(self: Arc<Self>) -> Router {
        let scrape = async move || -> Result<_> {
            let mut text = String::new();
            encode(&mut text, &self.registry)?;
            Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
        };
        Router::new().route("/metrics", get(scrape))
    }

    fn outcome(&self, span: &Span) -> (&'static str, String) {
        ("outcome", self.codes.admit(attribute(span, "error.type").as_str().unwrap_or("ok")))
    }

    fn model_call(&self, span: &Span) {
        let name = ["gen_ai.provider.name", "gen_ai.request.model"].map(|key| text(span, key));
        let model = ("model", self.models.admit(&name.join(":")));
        self.model_calls.count(span, model.clone(), Some(self.outcome(span)));
        for (kind, key) in TOKENS {
            if let Some(tokens) = attribute(span, key).as_u64() {
                self.tokens
                    .get_or_create(&vec![model.clone(), ("kind", kind.into())])
                    .inc_by(tokens);
            }
        }
        if let Some(dollars) = attribute(span, "agent.usage.cost").as_f64() {
            self.dollars.get_or_create(&vec![model]).inc_by(dollars);
        }
    }
}

impl Tracer for Metrics {
    fn export(&self, span: &Span) {
        match text(span, "gen_ai.operation.name") {
            "invoke_agent" => {
                self.turns.count(span, ("status", text(span, "agent.status").into()), None);
            }
            "chat" => self.model_call(span),
            "execute_tool" => {
                let tool = ("tool", self.tools.admit(text(span, "gen_ai.tool.name")));
                self.tool_calls.count(span, tool, Some(self.outcome(span)));
            }
            _ => {}
        }
    }
}

fn attribute<'a>(span: &'a Span, key: &str) -> &'a Value {
    span.attributes.iter().find(|(name, _)| *name == key).map_or(&Value::Null, |(_, value)| value)
}

fn text<'a>(span: &'a Span, key: &str) -> &'a str {
    attribute(span, key).as_str().unwrap_or("")
}

/// How many there were of something, and how long they took.
struct Timed {
    total: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

impl Timed {
    fn new(registry: &mut Registry, name: &str, help: &str) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        let timed =
            Self { total: Family::default(), seconds: Family::new_with_constructor(histogram) };
        registry.register(format!("{name}s"), help, timed.total.clone());
        registry.register(format!("{name}_duration_seconds"), help, timed.seconds.clone());
        timed
    }

    /// The outcome does not label the durations, where each label set is many series.
    fn count(
        &self,
        span: &Span,
        what: (&'static str, String),
        outcome: Option<(&'static str, String)>,
    ) {
        let mut labels = vec![what];
        let took = span.end.duration_since(span.start).unwrap_or_default();
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());
        labels.extend(outcome);
        self.total.get_or_create(&labels).inc();
    }
}

/// The first `MOST` values of a label. Clients and servers choose them, so later ones are `other`.
#[derive(Default)]
struct Names<const MOST: usize>(Mutex<BTreeSet<String>>);

impl<const MOST: usize> Names<MOST> {
    fn admit(&self, name: &str) -> String {
        let needs_escape = |it: char| it.is_control() || matches!(it, '"' | '\\');
        let name = format!("{name:.128}").replace(needs_escape, "_");
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.len() < MOST {
            seen.insert(name.clone());
        }
        if seen.contains(&name) { name } else { "other".into() }
    }
}
