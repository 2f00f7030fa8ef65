//! The events that a client is sent. An absent field is left out, since clients refuse `null`.

use outlast_engine::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::messages::{Message, Role};
use crate::Approval;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
pub(super) enum Event {
    RunStarted {
        thread_id: String,
        run_id: String,
    },
    RunFinished {
        thread_id: String,
        run_id: String,
        #[serde(flatten)]
        finish: Finish,
    },
    RunError(Failure),
    TextMessageStart {
        message_id: String,
        role: Role,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<Value>,
    },
    TextMessageContent {
        message_id: String,
        delta: String,
    },
    TextMessageEnd {
        message_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<Value>,
    },
    ReasoningStart {
        message_id: String,
    },
    ReasoningMessageStart {
        message_id: String,
        role: Role,
    },
    ReasoningMessageContent {
        message_id: String,
        delta: String,
    },
    ReasoningMessageEnd {
        message_id: String,
    },
    ReasoningEnd {
        message_id: String,
    },
    ToolCallStart {
        tool_call_id: String,
        tool_call_name: String,
        parent_message_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<Value>,
    },
    ToolCallArgs {
        tool_call_id: String,
        delta: String,
    },
    ToolCallEnd {
        tool_call_id: String,
    },
    ToolCallResult {
        message_id: String,
        tool_call_id: String,
        content: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        metadata: Option<Value>,
    },
    MessagesSnapshot {
        messages: Vec<Message>,
    },
    ActivitySnapshot {
        message_id: String,
        activity_type: &'static str,
        content: Value,
        replace: bool,
    },
    Custom {
        name: String,
        value: Value,
    },
}

impl Event {
    /// For what the protocol has no event of its own. `value` has a `type`.
    pub fn custom(value: &impl Serialize) -> Self {
        let value = json!(value);
        Self::Custom { name: format!("restate.{}", value["type"].as_str().unwrap_or("")), value }
    }
}

/// How a run ends well.
#[derive(Default, Serialize)]
pub(super) struct Finish {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(super) enum Outcome {
    Success {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pending_tool_call_ids: Vec<String>,
    },
    Interrupt {
        interrupts: Vec<Value>,
    },
}

/// How a run ends badly.
#[derive(Serialize)]
pub(super) struct Failure {
    code: String,
    message: String,
}

impl Failure {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(&format!("http_{}", error.code()), error.message())
    }
}

/// An approval, as a session lists it. One that has other agents work for it lists theirs too.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listed {
    #[serde(flatten)]
    approval: Approval,
    agent_id: Option<String>,
}

impl Listed {
    pub fn into_interrupt(self) -> Value {
        let Approval { id, turn_id, question, calls, guardrail_id, expires_at } = self.approval;
        let call_id = match &calls[..] {
            [call] if self.agent_id.is_none() => Some(&call.id),
            _ => None,
        };
        without_nulls(json!({
            "id": id,
            "reason": "confirmation",
            "message": question,
            "toolCallId": call_id,
            "responseSchema": {
                "type": "object",
                "properties": {
                    "decision": { "type": "string", "enum": ["approved", "rejected"] },
                    "reason": { "type": "string" },
                },
                "required": ["decision"],
            },
            "metadata": without_nulls(json!({
                "turnId": turn_id,
                "calls": calls,
                "guardrailId": guardrail_id,
                "agentId": self.agent_id,
                "expiresAt": expires_at,
            })),
        }))
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
