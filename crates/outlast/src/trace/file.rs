use std::{fs::OpenOptions, io::Write, path::Path, time::SystemTime};

use outlast_engine::{Error, Result};
use parking_lot::Mutex;
use serde_json::{Map, json};

use super::{Span, Tracer};

const SCHEMA_VERSION: u32 = 1;

/// Appends each span to a file, as one line of JSON.
pub struct TraceFile(Mutex<Box<dyn Write + Send>>);

impl TraceFile {
    /// Opens the file, or makes it, readable by its owner only.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.create(true).append(true).open(&path);
        let doing = format!("cannot open the trace file {}", path.as_ref().display());
        Ok(Self(Mutex::new(Box::new(file.map_err(|error| Error::from(error).context(doing))?))))
    }

    /// The same lines, on the process's standard error.
    pub fn stderr() -> Self {
        Self(Mutex::new(Box::new(std::io::stderr())))
    }
}

impl Tracer for TraceFile {
    fn export(&self, span: &Span) {
        let since = |earlier, time: SystemTime| time.duration_since(earlier).unwrap_or_default();
        let attributes = Map::from_iter(
            span.attributes.iter().map(|(name, value)| (name.to_string(), value.clone())),
        );
        let line = json!({
            "schema_version": SCHEMA_VERSION,
            "id": format!("{:016x}", span.id),
            "timestamp": since(SystemTime::UNIX_EPOCH, span.start).as_millis() as u64,
            "context": {
                "trace_id": format!("{:032x}", span.trace_id),
                "parent_id": span.parent.map(|id| format!("{id:016x}")),
            },
            "event": {
                "name": span.name,
                "duration_ms": since(span.start, span.end).as_secs_f64() * 1e3,
                "attributes": attributes,
                "error": span.error,
            },
        });
        if let Err(error) = self.0.lock().write_all(format!("{line}\n").as_bytes()) {
            tracing::warn!("cannot write to the trace file: {error}");
        }
    }
}
