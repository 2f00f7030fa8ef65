//! What each turn is told as it starts, and what follows from its starting, waiting and ending.

use std::sync::Arc;

use outlast::{
    Agent, Budget, Context, Result, async_trait,
    session::{Keeper, Status, Topic, publish},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    approvals, children, erasing, identity::Identity, memory, profile::Config, requests::Choices,
};
use crate::{index, telegram, workshop::Workshop};

/// The agent as it was when a turn started.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Brief {
    /// Unless it is only the id.
    pub name: Option<String>,
    pub depth: u32,
    pub sandbox_of: Option<String>,
    pub memories: usize,
    pub config: Config,
}

pub(super) struct Turns(pub Arc<Workshop>);

#[async_trait]
impl Keeper for Turns {
    async fn brief(&self, ctx: &Context, choices: Vec<Value>) -> Result<Value> {
        let (mut config, memories, identity) =
            futures::try_join!(Config::load(ctx), memory::count(ctx), Identity::establish(ctx))?;
        let mut budgets = Vec::new();
        for choices in choices {
            let Choices { model, effort, budget } = serde_json::from_value(choices)?;
            budgets.extend(budget);
            if (&model, effort) != (&config.model, config.effort)
                && let Some(model) = model
            {
                config.switch_to(model, effort);
                config.save(ctx);
                publish(ctx, Topic::Profile).await?;
            }
        }
        if let Some(chosen) = budgets.into_iter().reduce(Budget::within) {
            config.budget = Some(chosen.or(config.budget.unwrap_or_default()));
        }
        let Identity { metadata, depth, sandbox_of, .. } = identity;
        let name = Some(metadata.name).filter(|name| name != ctx.key());
        Ok(json!(Brief { name, depth, sandbox_of, memories, config }))
    }

    fn agent(&self, _: &Context, brief: &Value) -> Result<Agent> {
        self.0.agent(&Brief::deserialize(brief)?)
    }

    async fn changed(&self, ctx: &Context, before: &Status, after: &Status) -> Result<()> {
        if index::Activity::of(before) != index::Activity::of(after) {
            index::note(ctx, index::Change::Now(index::Activity::of(after)));
        }
        telegram::changed(ctx, before, after);
        let has_ended = before.turn_id.is_some() && before.turn_id != after.turn_id;
        if has_ended || before.approval_ids != after.approval_ids {
            let identity = Identity::load(ctx).await?;
            if before.approval_ids != after.approval_ids {
                approvals::tell_parent(ctx, &identity);
            }
            if has_ended {
                children::stop_tasks(ctx, identity);
            }
        }
        Ok(())
    }

    async fn erase(&self, ctx: &Context) -> Result<()> {
        erasing::erase(ctx, &self.0).await
    }
}
