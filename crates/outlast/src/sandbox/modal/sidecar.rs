//! Speaking to `sidecar.py`, which speaks to Modal.
//!
//! Each request gets a process of its own, so there is no state to lose and nothing to restart. We
//! write one line of JSON, and read lines of events. Closing its input tells it to stop.

use std::{env, path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use outlast_engine::Error;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    ToolError,
    sandbox::{lifecycle::unavailable, supervisor},
};

const SOURCE: &str = include_str!("sidecar.py");
/// Besides `MODAL_*`, what Python and the SDK need to find their files and their way out.
const VARIABLES: [&str; 8] = [
    "ALL_PROXY",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "PYTHONPATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];
/// Long enough for Modal to fetch a large image. Once a program runs, its own timeout takes over.
const PATIENCE: Duration = Duration::from_mins(20);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    /// From here on, the program may have run.
    Starting,
    Output {
        stream: Stream,
        #[serde(deserialize_with = "from_base64")]
        bytes: Vec<u8>,
    },
    Done {
        code: i32,
    },
    Failed {
        message: String,
        is_final: bool,
    },
}

/// Returns the exit code of the request's program, or 0 if it has none.
pub(super) async fn ask(
    python: &Path,
    request: Value,
    mut print: impl FnMut(Stream, &[u8]),
) -> Result<i32, Failure> {
    let variables = env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy().to_uppercase();
        name.starts_with("MODAL_") || VARIABLES.contains(&&*name)
    });
    let spawned = supervisor::clean(python).args(["-c", SOURCE]).envs(variables).spawn();
    let mut sidecar = spawned.map_err(|error| Failure {
        why: format!("its SDK needs Python, and {} did not start: {error}", python.display()),
        is_final: true,
        has_started: false,
    })?;
    let (mut input, output) =
        sidecar.stdin.take().zip(sidecar.stdout.take()).expect("they are piped");
    // If it has died already, its output says why.
    let _ = input.write_all(format!("{request}\n").as_bytes()).await;

    let limit = Duration::from_secs(request["program"]["timeout"].as_u64().unwrap_or(0));
    let (mut lines, mut has_started) = (BufReader::new(output).lines(), false);
    let (why, is_final) = loop {
        #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
        let Ok(Ok(Some(line))) = tokio::time::timeout(PATIENCE + limit, lines.next_line()).await
        else {
            break ("its SDK stopped without an answer".to_owned(), false);
        };
        match serde_json::from_str(&line) {
            Ok(Event::Starting) => has_started = true,
            Ok(Event::Output { stream, bytes }) => print(stream, &bytes),
            Ok(Event::Done { code }) => return Ok(code),
            Ok(Event::Failed { message, is_final }) => break (message, is_final),
            Err(error) => break (format!("its SDK's answer is unreadable: {error}"), false),
        }
    };
    Err(Failure { why, is_final, has_started })
}

fn from_base64<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(text)?).map_err(de::Error::custom)
}

pub(super) struct Failure {
    why: String,
    is_final: bool,
    has_started: bool,
}

impl Failure {
    pub fn into_error(self, changes_things: bool) -> ToolError {
        let why = format!("Modal failed: {}", self.why);
        if self.has_started && changes_things {
            ToolError::outcome_unknown(why)
        } else if self.is_final {
            unavailable(why)
        } else {
            Error::internal(why).into()
        }
    }
}
