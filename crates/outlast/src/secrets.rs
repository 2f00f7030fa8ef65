//! Taking secrets out of what another program says, before it is recorded.

use std::{cmp::Reverse, sync::Arc};

use serde_json::Value;

const REDACTED: &str = "[redacted]";

/// Values that a server or a program has been given, and may say back.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn new(secrets: Vec<String>) -> Self {
        // Text often holds JSON, in which a secret is escaped.
        let escaped = |secret: &String| {
            let json = Value::from(&**secret).to_string();
            json[1..json.len() - 1].to_owned()
        };
        let mut forms = Vec::from_iter(secrets.iter().flat_map(|it| [escaped(it), it.clone()]));
        // One may hold another.
        forms.sort_by_key(|form| (Reverse(form.len()), form.clone()));
        forms.dedup();
        Self(forms.into())
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
    }

    #[cfg(feature = "mcp")]
    pub fn redact_json(&self, json: Value) -> Value {
        match json {
            _ if self.0.is_empty() => json,
            Value::String(text) => self.redact(&text).into(),
            Value::Number(number) if self.0.contains(&number.to_string()) => REDACTED.into(),
            Value::Array(items) => items.into_iter().map(|it| self.redact_json(it)).collect(),
            Value::Object(fields) => {
                let redact = |(name, it): (String, _)| (self.redact(&name), self.redact_json(it));
                fields.into_iter().map(redact).collect()
            }
            other => other,
        }
    }
}
