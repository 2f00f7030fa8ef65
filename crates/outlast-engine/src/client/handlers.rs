//! What handlers say of themselves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::side_store;

/// A handler, as another program can discover it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HandlerInfo {
    /// The name of its service, object or workflow.
    #[serde(default)]
    pub service: String,
    /// Its own name.
    pub name: String,
    /// Whether it is called with a key.
    #[serde(default)]
    pub keyed: bool,
    /// Whether the ingress takes calls to it.
    pub public: bool,
    /// From [`Handler::describe`](crate::Handler::describe).
    #[serde(rename = "documentation")]
    pub description: Option<String>,
    /// From [`Handler::metadata`](crate::Handler::metadata).
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
    /// From [`Handler::with_schemas`](crate::Handler::with_schemas).
    #[serde(rename = "input_json_schema")]
    pub input_schema: Option<Value>,
    /// From the same.
    #[serde(rename = "output_json_schema")]
    pub output_schema: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct Listing {
    services: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    name: String,
    ty: String,
    handlers: Vec<HandlerInfo>,
}

impl Listing {
    pub fn handlers(self) -> Vec<HandlerInfo> {
        let handlers = self.services.into_iter().flat_map(|Service { name, ty, handlers }| {
            handlers.into_iter().map(move |handler| HandlerInfo {
                service: name.clone(),
                keyed: ty != "Service",
                ..handler
            })
        });
        handlers.collect()
    }
}

/// Sorted, and without the engine's own.
pub(super) fn tidy(mut handlers: Vec<HandlerInfo>) -> Vec<HandlerInfo> {
    handlers.retain(|handler| handler.service != side_store::SERVICE);
    handlers.sort_by(|a, b| (&a.service, &a.name).cmp(&(&b.service, &b.name)));
    handlers
}
