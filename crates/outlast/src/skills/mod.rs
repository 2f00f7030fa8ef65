//! Skills: instructions for one kind of task, which the model loads when it needs them.
//!
//! Only their names and descriptions are in every request. The tool `loadSkill` gives the rest, and
//! `readSkillFile` any files that come with it.
//!
//! ```no_run
//! use outlast::{Agent, skills::{Folder, Skill}};
//!
//! let agent = Agent::builder("openai:gpt-5.6-luna")
//!     .skills(Folder::open("skills")?)
//!     .skills(Skill::new("apology", "How to apologise for a delay.", "Say what happened, then what is next."))
//!     .build()?;
//! # Ok::<(), outlast::Error>(())
//! ```

mod folder;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use outlast_engine::{Error, Result, Retry};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::folder::Folder;
use crate::{AgentBuilder, Tool, ToolError};

const RETRY: Retry = Retry::attempts(3);

/// Where skills come from. Its methods run inside steps, so they may do any I/O. Each gets three
/// attempts, unless it fails with a 4xx status.
#[async_trait]
pub trait SkillSource: Send + Sync + 'static {
    /// What it has. It is asked at the start of each turn.
    async fn list(&self) -> Result<Vec<Listed>>;

    /// The instructions of a skill that it has listed.
    async fn load(&self, name: &str) -> Result<String>;

    /// One of that skill's files, if there is one at `path`, which is relative and has no `..`.
    async fn read(&self, _name: &str, _path: &str) -> Result<Option<String>> {
        Ok(None)
    }
}

/// What the model knows of a skill before it loads it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Listed {
    /// Up to 64 lowercase letters and digits, with single hyphens between them.
    pub name: String,
    /// When to use it.
    pub description: String,
}

impl Listed {
    fn check(&self) -> Result<()> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
        };
        let flaw = if self.name.len() > 64 || !self.name.split('-').all(is_word) {
            "needs a name of up to 64 lowercase letters and digits, with single hyphens between them"
        } else if self.description.trim().is_empty() {
            "needs a description"
        } else {
            return Ok(());
        };
        Err(Error::bad_request(format!("the skill {:.100?} {flaw}", self.name)))
    }
}

/// A skill that is written in code.
#[derive(Clone, Debug)]
#[must_use]
pub struct Skill {
    listed: Listed,
    instructions: String,
    files: BTreeMap<String, String>,
}

impl Skill {
    /// A skill with no files.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        instructions: impl Into<String>,
    ) -> Self {
        let listed = Listed { name: name.into(), description: description.into() };
        Self { listed, instructions: instructions.into(), files: BTreeMap::new() }
    }

    /// Adds a file that its instructions can refer to.
    pub fn file(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }
}

#[async_trait]
impl SkillSource for Skill {
    async fn list(&self) -> Result<Vec<Listed>> {
        Ok(vec![self.listed.clone()])
    }

    async fn load(&self, _: &str) -> Result<String> {
        Ok(self.instructions.clone())
    }

    async fn read(&self, _: &str, path: &str) -> Result<Option<String>> {
        Ok(self.files.get(path).cloned())
    }
}

impl AgentBuilder {
    /// Adds a [`Skill`], a [`Folder`] of them, or a source of your own. Skills carry on through a handoff.
    pub fn skills(mut self, source: impl SkillSource) -> Self {
        if let Some(skill) = (&source as &dyn std::any::Any).downcast_ref::<Skill>() {
            let checked = self.definition.skills.reserve(&skill.listed);
            self.flaw = self.flaw.or(checked.err());
        }
        self.definition.skills.sources.push(Arc::new(source));
        self
    }
}

/// All the skills of one agent.
#[derive(Clone, Default)]
pub(crate) struct Shelf {
    sources: Vec<Arc<dyn SkillSource>>,
    /// Those in code can be checked before any turn.
    names_in_code: Vec<String>,
}

fn twice(name: &str) -> Error {
    Error::bad_request(format!("there are two skills named `{name}`"))
}

impl Shelf {
    fn reserve(&mut self, skill: &Listed) -> Result<()> {
        if self.names_in_code.contains(&skill.name) {
            return Err(twice(&skill.name));
        }
        self.names_in_code.push(skill.name.clone());
        skill.check()
    }

    pub fn with(&self, other: &Self) -> Self {
        Self { sources: [&self.sources[..], &other.sources].concat(), names_in_code: Vec::new() }
    }

    /// Each skill's description and source, by name. Two agents may well bring the very same skill.
    async fn by_name(&self) -> Result<BTreeMap<String, (String, &dyn SkillSource)>> {
        let mut skills = BTreeMap::new();
        for source in &self.sources {
            for skill in RETRY.run(|| source.list()).await? {
                skill.check()?;
                let (known, _) = skills
                    .entry(skill.name.clone())
                    .or_insert((skill.description.clone(), &**source));
                if *known != skill.description {
                    return Err(twice(&skill.name));
                }
            }
        }
        Ok(skills)
    }

    /// What follows the instructions.
    pub async fn listing(&self) -> Result<String> {
        let skills =
            self.by_name().await.map_err(|error| error.context("cannot list the skills"))?;
        let lines = String::from_iter(skills.iter().map(|(name, (description, _))| {
            format!("\n- {name}: {}", Vec::from_iter(description.split_whitespace()).join(" "))
        }));
        let heading =
            "You have these skills. When one fits the task, load it with loadSkill and follow it.";
        Ok(if lines.is_empty() { lines } else { format!("{heading}{lines}") })
    }

    async fn source_of(&self, name: &str) -> Result<&dyn SkillSource, ToolError> {
        let source = self.by_name().await?.remove(name).map(|(_, source)| source);
        source.ok_or_else(|| ToolError::invalid_input("There is no skill of that name."))
    }

    pub fn tools(&self) -> Vec<Tool> {
        #[derive(Deserialize, JsonSchema)]
        struct Load {
            /// The skill's name.
            name: String,
        }
        #[derive(Deserialize, JsonSchema)]
        struct Read {
            /// The skill's name.
            name: String,
            /// As the skill gives it, such as `templates/letter.md`.
            path: String,
        }
        if self.sources.is_empty() {
            return Vec::new();
        }
        let shelf = self.clone();
        let mut load = Tool::new(
            "loadSkill",
            "Gives the instructions of one of your skills.",
            move |_, Load { name }| {
                let shelf = shelf.clone();
                async move { Ok(shelf.source_of(&name).await?.load(&name).await?) }
            },
        );
        // Instructions with a hole in the middle would mislead.
        load.traits.shown_whole = true;
        let shelf = self.clone();
        let read = Tool::new(
            "readSkillFile",
            "Gives a file that a skill refers to.",
            move |_, Read { name, path }| {
                let shelf = shelf.clone();
                async move {
                    if path.starts_with(['/', '\\'])
                        || path.split(['/', '\\']).any(|part| part == "..")
                    {
                        return Err(ToolError::invalid_input("The path must be inside the skill."));
                    }
                    let text = shelf
                        .source_of(&name)
                        .await?
                        .read(&name, path.trim_start_matches("./"))
                        .await?;
                    text.ok_or_else(|| ToolError::invalid_input("The skill has no such file."))
                }
            },
        );
        vec![
            load.safe_to_repeat().label("Loading a skill"),
            read.safe_to_repeat().label("Reading a skill's file"),
        ]
    }
}
