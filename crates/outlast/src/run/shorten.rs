//! Making a conversation fit, once the model has refused it as too long. The log keeps all of it.

use super::view::{note, withhold_files};
use crate::{model::Message, tool::clip};

/// What is left of a text that is cut, at the least.
const LEAST_CHARS: usize = 2_000;
const MAX_CALLS_LISTED: usize = 100;

pub(super) fn size(messages: &[Message]) -> usize {
    let files = |message: &Message| match message {
        Message::User { files, .. } => files.iter().map(|file| file.bytes).sum(),
        _ => 0,
    };
    messages.iter().map(|message| message.text_len() + files(message)).sum()
}

/// Cuts each text down to `longest` characters, and leaves out the files.
pub(super) fn clip_all(messages: &mut [Message], longest: usize) {
    for message in messages {
        withhold_files(message);
        let (Message::User { text, .. }
        | Message::Tool { content: text, .. }
        | Message::Assistant(crate::model::Reply { text, .. })) = message;
        *text = clip(std::mem::take(text), longest.max(LEAST_CHARS));
    }
}

/// Keeps the newest half, and what the user has said since `turn_start`. Returns where that now starts.
pub(super) fn halve(messages: &mut Vec<Message>, turn_start: usize) -> usize {
    let budget = size(messages) / 2;
    let (mut keep_from, mut kept) = (messages.len(), 0);
    for (position, message) in messages.iter().enumerate().rev() {
        kept += size(std::slice::from_ref(message));
        // A result never parts from its call, and the newest messages always stay.
        if !matches!(message, Message::Tool { .. }) {
            if kept > budget && keep_from < messages.len() {
                break;
            }
            keep_from = position;
        }
    }

    let mut newest = messages.split_off(keep_from);
    if size(&newest) > budget {
        let share = budget / newest.len().max(1);
        clip_all(&mut newest, share);
    }
    let (mut said, mut calls) = (Vec::new(), Vec::new());
    for message in messages.drain(..).skip(turn_start) {
        match message {
            Message::User { .. } => said.push(message),
            Message::Assistant(reply) => calls.extend(reply.calls),
            Message::Tool { .. } => {}
        }
    }
    // Without this, the model might well make them again.
    let listed = calls.iter().rev().take(MAX_CALLS_LISTED).rev();
    let listed = String::from_iter(listed.map(|call| {
        format!("\nAlready called in this turn: {} {:.200}", call.name, call.arguments)
    }));
    messages
        .push(note(&format!("Older messages were left out, to fit your context window.{listed}")));
    messages.extend(said.into_iter().chain(newest));
    1 + turn_start.saturating_sub(keep_from)
}
