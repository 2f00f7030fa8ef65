//! Following a conversation from outside it.

use std::{pin::pin, time::Duration};

use futures::{FutureExt, Stream, TryStreamExt, stream};
use outlast_engine::{Client, Context, Error, KeyedHandler, Result, Retry};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Ask, Asked, Entry, Event, History, Numbered, ReadHistory, Session, Snapshot, TurnStatus, Watch,
};
use crate::TurnId;

/// About a minute, which sees a client through a restart of the server.
const RECONNECT: Retry =
    Retry::attempts(65).first_delay(Duration::from_millis(100)).max_delay(Duration::from_secs(1));
const WATCH_SECONDS: u64 = 60;

/// Makes a request again, for about a minute, while the server cannot be reached. Any other answer
/// is final. A request that changes something needs an [`idempotency_key`].
pub async fn patiently<T, F>(mut request: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let attempt = || {
        request().map(|answer| match answer {
            Err(error) if is_unreachable(&error) => Err(error),
            answered => Ok(answered),
        })
    };
    RECONNECT.run(attempt).await?
}

/// Whether a client's request failed for want of a server, by its own account or a proxy's.
pub fn is_unreachable(error: &Error) -> bool {
    matches!(error.code(), 502..=504)
}

/// A new key, with which a request whose answer was lost can be sent again. Not for handler code.
pub fn idempotency_key() -> String {
    crate::nonce()
}

/// A turn's last word.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The turn.
    pub turn_id: TurnId,
    /// How it ended.
    pub status: TurnStatus,
    /// Its answer, its summary or its error.
    pub text: String,
}

impl Answer {
    /// If `entry` ends a turn.
    pub fn of(entry: &Entry) -> Option<Self> {
        let (turn_id, status, text) = match entry {
            Entry::Assistant { text, turn_id, status, .. } => (turn_id, *status, text.as_str()),
            Entry::Event(Event::Interrupt { turn_id, cancelled: true, .. }) => {
                (turn_id, TurnStatus::Interrupted, "The turn was cancelled.")
            }
            _ => return None,
        };
        Some(Self { turn_id: turn_id.clone(), status, text: text.to_owned() })
    }
}

/// Calls an agent's handler [`patiently`], and once, by way of the idempotency key `key`.
pub async fn call_once<I: Serialize + Sync + 'static, O: DeserializeOwned + Send>(
    client: &Client,
    handler: KeyedHandler<I, O>,
    agent: &str,
    key: &str,
    input: &I,
) -> Result<O> {
    patiently(|| client.call(handler.key(agent).idempotency_key(key), input)).await
}

impl Session {
    /// The history of `agent` from entry `from_sequence` on, and then each new entry as it comes.
    pub fn follow(
        self,
        client: &Client,
        agent: &str,
        from_sequence: u64,
    ) -> impl Stream<Item = Result<Numbered>> + use<> {
        let start = (client.clone(), agent.to_owned(), from_sequence, 0);
        let pages = stream::try_unfold(
            start,
            move |(client, agent, from_sequence, mut revision)| async move {
                let page = self.page_from(&client, &agent, from_sequence).await?;
                if page.entries.is_empty() {
                    // This revision is from before the read, so whatever came since ends the wait at once.
                    revision = self.next_change(&client, &agent, revision).await?.revision;
                }
                let entries = stream::iter(page.entries.into_iter().map(Ok));
                Ok::<_, Error>(Some((entries, (client, agent, page.next_sequence, revision))))
            },
        );
        pages.try_flatten()
    }

    /// Like [`follow`](Self::follow), for handler code: the next page that is not empty. The wait
    /// needs no process. An exclusive handler of that agent's own objects must not call it.
    pub async fn next_entries(
        self,
        ctx: &Context,
        agent: &str,
        from_sequence: u64,
    ) -> Result<History> {
        let (read, mut after_revision) = (ReadHistory { from_sequence, limit: 100 }, 0);
        loop {
            let page = ctx.call(self.history.key(agent), &read).await?;
            if !page.entries.is_empty() {
                return Ok(page);
            }
            let watch = Watch { after_revision, timeout_seconds: None };
            after_revision = ctx.call(self.watch.key(agent), &watch).await?.revision;
        }
    }

    pub(crate) async fn page_from(
        self,
        client: &Client,
        agent: &str,
        from_sequence: u64,
    ) -> Result<History> {
        let read = ReadHistory { from_sequence, limit: 100 };
        patiently(|| client.call(self.history.key(agent), &read)).await
    }

    /// It returns after a while even if there has been none.
    pub(crate) async fn next_change(
        self,
        client: &Client,
        agent: &str,
        after_revision: u64,
    ) -> Result<Snapshot> {
        let watch = Watch { after_revision, timeout_seconds: Some(WATCH_SECONDS) };
        patiently(|| client.call(self.watch.key(agent), &watch)).await
    }

    /// Sends a message, and waits for the end of the turn that takes it.
    pub async fn ask_and_wait(
        self,
        client: &Client,
        agent: &str,
        message: impl Into<Ask>,
    ) -> Result<Answer> {
        let start = client.call(self.last_sequence.key(agent), &()).await? + 1;
        let asked = call_once(client, self.ask, agent, &idempotency_key(), &message.into()).await?;

        let mut is_taken = false;
        let mut entries = pin!(self.follow(client, agent, start));
        while let Some(Numbered { entry, .. }) = entries.try_next().await? {
            if let (
                Entry::User { message_id: Some(id), .. }
                | Entry::Event(Event::Refused { message_id: id, .. }),
                Asked::Queue { message_id, .. },
            ) = (&entry, &asked)
            {
                is_taken |= id == message_id;
            }
            let Some(answer) = Answer::of(&entry) else { continue };
            match &asked {
                Asked::Start { turn_id, .. } if *turn_id == answer.turn_id => return Ok(answer),
                Asked::Queue { .. } if is_taken => return Ok(answer),
                _ => {}
            }
        }
        Err(Error::internal("the history ended"))
    }
}
