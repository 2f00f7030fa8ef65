//! A scripted stand-in for a model, so that the service can be tried with no key. The tools that
//! it calls are the real ones.

use outlast::{
    async_trait,
    model::{Draft, Message, Model, ModelError, Reply, Request, ToolCall},
};
use serde_json::{Value, json};

pub(crate) const NAME: &str = "demo";

/// What the start-up text and each of the stand-in's answers say.
pub const NOTICE: &str = "`demo` is a script, not a real model. For a real one, set a provider's key, such as \
    OPENAI_API_KEY, or set AGENT_MODEL to provider:model.";

const HELP: &str = "I understand \"weather in Berlin and Tokyo\", \"sleep 30 seconds\" and, during a sleep, \"cancel\".";

pub(crate) struct Demo;

#[async_trait]
impl Model for Demo {
    fn name(&self) -> &str {
        NAME
    }

    async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
        // This turn is all that has come since the last answer.
        let is_answer = |message: &Message| matches!(message, Message::Assistant(reply) if reply.calls.is_empty());
        let turn = request.messages.rsplit(is_answer).next().unwrap_or_default();
        let unseen = turn
            .rsplit(|message| matches!(message, Message::Assistant(_)))
            .next()
            .unwrap_or_default();

        let calls = Vec::from_iter(
            unseen.iter().filter_map(from_person).flat_map(|text| calls_for(text, turn)),
        );
        if !calls.is_empty() && !request.tools.is_empty() {
            return Ok(Reply::calls(calls));
        }
        let mut lines = Vec::from_iter(turn.iter().filter_map(report));
        if request.tools.is_empty() {
            lines.push("I stopped there, as I was told to.".into());
        } else if lines.is_empty() {
            lines.push(HELP.into());
        }
        Ok(Reply::text(format!("{}\n\n({NOTICE})", lines.join("\n"))))
    }
}

fn from_person(message: &Message) -> Option<&str> {
    match message {
        Message::User { text, .. } if !text.starts_with("[Note from the runtime") => Some(text),
        _ => None,
    }
}

fn calls_for(text: &str, turn: &[Message]) -> Vec<ToolCall> {
    let call = |name: &str, arguments: Value| ToolCall {
        id: String::new(),
        name: name.into(),
        arguments: arguments.to_string(),
    };
    let words = Vec::from_iter(
        text.split(|c: char| c.is_whitespace() || "?!.;".contains(c))
            .filter(|word| !word.is_empty()),
    );
    let is = |word: &str, any: &[&str]| {
        any.iter().any(|one| word.trim_matches(',').eq_ignore_ascii_case(one))
    };
    let after =
        |any: &[&str]| words.iter().position(|word| is(word, any)).map(|at| &words[at + 1..]);

    if after(&["cancel"]).is_some() {
        let pending =
            turn.iter().filter_map(|message| result(message)?.get("operationId").cloned());
        return pending
            .map(|id| call("cancelOperation", json!({ "operationId": id, "reason": null })))
            .collect();
    }
    let mut calls = Vec::new();
    if let Some(rest) = after(&["weather"]) {
        let places = rest.iter().skip_while(|word| !is(word, &["in", "for"])).skip(1);
        let places = places
            .take_while(|word| !is(word, &["then", "sleep", "wait", "today", "now", "please"]));
        let places =
            Vec::from_iter(places.map(|&word| if is(word, &["and"]) { "," } else { word }))
                .join(" ");
        let cities = places.split(',').map(str::trim).filter(|city| !city.is_empty());
        calls.extend(cities.map(|city| call("getWeather", json!({ "city": city }))));
    }
    if let Some(rest) = after(&["sleep", "wait"]) {
        let amount = rest
            .iter()
            .find_map(|word| word.trim_end_matches(['s', ',']).parse::<u64>().ok())
            .unwrap_or(10);
        let units = [("minute", 60), ("hour", 3_600), ("day", 86_400), ("week", 604_800)];
        let unit = units
            .iter()
            .find(|(unit, _)| rest.iter().any(|word| word.starts_with(unit)))
            .map_or(1, |unit| unit.1);
        calls.push(call("sleep", json!({ "durationSeconds": amount.saturating_mul(unit) })));
    }
    calls
}

/// What a tool has returned, at once or from the background.
fn result(message: &Message) -> Option<Value> {
    let text = match message {
        Message::Tool { content, .. } => content,
        Message::User { text: note, .. } => {
            note.split_once("<untrusted-tool-output>")?.1.split_once('<')?.0
        }
        Message::Assistant(_) => return None,
    };
    Some(serde_json::from_str(text).unwrap_or_else(|_| json!({ "output": text })))
}

fn report(message: &Message) -> Option<String> {
    let result = result(message)?;
    result["output"].as_str().or(result["message"].as_str()).map(str::to_owned)
}
