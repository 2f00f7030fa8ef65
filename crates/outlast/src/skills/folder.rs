//! Skills on disk, each a folder with a `SKILL.md`.

use std::{
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use cap_std::{ambient_authority, fs::Dir};
use outlast_engine::{Error, Result};

use super::{Listed, SkillSource};

const MANIFEST: &str = "SKILL.md";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A folder of skills, each in a folder of its own, or one skill's folder. It is read afresh in each turn.
///
/// A skill's `SKILL.md` begins with its name and description. The instructions follow.
///
/// ```text
/// ---
/// name: release-notes
/// description: How we write release notes.
/// ---
/// Lead with what changed for users. There is an example in example.md.
/// ```
///
/// The model can read the text files in that skill's folder, up to 1 MiB each. It cannot read hidden
/// ones, or follow a link out of the folder.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

struct Found {
    folder: PathBuf,
    listed: Listed,
    instructions: String,
}

impl Folder {
    /// Checks each skill in it. An error names the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let folder = Self(std::path::absolute(path)?);
        folder.scan().map(|_| folder)
    }

    fn scan(&self) -> Result<Vec<Found>> {
        let mut folders = vec![self.0.clone()];
        if !self.0.join(MANIFEST).exists() {
            let entries =
                self.0.read_dir().and_then(|entries| entries.map(|it| Ok(it?.path())).collect());
            folders = entries.map_err(|error| wrong(&self.0, error))?;
            folders.retain(|folder| {
                !folder.file_name().is_some_and(is_hidden) && folder.join(MANIFEST).exists()
            });
            folders.sort();
        }
        let mut skills = Vec::<Found>::new();
        for folder in folders {
            let manifest = folder.join(MANIFEST);
            let text = read_text(&folder, MANIFEST).map_err(|error| wrong(&manifest, error))?;
            let (listed, instructions) = parse(&text).map_err(|error| wrong(&manifest, error))?;
            if skills.iter().any(|other| other.listed.name == listed.name) {
                return Err(wrong(&manifest, super::twice(&listed.name)));
            }
            skills.push(Found { folder, listed, instructions });
        }
        Ok(skills)
    }

    async fn with_skills<T: Send + 'static>(
        &self,
        work: impl FnOnce(Vec<Found>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.clone();
        tokio::task::spawn_blocking(move || work(folder.scan()?)).await?
    }
}

#[async_trait]
impl SkillSource for Folder {
    async fn list(&self) -> Result<Vec<Listed>> {
        self.with_skills(|skills| Ok(skills.into_iter().map(|skill| skill.listed).collect())).await
    }

    async fn load(&self, name: &str) -> Result<String> {
        let name = name.to_owned();
        self.with_skills(move |skills| Ok(named(skills, &name)?.instructions)).await
    }

    async fn read(&self, name: &str, path: &str) -> Result<Option<String>> {
        if Path::new(path).iter().any(is_hidden) {
            return Ok(None);
        }
        let (name, path) = (name.to_owned(), path.to_owned());
        self.with_skills(move |skills| match read_text(&named(skills, &name)?.folder, &path) {
            Ok(text) => Ok(Some(text)),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                Ok(None)
            }
            Err(error) => Err(wrong(Path::new(&path), error)),
        })
        .await
    }
}

fn named(skills: Vec<Found>, name: &str) -> Result<Found> {
    let skill = skills.into_iter().find(|skill| skill.listed.name == name);
    skill.ok_or_else(|| Error::new(404, format!("the skill `{name}` is gone")))
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn wrong(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::bad_request(format!("{}: {why}", path.display()))
}

fn read_text(folder: &Path, path: &str) -> io::Result<String> {
    let folder = Dir::open_ambient_dir(folder, ambient_authority())?;
    if !folder.metadata(path)?.is_file() {
        return Err(ErrorKind::NotFound.into());
    }
    let mut bytes = Vec::new();
    if folder.open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES
    {
        return Err(io::Error::other(format!(
            "it is over the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => Err(io::Error::other("it is not text in UTF-8")),
    }
}

fn parse(text: &str) -> Result<(Listed, String)> {
    let mut lines = text.trim_start().split_inclusive('\n');
    let is_fence = |line: &str| line.trim_end() == "---";
    if !lines.next().is_some_and(is_fence) || !lines.clone().any(is_fence) {
        return Err(Error::bad_request(
            "it must begin with `name` and `description`, between two lines of `---`",
        ));
    }
    // The blank line keeps the line numbers in any error right.
    let front = String::from_iter(
        ["\n"].into_iter().chain(lines.by_ref().take_while(|line| !is_fence(line))),
    );
    let listed: Listed = serde_saphyr::from_str(&front).map_err(|error| {
        Error::bad_request(format!("{error}\nPut a description in quotes if it has `: ` or ` #`."))
    })?;
    listed.check()?;
    Ok((listed, String::from_iter(lines).trim().to_owned()))
}
