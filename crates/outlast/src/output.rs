//! Answers that are values: typed output, and the `finish` tool.

use std::{future::ready, sync::Arc};

use futures::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    AgentBuilder, Output, Tool, ToolError,
    schema::{self, Schema},
    tool::Body,
};

/// What a turn's answer must be.
#[derive(Clone, Default)]
pub(crate) struct Expected {
    pub schema: Option<Schema>,
    pub finish: Finish,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Finish {
    #[default]
    NotOffered,
    Offered,
    Required,
}

impl AgentBuilder {
    /// Makes the answer a `T`, for [`Outcome::into_value`](crate::Outcome::into_value). The model is
    /// given its schema, and an answer that does not fit is sent back, at the cost of a step.
    pub fn output<T: JsonSchema + DeserializeOwned + 'static>(mut self) -> Self {
        self.definition.expected.schema = Some(Schema::of::<T>());
        self
    }

    /// Like [`output`](Self::output), with a JSON Schema that is known only at run time.
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.definition.expected.schema = Some(Schema::new(schema));
        self
    }

    /// Adds the tool `finish`, with which the model may end the turn with a value: one that fits
    /// the [`output`](Self::output) type, or else a string.
    pub fn allow_finish(mut self) -> Self {
        self.definition.expected.finish = Finish::Offered;
        self
    }

    /// Like [`allow_finish`](Self::allow_finish), but prose no longer ends the turn. The model is
    /// reminded to call `finish`, or another tool that [ends the turn](Tool::ends_turn).
    pub fn require_finish(mut self) -> Self {
        self.definition.expected.finish = Finish::Required;
        self
    }
}

impl Expected {
    /// The schema that the provider is to hold prose to.
    pub fn for_provider(&self) -> Option<Arc<Value>> {
        let schema = self.schema.as_ref().filter(|_| self.finish != Finish::Required)?;
        Some(if schema.is_object() { schema.json.clone() } else { Arc::new(wrapped(schema)) })
    }

    /// The answer that a reply's text stands for.
    pub fn read(&self, text: &str) -> Result<Output, String> {
        let Some(schema) = &self.schema else { return Ok(text.into()) };
        // A model whose server does not enforce the schema tends to write a code block.
        let fenced = text.trim().strip_prefix("```").and_then(|it| it.strip_suffix("```"));
        let json = fenced.map_or(text, |it| it.trim_start_matches("json")).trim();
        let json = if schema.is_object() { json } else { schema::field(json, "value")? };
        schema.check(json)?;
        Output::from_json(json.to_owned()).map_err(|error| error.to_string())
    }

    pub fn check(&self, answer: &Output) -> Result<(), String> {
        self.schema.as_ref().map_or(Ok(()), |schema| schema.check(&answer.to_json()))
    }

    pub fn finish_tool(&self) -> Option<Tool> {
        (self.finish != Finish::NotOffered).then(|| {
            let schema = wrapped(&self.schema.clone().unwrap_or_else(Schema::of::<String>));
            let description = "Ends the turn. `value` is your final answer. Call it alone, once all other work is done.";
            let finish = |_, arguments: &str| {
                let value = schema::field(arguments, "value").map_err(ToolError::invalid_input);
                ready(value.and_then(|json| Output::from_json(json.to_owned()))).boxed()
            };
            Tool::declare("finish", description, Schema::new(schema), Body::Plain(Arc::new(finish)))
                .safe_to_repeat()
                .ends_turn()
        })
    }
}

fn wrapped(schema: &Schema) -> Value {
    schema::object([("value", Value::clone(&schema.json))])
}
