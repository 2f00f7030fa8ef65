//! What a child gets of its parent. It is copied once, and can only be narrower.

use outlast::{Error, Result, session::text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::agent::{
    Brief,
    identity::{Identity, Metadata},
    profile::{Config, Grants, Guardrail, McpDefault, Selection, ServerGrant},
};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ChildSpec {
    /// What people will call it.
    #[schemars(length(min = 1, max = 100))]
    pub name: String,
    /// Added to your own, which it inherits.
    #[schemars(length(max = 16_000))]
    instructions: Option<String>,
    /// Added to your own, which it cannot be freed of.
    #[schemars(length(max = 32))]
    guardrails: Option<Vec<Guardrail>>,
    /// Fewer tools than you have. Null gives it the same.
    tools: Option<Grants>,
    /// False takes web search away.
    web_search_enabled: Option<bool>,
    /// True has it work in your sandbox, with your files. Otherwise it gets an empty one.
    share_files: Option<bool>,
    /// Its first task, with all that it needs: it sees nothing of this conversation. Null only creates it.
    #[schemars(length(min = 1, max = 16_000))]
    pub initial_message: Option<String>,
}

impl ChildSpec {
    /// `servers` are the ids of the MCP servers that there are now. The child gains none that come later.
    pub(super) fn inherit(
        self,
        parent_id: &str,
        parent: Brief,
        servers: &[String],
    ) -> Result<(Identity, Config)> {
        let refuse = |why: &str| Err(Error::new(403, format!("a sub-agent cannot {why}")));
        let ours = parent.config;

        let mut guardrails = ours.guardrails.clone();
        for Guardrail { id, rule } in self.guardrails.unwrap_or_default() {
            match guardrails.iter().find(|it| it.id == id.trim()) {
                Some(inherited) if inherited.rule == rule.trim() => {}
                Some(_) => return refuse(&format!("have another rule for the guardrail `{id}`")),
                None => guardrails.push(Guardrail { id, rule }),
            }
        }
        if self.web_search_enabled == Some(true) && !ours.web_search_enabled {
            return refuse("have web search when its parent does not");
        }
        let had = |id: &str| {
            if servers.iter().any(|it| it == id) {
                ours.tools.of_server(id)
            } else {
                Selection::NONE
            }
        };
        let Grants { builtin, dynamic, mcp, .. } = self.tools.unwrap_or_else(|| {
            let mcp =
                servers.iter().map(|id| ServerGrant { server_id: id.clone(), tools: had(id) });
            Grants { mcp: mcp.collect(), ..ours.tools.clone() }
        });
        if !builtin.is_within(&ours.tools.builtin)
            || !dynamic.is_within(&ours.tools.dynamic)
            || !mcp.iter().all(|grant| grant.tools.is_within(&had(grant.server_id.trim())))
        {
            return refuse("have tools that its parent does not");
        }

        let instructions =
            Vec::from_iter(ours.instructions.clone().into_iter().chain(self.instructions));
        let config = Config {
            instructions: Some(instructions.join("\n\n")),
            guardrails,
            tools: Grants { builtin, dynamic, mcp, mcp_default: Some(McpDefault::Disabled) },
            web_search_enabled: self.web_search_enabled.unwrap_or(ours.web_search_enabled),
            budget: None,
            ..ours
        };
        let identity = Identity {
            metadata: Metadata {
                name: text("name", &self.name, 400)?,
                parent_agent_id: Some(parent_id.into()),
            },
            depth: parent.depth + 1,
            sandbox_of: self
                .share_files
                .unwrap_or(false)
                .then(|| parent.sandbox_of.unwrap_or(parent_id.into())),
            tasks: Vec::new(),
        };
        Ok((identity, config))
    }
}
