//! Repairing the schemas that servers write, since one that a provider refuses fails every request.
//!
//! A repair only ever allows more than the original did. The server still checks for itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use hashlink::LruCache;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{schema::Schema, tool::clip};

type Keywords = Map<String, Value>;

const HOLD_SCHEMAS_BY_NAME: [&str; 5] =
    ["$defs", "definitions", "dependentSchemas", "patternProperties", "properties"];
const HOLD_SCHEMAS: [&str; 11] = [
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "then",
];
/// References may form a circle, or fan out.
const MAX_MERGES: usize = 64;
const MAX_CHARS: usize = 64_000;
const MAX_REMEMBERED: usize = 20_000;

/// The digests of schemas that have passed. Compiling one is slow, and each turn lists them again.
static USABLE: LazyLock<Mutex<LruCache<[u8; 32], ()>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(MAX_REMEMBERED)));

/// Says why a schema cannot be used even when repaired.
pub(super) fn check(original: &Value) -> Result<(), String> {
    let text = original.to_string();
    if text.chars().count() > MAX_CHARS {
        return Err(format!("the schema is longer than {MAX_CHARS} characters"));
    }
    let digest: [u8; 32] = Sha256::digest(text).into();
    if USABLE.lock().get(&digest).is_none() {
        compile(original).map_err(|why| format!("the schema is unusable: {:?}", clip(why, 200)))?;
        USABLE.lock().insert(digest, ());
    }
    Ok(())
}

fn compile(original: &Value) -> Result<(), String> {
    let schema = Schema::new(repair(original));
    if !schema.is_object() {
        return Err("it does not describe an object".into());
    }
    schema.validator().map(drop)
}

pub(super) fn repair(original: &Value) -> Value {
    let mut root = match original {
        Value::Object(_) => flatten(original, original, &mut { MAX_MERGES }),
        Value::Null | Value::Bool(true) => Keywords::new(),
        _ => return original.clone(),
    };
    let allows_objects =
        |kind: &Value| kind.as_array().is_some_and(|it| it.contains(&json!("object")));
    if root.get("type").is_none_or(|kind| kind.is_null() || allows_objects(kind)) {
        root.insert("type".into(), "object".into());
    }
    root.retain(|keyword, _| !["const", "enum", "not"].contains(&&**keyword));
    let mut root = Value::Object(root);
    mend(&mut root);
    if root["properties"].is_null() {
        root["properties"] = json!({});
    }
    root
}

/// Providers take no `$ref`, `allOf`, `anyOf` or `oneOf` at the top, so their properties are merged.
fn flatten(schema: &Value, document: &Value, merges_left: &mut usize) -> Keywords {
    let mut merged = schema.as_object().cloned().unwrap_or_default();
    let Some(fewer) = merges_left.checked_sub(1) else { return Keywords::new() };
    *merges_left = fewer;

    let mut each = |keyword: &str| {
        let branches = schema[keyword].as_array().into_iter().flatten();
        Vec::from_iter(branches.map(|branch| flatten(branch, document, merges_left)))
    };
    let (mut all, choices) = (each("allOf"), [each("anyOf"), each("oneOf")]);
    merged.retain(|keyword, _| !["allOf", "anyOf", "oneOf"].contains(&&**keyword));
    let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
    if let Some(target) = pointer.and_then(|pointer| document.pointer(pointer)) {
        merged.shift_remove("$ref");
        all.push(flatten(target, document, merges_left));
    }

    let mut needed = required(&merged);
    needed.extend(all.iter().flat_map(required));
    for branches in &choices {
        let in_every_branch = |name: &Value| branches.iter().all(|it| required(it).contains(name));
        needed.extend(branches.iter().take(1).flat_map(required).filter(in_every_branch));
    }
    if let Value::Object(properties) = merged.entry("properties").or_insert(json!({})) {
        for (name, forms) in forms_of_properties(all.iter().chain(choices.iter().flatten())) {
            properties.entry(name).or_insert_with(|| match forms[..] {
                [only] => only.clone(),
                _ => json!({ "anyOf": forms }),
            });
        }
    }
    if !needed.is_empty() {
        merged.insert("required".into(), needed.into());
    }
    merged
}

/// The different schemas that the branches give each property.
fn forms_of_properties<'a>(
    branches: impl Iterator<Item = &'a Keywords>,
) -> BTreeMap<&'a str, Vec<&'a Value>> {
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    for (name, form) in branches.filter_map(|it| it.get("properties")?.as_object()).flatten() {
        let known = forms.entry(name.as_str()).or_default();
        if !known.contains(&form) {
            known.push(form);
        }
    }
    forms
}

fn required(schema: &Keywords) -> Vec<Value> {
    schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default()
}

fn mend(schema: &mut Value) {
    let keywords = match schema {
        Value::Array(schemas) => return schemas.iter_mut().for_each(mend),
        Value::Object(keywords) => keywords,
        _ => return,
    };
    keywords.retain(|keyword, value| match (&**keyword, value) {
        ("const" | "default", _) => true,
        (_, Value::Null) => false,
        ("required", Value::Array(names)) => {
            let mut seen = BTreeSet::new();
            names.retain(|name| name.as_str().is_some_and(|name| seen.insert(name.to_owned())));
            true
        }
        // An early draft had `required: true` on a property.
        ("required", _) => false,
        _ => true,
    });
    let is_array = match keywords.get("type") {
        Some(Value::Array(kinds)) => kinds.contains(&json!("array")),
        kind => kind.is_some_and(|kind| kind == "array"),
    };
    if is_array {
        keywords.entry("items").or_insert(json!({}));
    }
    for (keyword, value) in keywords {
        match value {
            Value::Object(named) if HOLD_SCHEMAS_BY_NAME.contains(&&**keyword) => {
                named.values_mut().for_each(mend);
            }
            _ if HOLD_SCHEMAS.contains(&&**keyword) => mend(value),
            _ => {}
        }
    }
}
