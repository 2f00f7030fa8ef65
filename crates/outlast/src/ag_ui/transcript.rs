//! The messages that the client holds, and the events that change them.
//!
//! The protocol can add to a message, but can take one back only with a snapshot of all the others.
//! Those came with the request, so a snapshot reads no history.

use std::{collections::BTreeSet, mem};

use serde_json::Value;

use super::{
    events::Event,
    messages::{Call, Message, Role, amend},
};
use crate::session::ClientToolCall;

pub(super) struct Transcript {
    pub messages: Vec<Message>,
    /// Those that have yet to be sent.
    pub events: Vec<Event>,
    /// The place of the message that has been started and not ended.
    open: Option<usize>,
    draft: Draft,
}

/// The reply that the model is writing.
#[derive(Default)]
struct Draft {
    reasoning: String,
    text: String,
    /// The number in its messages' ids, once it has any: that of the entry that it should become.
    shown_at: Option<u64>,
}

impl Transcript {
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, events: Vec::new(), open: None, draft: Draft::default() }
    }

    /// The tool message that the client itself has written for a call.
    pub fn clients_answer(&self, call_id: &str) -> Option<&Message> {
        let since_the_call = self
            .messages
            .iter()
            .rev()
            .take_while(|it| it.calls().iter().all(|it| it.id != call_id));
        since_the_call
            .filter(|it| it.sequence().is_none())
            .find(|it| it.tool_call_id.as_deref() == Some(call_id))
    }

    /// Adds to the draft, which is expected to become the entry `sequence`.
    pub fn add_to_draft(&mut self, sequence: u64, role: Role, more: &str) {
        let mut draft = mem::take(&mut self.draft);
        let text = if role == Role::Reasoning { &mut draft.reasoning } else { &mut draft.text };
        text.push_str(more);
        if draft.shown_at.replace(sequence).is_none() {
            // An earlier run may have left half a reply there.
            self.remove(sequence);
        }
        // Entries are trimmed, so white space waits for what follows it.
        for (role, text) in [(Role::Reasoning, &draft.reasoning), (Role::Assistant, &draft.text)] {
            if !text.trim().is_empty() {
                let place = self.place_for(&Message::at(sequence, role));
                self.write(place, text.trim());
            }
        }
        self.draft = draft;
    }

    /// Takes back what the client has of the draft.
    pub fn withdraw_draft(&mut self) {
        if let Some(sequence) = mem::take(&mut self.draft).shown_at {
            self.remove(sequence);
        }
    }

    /// The next entry is what the draft has become.
    pub fn settle_draft(&mut self) {
        self.draft = Draft::default();
    }

    /// Makes `wanted` the client's messages for the entry `sequence`, sending only what it lacks.
    /// A draft that was in their place comes again with its next delta.
    pub fn show(&mut self, sequence: u64, mut wanted: Vec<Message>) {
        wanted.retain(|it| {
            it.tool_call_id.as_ref().is_none_or(|id| self.clients_answer(id).is_none())
        });
        let can_grow = |held: &Message| {
            let text = held.text();
            let is_start_of = |it: &Message| it.role == held.role && it.text().starts_with(&text);
            is_blank_reasoning(held) || wanted.iter().any(|it| it.id == held.id && is_start_of(it))
        };
        self.draft.shown_at = None;
        if !self.messages.iter().filter(|it| it.sequence() == Some(sequence)).all(can_grow) {
            self.remove(sequence);
        }
        wanted.into_iter().for_each(|message| self.complete(message));
    }

    /// See [`amend`]. A call that is sent again has its arguments replaced.
    pub fn amend(&mut self, request: &ClientToolCall) {
        if let Some((parent, call)) = amend(&mut self.messages, request) {
            self.send_call(parent, call);
        }
    }

    /// Leaves the client with `wanted` and no others, in that order.
    pub fn replace(&mut self, mut wanted: Vec<Message>) {
        self.close();
        let is_reasoning = |it: &Message| it.role == Role::Reasoning;
        let held = mem::take(&mut self.messages);
        // A client keeps its reasoning unless the snapshot has some, so that is emptied instead.
        if !wanted.iter().any(is_reasoning) {
            wanted
                .extend(held.iter().filter(|it| is_reasoning(it)).map(|it| it.clone().saying("")));
        }
        // It also keeps the order of what it has, and puts the rest behind that. If that would be
        // wrong, it is first made to drop everything.
        let ids = BTreeSet::from_iter(wanted.iter().map(|it| &it.id));
        let kept = held.iter().filter(|it| ids.contains(&it.id));
        if kept.zip(&wanted).any(|(kept, wanted)| kept.id != wanted.id) {
            let blank = || Message::at(0, Role::Reasoning).saying("");
            let messages = Vec::from_iter(wanted.iter().any(is_reasoning).then(blank));
            self.events.push(Event::MessagesSnapshot { messages });
        }
        self.events.push(Event::MessagesSnapshot { messages: wanted.clone() });
        self.messages = wanted;
    }

    fn remove(&mut self, sequence: u64) {
        let goes = |it: &Message| it.sequence() == Some(sequence);
        if self.messages.iter().any(|it| goes(it) && !is_blank_reasoning(it)) {
            self.replace(self.messages.iter().filter(|it| !goes(it)).cloned().collect());
        }
    }

    fn complete(&mut self, message: Message) {
        let (place, text) = (self.place_for(&message), message.text());
        let Message { id: message_id, content, tool_calls, tool_call_id, metadata, .. } = message;
        let held = &mut self.messages[place];
        held.metadata.clone_from(&metadata);
        if let Some(tool_call_id) = tool_call_id {
            if mem::replace(&mut held.content, content).is_null() {
                self.events.push(Event::ToolCallResult {
                    message_id,
                    tool_call_id,
                    content: text,
                    metadata,
                });
            }
            return;
        }
        if !content.is_null() {
            self.write(place, &text);
        }
        self.close();
        for call in tool_calls.into_iter().flatten() {
            let held = self.messages[place].tool_calls.get_or_insert_default();
            // A run that was cut off may have left one with no arguments.
            held.retain(|it| !it.function.arguments.is_empty());
            if held.iter().all(|it| it.id != call.id) {
                held.push(call.clone());
                self.send_call(message_id.clone(), call);
            }
        }
    }

    /// Where `message` is. If it is new, it is added with nothing in it.
    fn place_for(&mut self, message: &Message) -> usize {
        let drafted = self.open.filter(|place| self.messages[*place].id == message.id);
        drafted.or_else(|| self.messages.iter().rposition(|it| it.id == message.id)).unwrap_or_else(
            || {
                let mut empty = message.clone();
                (empty.content, empty.tool_calls) = (Value::Null, None);
                self.messages.push(empty);
                self.messages.len() - 1
            },
        )
    }

    /// Sends the rest of `text`, which starts with what the message has so far.
    fn write(&mut self, place: usize, text: &str) {
        let sent = self.messages[place].content.as_str().map(str::len);
        if sent == Some(text.len()) {
            return;
        }
        self.open(place);
        let (message, delta) = (&mut self.messages[place], text[sent.unwrap_or(0)..].to_owned());
        match &mut message.content {
            Value::String(content) => content.push_str(&delta),
            content => *content = text.into(),
        }
        let message_id = message.id.clone();
        match message.role {
            _ if delta.is_empty() => {}
            Role::Reasoning => {
                self.events.push(Event::ReasoningMessageContent { message_id, delta })
            }
            _ => self.events.push(Event::TextMessageContent { message_id, delta }),
        }
    }

    fn open(&mut self, place: usize) {
        if self.open == Some(place) {
            return;
        }
        self.close();
        self.open = Some(place);
        let Message { id, role, metadata, .. } = &self.messages[place];
        let (message_id, role, metadata) = (id.clone(), *role, metadata.clone());
        match role {
            Role::Reasoning => self.events.extend([
                Event::ReasoningStart { message_id: message_id.clone() },
                Event::ReasoningMessageStart { message_id, role },
            ]),
            _ => self.events.push(Event::TextMessageStart { message_id, role, metadata }),
        }
    }

    /// Ends the message that is open.
    pub fn close(&mut self) {
        let Some(place) = self.open.take() else { return };
        let Message { id, role, metadata, .. } = &self.messages[place];
        let (message_id, metadata) = (id.clone(), metadata.clone());
        match role {
            Role::Reasoning => self.events.extend([
                Event::ReasoningMessageEnd { message_id: message_id.clone() },
                Event::ReasoningEnd { message_id },
            ]),
            _ => self.events.push(Event::TextMessageEnd { message_id, metadata }),
        }
    }

    fn send_call(&mut self, parent_message_id: String, Call { id, function, metadata }: Call) {
        let tool_call_name = function.name;
        self.events.extend([
            Event::ToolCallStart {
                tool_call_id: id.clone(),
                tool_call_name,
                parent_message_id,
                metadata,
            },
            Event::ToolCallArgs { tool_call_id: id.clone(), delta: function.arguments },
            Event::ToolCallEnd { tool_call_id: id },
        ]);
    }
}

fn is_blank_reasoning(message: &Message) -> bool {
    message.role == Role::Reasoning && message.content == ""
}
