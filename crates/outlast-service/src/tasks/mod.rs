//! Long and recurring work, set up in `outlast.toml`.
//!
//! A task is a kind of work, a worker that does it, and a place for the results. Each of its
//! [`runs`] is an invocation of its own, begun by a person or by a [`recurring`] schedule.

pub mod control;
mod destination;
pub mod gate;
mod pipeline;
pub mod prospect;
pub mod recurring;
mod research;
pub mod runs;
mod settings;
mod watcher;
mod worker;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use outlast::{App, Error, Handler, KeyedHandler, Result};
use sha2::{Digest, Sha256};

pub(crate) use self::settings::tasks_beside;
pub use self::settings::{Kind, TaskSettings};
use self::{settings::Task, worker::Worker};
use crate::{Settings, workshop::Workshop};

/// How many of a run's prompts are with the worker at a time.
const AT_ONCE: usize = 4;

/// The tasks as they are set up now. Handlers read this inside steps only.
pub(crate) struct Tasks {
    all: BTreeMap<String, Task>,
    workshop: Arc<Workshop>,
    /// Holds nothing that cannot be fetched again.
    cache: PathBuf,
}

type Shared = Arc<Tasks>;

impl Tasks {
    /// It is an error if the settings of any task are wrong.
    pub(crate) fn new(settings: &Settings, workshop: &Arc<Workshop>) -> Result<Self> {
        let (workshop, cache) = (workshop.clone(), settings.data().join("repositories"));
        let mut tasks = Self { all: BTreeMap::new(), workshop, cache };
        for (name, table) in settings.tasks.iter().flatten() {
            let added = tasks
                .add(name, table, settings.telegram.is_on())
                .map_err(|error| error.context(name));
            settings.origins.blame("tasks", added)?;
        }
        Ok(tasks)
    }

    fn add(&mut self, name: &str, table: &TaskSettings, has_bot: bool) -> Result<()> {
        let task = table.read(name, has_bot)?;
        Worker::new(self, &task.recipe).map_err(|error| error.context("`worker`"))?;
        let watched = |task: &Task| task.recipe.work.repository().map(|it| it.key());
        let is_twin = |other: &&Task| watched(other).is_some() && watched(other) == watched(&task);
        if let Some(twin) = self.all.values().find(is_twin) {
            let why = format!("the task {} watches that branch already", twin.recipe.task);
            return Err(Error::bad_request(why));
        }
        self.all.insert(name.into(), task);
        Ok(())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.all.keys().map(String::as_str)
    }

    fn get(&self, name: &str) -> Result<&Task> {
        self.all.get(name).ok_or_else(|| {
            let fix = match &Vec::from_iter(self.names())[..] {
                [] => "set one up in outlast.toml, and restart the service".into(),
                names => format!("there are: {}", names.join(", ")),
            };
            Error::new(404, format!("there is no task {name:.80?}; {fix}"))
        })
    }
}

pub(crate) fn app(settings: &Settings, workshop: &Arc<Workshop>) -> Result<App<Shared>> {
    let app = App::new(Arc::new(Tasks::new(settings, workshop)?));
    let parts =
        [control::bind, destination::bind, gate::bind, prospect::bind, runs::bind, watcher::bind];
    Ok(parts.into_iter().fold(app, |app, bind| bind(app)))
}

/// For what only reads, or only keeps the books. Parking it would hold its object for good.
const fn brief<I, O>(handler: KeyedHandler<I, O>) -> KeyedHandler<I, O> {
    handler.never_park().keep_for(Duration::ZERO)
}

/// Something that a person asks of the task whose name is the key.
const fn request<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    Handler::shared("Task", name).never_park().keep_for(Duration::ZERO)
}

fn start_of(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

fn fingerprint(text: &str) -> String {
    Sha256::digest(text)[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}
