//! One turn as lines of JSON: the outbox's first line, the live events, and the rest of the outbox.

use std::{convert::Infallible, fmt};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{FutureExt, SinkExt, StreamExt, TryStreamExt, channel::mpsc, stream};
use outlast::{
    Error, Result,
    live::{self, Delta, Event, Part},
    session::Numbered,
};
use serde_json::{Value, json};

use crate::{
    activity::{Activity, Reader, Tokens},
    routes::Web,
    store::Turn,
    turn::RECORD,
};

const PROTOCOL_VERSION: u32 = 1;

/// The library's cursor, with the chat that it belongs to.
pub struct Cursor {
    chat: String,
    place: live::Cursor,
    /// An entry can make several lines. This many of the next one's have been sent.
    sent: usize,
}

impl Cursor {
    pub fn before(turn: &Turn) -> Self {
        Self::at(turn, live::Cursor::after(turn.after_sequence))
    }

    fn at(turn: &Turn, place: live::Cursor) -> Self {
        Self { chat: turn.chat_id.clone(), place, sent: 0 }
    }

    pub fn parse(text: &str, turn: &Turn) -> Result<Self> {
        let parse = || {
            let (place, sent) =
                text.strip_prefix(&format!("{}_", turn.chat_id))?.split_once('_')?;
            Some(Self { sent: sent.parse().ok()?, ..Self::at(turn, place.parse().ok()?) })
        };
        match parse() {
            Some(it) if it.place.sequence() < turn.after_sequence => Ok(Self::before(turn)),
            cursor => cursor.ok_or_else(|| Error::bad_request("this chat has no such cursor")),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.chat, self.place, self.sent)
    }
}

/// Closing the response stops the writing of it, and nothing else.
pub fn respond(web: Web, turn: Turn, from: Cursor) -> Response {
    let (out, lines) = mpsc::channel(16);
    let headers = [
        ("content-type", "application/x-ndjson; charset=utf-8".to_owned()),
        ("cache-control", "no-store".to_owned()),
        ("x-turn-id", turn.id.clone()),
    ];
    let mut writer = Writer { reader: Reader::new(&turn.session_turn), web, turn, from, out };
    let writing = async move {
        if let Err(error) = writer.write().await {
            let _ = writer.out.send(json!({ "type": "error", "message": error.message() })).await;
        }
    };
    let lines = stream::select(lines, writing.map(|()| stream::empty()).flatten_stream());
    let body = Body::from_stream(lines.map(|line| Ok::<_, Infallible>(format!("{line}\n"))));
    (headers, body).into_response()
}

struct Writer {
    web: Web,
    turn: Turn,
    from: Cursor,
    reader: Reader,
    out: mpsc::Sender<Value>,
}

impl Writer {
    async fn write(&mut self) -> Result<()> {
        let (store, number) = (self.web.store.clone(), self.turn.number);
        let is_users = |line: &Value| line["message"]["role"] == "user";
        for line in store.run(move |db| db.outbox(number)).await?.into_iter().filter(is_users) {
            self.out.send(line).await?;
        }
        self.out.send(json!({ "type": "replay_cursor", "cursor": self.from.to_string() })).await?;
        self.read_up_to_cursor().await?;
        self.observe().await?;

        self.web.watching.client().call(RECORD.key(number.to_string()), &self.turn).await?;
        for line in store.run(move |db| db.outbox(number)).await? {
            if !is_users(&line) {
                self.out.send(line).await?;
            }
        }
        Ok(())
    }

    /// A call that ends after the cursor may have begun before it.
    async fn read_up_to_cursor(&mut self) -> Result<()> {
        let mut at = Cursor::before(&self.turn).place;
        let mut events = self.web.watching.events(&self.turn.chat_id, at.clone());
        while at.sequence() < self.from.place.sequence() && self.reader.end.is_none() {
            match events.try_next().await? {
                Some((Event::Entry { entry, .. }, next)) => {
                    (_, at) = (self.reader.read(entry), next)
                }
                Some((Event::Ready, _)) | None => break,
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn observe(&mut self) -> Result<()> {
        let mut events = self.web.watching.events(&self.turn.chat_id, self.from.place.clone());
        // Whether the client has had the present reply's reasoning as it was written.
        let mut has_reasoning = false;
        while let Some((event, place)) = events.try_next().await? {
            let activity = match event {
                Event::Gap => self.gap(place.clone()).await.map(|()| None)?,
                _ if self.reader.end.is_some() => None,
                Event::Entry { entry, settles } => {
                    has_reasoning |= settles;
                    self.entry(entry, &mut has_reasoning).await.map(|()| None)?
                }
                // A client that is partway through an entry is past the draft before it.
                _ if self.from.sent > 0 => None,
                Event::Delta(Delta { part, text, turn_id, .. }) => match part {
                    _ if turn_id != self.turn.session_turn => None,
                    Part::Text => Some(Activity::AssistantProseDelta { text }),
                    Part::Reasoning => Some(Activity::ReasoningDelta { text }),
                    _ => None,
                },
                Event::Reset => Some(Activity::ModelAttemptReset),
                _ => None,
            };
            if let Some(activity) = activity {
                self.observation(&Cursor::at(&self.turn, place), Some(activity)).await?;
            }
            if self.reader.end.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn entry(&mut self, entry: Numbered, has_reasoning: &mut bool) -> Result<()> {
        let sequence = entry.sequence;
        let mut lines = Vec::from_iter(self.reader.read(entry).into_iter().map(Some));
        lines.extend(self.reader.end.is_some().then_some(None));
        let (count, sent) = (lines.len(), std::mem::take(&mut self.from.sent));
        for (sent, activity) in (1..).zip(lines).skip(sent) {
            match activity {
                Some(Activity::ReasoningDelta { .. }) if *has_reasoning => continue,
                Some(Activity::ModelRequestStarted { .. }) => *has_reasoning = false,
                _ => {}
            }
            let (sequence, sent) = if sent < count { (sequence - 1, sent) } else { (sequence, 0) };
            let cursor = Cursor { sent, ..Cursor::at(&self.turn, live::Cursor::after(sequence)) };
            self.observation(&cursor, activity).await?;
        }
        Ok(())
    }

    /// With no activity, it says that the turn is committed.
    async fn observation(&mut self, cursor: &Cursor, activity: Option<Activity>) -> Result<()> {
        let event = json!({
            "protocol_version": PROTOCOL_VERSION,
            "session_id": self.turn.chat_id,
            "turn_id": self.turn.id,
            "revision": cursor.place.sequence(),
            "cursor": cursor.to_string(),
            "type": if activity.is_some() { "turn_activity" } else { "committed" },
            "activity": activity,
        });
        Ok(self.out.send(json!({ "type": "observation", "event": event })).await?)
    }

    async fn gap(&mut self, place: live::Cursor) -> Result<()> {
        let requested = std::mem::replace(&mut self.from, Cursor::at(&self.turn, place));
        let gap = json!({
            "protocol_version": PROTOCOL_VERSION,
            "session_id": self.turn.chat_id,
            "requested_cursor": requested.to_string(),
            "latest_cursor": self.from.to_string(),
            "latest_revision": self.from.place.sequence(),
            "reason": "unavailable",
        });
        let observation = json!({
            "protocol_version": PROTOCOL_VERSION,
            "session_id": self.turn.chat_id,
            "cursor": self.from.to_string(),
            "usage": Tokens::from(self.reader.usage),
        });
        let line = json!({ "type": "replay_gap", "gap": gap, "observation": observation });
        Ok(self.out.send(line).await?)
    }
}
