//! Forks. Beside the log, one gets its original's profile, and the memories that it had by then.
//!
//! It gets no schedule, subscription, sub-agent or sandbox file: those would act a second time, or
//! cannot be wound back.

use outlast::{
    App, Context, KeyedHandler, Result,
    model::Effort,
    session::{Fork, Forked, Topic, publish},
};
use serde::{Deserialize, Serialize};

use super::{
    Shared, changing, check_open,
    identity::{Identity, check_id, checked_name},
    memory,
    moving::COPY_MEMORIES,
    profile::Config,
    reading,
};

/// Makes this agent, which must be new, from another as that was between two turns.
pub const FORK: KeyedHandler<ForkAgent, Forked> = changing("fork").forget_journal();
/// The profile, and the number of the next memory.
const HEIRLOOM: KeyedHandler<(), (Config, u64)> = reading("heirloom").private();

/// The input of [`FORK`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForkAgent {
    /// From where, and with what message.
    #[serde(flatten)]
    pub fork: Fork,
    /// In place of the original's model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard that thinks. It counts only together with `model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// What people call the fork. By default, its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl From<Fork> for ForkAgent {
    fn from(fork: Fork) -> Self {
        Self { fork, model: None, effort: None, name: None }
    }
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(FORK, fork).bind(HEIRLOOM, async |ctx, _, ()| {
        // A retired agent has lost its guardrails, and a fork must not start without them.
        check_open(&ctx).await.map_err(|error| error.context("the original cannot be forked"))?;
        futures::try_join!(Config::load(&ctx), memory::next_number(&ctx))
    })
}

async fn fork(ctx: Context, shared: Shared, input: ForkAgent) -> Result<Forked> {
    let (ctx, ForkAgent { fork, model, effort, name }) = (&ctx.shielded(), input);
    check_id(ctx.key())?;
    let name = name.map_or(Ok(ctx.key().to_owned()), |name| checked_name(&name))?;
    let (from, (mut config, next_memory)) =
        (fork.from.clone(), ctx.call(HEIRLOOM.key(&fork.from), &()).await?);
    if let Some(model) = model.filter(|model| !model.trim().is_empty()) {
        config.switch_to(model, effort);
        config = config.checked(ctx, &shared.workshop).await?;
    }

    let furnish = async |last_message| {
        let mut next = Some(0);
        while let Some(number) = next {
            let mut some = ctx.call(COPY_MEMORIES.key(&from), &number).await?;
            next = some.last().map(|last| last.number + 1);
            some.retain(|memory| memory.as_of <= last_message);
            memory::copy_in(ctx, some, next_memory).await?;
        }
        config.save(ctx);
        Identity::named(&name).create(ctx);
        publish(ctx, Topic::Profile).await
    };
    let forked = shared.session.control(ctx, async |it| it.fork(fork, furnish).await).await?;
    publish(ctx, Topic::History).await.map(|()| forked)
}
