//! Putting a reply together from its chunks.
//!
//! Servers disagree on nearly every detail here. The rule throughout: a chunk that cannot be
//! understood fails the attempt, since skipping it could change a tool's arguments.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::request::Echo;
use crate::model::{
    Draft, Finish, ModelError, ProviderData, Reply, ToolCall, Usage,
    transport::{MAX_PARTS, check_values, too_many_parts},
};

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Tokens>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    /// In place of `delta`, from a server that does not stream.
    #[serde(borrow)]
    message: Option<Delta<'a>>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_text: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    #[serde(borrow)]
    tool_calls: Option<Vec<Fragment<'a>>>,
}

#[derive(Deserialize)]
struct Fragment<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    /// A piece of JSON text in a string, or the whole object itself.
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<InputTokens>,
}

#[derive(Default, Deserialize)]
struct InputTokens {
    cache_write_tokens: Option<u64>,
    cached_tokens: Option<u64>,
}

pub(super) struct Assembler<'a> {
    draft: &'a Draft,
    reply: Reply,
    /// The server's `index` for each of the reply's calls.
    indexes: Vec<Option<i64>>,
    echo: Echo,
    bytes: usize,
    finish: Option<Finish>,
    done: bool,
}

impl<'a> Assembler<'a> {
    pub fn new(draft: &'a Draft) -> Self {
        Self {
            draft,
            reply: Reply::default(),
            indexes: Vec::new(),
            echo: Echo::default(),
            bytes: 0,
            finish: None,
            done: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.done
    }

    pub fn is_whole(&self) -> bool {
        self.finish.is_some()
    }

    /// Takes the data of one event, and returns by how many bytes the reply grew.
    pub fn add(&mut self, data: &str) -> Result<usize, ModelError> {
        let data = data.trim();
        self.done |= data == "[DONE]";
        if self.done || data.is_empty() {
            return Ok(0);
        }
        check_values(data)?;
        let chunk: Chunk<'_> = serde_json::from_str(data).map_err(unreadable)?;
        let mut choice = chunk.choices.into_iter().flatten().next();
        if let Some(error) = chunk.error.or_else(|| choice.as_mut()?.error.take()) {
            return Err(ModelError::from_provider(None, &error.to_string()));
        }
        if let Some(tokens) = chunk.usage {
            self.count(tokens);
        }
        let Some(choice) = choice else { return Ok(0) };

        let before = self.bytes;
        self.finish = match choice.finish_reason.as_deref() {
            None | Some("") => self.finish,
            Some("length" | "max_tokens" | "model_length") => Some(Finish::Length),
            Some("content_filter") => Some(Finish::Filtered),
            Some(reason @ ("error" | "abort" | "insufficient_system_resource")) => {
                return Err(ModelError::transient(format!(
                    "the server gave up on the reply ({reason})"
                )));
            }
            Some(_) => Some(Finish::Complete),
        };
        if let Some(delta) = choice.delta.or(choice.message) {
            self.add_delta(delta)?;
        }
        Ok(self.bytes - before)
    }

    fn count(&mut self, tokens: Tokens) {
        let input = tokens.prompt_tokens.unwrap_or(0);
        // xAI leaves reasoning out of `completion_tokens`, but not out of the total.
        let output = tokens
            .completion_tokens
            .unwrap_or(0)
            .max(tokens.total_tokens.unwrap_or(0).saturating_sub(input));
        let cache = tokens.prompt_tokens_details.unwrap_or_default();
        let [cache_read, cache_write] =
            [cache.cached_tokens, cache.cache_write_tokens].map(Option::unwrap_or_default);
        if input > 0 || output > 0 {
            self.reply.usage = Usage { input, output, cache_read, cache_write, ..Usage::default() };
        }
    }

    fn add_delta(&mut self, delta: Delta<'_>) -> Result<(), ModelError> {
        for text in [delta.content, delta.refusal].into_iter().flatten() {
            self.draft.write(&text);
            self.bytes += text.len();
            self.reply.text.push_str(&text);
        }
        self.echo.reasoning_content |= delta.reasoning_content.is_some();
        // A server that uses two of these names puts the same text in both.
        let reasoning = [delta.reasoning_content, delta.reasoning, delta.reasoning_text];
        if let Some(text) = reasoning.into_iter().flatten().find(|text| !text.is_empty()) {
            self.bytes += text.len();
            self.draft.think(&text);
            self.reply.reasoning.push_str(&text);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.add_detail(detail);
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|fragment| self.add_fragment(fragment))
    }

    /// Signed reasoning comes in pieces, with the signature last, and must go back in one.
    fn add_detail(&mut self, detail: Value) {
        let continues = |last: &&mut Value| {
            detail["type"] == "reasoning.text"
                && ["type", "index"].iter().all(|field| last[field] == detail[field])
        };
        if let Some(Value::Object(last)) = self.echo.reasoning_details.last_mut().filter(continues)
            && let Value::Object(fields) = &detail
        {
            for (name, value) in
                fields.iter().filter(|(_, value)| !value.is_null() && **value != "")
            {
                match (last.get_mut(name), value) {
                    (Some(Value::String(text)), Value::String(more)) if name == "text" => {
                        self.bytes += more.len();
                        text.push_str(more);
                    }
                    (Some(same), _) if same == value => {}
                    _ => {
                        self.bytes += name.len() + value.to_string().len();
                        last.insert(name.clone(), value.clone());
                    }
                }
            }
        } else {
            self.bytes += detail.to_string().len();
            self.echo.reasoning_details.push(detail);
        }
    }

    fn add_fragment(&mut self, fragment: Fragment<'_>) -> Result<(), ModelError> {
        let Function { name, arguments } = fragment.function.unwrap_or_default();
        let (id, name) = (fragment.id.unwrap_or_default(), name.unwrap_or_default());
        let arguments: String = match arguments.map(RawValue::get) {
            Some(object) if object.starts_with('{') => object.to_owned(),
            Some(string) => serde_json::from_str(string).map_err(unreadable)?,
            None => String::new(),
        };
        self.bytes += id.len() + name.len() + arguments.len();

        let position =
            self.call_continued_by(fragment.index, &id, &name, &arguments).unwrap_or_else(|| {
                self.bytes += size_of::<ToolCall>();
                self.indexes.push(fragment.index);
                self.reply.calls.push(ToolCall::default());
                self.indexes.len() - 1
            });
        // Each fragment is matched against all the calls so far.
        if position == MAX_PARTS {
            return Err(too_many_parts());
        }
        let call = &mut self.reply.calls[position];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                *field = value;
            }
        }
        // Some servers send a finished call once more in their last chunk.
        if !is_same(&arguments, &call.arguments) {
            call.arguments.push_str(&arguments);
            self.draft.call(position, &call.name, &arguments);
        }
        if let Some(extra) = fragment.extra_content {
            self.bytes += extra.to_string().len();
            self.echo.extra_content.insert(position, extra);
        }
        Ok(())
    }

    /// Which call a fragment belongs to, if it does not begin one. Indexes and ids may each be
    /// missing, repeated on every fragment, or shared by different calls.
    fn call_continued_by(
        &self,
        index: Option<i64>,
        id: &str,
        name: &str,
        arguments: &str,
    ) -> Option<usize> {
        let calls = &self.reply.calls;
        let mut candidates =
            (0..calls.len()).rev().filter(|&call| index.is_none() || self.indexes[call] == index);
        let latest = candidates.clone().next()?;
        let position =
            candidates.find(|&call| !id.is_empty() && calls[call].id == id).unwrap_or(latest);
        let call = &calls[position];
        if name.is_empty() || call.name.is_empty() {
            return Some(position);
        }
        let other_call =
            name != call.name || (!id.is_empty() && !call.id.is_empty() && id != call.id);
        // The same name and id again is a repeated header, unless new arguments follow whole ones.
        let starts_again = arguments.trim_start().starts_with('{')
            && is_whole(&call.arguments)
            && !is_same(arguments, &call.arguments);
        (!other_call && !starts_again).then_some(position)
    }

    pub fn finish(mut self, model: &str) -> Result<Reply, ModelError> {
        let finish = self.finish.or(self.done.then_some(Finish::Complete));
        self.reply.finish = finish
            .ok_or_else(|| ModelError::transient("the reply ended before it was complete"))?;
        self.reply.split_off_tagged_reasoning();
        if self.echo != Echo::default() {
            let data = serde_json::to_string(&self.echo).map_err(unreadable)?;
            self.reply.provider_data = Some(ProviderData { model: model.to_owned(), data });
        }
        Ok(self.reply)
    }
}

fn is_whole(arguments: &str) -> bool {
    arguments.trim_end().ends_with('}') && serde_json::from_str::<&RawValue>(arguments).is_ok()
}

/// Whether both are one whole object, however it is spaced or ordered.
fn is_same(new: &str, earlier: &str) -> bool {
    let parse = |arguments| serde_json::from_str::<Value>(arguments).ok();
    // Or each `{}` in a long text would have all of that read again.
    let could_be = earlier.len() <= 64 * new.len() && new.trim_start().starts_with('{');
    could_be && is_whole(new) && parse(new) == parse(earlier)
}

fn unreadable(error: serde_json::Error) -> ModelError {
    ModelError::transient(format!(
        "the server sent something that is not a Chat Completions chunk: {error}"
    ))
}
