//! One table `[tasks.NAME]`, and what is wrong with it.

use std::{
    collections::BTreeMap,
    fmt,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use outlast::{Error, Result, outside, session::text};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IntoDeserializer, value::MapAccessDeserializer},
};

use super::{
    destination::{Destination, DestinationSettings},
    prospect::Prospecting,
    research::Stage,
    watcher::{Repository, Watching},
};
use crate::{
    settings::table::beside,
    timing::{self, When},
};

pub(super) const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_NAME_BYTES: usize = 64;

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Works through stages to a report.
    Research,
    /// Reviews a repository's new commits.
    Watcher,
    /// Drafts a text, and publishes it once a person has approved.
    Pipeline,
    /// Scores candidates, and writes to the good ones once a person has approved.
    Prospect,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One table `[tasks.NAME]`. `docs/tasks.md` describes its keys.
// One flat table, since serde cannot say on which line a tagged enum went wrong.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskSettings {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(default, deserialize_with = "type_or_table")]
    worker: outside::Settings,
    instructions: Option<String>,
    schedule: Option<String>,
    time_zone: Option<String>,
    results: Option<DestinationSettings>,
    notices: Option<DestinationSettings>,
    approve_within: Option<String>,
    topic: Option<String>,
    stages: Option<Vec<Stage>>,
    repository: Option<String>,
    branch: Option<String>,
    max_commits: Option<usize>,
    max_diff_bytes: Option<usize>,
    candidates: Option<PathBuf>,
    profile: Option<String>,
    threshold: Option<usize>,
    max_leads: Option<usize>,
}

/// A table that has been checked.
pub(super) struct Task {
    pub kind: Kind,
    pub recipe: Recipe,
    pub topic: Option<String>,
    pub schedule: Option<String>,
    pub time_zone: Option<String>,
    pub results: Option<Destination>,
    pub notices: Option<Destination>,
}

/// What shapes a run. It is recorded as the run begins, so new settings cannot break a replay.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Recipe {
    pub task: String,
    pub work: Work,
    pub worker: outside::Settings,
    pub instructions: Option<String>,
    pub approve_within: Option<Duration>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    Research(Vec<Stage>),
    Watcher(Watching),
    Pipeline,
    Prospect(Prospecting),
}

impl Work {
    pub fn repository(&self) -> Option<&Repository> {
        if let Self::Watcher(watching) = self { Some(&watching.repository) } else { None }
    }
}

pub(crate) fn tasks_beside(file: &Path, tasks: &mut BTreeMap<String, TaskSettings>) {
    for task in tasks.values_mut() {
        let destinations = task.results.iter_mut().chain(&mut task.notices).map(|it| &mut it.file);
        let paths = [&mut task.candidates, &mut task.worker.directory, &mut task.worker.home];
        destinations.chain(paths).flatten().for_each(|path| beside(file, path));

        let program =
            task.worker.command.iter_mut().flatten().take(1).filter(|it| it.contains('/'));
        for text in program.chain(task.repository.iter_mut().filter(|it| Repository::is_path(it))) {
            let mut path = PathBuf::from(&text);
            beside(file, &mut path);
            *text = path.display().to_string();
        }
    }
}

impl TaskSettings {
    pub(super) fn read(&self, name: &str, has_bot: bool) -> Result<Task> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_');
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) {
            let rule = format!("a name has up to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
            return Err(Error::bad_request(rule));
        }
        self.check_keys()?;
        let usual = match self.kind {
            Kind::Watcher => Some("every 6h".into()),
            Kind::Prospect => Some("every 1d".into()),
            Kind::Research | Kind::Pipeline => None,
        };
        let (schedule, time_zone) = (self.schedule.clone().or(usual), self.time_zone.clone());
        schedule.as_ref().map(|it| When::read(it, time_zone.clone())).transpose()?;
        let destination = |key: &str, settings: &Option<DestinationSettings>| {
            let read = settings.as_ref().map(|it| it.read(has_bot)).transpose();
            read.map_err(|error| error.context(format_args!("`{key}`")))
        };
        if self.kind != Kind::Research {
            self.needed("results", &self.results)?;
        }
        let results = destination("results", &self.results)?;
        if let (Kind::Prospect, Some(Destination::Telegram(_))) = (self.kind, &results) {
            let why = "`results`: outreach must never repeat, and Telegram's messages can; use a webhook or a file";
            return Err(Error::bad_request(why));
        }
        let within = self.approve_within.as_ref().map(|it| timing::duration("approve_within", it));
        let recipe = Recipe {
            task: name.into(),
            work: self.work()?,
            worker: self.worker.clone(),
            instructions: optional_text("instructions", &self.instructions)?,
            approve_within: within.transpose()?,
        };
        Ok(Task {
            kind: self.kind,
            recipe,
            topic: optional_text("topic", &self.topic)?,
            schedule,
            time_zone,
            results,
            notices: destination("notices", &self.notices)?,
        })
    }

    fn work(&self) -> Result<Work> {
        Ok(match self.kind {
            Kind::Research => Work::Research(Stage::check_all(self.stages.clone())?),
            Kind::Pipeline => Work::Pipeline,
            Kind::Watcher => Work::Watcher(Watching {
                repository: Repository::new(
                    self.needed("repository", &self.repository)?,
                    self.branch.clone(),
                )?,
                max_commits: within("max_commits", self.max_commits.unwrap_or(50), 1..=200)?,
                max_diff_bytes: within(
                    "max_diff_bytes",
                    self.max_diff_bytes.unwrap_or(60_000),
                    1_000..=90_000,
                )?,
            }),
            Kind::Prospect => Work::Prospect(Prospecting {
                candidates: self.needed("candidates", &self.candidates)?.clone(),
                profile: text("profile", self.needed("profile", &self.profile)?, MAX_TEXT_BYTES)?,
                threshold: within("threshold", self.threshold.unwrap_or(70), 0..=100)?,
                max_leads: within("max_leads", self.max_leads.unwrap_or(25), 1..=200)?,
            }),
        })
    }

    fn check_keys(&self) -> Result<()> {
        use Kind::{Pipeline, Prospect, Research, Watcher};
        let keys: [(_, _, &[Kind]); _] = [
            ("topic", self.topic.is_some(), &[Research, Pipeline]),
            ("stages", self.stages.is_some(), &[Research]),
            ("repository", self.repository.is_some(), &[Watcher]),
            ("branch", self.branch.is_some(), &[Watcher]),
            ("max_commits", self.max_commits.is_some(), &[Watcher]),
            ("max_diff_bytes", self.max_diff_bytes.is_some(), &[Watcher]),
            ("candidates", self.candidates.is_some(), &[Prospect]),
            ("profile", self.profile.is_some(), &[Prospect]),
            ("threshold", self.threshold.is_some(), &[Prospect]),
            ("max_leads", self.max_leads.is_some(), &[Prospect]),
        ];
        match keys.iter().find(|(_, is_set, kinds)| *is_set && !kinds.contains(&self.kind)) {
            Some((key, ..)) => {
                Err(Error::bad_request(format!("`{key}` is not for a {} task", self.kind)))
            }
            None => Ok(()),
        }
    }

    fn needed<'a, T>(&self, key: &str, value: &'a Option<T>) -> Result<&'a T> {
        let missing = || Error::bad_request(format!("a {} task needs `{key}`", self.kind));
        value.as_ref().ok_or_else(missing)
    }
}

/// `worker = "hermes"` is short for `worker = { type = "hermes" }`.
fn type_or_table<'de, D: Deserializer<'de>>(value: D) -> Result<outside::Settings, D::Error> {
    struct Either;
    impl<'de> de::Visitor<'de> for Either {
        type Value = outside::Settings;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(r#""hermes", or a table such as { command = ["my-agent"] }"#)
        }

        fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
            let mut settings = outside::Settings::default();
            settings.kind = Some(Deserialize::deserialize(name.into_deserializer())?);
            Ok(settings)
        }

        fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            Deserialize::deserialize(MapAccessDeserializer::new(table))
        }
    }
    value.deserialize_any(Either)
}

pub(super) fn optional_text(key: &str, value: &Option<String>) -> Result<Option<String>> {
    value.as_ref().map(|it| text(key, it, MAX_TEXT_BYTES)).transpose()
}

fn within(key: &str, value: usize, range: RangeInclusive<usize>) -> Result<usize> {
    let (least, most) = (range.start(), range.end());
    match range.contains(&value) {
        true => Ok(value),
        false => Err(Error::bad_request(format!("`{key}` must be from {least} to {most}"))),
    }
}
