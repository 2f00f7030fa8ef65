//! A branch of a repository, read with `git` through a bare copy. All of this is for steps.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use outlast::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};
use url::Url;

use crate::tasks::{fingerprint, start_of};

/// A person is waiting for the answer.
const ASK_WITHIN: Duration = Duration::from_secs(30);
const WORK_WITHIN: Duration = Duration::from_hours(1);
const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_ERROR_BYTES: usize = 1_000;
const MAX_MERGED_COMMITS: usize = 100;
const COPIED_BRANCH: &str = "refs/heads/watched";

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::tasks) struct Repository {
    pub address: String,
    /// By default, the one that the repository names as its own default.
    branch: Option<String>,
}

/// A copy of one, which may be deleted at any time.
#[derive(Clone)]
pub(super) struct Mirror {
    of: Repository,
    directory: PathBuf,
}

/// What a commit says and does.
#[derive(Serialize, Deserialize)]
pub(super) struct Shown {
    pub subject: String,
    pub text: String,
    pub is_cut: bool,
}

impl Repository {
    pub fn new(address: &str, branch: Option<String>) -> Result<Self> {
        let is_secret = |url: Url| {
            url.password().is_some()
                || url.scheme().starts_with("http") && !url.username().is_empty()
        };
        let is_odd = |it: char| it.is_whitespace() || it.is_control() || ":*?[^~\\".contains(it);
        let wrong = if address.trim().is_empty() {
            "`repository` is empty"
        } else if Url::parse(address).is_ok_and(is_secret) {
            "`repository` cannot hold credentials; git finds them in its credential helper, or an SSH key"
        } else if address.contains("://") && Url::parse(address).is_err() {
            "`repository` is not a valid URL"
        } else if branch.as_ref().is_some_and(|it| it.is_empty() || it.contains(is_odd)) {
            "`branch` is not the name of a branch"
        } else if Self::is_path(address) {
            return Ok(Self { address: path::absolute(address)?.display().to_string(), branch });
        } else {
            return Ok(Self { address: address.trim().into(), branch });
        };
        Err(Error::bad_request(wrong))
    }

    /// As git sees it: a colon before the first slash makes a URL, or `host:path`.
    pub fn is_path(address: &str) -> bool {
        !address.is_empty() && !address.split('/').next().unwrap_or("").contains(':')
    }

    /// The same for each way of writing one address.
    pub fn key(&self) -> String {
        let address = match self.address.split_once(':') {
            _ if Self::is_path(&self.address) => format!("file://{}", self.address),
            Some((host, path)) if !path.starts_with("//") => format!("ssh://{host}/{path}"),
            _ => self.address.clone(),
        };
        let place = Url::parse(&address).map_or(address, |url| {
            let host = url.host_str().unwrap_or("").to_lowercase();
            let port = url.port().filter(|port| *port != 22).unwrap_or(0);
            format!("{host}:{port}/{}", url.path().trim_start_matches('/'))
        });
        let place = place.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        fingerprint(&format!("{place} {}", self.reference()))
    }

    fn reference(&self) -> String {
        self.branch.as_ref().map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"))
    }

    /// Asks the repository itself, and writes nothing.
    pub async fn head(&self) -> Result<String> {
        let reference = self.reference();
        let arguments = ["ls-remote", "--", &self.address, &reference];
        let listed = git(None, &arguments, ASK_WITHIN, MAX_OUTPUT_BYTES).await;
        let listed =
            listed.map_err(|error| Error::bad_request(self.unreadable(error).message()))?;
        let head = listed.lines().find_map(|it| it.strip_suffix(&reference)?.strip_suffix('\t'));
        head.map(Into::into).ok_or_else(|| {
            Error::bad_request(match &self.branch {
                Some(branch) => format!("{} has no branch {branch}", self.address),
                None => {
                    format!("{} has no commit on its default branch; set `branch`", self.address)
                }
            })
        })
    }

    fn unreadable(&self, error: Error) -> Error {
        error.context(format_args!("cannot read the repository {}", self.address))
    }
}

impl Mirror {
    pub fn new(of: &Repository, cache: &Path) -> Self {
        Self { directory: cache.join(of.key()), of: of.clone() }
    }

    async fn git(&self, arguments: &[&str]) -> Result<String> {
        git(Some(&self.directory), arguments, WORK_WITHIN, MAX_OUTPUT_BYTES).await
    }

    /// Returns the head.
    pub async fn fetch(&self) -> Result<String> {
        fs::create_dir_all(&self.directory)?;
        // Only a git that was killed leaves these, and they would stop every later one.
        for locked in ["config", "HEAD", COPIED_BRANCH] {
            let _ = fs::remove_file(self.directory.join(format!("{locked}.lock")));
        }
        self.git(&["init", "--quiet", "--bare", "--template="]).await?;
        let refspec = format!("+{}:{COPIED_BRANCH}", self.of.reference());
        let fetch =
            ["fetch", "--quiet", "--no-tags", "--update-shallow", "--", &self.of.address, &refspec];
        self.git(&fetch).await.map_err(|error| self.of.unreadable(error))?;
        Ok(self.git(&["rev-parse", COPIED_BRANCH]).await?.trim().into())
    }

    /// The last commit that both have, if `old` is known here and there is one.
    pub async fn fork_point(&self, old: &str, head: &str) -> Result<Option<String>> {
        if !self.has(old).await? {
            return Ok(None);
        }
        Ok(self.git(&["merge-base", old, head]).await?.lines().next().map(Into::into))
    }

    async fn has(&self, commit: &str) -> Result<bool> {
        let commit = format!("{commit}^{{commit}}");
        Ok(!self.git(&["rev-parse", "--quiet", "--verify", &commit]).await?.is_empty())
    }

    /// Oldest first. A merge stands for all that it brought in.
    pub async fn commits(&self, after: &str, head: &str) -> Result<Vec<String>> {
        let range = format!("{after}..{head}");
        let listed = self.git(&["rev-list", "--first-parent", "--reverse", &range]).await?;
        Ok(listed.lines().map(Into::into).collect())
    }

    pub async fn show(&self, commit: &str, max_bytes: usize) -> Result<Shown> {
        // The step that fetched it may have run on another replica.
        if !self.has(commit).await.unwrap_or(false) {
            self.fetch().await?;
        }
        let read = async |arguments: &[&str]| {
            let plainly = ["log", "--no-color", "--no-show-signature", "--encoding=UTF-8"];
            git(Some(&self.directory), &[&plainly, arguments].concat(), WORK_WITHIN, max_bytes + 1)
                .await
        };
        let most = format!("-{MAX_MERGED_COMMITS}");
        let subjects = read(&[&most, "--format=%h %s", &format!("{commit}^-"), "--"]).await;
        let subject = read(&["-1", "--format=%s", commit, "--"]).await?;
        let patch = ["--first-parent", "-m", "--stat", "--patch", "--no-ext-diff", "--no-textconv"];
        let mut text =
            read(&[&patch[..], &["-1", "--format=medium", commit, "--"]].concat()).await?;
        if let Some(merged) = subjects.ok().filter(|it| it.lines().count() > 1) {
            text = format!("This merge brings in:\n{}\n{text}", start_of(&merged, max_bytes / 4));
        }
        let (subject, is_cut) = (start_of(subject.trim(), 200).into(), text.len() > max_bytes);
        Ok(Shown { subject, text: start_of(&text, max_bytes).into(), is_cut })
    }
}

/// What it printed, up to `max_bytes`. A silent exit with 1 is git's way to say "none".
async fn git(
    directory: Option<&Path>,
    arguments: &[&str],
    within: Duration,
    max_bytes: usize,
) -> Result<String> {
    let mut git = Command::new("git");
    // A service that was started from a git hook has these, and they name another repository.
    for (name, _) in env::vars_os() {
        let ends = ["_DIR", "_DIRECTORY", "_DIRECTORIES", "_WORK_TREE", "_INDEX_FILE"];
        let is_place =
            |it: &str| it.starts_with("GIT_") && ends.iter().any(|end| it.ends_with(end));
        if name.to_str().is_some_and(is_place) {
            git.env_remove(name);
        }
    }
    git.envs(directory.map(|it| ("GIT_DIR", it))).args(["-c", "gc.autoDetach=false"]);
    // Nobody is there to type a password.
    git.envs([
        ("GIT_TERMINAL_PROMPT", "0"),
        ("SSH_ASKPASS_REQUIRE", "force"),
        ("SSH_ASKPASS", "false"),
    ]);
    git.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = git.kill_on_drop(true).spawn();
    let mut child = child.map_err(|error| Error::from(error).context("cannot run git"))?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let running = async {
        futures::try_join!(start(stdout, max_bytes), start(stderr, MAX_ERROR_BYTES), child.wait())
    };
    #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
    let (printed, complaint, status) = (tokio::time::timeout(within, running).await)
        .map_err(|_| Error::new(504, format!("git did not finish within {within:?}")))??;
    match (status.code(), complaint.trim()) {
        (Some(0), _) | (Some(1), "") => Ok(printed),
        (_, "") => Err(Error::internal(format!("git ended with {status}"))),
        (_, complaint) => Err(Error::internal(complaint.split("\n\n").next().unwrap_or(""))),
    }
}

/// Reads to the end, and keeps the start.
async fn start(pipe: Option<impl AsyncRead + Unpin>, max_bytes: usize) -> std::io::Result<String> {
    let (mut pipe, mut kept) = (pipe.expect("it is piped"), Vec::new());
    (&mut pipe).take(max_bytes as u64).read_to_end(&mut kept).await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&kept).replace('\0', "\u{fffd}"))
}
