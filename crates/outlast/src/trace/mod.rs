//! Spans for turns, model calls and tools, named as OpenTelemetry's GenAI conventions name them.
//!
//! Each is made inside a step, so a replay makes none. Ids come from the turn's id, so the spans of
//! one turn form one trace however many processes it lives through.

mod file;
#[cfg(feature = "opentelemetry")]
mod otlp;
mod spans;

use std::{sync::Arc, time::SystemTime};

use serde_json::Value;

pub use self::file::TraceFile;
#[cfg(feature = "opentelemetry")]
pub use self::otlp::Otlp;
pub(crate) use self::spans::Trace;

/// Takes spans. It must not block for long, and its failures must not fail a turn.
pub trait Tracer: Send + Sync + 'static {
    /// Takes one span that has ended.
    fn export(&self, span: &Span);
}

impl<T: Tracer> Tracer for Arc<T> {
    fn export(&self, span: &Span) {
        T::export(self, span);
    }
}

/// One turn, one attempt at a model call, or one tool call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The same for all spans of one turn.
    pub trace_id: u128,
    /// Its own id.
    pub id: u64,
    /// The id of the turn's span, unless this is it.
    pub parent: Option<u64>,
    /// The operation and its subject, such as `execute_tool getWeather`.
    pub name: String,
    /// When it began.
    pub start: SystemTime,
    /// When it ended.
    pub end: SystemTime,
    /// Such as `gen_ai.usage.input_tokens`.
    pub attributes: Vec<(&'static str, Value)>,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Tracing {
    pub tracers: Vec<Arc<dyn Tracer>>,
    /// Whether prompts, replies, arguments and results go into spans.
    pub content: bool,
}
