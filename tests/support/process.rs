//! Child processes that end with the test, and show their output if it fails.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::NamedTempFile;

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), log }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn terminate(&self) {
        signal("TERM", self.id());
    }
}

pub fn signal(name: &str, process: u32) {
    let kill = Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status();
    assert!(kill.unwrap().success());
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- output of process {}\n{}", self.child.id(), self.output());
        }
    }
}

/// A command that inherits no keys or settings from whoever runs the tests.
pub fn clean(program: impl AsRef<Path>, directory: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "PATH"))
        .current_dir(directory);
    command
}

pub fn outlast() -> PathBuf {
    env!("CARGO_BIN_EXE_outlast").into()
}

pub fn example(name: &str) -> PathBuf {
    outlast().with_file_name("examples").join(name)
}

/// `own_tools`, as `scripts/test` has built it from a source whose loop issues other steps.
pub fn next_version() -> PathBuf {
    tools().join("next-version")
}

/// Where the scripts have installed what the tests need.
pub fn tools() -> PathBuf {
    env::var_os("OUTLAST_TEST_TOOLS").expect("run the tests with scripts/test").into()
}
