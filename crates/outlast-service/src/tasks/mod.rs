//! Long and recurring work, set up in `outlast.toml`.

pub mod gate;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use outlast::{App, Result};
use serde::Deserialize;

use crate::{Settings, workshop::Workshop};

/// One table `[tasks.NAME]`.
#[derive(Clone, Debug, Deserialize)]
pub enum TaskSettings {}

pub(crate) fn tasks_beside(_file: &Path, _tasks: &mut BTreeMap<String, TaskSettings>) {}

pub(crate) fn app(_settings: &Settings, _workshop: &Arc<Workshop>) -> Result<App<()>> {
    Ok(gate::bind(App::new(())))
}
