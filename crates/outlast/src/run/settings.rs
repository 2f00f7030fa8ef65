//! What shapes a turn's decisions, recorded at its start so that new configuration cannot break a replay.
//!
//! The model is not among them. Its replies are recorded, so a turn that resumes under another
//! model simply goes on with that one.

use std::{collections::BTreeMap, time::SystemTime};

use outlast_engine::{Context, Operation};
use serde::{Deserialize, Serialize};

use crate::{
    Agent, TurnId,
    model::{Options, ToolSpec},
    tool::{Kind, Traits},
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    /// For a turn that has no invocation of its own to be named after.
    pub fresh_id: TurnId,
    pub at: SystemTime,
    pub is_traced: bool,
    pub options: Options,
    pub instructions: String,
    pub max_steps: u32,
    pub tools: Vec<ToolSpec>,
    pub traits: BTreeMap<String, Traits>,
}

impl Settings {
    pub fn record(ctx: &Context, agent: &Agent) -> Operation<Self> {
        let (agent, clock) = (agent.0.clone(), ctx.clock());
        ctx.step("settings", async move {
            Ok(Self {
                fresh_id: TurnId(format!("turn_{}", crate::nonce())),
                at: clock.now(),
                is_traced: !agent.tracing.tracers.is_empty(),
                options: agent.options.clone(),
                instructions: agent.instructions.clone(),
                max_steps: agent.max_steps,
                tools: agent.tools.values().map(|tool| tool.spec.clone()).collect(),
                traits: agent
                    .tools
                    .iter()
                    .map(|(name, tool)| (name.clone(), tool.traits.clone()))
                    .collect(),
            })
        })
    }

    pub fn makes_claims(&self) -> bool {
        self.traits.values().any(|traits| traits.kind == Kind::AtMostOnce)
    }
}
