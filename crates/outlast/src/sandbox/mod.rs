//! Sandboxes: somewhere for an agent to keep files and run commands.
//!
//! ```
//! use outlast::{Agent, sandbox::{Local, Sandboxes}};
//!
//! let agent = Agent::builder("ollama:qwen3").sandbox(Sandboxes::new(Local::new(".outlast"))).build()?;
//! # Ok::<(), outlast::Error>(())
//! ```
//!
//! That agent has `listFiles`, `readFile`, `writeFile`, `editFile` and `executeCommand`. The first
//! call of a turn makes its sandbox ready, and the end of the turn suspends it. Files last from one
//! turn to the next. A turn that calls none of these tools does no work for them.
//!
//! Only listing and reading are safe to repeat. A write, an edit or a command runs at most once.

mod files;
mod lifecycle;
mod local;
mod modal;
mod output;
mod provider;
mod supervisor;
mod tools;
mod visit;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use outlast_engine::{Context, Result};
use parking_lot::Mutex;

pub use self::{
    files::Files,
    local::Local,
    modal::Modal,
    output::{Capture, Printed},
    provider::{Address, Command, Provider},
};
use self::{lifecycle::Sandbox, visit::Visit};
use crate::AgentBuilder;

/// Where commands find the sandbox's files.
const WORKSPACE: &str = "/workspace";
const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_COMMAND_TIMEOUT: Duration = Duration::from_hours(1);

/// The sandboxes of an agent, and who keeps them. Cloning is cheap.
///
/// | The agent runs | Its sandbox |
/// |---|---|
/// | In a session, an object or a workflow | Belongs to that key, until it is [destroyed](Self::destroy) |
/// | In a handler with no key, or as a sub-agent | Belongs to that run, and is destroyed when it ends |
///
/// [`named_by`](Self::named_by) overrides both.
#[derive(Clone)]
#[must_use]
pub struct Sandboxes {
    /// The first takes new sandboxes.
    providers: Vec<Arc<dyn Provider>>,
    name: Option<Naming>,
    command_timeout: Duration,
    /// By id, so that all turns in this process that use one take the same locks.
    in_use: Arc<Mutex<InUse>>,
}

#[expect(clippy::disallowed_types, reason = "its order is never used")]
type InUse = std::collections::HashMap<String, Weak<Sandbox>>;
type Naming = Arc<dyn Fn(&Context) -> String + Send + Sync>;

impl Sandboxes {
    /// New sandboxes go to `provider`.
    pub fn new(provider: impl Provider) -> Self {
        Self {
            providers: vec![Arc::new(provider)],
            name: None,
            command_timeout: DEFAULT_COMMAND_TIMEOUT,
            in_use: Arc::default(),
        }
    }

    /// A sandbox stays with the provider that made it. This adds one that may have made some.
    pub fn also(mut self, provider: impl Provider) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// Chooses each sandbox's id. Runs with the same id share their files, which last until they
    /// are [destroyed](Self::destroy). It is handler code.
    ///
    /// ```
    /// # use outlast::sandbox::{Local, Sandboxes};
    /// // One for all the runs and sub-agents of a call.
    /// let sandboxes = Sandboxes::new(Local::new(".outlast")).named_by(|ctx| ctx.invocation_id().to_string());
    /// ```
    pub fn named_by(self, name: impl Fn(&Context) -> String + Send + Sync + 'static) -> Self {
        Self { name: Some(Arc::new(name)), ..self }
    }

    /// How long a command gets when the model does not say: by default two minutes, and at most an hour.
    pub fn command_timeout(self, timeout: Duration) -> Self {
        Self { command_timeout: timeout.min(MAX_COMMAND_TIMEOUT), ..self }
    }

    /// The [`TOOLS`], for one turn. [`AgentBuilder::sandbox`] calls this.
    pub fn tools(&self, cx: &crate::TurnContext) -> crate::Toolset {
        Visit::begin(self, cx)
    }

    /// The provider that takes new sandboxes.
    pub fn provider(&self) -> &dyn Provider {
        &*self.providers[0]
    }

    /// Deletes the sandbox that runs in this handler use, with all its files, if there is one. The
    /// next run starts with an empty one. Call it while no turn is using it.
    ///
    /// ```
    /// use outlast::{Context, Result, sandbox::Sandboxes};
    ///
    /// async fn close_account(ctx: Context, sandboxes: Sandboxes, (): ()) -> Result<()> {
    ///     sandboxes.destroy(&ctx).await
    /// }
    /// ```
    pub async fn destroy(&self, ctx: &Context) -> Result<()> {
        self.destroy_named(ctx, &self.id(ctx)).await
    }

    /// The same for any sandbox, by its id: `Service/key`, or what [`named_by`](Self::named_by) gave.
    pub async fn destroy_named(&self, ctx: &Context, id: &str) -> Result<()> {
        self.sandbox(ctx, id).destroy(ctx).await
    }

    /// Forgets the sandbox that runs in this handler use, and leaves its files for whoever
    /// [adopts](Files::adopt) them.
    pub async fn disown(&self, ctx: &Context) -> Result<()> {
        self.sandbox(ctx, &self.id(ctx)).disown(ctx).await
    }

    /// Two services may have the same key for different people.
    fn id(&self, ctx: &Context) -> String {
        match &self.name {
            Some(name) => name(ctx),
            None => format!("{}/{}", ctx.service(), ctx.key()),
        }
    }

    fn sandbox(&self, ctx: &Context, id: &str) -> Arc<Sandbox> {
        let mut in_use = self.in_use.lock();
        in_use.get(id).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping now and then keeps a turn's start cheap, however many others are running.
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, sandbox| sandbox.strong_count() > 0);
            }
            let sandbox = Arc::new(Sandbox::new(ctx, id, self.providers.clone()));
            in_use.insert(id.to_owned(), Arc::downgrade(&sandbox));
            sandbox
        })
    }
}

impl AgentBuilder {
    /// Gives the agent a [sandbox](crate::sandbox), and the tools to work in it.
    pub fn sandbox(self, sandboxes: Sandboxes) -> Self {
        self.tools_from(move |cx| std::future::ready(Ok(sandboxes.tools(&cx))))
    }
}

pub use self::tools::TOOLS;

/// Hexadecimal SHA-256: a name that is safe anywhere, whatever the text.
fn digest(text: &str) -> String {
    crate::hex(&<sha2::Sha256 as sha2::Digest>::digest(text))
}
