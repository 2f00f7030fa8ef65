//! Running a program on this machine so that nothing of it outlives the call.
//!
//! A small shell script stands between us and the program, and watches a pipe from us. The kernel
//! closes that pipe even after `kill -9`, which no destructor could answer.

use std::{
    io,
    path::{Path, PathBuf},
    pin::pin,
    process::Stdio,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{Either, select, try_join},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::{Capture, Printed};

pub(super) const SCRIPT: &str = include_str!("supervisor.sh");
/// Only a process that has left its group, and kept its output open, makes us wait this long.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(1);
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A command with nothing of our environment but `PATH`, and out of reach of a terminal's Ctrl-C.
pub(super) fn clean(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let path = std::env::var_os("PATH").unwrap_or(USUAL_PATH.into());
    command.env_clear().env("PATH", path).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    #[cfg(unix)]
    command.process_group(0);
    command
}

/// Add the program and its arguments to this, and [`run`] it.
pub(super) fn supervisor() -> Command {
    let mut command = clean("/bin/sh");
    command.args(["-c", SCRIPT, "sh"]).envs([("LANG", "C.UTF-8"), ("TERM", "dumb")]);
    command.stderr(Stdio::piped());
    command
}

/// Returns the exit code.
pub(super) async fn run(mut supervisor: Command, printed: &mut Printed) -> io::Result<i32> {
    let mut child = supervisor.spawn()?;
    let (_lifeline, stdout, stderr) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let output = try_join(drain(stdout, &mut printed.stdout), drain(stderr, &mut printed.stderr));
    let status = match select(pin!(output), child.wait().boxed()).await {
        Either::Left((drained, exit)) => drained.and(exit.await)?,
        Either::Right((status, output)) => {
            #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
            let _ = tokio::time::timeout(LAST_OUTPUT_WITHIN, output).await;
            status?
        }
    };
    // As a shell reports a death by SIGKILL.
    Ok(status.code().unwrap_or(137))
}

impl Printed {
    /// Runs a program outside any sandbox, and returns its exit code. `describe` adds its name and
    /// arguments to the command.
    pub(crate) async fn by(&mut self, describe: impl FnOnce(&mut Command)) -> io::Result<i32> {
        let mut command = supervisor();
        describe(&mut command);
        run(command, self).await
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, capture: &mut Capture) -> io::Result<()> {
    let (mut pipe, mut buffer) = (pipe.expect("it is piped"), vec![0; 64 << 10]);
    loop {
        match pipe.read(&mut buffer).await? {
            0 => return Ok(()),
            length => capture.push(&buffer[..length]),
        }
    }
}

/// Programs start in `/`, so a relative path must be settled first. A bare name is left to `PATH`.
pub(super) fn program(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).ok().filter(|_| path.components().count() > 1);
    absolute.unwrap_or_else(|| path.to_owned())
}
