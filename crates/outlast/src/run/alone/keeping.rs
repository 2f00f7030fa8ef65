//! Where such a turn's conversation comes from, and goes back to.

use outlast_engine::{Context, Error, Result};

use crate::{Conversation, ConversationStore, TurnId, run::Recalled, session::Pages};

/// The run that loaded it last. Two in one invocation could otherwise both find it unchanged.
const WRITER: &str = "log/writer";

pub(super) enum Keeping<'a> {
    Nowhere,
    Passed(&'a mut Conversation),
    /// Holds the log's writing end once it has been loaded, and for whom.
    State(Option<(Pages, TurnId)>),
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
                // A handler that may not write fails here, before it has spent anything.
                ctx.set(WRITER, turn);
                let (pages, recalled) = Pages::load(ctx).await?;
                *slot = Some((pages, turn.clone()));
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
            Self::State(Some((mut pages, id))) => {
                let (writer, is_unchanged) =
                    futures::try_join!(ctx.get(WRITER), pages.is_unchanged(ctx))?;
                if writer != Some(id) || !is_unchanged {
                    return Err(Error::new(
                        409,
                        "another run has taken this conversation on meanwhile",
                    ));
                }
                pages.append(ctx, &turn.records);
                pages.checkpoint(ctx, recalled);
            }
            Self::Store(store, version) => store.append(ctx, version, turn).await?,
        }
        Ok(())
    }
}
