//! Choosing the models, and how they are asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use outlast::{
    Agent, AgentBuilder, Result,
    model::{FromEnv, IntoModel, Model},
    trace::{Otlp, TraceFile},
};

use crate::{Settings, agent::profile::Config, demo, metrics::Metrics, settings::named};

const MAX_KEPT: usize = 256;

pub(crate) struct Models {
    settings: Settings,
    default: String,
    /// By name. Each has a pool of connections, so turns share it.
    kept: Mutex<BTreeMap<String, Arc<dyn Model>>>,
    trace_file: Option<Arc<TraceFile>>,
    pub otlp: Option<Arc<Otlp>>,
    pub metrics: Option<Arc<Metrics>>,
}

impl Models {
    pub fn new(settings: &Settings) -> Result<Self> {
        let trace_file = settings.trace_file.as_ref().map(TraceFile::open).transpose();
        let models = Self {
            settings: settings.clone(),
            // The model that is set; or else that of the first provider with a key; or else the stand-in.
            default: named(&settings.model)
                .map(Into::into)
                .or_else(|| FromEnv.name())
                .unwrap_or(demo::NAME.into()),
            kept: Mutex::default(),
            trace_file: settings.origins.blame("trace_file", trace_file)?.map(Arc::new),
            metrics: (settings.metrics != Some(false)).then(|| Arc::new(Metrics::new())),
            otlp: Otlp::from_env()?.map(Arc::new),
        };
        settings.check(&models)?;
        Ok(models)
    }

    /// The name of the one that agents have unless they choose another.
    pub fn default_name(&self) -> &str {
        &self.default
    }

    pub fn get(&self, name: &str) -> Result<Arc<dyn Model>> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(model) = kept.get(name) {
            return Ok(model.clone());
        } else if kept.len() >= MAX_KEPT {
            kept.clear();
        }
        let model = if name == demo::NAME { demo::Demo.into_model() } else { name.into_model() }?;
        Ok(kept.entry(name.to_owned()).or_insert(model).clone())
    }

    pub fn for_turn(&self, config: &Config) -> Result<AgentBuilder> {
        let (settings, name) = (&self.settings, config.model.as_deref().unwrap_or(&self.default));
        let mut agent = self.with_fallbacks(name)?;
        if let Some(compactor) = named(&settings.compactor_model) {
            agent = agent.compaction_model(self.get(compactor)?);
        }
        // What is set for the service's model may not suit one that an agent has chosen.
        let is_default = name == self.default;
        let window = config.context_window.or(settings.context_window.filter(|_| is_default));
        let effort = config.effort.or(settings.effort.filter(|_| config.model.is_none()));
        let patience =
            settings.model_timeout_seconds.map(|seconds| Duration::from_secs(seconds.get().into()));
        agent = window.into_iter().fold(agent, AgentBuilder::context_window);
        agent = effort.into_iter().fold(agent, AgentBuilder::effort);
        agent = patience.into_iter().fold(agent, AgentBuilder::model_timeout);
        agent = settings.max_output_tokens.into_iter().fold(agent, AgentBuilder::max_output_tokens);
        Ok(if settings.show_reasoning == Some(true) { agent.show_reasoning() } else { agent })
    }

    /// The one that checks guardrails. Whoever sends a message can choose the agent's model, so that
    /// is never the judge of the service's own.
    pub fn for_policy(&self, config: &Config) -> Result<AgentBuilder> {
        let has_none_of_its_own = self.settings.guardrails.as_ref().is_none_or(Vec::is_empty);
        let chosen = config.model.as_deref().filter(|_| has_none_of_its_own);
        match named(&self.settings.guardrail_model) {
            Some(judge) => self.on(judge),
            None => self.with_fallbacks(chosen.unwrap_or(&self.default)),
        }
    }

    fn with_fallbacks(&self, name: &str) -> Result<AgentBuilder> {
        let (mut agent, mut seen) = (self.on(name)?, BTreeSet::from([name]));
        for other in self.settings.fallback.iter().flatten().map(|it| it.trim()) {
            if seen.insert(other) {
                agent = agent.fallback(self.get(other)?);
            }
        }
        Ok(agent)
    }

    fn on(&self, name: &str) -> Result<AgentBuilder> {
        let prices = self.settings.prices.iter().flatten();
        let mut agent = prices.fold(Agent::builder(self.get(name)?), |agent, (name, price)| {
            agent.price(name, *price)
        });
        agent = self.trace_file.clone().into_iter().fold(agent, AgentBuilder::trace);
        agent = self.otlp.clone().into_iter().fold(agent, AgentBuilder::trace);
        agent = self.metrics.clone().into_iter().fold(agent, AgentBuilder::trace);
        Ok(if self.settings.trace_content == Some(true) { agent.trace_content() } else { agent })
    }
}
