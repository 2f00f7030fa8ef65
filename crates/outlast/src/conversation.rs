//! Conversations that you keep yourself: as a value, in an object's state, or in a store of your own.

use std::collections::BTreeSet;

use async_trait::async_trait;
use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::{
    log::{Format, Record},
    model::Message,
    run::{Recalled, View},
};

/// The turns so far, for [`Run::continuing`](crate::Run::continuing). Store it in any way that serde can.
///
/// ```
/// # use outlast::{Agent, Context, Conversation, Result};
/// async fn draft(ctx: Context, agent: Agent, topic: String) -> Result<String> {
///     let mut conversation = Conversation::default();
///     agent.run(&ctx, format!("Write about {topic}.")).continuing(&mut conversation).await?;
///     agent.run(&ctx, "Now make it shorter.").continuing(&mut conversation).text().await
/// }
/// ```
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conversation {
    format: Format,
    /// The owner of its attachments and large results in the side store.
    pub(crate) blobs: Option<String>,
    pub(crate) records: Vec<Record>,
}

impl Conversation {
    /// One that was held elsewhere. Each call must be followed at once by its result.
    pub fn from_messages(messages: impl IntoIterator<Item = Message>) -> Result<Self> {
        let messages = Vec::from_iter(messages);
        if messages.is_empty() {
            return Ok(Self::default());
        }
        check_messages(&messages)?;
        Ok(Self::of(vec![Record::Imported(messages)], None))
    }

    /// The one that [`Run::stored`](crate::Run::stored) keeps in this object. Any of its handlers may read it.
    pub async fn stored(ctx: &Context) -> Result<Self> {
        Ok(Self::of(crate::session::all_records(ctx).await?, Some(Self::blobs_of_object(ctx))))
    }

    pub(crate) fn of(records: Vec<Record>, blobs: Option<String>) -> Self {
        Self { format: Format, blobs, records }
    }

    pub(crate) fn blobs_of_object(ctx: &Context) -> String {
        format!("{}/{}", ctx.service(), ctx.key())
    }

    /// Every message, however much compaction has kept from the model.
    pub fn messages(&self) -> Vec<Message> {
        let mut view = View::default();
        let shortens = |it: &&Record| {
            matches!(it, Record::Compacted(_) | Record::Overflowed | Record::Rejected)
        };
        self.records.iter().filter(|it| !shortens(it)).for_each(|record| view.apply(record));
        view.into_all_messages()
    }

    /// Grows with each turn. It is 0 for an empty conversation.
    pub fn version(&self) -> u64 {
        self.records.len() as u64
    }

    /// Adds the turns that a [`ConversationStore`] was given.
    pub fn append(&mut self, turns: Self) {
        self.blobs = self.blobs.take().or(turns.blobs);
        self.records.extend(turns.records);
    }

    /// Deletes its attachments and large results, which are kept in the side store until then.
    pub fn forget(self, ctx: &Context) {
        if let Some(owner) = self.blobs {
            ctx.clear_side_store_after(std::time::Duration::ZERO, owner);
        }
    }

    pub(crate) fn recall(&self) -> Recalled {
        let mut recalled = Recalled::default();
        self.records.iter().for_each(|record| recalled.apply(record));
        recalled
    }
}

/// A place of your own for one conversation, for [`Run::stored_in`](crate::Run::stored_in).
///
/// Its methods are handler code, so their I/O goes in steps.
#[async_trait]
pub trait ConversationStore: Send + Sync {
    /// All that has been appended, or an empty conversation.
    async fn load(&self, ctx: &Context) -> Result<Conversation>;

    /// Adds one turn. It must fail if the [version](Conversation::version) of what is stored is no
    /// longer `expected`, unless that is because this very turn was added by an earlier attempt.
    async fn append(&self, ctx: &Context, expected: u64, turn: Conversation) -> Result<()>;
}

/// Whether every provider would take these.
pub(crate) fn check_messages(messages: &[Message]) -> Result<()> {
    let (mut unanswered, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for (position, message) in messages.iter().enumerate() {
        let flaw = match message {
            Message::Tool { call_id, .. } if !unanswered.remove(call_id) => {
                format!("is a result for `{call_id}`, and no call waits for one")
            }
            Message::User { .. } | Message::Assistant(_) if let Some(id) = unanswered.first() => {
                format!("comes before the result of `{id}`")
            }
            _ if message.text().trim().is_empty() && message.calls().is_empty() => {
                "is empty".into()
            }
            _ => match message.calls().iter().find(|call| !seen.insert(&call.id)) {
                Some(call) => format!("uses the call id `{}` again", call.id),
                None => {
                    unanswered.extend(message.calls().iter().map(|call| &call.id));
                    continue;
                }
            },
        };
        return Err(Error::bad_request(format!("message {} {flaw}", position + 1)));
    }
    match unanswered.first() {
        Some(id) => Err(Error::bad_request(format!("the call `{id}` has no result"))),
        None if messages.is_empty() => Err(Error::bad_request("there are no messages")),
        None => Ok(()),
    }
}
