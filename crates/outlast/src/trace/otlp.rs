use opentelemetry::{
    Array, InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{
    Resource,
    trace::{BatchSpanProcessor, SpanData, SpanProcessor},
};
use outlast_engine::{Error, Result, variable};
use serde_json::Value;

use super::{Span, Tracer};

/// Sends spans to an OpenTelemetry collector over OTLP/HTTP, in batches, from a thread of its own.
pub struct Otlp(BatchSpanProcessor);

impl Otlp {
    /// Follows the standard `OTEL_*` variables. It is `None` unless they name an endpoint.
    pub fn from_env() -> Result<Option<Self>> {
        let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
        if endpoint.is_none()
            || variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
        {
            return Ok(None);
        }
        let exporter = SpanExporter::builder().with_http().build();
        let mut batches = BatchSpanProcessor::builder(
            exporter.map_err(|error| Error::from(error).context("cannot set up OTLP"))?,
        )
        .build();
        let name = variable("OTEL_SERVICE_NAME").unwrap_or("outlast".into());
        batches.set_resource(&Resource::builder().with_service_name(name).build());
        Ok(Some(Self(batches)))
    }

    /// Sends what is waiting. Call it before the process ends. It blocks, for five seconds at most.
    pub fn flush(&self) {
        if let Err(error) = self.0.force_flush() {
            tracing::warn!("cannot send the last spans: {error}");
        }
    }
}

impl Tracer for Otlp {
    fn export(&self, span: &Span) {
        self.0.on_end(SpanData {
            span_context: SpanContext::new(
                span.trace_id.into(),
                span.id.into(),
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            ),
            parent_span_id: span.parent.unwrap_or(0).into(),
            parent_span_is_remote: false,
            span_kind: if span.name.starts_with("chat") {
                SpanKind::Client
            } else {
                SpanKind::Internal
            },
            name: span.name.clone().into(),
            start_time: span.start,
            end_time: span.end,
            attributes: span
                .attributes
                .iter()
                .map(|(name, value)| KeyValue::new(*name, attribute(value)))
                .collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: span.error.clone().map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("outlast")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        });
    }
}

fn attribute(value: &Value) -> opentelemetry::Value {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match value {
        Value::Bool(yes) => (*yes).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into)
        }
        Value::Array(items) => opentelemetry::Value::Array(Array::String(
            items.iter().map(|item| text(item).into()).collect(),
        )),
        _ => text(value).into(),
    }
}
