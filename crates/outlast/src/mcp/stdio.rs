//! Servers that are child processes.

#![expect(clippy::disallowed_methods, reason = "a server is started inside a step")]

use std::{env, io, process::Stdio, time::Duration};

use rmcp::transport::TokioChildProcess;
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, Command},
    task::JoinHandle,
};

use super::server::Program;

/// What programs need in order to run at all. The second half is for Windows.
const INHERITED: &str = "HOME LANG LOGNAME PATH SHELL TERM TMPDIR TZ USER \
    APPDATA LOCALAPPDATA PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE";
const TAIL_BYTES: usize = 8 << 10;
const TAIL_LINES: usize = 10;

/// Starts the program in a process group of its own, all of which ends with the transport.
pub(super) fn start(program: &Program) -> io::Result<(TokioChildProcess, Stderr)> {
    let mut command = Command::new(&program.command);
    let inherited = INHERITED.split(' ').filter_map(|name| Some((name, env::var_os(name)?)));
    command.args(&program.args).env_clear().envs(inherited).envs(&program.env).kill_on_drop(true);
    if let Some(directory) = &program.cwd {
        command.current_dir(directory);
    }
    let (transport, stderr) = TokioChildProcess::builder(command).stderr(Stdio::piped()).spawn()?;
    Ok((transport, Stderr(tokio::spawn(drain(stderr.expect("it is piped"))))))
}

/// Is read for as long as the process lives, even if dropped, since a full pipe would stop it.
pub(super) struct Stderr(JoinHandle<Vec<u8>>);

impl Stderr {
    /// The last lines that a process wrote before it ended.
    pub async fn last_words(self) -> String {
        let tail = tokio::time::timeout(Duration::from_millis(500), self.0).await;
        let tail = tail.ok().and_then(Result::ok).unwrap_or_default();
        // A line that was cut might hold part of a secret, which redaction would miss.
        let cut = usize::from(tail.len() == TAIL_BYTES);
        let tail = String::from_utf8_lossy(&tail);
        let lines = Vec::from_iter(tail.lines().skip(cut).filter(|line| !line.trim().is_empty()));
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

async fn drain(mut stderr: ChildStderr) -> Vec<u8> {
    let mut tail = Vec::with_capacity(2 * TAIL_BYTES);
    while let Ok(1..) = stderr.read_buf(&mut tail).await {
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    tail
}
