//! What a caller gets of a result: its data once, and never base64.

use serde_json::{Map, Value, json};

use crate::ToolError;

/// Text alone is a string, and structured content alone is that value. Anything else is
/// `{structuredContent?, content}`.
pub(super) fn shape(mut result: Value) -> Result<Value, ToolError> {
    let is_error = result["isError"] == true;
    let mut structured = result["structuredContent"].take();
    let mut blocks = match result["content"].take() {
        Value::Array(blocks) => blocks,
        _ => Vec::new(),
    };
    let binary = Vec::from_iter(blocks.iter_mut().filter_map(take_binary));
    omit_binary(&mut structured, &binary);

    // Server libraries wrap what is not an object in one with a single field.
    let wrapped =
        structured.as_object().filter(|it| it.len() == 1).and_then(|it| it.values().next());
    let is_only_a_wrapper = wrapped.is_some_and(|inner| match (inner, &blocks[..]) {
        (Value::String(inner), [block]) => text(block) == Some(inner),
        (Value::Array(inner), [_, ..]) => *inner == blocks,
        _ => false,
    });
    if is_only_a_wrapper {
        structured = Value::Null;
    } else if !structured.is_null() {
        let items = wrapped.and_then(Value::as_array).into_iter().flatten();
        let copies = Vec::from_iter([&structured].into_iter().chain(wrapped).chain(items));
        blocks.retain(|block| !text(block).is_some_and(|text| repeats(text, &copies, &binary)));
    }

    let output = match (structured, blocks.iter().map(text).collect::<Option<Vec<_>>>()) {
        (Value::Null, Some(texts)) => texts.join("\n").into(),
        (Value::Null, None) => json!({ "content": blocks }),
        (structured, _) if blocks.is_empty() => structured,
        (structured, _) => json!({ "structuredContent": structured, "content": blocks }),
    };
    match output {
        _ if !is_error => Ok(output),
        Value::String(text) if text.is_empty() => {
            Err(failed("The tool failed, and gave no reason."))
        }
        Value::String(text) => Err(failed(&text)),
        json => Err(failed(&json.to_string())),
    }
}

fn failed(why: &str) -> ToolError {
    ToolError::new("tool_failed", why)
}

fn text(block: &Value) -> Option<&str> {
    block["text"].as_str().filter(|_| block["type"] == "text")
}

fn repeats(text: &str, copies: &[&Value], binary: &[String]) -> bool {
    let mut json = serde_json::from_str(text).ok();
    json.iter_mut().for_each(|json| omit_binary(json, binary));
    copies.iter().any(|copy| copy.as_str() == Some(text) || Some(*copy) == json.as_ref())
}

/// Leaves the size of an image, a sound or a file in its place.
fn take_binary(block: &mut Value) -> Option<String> {
    let field = match block.get("type")?.as_str()? {
        "image" | "audio" | "blob" => "data",
        "resource" => return take_field(block.get_mut("resource")?.as_object_mut()?, "blob"),
        _ => return None,
    };
    block.get("mimeType")?;
    take_field(block.as_object_mut()?, field)
}

fn take_field(fields: &mut Map<String, Value>, name: &str) -> Option<String> {
    fields.get(name)?.as_str()?;
    let Value::String(base64) = fields.shift_remove(name)? else { return None };
    fields.insert("omittedBase64Characters".into(), base64.len().into());
    Some(base64)
}

/// Structured content often holds the same blocks, or the same base64.
fn omit_binary(json: &mut Value, binary: &[String]) {
    take_binary(json);
    match json {
        Value::String(text) if !text.is_empty() && binary.contains(text) => {
            *json = json!({ "omittedBase64Characters": text.len() });
        }
        Value::Array(items) => items.iter_mut().for_each(|it| omit_binary(it, binary)),
        Value::Object(fields) => fields.values_mut().for_each(|it| omit_binary(it, binary)),
        _ => {}
    }
}
