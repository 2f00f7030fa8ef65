//! Tools that are known only once a turn has begun, such as those of another server.

use std::sync::Arc;

use outlast_engine::{Context, Result};

use crate::{
    AgentBuilder, Tool, TurnContext,
    hooks::{Hook, hook},
};

/// What a source brings to a turn. See [`AgentBuilder::tools_from`].
#[derive(Default)]
#[must_use]
pub struct Toolset {
    pub(crate) tools: Vec<Arc<Tool>>,
    pub(crate) note: Option<String>,
    pub(crate) at_end: Option<Hook<Context, (), ()>>,
}

impl Toolset {
    /// These tools.
    pub fn new(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self { tools: tools.into_iter().map(Arc::new).collect(), ..Self::default() }
    }

    /// Keeps only the tools that pass `keep`.
    pub fn retain(mut self, keep: impl Fn(&Tool) -> bool) -> Self {
        self.tools.retain(|tool| keep(tool));
        self
    }

    /// Tells the model something about them, such as which could not be reached. It is told again
    /// only when the text changes.
    pub fn note(self, text: impl Into<String>) -> Self {
        Self { note: Some(text.into()), ..self }
    }

    /// Awaits `release` when the turn ends, however it does. If that fails, so does the turn.
    /// Of a turn that has moved to a new invocation, only the last toolset is released.
    pub fn at_end<F>(self, release: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { at_end: Some(hook(move |ctx, ()| release(ctx))), ..self }
    }
}

impl AgentBuilder {
    /// Asks `source` for more tools when a turn begins, and again if a new invocation takes it on.
    /// Sources are asked side by side. If one fails, so does the turn.
    ///
    /// It is handler code, so whatever decides which tools there are must come from a step. A tool
    /// that is unusable, or whose name is taken, is left out with a warning in the log.
    pub fn tools_from<F>(
        mut self,
        source: impl Fn(TurnContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Toolset>> + Send + 'static,
    {
        self.definition.sources.push(hook(move |cx, ()| source(cx)));
        self
    }
}
