//! An agent's profile: its instructions, its guardrails, its model and what it has been granted.

use std::{collections::BTreeSet, sync::Arc};

use outlast::{
    App, Budget, Context, Error, KeyedHandler, Result,
    model::Effort,
    session::{Topic, publish, text},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Shared, at_most, changing, check_open, identity::Identity, memory, reading};
use crate::{guardrails::UNCHECKED, stored, workshop::Workshop};

/// Its profile, and the descriptions of its memories.
pub const PROFILE: KeyedHandler<(), Profile> = reading("profile");
/// Replaces the fields that are given. A running turn keeps the profile that it began with.
pub const UPDATE_PROFILE: KeyedHandler<UpdateProfile, ()> = changing("updateProfile");
/// All that can be granted.
pub const TOOL_CATALOG: KeyedHandler<(), ToolCatalog> = reading("toolCatalog");

const KEY: &str = "profile";
const MAX_INSTRUCTIONS_BYTES: usize = 256 << 10;
const MAX_GUARDRAILS: usize = 64;
const MAX_RULE_BYTES: usize = 8 << 10;
const MAX_NAMES: usize = 512;
const MAX_NAME_BYTES: usize = 256;
const MAX_SERVERS: usize = 32;

/// How an agent works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// Added to the service's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Checked before each answer and each batch of calls, together with the service's own.
    pub guardrails: Vec<Guardrail>,
    /// What it may call.
    #[serde(default)]
    pub tools: Grants,
    /// Whether that includes `webSearch`.
    #[serde(default = "yes")]
    pub web_search_enabled: bool,
    /// `provider:model`, in place of the service's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard that thinks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// How many tokens it can take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// For each turn. Limits that the service sets cannot be raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

fn yes() -> bool {
    true
}

impl Default for Config {
    fn default() -> Self {
        Self {
            instructions: None,
            guardrails: Vec::new(),
            tools: Grants::default(),
            web_search_enabled: true,
            model: None,
            effort: None,
            context_window: None,
            budget: None,
        }
    }
}

/// A rule in plain language, which a second model holds the agent to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guardrail {
    /// Names it in approvals and refusals.
    pub id: String,
    /// Such as "Ask before sending email outside the company."
    pub rule: String,
}

/// Some of a set of tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "mode", rename_all = "lowercase")]
pub enum Selection {
    /// Every one, now and later.
    All,
    /// Only these.
    Selected {
        /// Their names.
        names: Vec<String>,
    },
}

/// The tools that an agent may call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grants {
    /// By the names that the model sees.
    pub builtin: Selection,
    /// Discovered handlers, as `Service/handler`.
    pub dynamic: Selection,
    /// For each MCP server.
    pub mcp: Vec<ServerGrant>,
    /// For the servers that are not listed there.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub mcp_default: Option<McpDefault>,
}

/// The tools of one MCP server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerGrant {
    /// Which server.
    pub server_id: String,
    /// By the server's own names.
    pub tools: Selection,
}

/// What an agent gets of a server that its grants do not list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum McpDefault {
    /// Every tool.
    Configured,
    /// None.
    Disabled,
}

/// The result of [`PROFILE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// How it works.
    #[serde(flatten)]
    pub config: Config,
    /// What it remembers.
    pub memories: Vec<memory::Described>,
}

/// The input of [`UPDATE_PROFILE`]. A field is as in [`Config`], and `Some(None)`, or `null`, clears it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[expect(missing_docs, reason = "see `Config`")]
pub struct UpdateProfile {
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub instructions: Option<Option<String>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub guardrails: Option<Vec<Guardrail>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub tools: Option<Grants>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub web_search_enabled: Option<bool>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub model: Option<Option<String>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub effort: Option<Option<Effort>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub context_window: Option<Option<u64>>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub budget: Option<Option<Budget>>,
}

/// Tells `null` from a field that is absent.
fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// The result of [`TOOL_CATALOG`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCatalog {
    /// The service's own tools.
    pub builtin: Vec<Grantable>,
    /// Discovered handlers.
    pub dynamic: Vec<Grantable>,
    /// MCP servers, each as `{id, type}` and, over HTTP, what else is no secret.
    pub mcp: Vec<serde_json::Value>,
}

/// A tool, by the name under which it is granted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Grantable {
    pub name: String,
    pub description: String,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(UPDATE_PROFILE, update)
        .bind(PROFILE, async |ctx, _, ()| {
            let (config, memories) =
                futures::try_join!(Config::load(&ctx), memory::descriptions(&ctx))?;
            Ok(Profile { config, memories })
        })
        .bind(TOOL_CATALOG, async |ctx, shared: Shared, ()| shared.workshop.catalog(&ctx).await)
}

async fn update(ctx: Context, shared: Shared, update: UpdateProfile) -> Result<()> {
    check_open(&ctx).await?;
    Identity::load(&ctx).await?.check_not_child("given another profile")?;
    let old = Config::load(&ctx).await?;
    let new = Config {
        instructions: update.instructions.unwrap_or(old.instructions),
        guardrails: update.guardrails.unwrap_or(old.guardrails),
        tools: update.tools.unwrap_or(old.tools),
        web_search_enabled: update.web_search_enabled.unwrap_or(old.web_search_enabled),
        model: update.model.unwrap_or(old.model),
        effort: update.effort.unwrap_or(old.effort),
        context_window: update.context_window.unwrap_or(old.context_window),
        budget: update.budget.unwrap_or(old.budget),
    };
    new.checked(&ctx, &shared.workshop).await?.save(&ctx);
    Identity::enlist(&ctx).await?;
    publish(&ctx, Topic::Profile).await
}

pub(super) fn clear(ctx: &Context) {
    ctx.clear(KEY);
}

impl Config {
    pub(super) fn load(ctx: &Context) -> impl Future<Output = Result<Self>> + use<> {
        stored::load(ctx, KEY)
    }

    pub(super) fn save(&self, ctx: &Context) {
        stored::save(ctx, KEY, self);
    }

    /// A window that was set for one model says nothing of another.
    pub(super) fn switch_to(&mut self, model: String, effort: Option<Effort>) {
        self.context_window.take_if(|_| self.model.as_ref() != Some(&model));
        (self.model, self.effort) = (Some(model), effort);
    }

    /// With its texts trimmed, if a turn could run on it.
    pub(super) async fn checked(self, ctx: &Context, workshop: &Arc<Workshop>) -> Result<Self> {
        let tidy = self.tidy()?;
        // In a step, since it depends on the service's settings.
        let (workshop, config) = (workshop.clone(), tidy.clone());
        ctx.step("check", async move { workshop.check(&config) }).await.map(|()| tidy)
    }

    /// With its texts trimmed, if it is within the limits.
    pub(crate) fn tidy(mut self) -> Result<Self> {
        let unless_blank = |field, it: Option<String>, most| {
            it.filter(|it| !it.trim().is_empty()).map(|it| text(field, &it, most)).transpose()
        };
        self.instructions =
            unless_blank("instructions", self.instructions, MAX_INSTRUCTIONS_BYTES)?;
        self.model = unless_blank("model", self.model, MAX_NAME_BYTES)?;
        Guardrail::check_all(&mut self.guardrails)?;
        self.tools.check().map(|()| self)
    }
}

impl Guardrail {
    pub(crate) fn check_all(guardrails: &mut [Self]) -> Result<()> {
        at_most(guardrails.len(), MAX_GUARDRAILS, "guardrails")?;
        let mut ids = BTreeSet::new();
        for Self { id, rule } in guardrails {
            (*id, *rule) = (
                text("guardrails.id", id, MAX_NAME_BYTES)?,
                text("guardrails.rule", rule, MAX_RULE_BYTES)?,
            );
            if id == UNCHECKED {
                let why = format!("a guardrail cannot have the id `{id}`, which stands for all");
                return Err(Error::bad_request(why));
            } else if !ids.insert(id.clone()) {
                return Err(Error::bad_request(format!("two guardrails have the id `{id}`")));
            }
        }
        Ok(())
    }
}

impl Selection {
    /// No tool at all.
    pub const NONE: Self = Self::Selected { names: Vec::new() };

    /// Whether it includes this one.
    pub fn has(&self, name: &str) -> bool {
        self.names().is_none_or(|names| names.iter().any(|it| it == name))
    }

    pub(crate) fn names(&self) -> Option<&[String]> {
        if let Self::Selected { names } = self { Some(names) } else { None }
    }

    pub(super) fn is_within(&self, other: &Self) -> bool {
        *other == Self::All
            || self.names().is_some_and(|names| names.iter().all(|name| other.has(name)))
    }

    fn check(&self) -> Result<()> {
        let names = self.names().unwrap_or_default();
        at_most(names.len(), MAX_NAMES, "`names` in a selection")?;
        names.iter().try_for_each(|name| text("names", name, MAX_NAME_BYTES).map(drop))
    }
}

impl Default for Grants {
    fn default() -> Self {
        Self {
            builtin: Selection::All,
            dynamic: Selection::NONE,
            mcp: Vec::new(),
            mcp_default: None,
        }
    }
}

impl Grants {
    /// What it has of this MCP server.
    pub fn of_server(&self, id: &str) -> Selection {
        match self.mcp.iter().find(|grant| grant.server_id == id) {
            Some(grant) => grant.tools.clone(),
            None if self.mcp_default == Some(McpDefault::Disabled) => Selection::NONE,
            None => Selection::All,
        }
    }

    fn check(&mut self) -> Result<()> {
        at_most(self.mcp.len(), MAX_SERVERS, "servers in `mcp`")?;
        let mut ids = BTreeSet::new();
        for ServerGrant { server_id, tools } in &mut self.mcp {
            *server_id = text("serverId", server_id, 64)?;
            tools.check()?;
            if !ids.insert(server_id.clone()) {
                return Err(Error::bad_request(format!(
                    "`mcp` has the server `{server_id}` twice"
                )));
            }
        }
        self.builtin.check().and(self.dynamic.check())
    }
}
