//! JSON Schemas: made from Rust types, and used to check what a model writes.

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use jsonschema::Validator;
use parking_lot::Mutex;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::tool::{clip, parse};

const MAX_COMPLAINT_CHARS: usize = 500;

/// A schema, and the type that a value must also parse as.
#[derive(Clone)]
pub(crate) struct Schema {
    pub json: Arc<Value>,
    written: Arc<OnceLock<Arc<RawValue>>>,
    parses: fn(&str) -> Result<(), String>,
    validator: Arc<OnceLock<Result<Validator, String>>>,
}

impl Schema {
    /// Agents and tools may be made for each turn, so each type's schema is worked out only once.
    pub fn of<T: JsonSchema + DeserializeOwned + 'static>() -> Self {
        static KNOWN: Mutex<BTreeMap<TypeId, Schema>> = Mutex::new(BTreeMap::new());
        KNOWN.lock().entry(TypeId::of::<T>()).or_insert_with(Self::generate::<T>).clone()
    }

    fn generate<T: JsonSchema + DeserializeOwned>() -> Self {
        // Many servers cannot follow references, or refuse an object that lists no properties.
        let settings = SchemaSettings::default().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        schema.remove("title");
        if schema.get("type").is_some_and(|it| it == "object") {
            schema.ensure_object().entry("properties").or_insert(json!({}));
        }
        let parses = |json: &str| parse::<T>(json).map(drop).map_err(|it| it.message().to_owned());
        Self { parses, ..Self::new(schema.to_value()) }
    }

    pub fn new(json: Value) -> Self {
        let (written, validator) = Default::default();
        Self { json: Arc::new(json), written, parses: |_| Ok(()), validator }
    }

    /// As it goes into each request.
    pub fn written(&self) -> Arc<RawValue> {
        self.written.get_or_init(|| to_raw_value(&self.json).expect("it is JSON").into()).clone()
    }

    /// Another schema for the same type.
    pub fn with_json(&self, json: Value) -> Self {
        Self { parses: self.parses, ..Self::new(json) }
    }

    /// Providers take nothing else at the top.
    pub fn is_object(&self) -> bool {
        self.json["type"] == "object"
    }

    pub fn validator(&self) -> Result<&Validator, String> {
        let compile = || jsonschema::validator_for(&self.json).map_err(|error| error.to_string());
        self.validator.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    /// Says what is wrong with `json`, in words for a model.
    pub fn check(&self, json: &str) -> Result<(), String> {
        let checked = (self.parses)(json).and_then(|()| {
            let value = serde_json::from_str(json).map_err(|error| error.to_string())?;
            self.validator()?.validate(&value).map_err(|error| {
                // The reason follows the value, and a long one would crowd it out.
                let is_long = json.len() > MAX_COMPLAINT_CHARS / 2;
                let why = if is_long { error.masked().to_string() } else { error.to_string() };
                match error.instance_path().as_str() {
                    "" => why,
                    path => format!("{path}: {why}"),
                }
            })
        });
        checked.map_err(|why| clip(why, MAX_COMPLAINT_CHARS))
    }
}

/// An object with these fields, all required, each schema's own references still pointing into it.
pub(crate) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
    for (name, schema) in fields {
        properties.insert(name.into(), moved_to(&format!("/properties/{name}"), schema));
        required.push(name);
    }
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// `schema`, ready to be put at `pointer` inside another.
pub(crate) fn moved_to(pointer: &str, mut schema: Value) -> Value {
    fn rebase(value: &mut Value, pointer: &str) {
        if let Some(Value::String(target)) = value.get_mut("$ref")
            && (target == "#" || target.starts_with("#/"))
        {
            target.insert_str(1, pointer);
        }
        match value {
            Value::Object(fields) => fields.values_mut().for_each(|it| rebase(it, pointer)),
            Value::Array(items) => items.iter_mut().for_each(|it| rebase(it, pointer)),
            _ => {}
        }
    }
    if let Some(keywords) = schema.as_object_mut() {
        keywords.retain(|keyword, _| keyword != "$schema" && keyword != "$id");
    }
    rebase(&mut schema, pointer);
    schema
}

/// The JSON of the field `name` of an object, exactly as it was written.
pub(crate) fn field<'a>(object: &'a str, name: &str) -> Result<&'a str, String> {
    let fields: std::collections::BTreeMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(object).map_err(|error| error.to_string())?;
    fields.get(name).map(|json| json.get()).ok_or_else(|| format!("missing field `{name}`"))
}

/// Whether `json` means the same once it has been a [`Value`], as what a person is shown has.
pub(crate) fn can_be_shown(json: &str) -> Result<(), String> {
    use serde_json::{from_str, value::RawValue};
    let parts: Vec<&RawValue> = match json.trim_start().bytes().next() {
        Some(b'{') => from_str::<std::collections::BTreeMap<String, _>>(json)
            .unwrap_or_default()
            .into_values()
            .collect(),
        Some(b'[') => from_str(json).unwrap_or_default(),
        Some(b'-' | b'0'..=b'9') => {
            let digits = |number: &str| {
                number
                    .split(['e', 'E'])
                    .next()
                    .unwrap_or("")
                    .replace(['-', '.'], "")
                    .trim_matches('0')
                    .to_owned()
            };
            let shown = from_str::<Value>(json).unwrap_or_default();
            let is_whole = !json.contains(['.', 'e', 'E']);
            return match digits(json) == digits(&shown.to_string()) && !(is_whole && shown.is_f64())
            {
                true => Ok(()),
                false => {
                    Err(format!("{json:.60} has too many digits to be shown exactly for approval."))
                }
            };
        }
        _ => Vec::new(),
    };
    parts.into_iter().try_for_each(|part| can_be_shown(part.get()))
}
