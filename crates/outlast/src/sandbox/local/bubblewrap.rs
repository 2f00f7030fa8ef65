//! What a local command can see. It starts from nothing, and gets only what is listed here.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{process::Command, sync::OnceCell};

use crate::sandbox::{
    Printed, WORKSPACE,
    supervisor::{self, supervisor},
};

/// Not all of `/usr`: applications are often installed, with their settings, in `/usr/src` or `/usr/local/etc`.
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
const UNDER_EACH_PREFIX: [&str; 8] =
    ["bin", "include", "lib", "lib32", "lib64", "libexec", "sbin", "share"];
/// What programs need in order to start, name users and hosts, and check certificates.
const UNDER_ETC: [&str; 13] = [
    "alternatives",
    "ca-certificates",
    "group",
    "hosts",
    "ld.so.cache",
    "localtime",
    "nsswitch.conf",
    "passwd",
    "pki/ca-trust",
    "pki/tls/certs",
    "resolv.conf",
    "ssl/cert.pem",
    "ssl/certs",
];
const CHECK_WITHIN: Duration = Duration::from_secs(10);
const NOT_FOUND: i32 = 127;

#[derive(Clone)]
pub(super) struct Bubblewrap {
    pub program: PathBuf,
    pub has_network: bool,
    pub readable: Vec<PathBuf>,
    data: PathBuf,
    /// A failure is not kept, so installing it takes effect at once.
    works: Arc<OnceCell<()>>,
}

impl Bubblewrap {
    pub fn hiding(data: PathBuf) -> Self {
        let system =
            PREFIXES.iter().flat_map(|it| UNDER_EACH_PREFIX.map(|name| Path::new(it).join(name)));
        let readable = system.chain(UNDER_ETC.map(|name| Path::new("/etc").join(name))).collect();
        Self { program: "bwrap".into(), has_network: false, readable, data, works: Arc::default() }
    }

    /// Tries it, since it may be installed and still not be allowed to make namespaces.
    pub async fn check(&self) -> Result<(), String> {
        let attempt = async || {
            let (mut command, mut printed) = (self.without_workspace(), Printed::default());
            command.args(["--", "/bin/sh", "-c", ":"]);
            let running = supervisor::run(command, &mut printed);
            #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
            let why = match tokio::time::timeout(CHECK_WITHIN, running).await {
                Ok(Ok(0)) => return Ok(()),
                Ok(Ok(NOT_FOUND)) => return Err("bubblewrap is not installed.".to_owned()),
                Ok(Ok(code)) => format!("exit code {code}: {}", printed.stderr),
                Ok(Err(error)) => error.to_string(),
                Err(elapsed) => elapsed.to_string(),
            };
            Err(format!(
                "bubblewrap does not work here ({:.200}).",
                why.trim().escape_debug().to_string()
            ))
        };
        self.works.get_or_try_init(attempt).await.copied()
    }

    /// Add a program and its arguments to this. `start` is relative to the workspace.
    pub fn around(&self, workspace: &Path, start: &Path) -> Command {
        let mut command = self.without_workspace();
        command.arg("--bind").arg(workspace).arg(WORKSPACE);
        command
            .arg("--chdir")
            .arg(PathBuf::from_iter(Path::new(WORKSPACE).join(start).components()));
        // A write anywhere else but `/tmp` should fail, not vanish.
        command.args(["--setenv", "HOME", WORKSPACE, "--remount-ro", "/", "--"]);
        command
    }

    /// There is no `--new-session`. The supervisor has made one already, and by staying in its
    /// group, the namespace's first process can be killed at any moment, taking all others with it.
    fn without_workspace(&self) -> Command {
        let mut command = supervisor();
        command.arg(&self.program).args([
            "--unshare-all",
            "--die-with-parent",
            "--cap-drop",
            "ALL",
        ]);
        if self.has_network {
            command.arg("--share-net");
        }
        command.args(["--tmpfs", "/tmp"]);
        for (path, mount) in self.mounts() {
            match mount {
                Mount::Shown => command.arg("--ro-bind").args([&path, &path]),
                Mount::Hidden => command.arg("--tmpfs").arg(path),
            };
        }
        // Root could write to `/proc/sys` even with no capabilities.
        command.args(["--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc"]);
        command
    }

    /// In the order to mount them: each after those that it is inside.
    fn mounts(&self) -> BTreeMap<PathBuf, Mount> {
        // The working directory is where `.env` is.
        let private = [Some(self.data.clone()), env::current_dir().ok(), env::home_dir()];
        let private = Vec::from_iter(private.iter().flatten().flat_map(|path| path.canonicalize()));
        let mut mounts = BTreeMap::new();
        for shown in &self.readable {
            let Ok(real) = shown.canonicalize() else { continue };
            mounts.entry(shown.clone()).or_insert(Mount::Shown);
            let inside = private.iter().flat_map(|path| path.strip_prefix(&real));
            mounts.extend(inside.map(|path| (shown.join(path), Mount::Hidden)));
        }
        mounts
    }
}

enum Mount {
    Shown,
    Hidden,
}
