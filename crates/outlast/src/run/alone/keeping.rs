//! Where such a turn's conversation comes from, and goes back to.

use outlast_engine::{Context, Result};

use crate::{Conversation, ConversationStore, TurnId, run::Recalled, session::Pages};

pub(super) enum Keeping<'a> {
    Nowhere,
    Passed(&'a mut Conversation),
    /// Holds the log's writing end once it has been loaded.
    State(Option<Pages>),
    /// And the version that was loaded.
    Store(&'a dyn ConversationStore, u64),
}

impl Keeping<'_> {
    pub fn is_somewhere(&self) -> bool {
        !matches!(self, Self::Nowhere)
    }

    /// Also returns the owner of the conversation's blobs, if they are to outlive the turn.
    pub async fn load(
        &mut self,
        ctx: &Context,
        turn: &TurnId,
    ) -> Result<(Recalled, Option<String>)> {
        let recall =
            |it: &Conversation| (it.recall(), it.blobs.clone().or(Some(format!("{turn}/blobs"))));
        Ok(match self {
            Self::Nowhere => (Recalled::default(), None),
            Self::Passed(conversation) => recall(conversation),
            Self::State(slot) => {
                let (mut pages, recalled) = Pages::load(ctx).await?;
                // A handler that may not write fails here, before it has spent anything.
                pages.append(ctx, &[]);
                *slot = Some(pages);
                (recalled, Some(Conversation::blobs_of_object(ctx)))
            }
            Self::Store(store, version) => {
                let conversation = store.load(ctx).await?;
                *version = conversation.version();
                recall(&conversation)
            }
        })
    }

    pub async fn save(self, ctx: &Context, turn: Conversation, recalled: &Recalled) -> Result<()> {
        match self {
            Self::Nowhere | Self::State(None) => {}
            Self::Passed(conversation) => conversation.append(turn),
            Self::State(Some(mut pages)) => {
                pages.check_unchanged(ctx).await?;
                pages.append(ctx, &turn.records);
                pages.checkpoint(ctx, recalled);
            }
            Self::Store(store, version) => store.append(ctx, version, turn).await?,
        }
        Ok(())
    }
}
