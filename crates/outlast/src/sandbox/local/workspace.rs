//! The files of one local sandbox.
//!
//! These run in Outlast's own process, beside commands that may be swapping files for links. So
//! every path is opened through `cap-std`, which keeps it inside at the moment that it is opened.

use std::{
    io::{self, ErrorKind, Read, Write},
    path::{Component, Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions},
};

use crate::{
    ToolError,
    sandbox::{WORKSPACE, provider::BadPath},
};

/// As many as Linux follows.
const MAX_LINKS: u32 = 40;

pub(super) struct Workspace(Dir);

impl Workspace {
    pub fn open(directory: &Path) -> io::Result<Self> {
        Dir::open_ambient_dir(directory, ambient_authority()).map(Self)
    }

    /// Does `work` on what `path` leads to, and puts any failure in words for the model.
    pub fn at<T>(
        &self,
        path: &str,
        work: impl FnOnce(&Self, &Path) -> io::Result<T>,
    ) -> Result<T, ToolError> {
        let (mut target, mut links) = (PathBuf::from("."), 0);
        let followed = self.follow(&mut target, path.as_ref(), &mut links);
        followed.and_then(|()| work(self, &target)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => BadPath::Missing.at(path),
            ErrorKind::IsADirectory => BadPath::NotAFile.at(path),
            ErrorKind::NotADirectory | ErrorKind::AlreadyExists => BadPath::NotADirectory.at(path),
            // This refusal is ours or cap-std's, not the system's.
            ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
                BadPath::Outside.at(path)
            }
            _ => ToolError::new("file_error", format!("{path:?}: {error}")),
        })
    }

    /// Moves `here` along `path`, reading links as a command would: to it, we are at `/workspace`.
    fn follow(&self, here: &mut PathBuf, path: &Path, links: &mut u32) -> io::Result<()> {
        let inside = path.strip_prefix(WORKSPACE).inspect(|_| *here = ".".into()).unwrap_or(path);
        for component in inside.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir if here != Path::new(".") => drop(here.pop()),
                Component::Normal(name) => match self.0.read_link_contents(here.join(name)) {
                    Ok(_) if *links == MAX_LINKS => return Err(io::Error::other("too many links")),
                    Ok(target) => {
                        *links += 1;
                        self.follow(here, &target, links)?;
                    }
                    Err(_) => here.push(name),
                },
                _ => return Err(ErrorKind::PermissionDenied.into()),
            }
        }
        Ok(())
    }

    pub fn directory(&self, path: &Path) -> io::Result<PathBuf> {
        self.0.open_dir(path).map(|_| path.to_owned())
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = self.0.read_dir(path)?.map(|entry| {
            let entry = entry?;
            let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
            Ok(format!("{}{slash}", entry.file_name().display()))
        });
        names.collect()
    }

    pub fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let mut options = OpenOptions::new();
        // Opening a named pipe would otherwise wait for a writer.
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
        let (file, mut bytes) = (self.0.open_with(path, options.read(true))?, Vec::new());
        if !file.metadata()?.is_file() {
            return Err(ErrorKind::IsADirectory.into());
        }
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Writes beside the file and renames, so that a crash or a full disk leaves the old one whole.
    pub fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let old = self.0.symlink_metadata(path).ok();
        let is_replaceable = old.as_ref().is_none_or(|old| old.is_file());
        let (Some(parent), Some(name), true) = (path.parent(), path.file_name(), is_replaceable)
        else {
            return Err(ErrorKind::IsADirectory.into());
        };
        self.0.create_dir_all(parent)?;
        let (parent, draft) = (self.0.open_dir(parent)?, format!(".draft-{}", crate::nonce()));
        let mut file = parent.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let written = file
            .write_all(content)
            .and_then(|()| old.map_or(Ok(()), |old| file.set_permissions(old.permissions())))
            .and_then(|()| file.sync_all())
            .and_then(|()| parent.rename(&draft, &parent, name));
        written.inspect_err(|_| drop(parent.remove_file(&draft)))?;
        #[cfg(unix)]
        parent.open(".")?.sync_all()?;
        Ok(())
    }
}
