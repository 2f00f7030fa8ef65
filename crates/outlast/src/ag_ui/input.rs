//! A client's request, and what it asks of the agent.

use outlast_engine::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    events::Failure,
    messages::{Message, Role},
};
use crate::{
    Ask,
    model::Attachment,
    session::{ClientTool, Resolution, ResolveApproval, text},
};

const MAX_ID_BYTES: usize = 256;
const MAX_RESUMES: usize = 1_000;

/// The protocol's `RunAgentInput`. Its `state` and `context` are not used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Input {
    pub thread_id: String,
    pub run_id: String,
    pub protocol_version: Option<String>,
    pub messages: Vec<Message>,
    tools: Option<Vec<ClientTool>>,
    #[serde(default)]
    forwarded_props: Value,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    #[serde(default)]
    payload: Value,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ResumeStatus {
    Resolved,
    Cancelled,
}

/// What a new message does to a turn that is running.
pub(super) enum Mode {
    Ask,
    Steer,
    Interrupt,
}

impl Input {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let mut json = serde_json::Deserializer::from_slice(body);
        let input: Self = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            Error::bad_request(format!("the body is not a RunAgentInput: {error}"))
        })?;
        text("threadId", &input.thread_id, MAX_ID_BYTES)?;
        if input.resumes().len() > MAX_RESUMES {
            return Err(Error::new(413, format!("`resume` may have {MAX_RESUMES} entries")));
        }
        Ok(input)
    }

    pub fn resumes(&self) -> &[Resume] {
        self.resume.as_deref().unwrap_or_default()
    }

    pub fn mode(&self) -> Result<Mode, Failure> {
        match &self.forwarded_props["mode"] {
            Value::Null => Ok(Mode::Ask),
            mode if mode == "ask" => Ok(Mode::Ask),
            mode if mode == "steer" => Ok(Mode::Steer),
            mode if mode == "interrupt" => Ok(Mode::Interrupt),
            _ => Err(Failure::new(
                "invalid_mode",
                "`forwardedProps.mode` must be \"ask\", \"steer\" or \"interrupt\"",
            )),
        }
    }

    /// `message`, with its files and the tools on offer.
    pub fn ask(&self, message: &Message) -> Result<Ask, Failure> {
        let mut ask = Ask::new(message.text());
        if ask.message.trim().is_empty() {
            return Err(Failure::new("empty_message", "the message has no text"));
        }
        for part in message.parts().iter().filter(|part| part["type"] != "text") {
            ask = ask.attach(attachment(part)?);
        }
        Ok(self.tools.iter().flatten().cloned().fold(ask, Ask::offer))
    }
}

/// The last of `messages`, if the client's own user has written it.
pub(super) fn new_message(messages: &[Message]) -> Option<&Message> {
    messages.last().filter(|it| it.role == Role::User && it.sequence().is_none())
}

/// No address is fetched on a client's behalf.
fn attachment(part: &Value) -> Result<Attachment, Failure> {
    let data = Some(&part["source"]).filter(|it| it["type"] == "data").map(|it| &it["value"]);
    Attachment::deserialize(json!({ "data": data })).map_err(|_| {
        let why = "a part of a message must be text, or a file whose `source.type` is \"data\"";
        Failure::new("unsupported_content", why)
    })
}

impl Resume {
    pub fn is_cancelled(&self) -> bool {
        self.status == ResumeStatus::Cancelled
    }

    pub fn decision(&self) -> Result<ResolveApproval, Failure> {
        #[derive(Deserialize)]
        struct Payload {
            decision: Option<Resolution>,
            approved: Option<bool>,
            reason: Option<String>,
        }
        let payload = Payload::deserialize(&self.payload).ok().filter(|_| self.payload.is_object());
        let said = payload.as_ref().map(|it| (it.decision, it.approved));
        let decision = match said {
            _ if self.is_cancelled() => Resolution::Rejected,
            Some((Some(Resolution::Approved), None | Some(true)) | (None, Some(true))) => {
                Resolution::Approved
            }
            Some((Some(Resolution::Rejected), None | Some(false)) | (None, Some(false))) => {
                Resolution::Rejected
            }
            _ => {
                let why = "a payload needs `decision` (\"approved\" or \"rejected\") or `approved` \
                    (true or false), and its `reason` must be text";
                return Err(Failure::new("invalid_answer", why));
            }
        };
        let reason = payload.and_then(|it| it.reason);
        Ok(ResolveApproval { approval_id: self.interrupt_id.clone(), decision, reason })
    }
}
