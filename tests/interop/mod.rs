//! Checks against real outside programs that are too heavy for CI. `scripts/interop` runs them.

mod hermes;
mod llama;
mod mock;
mod recordings;

use std::path::{Path, PathBuf};

fn script(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts").join(path)
}
