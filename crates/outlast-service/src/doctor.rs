//! Checking that the service would work, without starting it.
//!
//! It takes no port and writes no file, so it can run beside a service with the same settings.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use outlast::{
    App, Context, Error, Handler, Result, Simulation, Tool,
    mcp::Mcp,
    model::{Draft, Message, Options, Request},
    sandbox::Sandboxes,
};

use crate::{
    Settings, demo,
    settings::{named, token},
    tasks::Tasks,
    workshop::Workshop,
};

const LIST_TOOLS: Handler<String, usize> = Handler::new("Doctor", "listTools");

/// What one check found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked.
    pub subject: String,
    /// How it is.
    pub health: Health,
    /// What was seen and, unless that is good, what to do.
    pub detail: String,
}

/// How something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It works.
    Good,
    /// It works, though perhaps not as you want.
    Doubtful,
    /// It does not.
    Broken,
}

impl Finding {
    fn of(subject: String, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self { subject, health: Health::Good, detail },
            Err(error) => Self { subject, health: Health::Broken, detail: error.message().into() },
        }
    }

    fn doubt(subject: &str, detail: impl Into<String>) -> Self {
        Self { subject: subject.into(), health: Health::Doubtful, detail: detail.into() }
    }
}

/// Checks the settings and, if those are right, asks each model, MCP server and watched repository one small thing.
pub async fn examine(settings: &Settings, own_tools: Vec<Tool>) -> Vec<Finding> {
    let (workshop, tasks) = match workshop(settings, own_tools).await {
        Ok(both) => both,
        Err(error) => return vec![Finding::of("settings".into(), Err(error))],
    };
    let (models, embedder, servers, tasks, sandbox) = futures::join!(
        models(settings, &workshop),
        embedder(settings, &workshop),
        servers(&workshop),
        join_all(
            tasks
                .names()
                .map(async |it| Finding::of(format!("task {it}"), tasks.examine(it).await))
        ),
        isolation(settings, &workshop.sandboxes),
    );
    let valid = Finding::of("settings".into(), Ok("valid".into()));
    let all = [valid].into_iter().chain(exposure(settings)).chain(models).chain(embedder);
    all.chain(servers).chain(tasks).chain([sandbox]).collect()
}

async fn workshop(settings: &Settings, own_tools: Vec<Tool>) -> Result<(Arc<Workshop>, Tasks)> {
    settings.access()?;
    let mut settings = settings.clone();
    // Opening it would create it.
    if let Some(folder) = settings.trace_file.take().map(|file| file.with_file_name(".")) {
        let found = folder.metadata().map_err(|error| Error::from(error).context(folder.display()));
        settings.origins.blame("trace_file", found)?;
    }
    let workshop = Arc::new(Workshop::new(&settings, own_tools).await?);
    Tasks::new(&settings, &workshop).map(|tasks| (workshop, tasks))
}

fn exposure(settings: &Settings) -> Option<Finding> {
    let detail = match (&settings.public_url, &settings.allowed_hosts) {
        (Some(_), _) if token().is_none() => {
            "whoever gets through the proxy can use every agent; unless it has a login, set OUTLAST_TOKEN"
        }
        (None, Some(_)) => "the allowed hosts count only with a public URL; set APP_PUBLIC_URL",
        _ => return None,
    };
    Some(Finding::doubt("access", detail))
}

async fn models(settings: &Settings, workshop: &Workshop) -> Vec<Finding> {
    let mut seen = BTreeSet::new();
    let names = settings.chat_models(&workshop.models).into_iter();
    let checks = names.filter(|(_, name)| seen.insert(*name)).map(async |(key, name)| {
        if name == demo::NAME {
            return Finding::doubt("model demo", demo::NOTICE);
        }
        let answered = greet(settings, workshop, key, name).await;
        Finding::of(format!("model {name}"), advised(answered, settings, key, name))
    });
    join_all(checks).await
}

/// With the options of a real turn, since a provider may refuse those.
async fn greet(settings: &Settings, workshop: &Workshop, key: &str, name: &str) -> Result<()> {
    let mut options = Options::default();
    if matches!(key, "model" | "fallback") {
        (options.effort, options.max_output_tokens) = (settings.effort, settings.max_output_tokens);
    }
    options.timeout = settings.model_timeout_seconds.map(|it| Duration::from_secs(it.get().into()));
    let (model, messages) = (workshop.models.get(name)?, [Message::user("Reply with: OK")]);
    let reply = model.reply(Request::new(&messages, &options), &Draft::default()).await;
    reply.map(drop).map_err(|error| Error::internal(error.to_string()))
}

async fn embedder(settings: &Settings, workshop: &Workshop) -> Option<Finding> {
    let (name, meaning) = named(&settings.embedding_model).zip(workshop.meaning.as_ref())?;
    let answered = advised(meaning.check().await, settings, "embedding_model", name);
    Some(Finding::of(format!("embedding model {name}"), answered))
}

fn advised(answered: Result<()>, settings: &Settings, key: &str, name: &str) -> Result<String> {
    let prefix = name.split(':').next();
    let provider = outlast::model::providers().iter().find(|it| Some(it.name) == prefix);
    let variables = provider.map(|it| format!(", {} and {}", it.key_variable, it.url_variable));
    let fix = format!("check {}{}", settings.origins.of(key), variables.unwrap_or_default());
    answered.map(|()| "answers".into()).map_err(|error| Error::internal(format!("{error}\n{fix}")))
}

async fn servers(workshop: &Workshop) -> Vec<Finding> {
    let checks = workshop.server_ids().into_iter().map(async |id| {
        let listed = count_tools(workshop.mcp.clone(), &id).await.map_err(|error| {
            let fix = "check its `url` or `command` and its credentials, or set `disabled`";
            Error::internal(format!("{error}\n{fix}"))
        });
        Finding::of(format!("MCP server {id}"), listed.map(|count| format!("tools: {count}")))
    });
    let findings = join_all(checks).await;
    workshop.mcp.close().await;
    findings
}

/// Listing is a step, so it needs an engine. This one is in memory.
async fn count_tools(mcp: Mcp, id: &String) -> Result<usize> {
    let list = async |ctx: Context, mcp: Mcp, id: String| Ok(mcp.list(&ctx, &id).await?.len());
    let engine = App::new(mcp).bind(LIST_TOOLS, list).start(Simulation::new()?.engine()).await?;
    engine.client().call(LIST_TOOLS, id).await
}

/// How well commands are kept from the machine that runs them.
pub async fn isolation(settings: &Settings, sandboxes: &Sandboxes) -> Finding {
    let provider = sandboxes.provider();
    let name = provider.name();
    if let Some(why) = provider.why_unconfined().await {
        let detail = format!(
            "{name}; each command needs your approval, because {why}\n\
             On Linux: `apt install bubblewrap` or `dnf install bubblewrap`, and allow user namespaces."
        );
        return Finding::doubt("sandbox", detail);
    }
    let network = if settings.sandbox.network == Some(true) { "the" } else { "no" };
    Finding::of("sandbox".into(), Ok(format!("{name}; commands have {network} network")))
}
