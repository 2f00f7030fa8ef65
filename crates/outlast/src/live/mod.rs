//! Watching an agent work: one stream of its history, with the model's words in between as they come.
//!
//! Entries are durable. Deltas are only in memory, and nothing is written for them. They build a
//! draft, which an entry then settles or a reset withdraws. No client can hold a turn up: one that is
//! slow, or that joins late, gets what it has missed in one piece.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use outlast::{Agent, App, Embedded, live::{Cursor, Event, Live}, session::Session};
//!
//! const CHAT: Session = Session::new("Chat", "ChatSession");
//!
//! # async fn example() -> outlast::Result<()> {
//! let live = Live::new();
//! let agent = Agent::builder("ollama:qwen3").live(&live).build()?;
//! let running = CHAT.bind(App::new(()), agent).start(Embedded::new("data")).await?;
//!
//! let mut events = live.watch(CHAT, running.client()).events("ada", Cursor::default());
//! while let Some((event, _cursor)) = events.try_next().await? {
//!     if let Event::Delta(delta) = event {
//!         print!("{}", delta.text);
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod drafts;
mod http;
mod relay;
mod stream;
mod writer;

use std::{fmt, str::FromStr, sync::Arc};

use futures::stream::BoxStream;
use outlast_engine::{Client, Error, Result};
use serde::{Deserialize, Serialize};

pub use self::http::connect;
pub(crate) use self::relay::owner;
pub(crate) use self::writer::Writer;
use self::{drafts::Drafts, relay::Replica};
use crate::{
    AgentBuilder, TurnId,
    session::{Numbered, Session, Versions},
};

/// Each event, and the cursor from which to go on after it.
pub type Events = BoxStream<'static, Result<(Event, Cursor)>>;

/// One thing in the stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The next entry of the history.
    Entry {
        /// It, and its place.
        #[serde(flatten)]
        entry: Numbered,
        /// It is what the draft has become, so drop that.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        settles: bool,
    },
    /// More of the draft.
    Delta(Delta),
    /// Drop the draft: its attempt has failed, or it was not used.
    Reset,
    /// Drop the draft: the rest of it cannot be had. Entries are never missed, so it will be in those.
    /// If the history has become shorter than the cursor, the stream goes on from its end.
    Gap,
    /// All that had happened when the stream began has been sent.
    Ready,
    /// Some other part of the agent has changed. Read again those whose versions have moved.
    Changed {
        /// Those versions.
        versions: Versions,
    },
}

/// A piece of the reply that the model is writing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Delta {
    /// The turn.
    pub turn_id: TurnId,
    /// The step of it.
    pub step: u32,
    /// What it is a piece of.
    #[serde(flatten)]
    pub part: Part,
    /// What to add to that.
    pub text: String,
}

/// A part of a reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// What it says.
    Text,
    /// Its thinking.
    Reasoning,
    /// The JSON for a call, which has no id yet.
    Arguments {
        /// Counts the reply's calls from 0.
        call: usize,
        /// Its tool.
        name: String,
    },
}

/// A place in one agent's stream. As text, a sequence number alone is the place just after that entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    sequence: u64,
    /// The id of the draft that is open, and how many of its bytes have been sent.
    draft: Option<(u64, usize)>,
}

impl Cursor {
    /// Just after this entry, with any draft still to come whole.
    pub fn after(sequence: u64) -> Self {
        Self { sequence, draft: None }
    }

    /// The last entry that has been sent.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.sequence)?;
        self.draft.map_or(Ok(()), |(id, bytes)| write!(f, ".{id:x}.{bytes}"))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || match Vec::from_iter(text.splitn(4, '.'))[..] {
            [""] => Some(Self::default()),
            [sequence] => Some(Self::after(sequence.parse().ok()?)),
            [sequence, id, bytes] => {
                let draft = Some((u64::from_str_radix(id, 16).ok()?, bytes.parse().ok()?));
                Some(Self { sequence: sequence.parse().ok()?, draft })
            }
            _ => None,
        };
        read().ok_or_else(|| Error::bad_request("the cursor is not the id of an event"))
    }
}

/// Where this process's turns put their drafts. Its clones share them.
#[derive(Clone, Default)]
pub struct Live {
    drafts: Drafts,
    replica: Option<Arc<Replica>>,
}

impl Live {
    /// For an app that runs in one process.
    pub fn new() -> Self {
        Self::default()
    }

    /// For an app on Restate, whose turns may run on any replica. Each serves the
    /// [routes](Watching::routes) at a `url` that the others can reach, behind one bearer `token`.
    /// With no token, drafts are relayed on loopback only.
    pub fn on_replica(url: &str, token: Option<String>) -> Result<Self> {
        Ok(Self { replica: Some(Arc::new(Replica::new(url, token)?)), ..Self::default() })
    }

    /// Watches the agents of one session, given a client of their engine.
    pub fn watch(&self, session: Session, client: Client) -> Watching {
        Watching { live: self.clone(), session, client }
    }
}

/// The streams of one session's agents.
#[derive(Clone)]
pub struct Watching {
    live: Live,
    session: Session,
    client: Client,
}

impl Watching {
    /// All that comes after `cursor`, in order, and then what happens next. Dropping it stops no turn.
    pub fn events(&self, agent: &str, cursor: Cursor) -> Events {
        stream::events(self.clone(), agent.to_owned(), cursor)
    }

    /// The session.
    pub fn session(&self) -> Session {
        self.session
    }

    /// The client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    fn key(&self, agent: &str) -> String {
        drafts::key(self.session.log_name(), agent)
    }
}

impl AgentBuilder {
    /// Streams what its model writes in a session's turns to `live`.
    ///
    /// Nothing is streamed that [`before_calls`](Self::before_calls) or [`after_run`](Self::after_run)
    /// has yet to pass, nor words that cannot be the answer because background work is pending.
    pub fn live(mut self, live: &Live) -> Self {
        self.definition.live = Some(live.clone());
        self
    }
}
