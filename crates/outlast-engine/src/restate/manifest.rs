//! What the endpoint tells Restate about its handlers.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    app::{Service, Services},
    handler::{Kind, ServiceKind, Spec},
};

pub(super) const CONTENT_TYPE: &str = "application/vnd.restate.endpointmanifest.v4+json";

/// An attempt that has been silent this long is suspended. One with a running step is never silent.
const INACTIVITY: Duration = Duration::from_secs(30);
/// Without a streaming connection nothing can be said during a step, so this caps its length.
const ABORT: Duration = Duration::from_hours(12);

pub(super) fn manifest(services: &Services, streaming: bool) -> Value {
    json!({
        "protocolMode": if streaming { "BIDI_STREAM" } else { "REQUEST_RESPONSE" },
        // Before version 7, a journal mismatch is retried for ever while it holds its object.
        "minProtocolVersion": 7,
        "maxProtocolVersion": 7,
        "services": Vec::from_iter(services.0.iter().map(|(name, definition)| service(name, definition))),
    })
}

fn service(name: &str, service: &Service) -> Value {
    let mut manifest = json!({
        "name": name,
        "ty": match service.kind {
            ServiceKind::Service => "SERVICE",
            ServiceKind::Object => "VIRTUAL_OBJECT",
            ServiceKind::Workflow => "WORKFLOW",
        },
        "handlers": Vec::from_iter(service.handlers.values().map(|bound| handler(&bound.spec))),
        "inactivityTimeout": millis(INACTIVITY),
        "abortTimeout": millis(ABORT),
        // An attempt fails only when its process is gone, and that must not pause anything.
        "retryPolicyMaxAttempts": i32::MAX,
        "retryPolicyInitialInterval": 50,
        "retryPolicyMaxInterval": 2000,
    });
    if service.kind != ServiceKind::Service {
        // Otherwise each attempt is sent the whole of its object's state.
        manifest["enableLazyState"] = true.into();
    }
    manifest
}

fn handler(spec: &Spec) -> Value {
    let mut manifest = json!({
        "name": spec.name,
        "input": { "required": false, "contentType": "application/json" },
        "output": { "contentType": "application/json", "setContentTypeIfEmpty": false },
        "ingressPrivate": spec.private,
        "journalRetention": if spec.keeps_journal { millis(spec.keep) } else { 0 },
        "metadata": BTreeMap::from_iter(spec.metadata.iter().copied()),
    });
    let (kind, retention) = match spec.kind {
        Kind::Service => (None, "idempotencyRetention"),
        Kind::Exclusive => (Some("EXCLUSIVE"), "idempotencyRetention"),
        Kind::Shared | Kind::WorkflowShared => (Some("SHARED"), "idempotencyRetention"),
        Kind::Workflow => (Some("WORKFLOW"), "workflowCompletionRetention"),
    };
    manifest[retention] = millis(spec.keep).into();
    if let Some(kind) = kind {
        manifest["ty"] = kind.into();
    }
    if let Some(description) = spec.description {
        manifest["documentation"] = description.into();
    }
    if let Some([input, output]) = spec.schemas.map(|schemas| schemas()) {
        manifest["input"]["jsonSchema"] = input.into();
        manifest["output"]["jsonSchema"] = output.into();
    }
    manifest
}

fn millis(time: Duration) -> i64 {
    crate::journal::after(0, time)
}
