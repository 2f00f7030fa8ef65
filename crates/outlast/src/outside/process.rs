//! Running a program once, inside a step: where, with which variables, and for how long.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use outlast_engine::variable;

use super::{Failure, FailureKind};
use crate::sandbox::Printed;
use crate::secrets::Secrets;

/// Besides `PATH`, what programs need in order to find their own settings.
const INHERITED: [&str; 5] = ["HOME", "LOGNAME", "TMPDIR", "TZ", "USER"];
/// Shorter values, such as `true`, are all over innocent text.
const SHORTEST_SECRET: usize = 8;
const LAST_WORDS_BYTES: usize = 2000;

#[derive(Clone)]
pub(super) struct Surroundings {
    pub directory: Option<PathBuf>,
    pub variables: Vec<String>,
    pub timeout: Duration,
}

/// All that one attempt needs. Dropping it deletes its scratch directory.
pub(super) struct Launch {
    scratch: PathBuf,
    directory: PathBuf,
    variables: Vec<(String, OsString)>,
    secrets: Secrets,
    timeout: Duration,
}

/// A program that has exited. Its text holds no secrets.
pub(super) struct Exited {
    pub name: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Surroundings {
    pub fn prepare(&self) -> Result<Launch, Failure> {
        let inherited =
            INHERITED.iter().filter_map(|&name| Some((name.into(), env::var_os(name)?)));
        let (mut variables, mut secrets) = (Vec::from_iter(inherited), Vec::new());
        for name in &self.variables {
            let value = variable(name);
            let value =
                value.ok_or_else(|| not_started(format!("the variable {name} is not set")))?;
            secrets.extend((value.len() >= SHORTEST_SECRET).then(|| value.clone()));
            variables.push((name.clone(), value.into()));
        }
        // One may hold another.
        let secrets = Secrets::new(secrets);

        let scratch = absolute(&env::temp_dir())?.join(format!("outlast-{}", crate::nonce()));
        let directory = match &self.directory {
            Some(directory) if directory.is_dir() => absolute(directory)?,
            Some(missing) => {
                return Err(not_started(format!("there is no directory {}", missing.display())));
            }
            None => scratch.join("work"),
        };
        let mut private = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
        (private.recursive(true).create(scratch.join("work")))
            .map_err(|error| not_started(format!("cannot make {}: {error}", scratch.display())))?;
        Ok(Launch { scratch, directory, variables, secrets, timeout: self.timeout })
    }
}

impl Launch {
    /// A path outside the program's directory, for it to write to.
    pub fn scratch_file(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    pub async fn run(&self, program: &str, arguments: Vec<String>) -> Result<Exited, Failure> {
        let (path, mut printed) = (locate(program)?, Printed::default());
        let running = printed.by(|command| {
            command.arg(path).args(arguments);
            command.current_dir(&self.directory).envs(self.variables.clone());
        });
        #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
        let status = (tokio::time::timeout(self.timeout, running).await)
            .map_err(|_| Failure::timed_out(program, self.timeout))?
            .map_err(|error| not_started(format!("cannot run `{program}`: {error}")))?;
        let [stdout, stderr] =
            [printed.stdout, printed.stderr].map(|it| self.secrets.redact(&it.to_string()));
        Ok(Exited { name: program.into(), status, stdout, stderr })
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

impl Exited {
    /// What it printed, if it exited with 0 and printed anything.
    pub fn answer(&self) -> Result<String, Failure> {
        match (self.status, self.stdout.trim_end()) {
            (0, "") => Err(self.failure("printed no answer")),
            (0, text) => Ok(text.to_owned()),
            (status, _) => Err(self.failure(&format!("exited with status {status}"))),
        }
    }

    pub fn failure(&self, what: &str) -> Failure {
        let last_words = [&self.stdout, &self.stderr].map(|text| {
            text[text.ceil_char_boundary(text.len().saturating_sub(LAST_WORDS_BYTES))..].trim()
        });
        let said = last_words.into_iter().filter(|text| !text.is_empty());
        let message =
            said.fold(format!("`{}` {what}", self.name), |all, it| format!("{all}: {it}"));
        Failure::new(FailureKind::Failed, message)
    }
}

/// Left to the supervisor, a missing program would look like one that ran and exited with 127.
fn locate(program: &str) -> Result<PathBuf, Failure> {
    let folders = if program.contains('/') { Some(".".into()) } else { env::var_os("PATH") };
    let found = env::split_paths(&folders.unwrap_or_default())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file());
    absolute(&found.ok_or_else(|| not_started(format!("there is no program `{program}`")))?)
}

pub(super) fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    path::absolute(path).map_err(|error| not_started(format!("{}: {error}", path.display())))
}

fn not_started(why: String) -> Failure {
    Failure::new(FailureKind::NotStarted, why)
}
