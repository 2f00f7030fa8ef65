//! Tools: how one is defined, and what can come of a call.

mod builtin;
mod result;
mod step;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use outlast_engine::{Error, Retry};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use self::result::{Problem, ToolError};
pub(crate) use self::{
    builtin::{CancelArguments, Sleep},
    result::{ToolResult, clip},
    step::run_in_step,
};
use crate::model::ToolSpec;

/// Something that an agent can do.
///
/// ```
/// use outlast::{Tool, ToolContext, ToolError};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The number on the customer's receipt.
///     order: u64,
/// }
///
/// async fn lookup(_: ToolContext, Lookup { order }: Lookup) -> Result<String, ToolError> {
///     match order {
///         7 => Ok("Shipped on Monday.".into()),
///         _ => Err(ToolError::new("not_found", "There is no such order.")),
///     }
/// }
///
/// let tool = Tool::new("lookup", "Finds an order.", lookup).safe_to_repeat();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    pub(crate) spec: ToolSpec,
    pub(crate) traits: Traits,
    retry: Retry,
    /// Absent for the built-in kinds, which the loop runs itself.
    run: Option<Arc<Run>>,
}

type Run = dyn Fn(ToolContext, &str) -> BoxFuture<'static, Result<String, ToolError>> + Send + Sync;

/// What the loop must know of a tool. It is recorded when a turn starts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Traits {
    pub kind: Kind,
    pub background: bool,
    pub label: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    AtMostOnce,
    SafeToRepeat,
    Sleep,
    CancelOperation,
}

impl Tool {
    /// A tool that is an async function. The model is shown the schema of `A`, with its doc comments.
    ///
    /// It runs at most once for each call. If a crash or an interrupt cuts it off, it is not tried
    /// again: the model and the user are told that its outcome is unknown. A string that it returns
    /// goes to the model as it is, and anything else as JSON.
    pub fn new<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(ToolContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: Serialize,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let run = move |cx, arguments: &str| {
            let work = parse(arguments).map(|arguments| run(cx, arguments));
            async move { as_text(&work?.await?) }.boxed()
        };
        Self { run: Some(Arc::new(run)), ..Self::declare::<A>(name, description, Kind::AtMostOnce) }
    }

    fn declare<A: JsonSchema>(
        name: impl Into<String>,
        description: impl Into<String>,
        kind: Kind,
    ) -> Self {
        Self {
            spec: ToolSpec {
                name: name.into(),
                description: description.into(),
                parameters: schema::<A>(),
            },
            traits: Traits { kind, background: false, label: None },
            retry: Retry::attempts(1),
            run: None,
        }
    }

    /// Declares that running it twice does no harm: it only reads, or it passes on
    /// [`ToolContext::idempotency_key`]. It then gets three attempts, and runs again after a crash.
    pub fn safe_to_repeat(self) -> Self {
        self.safe_to_repeat_with(Retry::attempts(3))
    }

    /// Like [`safe_to_repeat`](Self::safe_to_repeat), with your own attempts and delays.
    pub fn safe_to_repeat_with(mut self, retry: Retry) -> Self {
        if self.traits.kind == Kind::AtMostOnce {
            self.traits.kind = Kind::SafeToRepeat;
        }
        self.retry = retry;
        self
    }

    /// The model is told at once that the call is pending, and may do other things until its
    /// result comes. The turn does not end before that.
    pub fn background(mut self) -> Self {
        self.traits.background = true;
        self
    }

    /// A few words for people to read while it runs, such as "Checking the weather".
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.traits.label = Some(label.into());
        self
    }

    /// What the model calls it by.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if !is_identifier(self.name(), 64) {
            Err("needs a name of 1 to 64 letters, digits, `_` or `-`")
        } else if self.spec.parameters["type"] != "object" {
            Err("must take a struct with named fields, even if it has none")
        } else {
            Ok(())
        }
    }
}

/// What a running tool knows of its call.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) key: String,
    pub(crate) idempotency_key: String,
}

impl ToolContext {
    /// The key of the object that the agent runs in. In a session, that is the agent's id.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The same in every attempt at this call, and different for every other call.
    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }
}

/// Whether every provider takes `text` as a tool's name or a call's id.
pub(crate) fn is_identifier(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub(crate) fn parse<A: DeserializeOwned>(arguments: &str) -> Result<A, ToolError> {
    let mut json = serde_json::Deserializer::from_str(arguments);
    serde_path_to_error::deserialize(&mut json)
        .map_err(|error| ToolError::new("invalid_input", Error::from(error).message()))
}

fn as_text(output: &impl Serialize) -> Result<String, ToolError> {
    let unwritable = |error: serde_json::Error| {
        ToolError::new(
            "invalid_output",
            format!("The tool did its work, but its output is not JSON: {error}"),
        )
    };
    let json = serde_json::to_string(output).map_err(unwritable)?;
    if json.starts_with('"') { serde_json::from_str(&json).map_err(unwritable) } else { Ok(json) }
}

fn schema<A: JsonSchema>() -> Value {
    // Many servers cannot follow references, or refuse an object that lists no properties.
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    schema.ensure_object().entry("properties").or_insert(json!({}));
    schema.to_value()
}
