//! The writing end of a draft, which a model call holds.

use std::sync::{Arc, Once};

use outlast_engine::{Client, Context};

use super::{
    Live, Part,
    drafts::{Draft, Held, key},
};
use crate::TurnId;

const OPENING: &str = "<think>";
const CLOSING: &str = "</think>";

pub(crate) struct Writer {
    live: Live,
    client: Client,
    key: String,
    /// Once in each attempt at an invocation, which may be the first on this replica.
    announce: Arc<Once>,
    blank: (TurnId, u32, u64),
    shows_text: bool,
    /// Absent until the step really runs, so a replay shows nothing.
    open: Option<(Held, u64)>,
    tags: Tags,
    /// Text that may be the start of a tag.
    unsure: String,
}

/// Servers with no reasoning parser leave the model's own tags at the start of the text.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tags {
    MayOpen,
    Open,
    JustClosed,
    Past,
}

impl Live {
    /// For the reply that follows the entry `after`.
    pub(crate) fn writer(
        &self,
        ctx: &Context,
        (turn, step, after): (TurnId, u32, u64),
        shows_text: bool,
        announce: Arc<Once>,
    ) -> Writer {
        Writer {
            live: self.clone(),
            client: ctx.client(),
            key: key(ctx.service(), ctx.key()),
            announce,
            blank: (turn, step, after),
            shows_text,
            open: None,
            tags: Tags::MayOpen,
            unsure: String::new(),
        }
    }
}

impl Writer {
    /// Withdraws what has been written, and starts again.
    pub fn restart(&mut self) {
        if let Some(replica) = &self.live.replica {
            self.announce.call_once(|| replica.clone().announce(&self.client, &self.key));
        }
        let (turn, step, after) = self.blank.clone();
        let (held, draft) =
            (self.live.drafts.hold(self.key.clone()), Draft::new(turn, step, after));
        let id = draft.id;
        held.slot.send_replace(Some(draft));
        (self.open, self.tags, self.unsure) = (Some((held, id)), Tags::MayOpen, String::new());
    }

    pub fn add(&mut self, part: Part, text: &str) {
        if part != Part::Text || self.tags == Tags::Past {
            return self.publish(part, text);
        }
        let text = std::mem::take(&mut self.unsure) + text;
        let (reasoning, rest) = match (self.tags, text.trim_start()) {
            (Tags::MayOpen, start) if let Some(inside) = start.strip_prefix(OPENING) => {
                self.tags = Tags::Open;
                return self.add(part, inside);
            }
            (Tags::MayOpen, start) if OPENING.starts_with(start) => ("", &text[..]),
            (Tags::Open, _) if let Some((reasoning, answer)) = text.split_once(CLOSING) => {
                self.tags = Tags::JustClosed;
                self.publish(Part::Reasoning, reasoning);
                return self.add(part, answer);
            }
            (Tags::Open, _) => {
                let tag = text.rfind('<').filter(|&start| CLOSING.starts_with(&text[start..]));
                text.split_at(tag.unwrap_or(text.len()))
            }
            (Tags::JustClosed, "") => return,
            (tags, start) => {
                self.tags = Tags::Past;
                return self.publish(part, if tags == Tags::JustClosed { start } else { &text });
            }
        };
        self.unsure = rest.to_owned();
        self.publish(Part::Reasoning, reasoning);
    }

    fn publish(&self, part: Part, text: &str) {
        if !text.is_empty() && (self.shows_text || part != Part::Text) {
            self.change(|draft| draft.add(part, text));
        }
    }

    fn change(&self, change: impl FnOnce(&mut Draft)) {
        if let Some((held, id)) = &self.open {
            held.slot.send_if_modified(|draft| {
                draft.as_mut().filter(|it| it.id == *id).map(change).is_some()
            });
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.change(|draft| draft.is_done = true);
    }
}
