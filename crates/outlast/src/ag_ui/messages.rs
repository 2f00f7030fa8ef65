//! The protocol's messages, and those that the history comes to.
//!
//! A message's id starts with `seq-` and the number of its entry, in streams and snapshots alike.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::session::{
    CallReport, CallStatus, ClientToolCall, ClientToolOutcome, Entry, Event, Numbered, ToolPhase,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Developer,
    System,
    User,
    Assistant,
    Reasoning,
    Tool,
    Activity,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message {
    pub id: String,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub content: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<Call>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    /// A client's own messages may be sent back to it, whole.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename = "function")]
pub(super) struct Call {
    pub id: String,
    pub function: Function,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Function {
    pub name: String,
    pub arguments: String,
}

impl Message {
    /// With nothing in it yet.
    pub fn at(sequence: u64, role: Role) -> Self {
        let suffix = if role == Role::Reasoning { "-reasoning" } else { "" };
        Self {
            id: format!("seq-{sequence}{suffix}"),
            role,
            content: Value::Null,
            tool_calls: None,
            tool_call_id: None,
            metadata: None,
            rest: Map::new(),
        }
    }

    pub fn saying(self, text: &str) -> Self {
        Self { content: text.into(), ..self }
    }

    /// Absent if the client has named it.
    pub fn sequence(&self) -> Option<u64> {
        self.id.strip_prefix("seq-")?.split('-').next()?.parse().ok()
    }

    pub fn parts(&self) -> &[Value] {
        self.content.as_array().map_or(&[], Vec::as_slice)
    }

    pub fn text(&self) -> String {
        let parts = self.parts().iter().map(|part| &part["text"]).chain([&self.content]);
        Vec::from_iter(parts.filter_map(Value::as_str)).join("\n")
    }

    pub fn calls(&self) -> &[Call] {
        self.tool_calls.as_deref().unwrap_or_default()
    }

    /// What a client's tool message says.
    pub fn outcome(&self) -> ClientToolOutcome {
        match self.rest.get("error").and_then(Value::as_str) {
            Some(error) => ClientToolOutcome::Failed { error: error.into() },
            None => ClientToolOutcome::Succeeded { result: self.text().into() },
        }
    }
}

/// Turns entries into messages, in order.
#[derive(Default)]
pub(super) struct Reader {
    /// The words of a reply whose calls are in the next entry. They make one message.
    words: Option<(u64, String)>,
}

impl Reader {
    /// The messages that `entry` completes, and the number in their ids. `None` if more is to come.
    pub fn read(
        &mut self,
        Numbered { sequence, entry, .. }: &Numbered,
    ) -> Option<(u64, Vec<Message>)> {
        let (sequence, words) = match self.words.take() {
            Some((sequence, words)) => (sequence, Some(words)),
            None => (*sequence, None),
        };
        let reply = Message::at(sequence, Role::Assistant);
        let after = |reasoning: &Option<String>, reply| {
            let thought = |text: &String| Message::at(sequence, Role::Reasoning).saying(text);
            reasoning.iter().map(thought).chain([reply]).collect()
        };
        let messages = match entry {
            Entry::User { text, .. } => vec![Message::at(sequence, Role::User).saying(text)],
            Entry::Assistant { text, turn_id, status, reasoning, .. } => {
                let metadata = Some(json!({ "turnId": turn_id, "status": status }));
                after(reasoning, Message { metadata, ..reply.saying(text) })
            }
            Entry::Event(Event::Partial { message, .. }) => vec![reply.saying(message)],
            Entry::Event(Event::Activity { message, .. }) => {
                self.words = Some((sequence, message.clone()));
                return None;
            }
            Entry::Event(Event::Tools { phase: ToolPhase::Started, calls, reasoning, .. }) => {
                let tool_calls = Some(calls.iter().map(call).collect());
                after(reasoning, Message { content: words.into(), tool_calls, ..reply })
            }
            Entry::Event(Event::Tools { calls, .. }) => {
                calls.iter().filter_map(|call| result(sequence, call)).collect()
            }
            Entry::Event(_) => Vec::new(),
        };
        Some((sequence, messages))
    }
}

fn call(CallReport { id, name, summary, input, .. }: &CallReport) -> Call {
    let arguments = input.as_ref().map_or("{}".into(), Value::to_string);
    Call {
        id: id.clone(),
        function: Function { name: name.clone(), arguments },
        metadata: summary.as_ref().map(|summary| json!({ "summary": summary })),
    }
}

fn result(
    sequence: u64,
    CallReport { id, status, output, error, .. }: &CallReport,
) -> Option<Message> {
    let status = status.filter(|status| *status != CallStatus::Pending)?;
    let problem = || json!({ "status": status, "error": error }).to_string();
    Some(Message {
        id: format!("seq-{sequence}-{id}"),
        content: output.clone().unwrap_or_else(problem).into(),
        tool_call_id: Some(id.clone()),
        metadata: Some(json!({ "status": status })),
        ..Message::at(sequence, Role::Tool)
    })
}

/// Gives a call the arguments that the client is to run it with: the history leaves out long ones,
/// and a hook may have replaced them. If that changes it, returns it and the id of its message.
pub(super) fn amend(messages: &mut [Message], request: &ClientToolCall) -> Option<(String, Call)> {
    let (parent, call) =
        messages.iter_mut().rev().find_map(|Message { id, tool_calls, .. }| {
            Some((id, tool_calls.iter_mut().flatten().find(|it| it.id == request.tool_call_id)?))
        })?;
    let arguments = request.input.to_string();
    (call.function.arguments != arguments).then(|| {
        call.function.arguments = arguments;
        (parent.clone(), call.clone())
    })
}
