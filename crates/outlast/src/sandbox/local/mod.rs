//! Sandboxes on this machine: a directory each, at `sandboxes/<volume>/<name>` in the data directory.
//!
//! The volume's name is random, and recorded with each sandbox. So a replica with another disk
//! finds that it is missing, and does not start the agent on an empty directory.

mod bubblewrap;
mod workspace;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use tokio::task::spawn_blocking;

use self::{bubblewrap::Bubblewrap, workspace::Workspace};
use super::{Address, Command, Printed, Provider, digest, lifecycle::unavailable, supervisor};
use crate::ToolError;

const VOLUME_PREFIX: &str = "volume-";

/// Sandboxes in directories on this machine, with commands under bubblewrap.
///
/// A command sees its workspace, and the system's programs and libraries. It has no network, and
/// none of Outlast's environment but `PATH`. Where bubblewrap does not work, nothing confines a
/// command, so each waits for a person's approval.
///
/// ```
/// use outlast::sandbox::{Local, Sandboxes};
///
/// let sandboxes = Sandboxes::new(Local::new(".outlast").readable("/opt/toolchain"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Local {
    data: PathBuf,
    bubblewrap: Bubblewrap,
}

impl Local {
    /// Keeps sandboxes under `data`. Give it the engine's data directory: commands see nothing else of it.
    pub fn new(data: impl AsRef<Path>) -> Self {
        let data = absolute(data.as_ref());
        Self { bubblewrap: Bubblewrap::hiding(data.clone()), data }
    }

    /// Whether commands share this machine's network. That includes its loopback addresses, so set
    /// a token on Outlast's own ports.
    pub fn network(mut self, is_granted: bool) -> Self {
        self.bubblewrap.has_network = is_granted;
        self
    }

    /// Lets commands read `path` too. The data, working and home directories stay hidden inside it.
    pub fn readable(mut self, path: impl AsRef<Path>) -> Self {
        self.bubblewrap.readable.push(absolute(path.as_ref()));
        self
    }

    /// Where bubblewrap is, if it is not `bwrap` on the `PATH`.
    pub fn bubblewrap(mut self, program: impl AsRef<Path>) -> Self {
        self.bubblewrap.program = supervisor::program(program.as_ref());
        self
    }

    fn root(&self) -> PathBuf {
        self.data.join("sandboxes")
    }

    fn directory(&self, sandbox: &Address) -> Result<PathBuf, ToolError> {
        let volume = self.root().join(&sandbox.place);
        if !volume.is_dir() {
            return Err(unavailable(format!(
                "This sandbox's files are on a volume that this machine does not have: {} is missing. \
                 Replicas need one shared data directory.",
                volume.display()
            )));
        }
        // The start of the id is for people. The digest is what keeps two apart.
        let legible = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let start = String::from_iter(sandbox.id.chars().take(40).map(legible));
        Ok(volume.join(format!("{start}-{}", digest(&sandbox.id))))
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        sandbox: &Address,
        work: impl FnOnce(PathBuf) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let (local, sandbox) = (self.clone(), sandbox.clone());
        spawn_blocking(move || work(local.directory(&sandbox)?)).await?
    }

    async fn at_path<T: Send + 'static>(
        &self,
        sandbox: &Address,
        path: &str,
        work: impl FnOnce(&Workspace, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ToolError> {
        let path = path.to_owned();
        self.on_disk(sandbox, move |directory| Workspace::open(&directory)?.at(&path, work)).await
    }
}

#[async_trait]
impl Provider for Local {
    fn name(&self) -> &str {
        "local"
    }

    async fn place(&self) -> Result<String, ToolError> {
        let root = self.root();
        Ok(spawn_blocking(move || volume_in(&root)).await??)
    }

    async fn why_unconfined(&self) -> Option<String> {
        self.bubblewrap.check().await.err()
    }

    async fn resume(&self, sandbox: &Address) -> Result<(), ToolError> {
        self.on_disk(sandbox, |directory| Ok(make_private(&directory)?)).await
    }

    async fn list(&self, sandbox: &Address, path: &str) -> Result<Vec<String>, ToolError> {
        self.at_path(sandbox, path, Workspace::list).await
    }

    async fn read(
        &self,
        sandbox: &Address,
        path: &str,
        limit: usize,
    ) -> Result<Vec<u8>, ToolError> {
        self.at_path(sandbox, path, move |workspace, path| workspace.read(path, limit)).await
    }

    async fn write(&self, sandbox: &Address, path: &str, content: &[u8]) -> Result<(), ToolError> {
        let content = content.to_vec();
        self.at_path(sandbox, path, move |workspace, path| workspace.write(path, &content)).await
    }

    async fn execute(
        &self,
        sandbox: &Address,
        command: &Command,
        printed: &mut Printed,
    ) -> Result<i32, ToolError> {
        let start = self.at_path(sandbox, &command.directory, Workspace::directory).await?;
        let workspace = self.on_disk(sandbox, Ok).await?;
        let mut shell = match self.bubblewrap.check().await {
            Ok(()) => self.bubblewrap.around(&workspace, &start),
            Err(_) if command.may_run_unconfined => {
                let mut unconfined = supervisor::supervisor();
                unconfined.current_dir(workspace.join(start)).env("HOME", workspace);
                unconfined
            }
            // It worked when this call was checked, in a process that has since stopped.
            Err(why) => return Err(unavailable(format!("The command did not run: {why}"))),
        };
        shell.args(["/bin/sh", "-c", "--", &command.script]);
        Ok(supervisor::run(shell, printed).await?)
    }

    async fn suspend(&self, _: &Address) -> Result<(), ToolError> {
        Ok(())
    }

    async fn destroy(&self, sandbox: &Address) -> Result<(), ToolError> {
        self.on_disk(sandbox, |directory| Ok(remove(&directory)?)).await
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// Two callers at once may each make one. Both are then on this disk, which is all that matters.
fn volume_in(root: &Path) -> io::Result<String> {
    make_private(root)?;
    let mut names = root.read_dir()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let found = names.find(|name| name.starts_with(VOLUME_PREFIX));
    let volume = found.unwrap_or_else(|| format!("{VOLUME_PREFIX}{}", crate::nonce()));
    make_private(&root.join(&volume))?;
    Ok(volume)
}

/// Makes a directory that outlasts a power cut, and that only we can enter.
fn make_private(directory: &Path) -> io::Result<()> {
    let is_new = !directory.exists();
    fs::create_dir_all(directory)?;
    #[cfg(unix)]
    {
        fs::set_permissions(directory, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        if is_new {
            fs::File::open(directory.join(".."))?.sync_all()?;
        }
    }
    Ok(())
}

fn remove(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Some programs, such as Go, leave directories that nobody may write to.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            std::process::Command::new("chmod").args(["-R", "u+rwx"]).arg(directory).output()?;
            fs::remove_dir_all(directory)
        }
        removed => removed,
    }
}
