//! `outlast new`: a small project, which takes the library from where this command came from.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use clap::Args;
use outlast::{Error, Result};
use toml::{Table, Value};
use url::Url;

use crate::terminal;

const FILES: [(&str, &str); 5] = [
    (".gitignore", "/target\n/.outlast\n"),
    ("Cargo.toml", include_str!("../templates/Cargo.toml.in")),
    ("README.md", include_str!("../templates/README.md.in")),
    ("clippy.toml", include_str!("../templates/clippy.toml")),
    ("src/main.rs", include_str!("../templates/main.rs")),
];

/// The directories that Cargo keeps beside a binary, and the crates that the project uses.
const TAKEN: &str = "build deps examples incremental alloc core std test \
    outlast outlast_engine schemars serde serde_json tokio";

#[derive(Args)]
pub(crate) struct Arguments {
    /// The name of the package, and of its new directory
    name: String,
    /// A checkout of Outlast to depend on [default: wherever this command came from]
    #[arg(long, value_name = "DIR")]
    checkout: Option<PathBuf>,
}

pub(crate) fn run(Arguments { name, checkout }: Arguments) -> Result<()> {
    check(&name)?;
    let library = checkout.map_or_else(own_library, |checkout| library_in(&checkout))?;
    fs::create_dir(&name).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Error::bad_request(format!("`{name}` exists already; choose another name"))
        }
        _ => Error::from(error).context(format_args!("cannot make the directory `{name}`")),
    })?;
    let project = Path::new(&name);
    fs::create_dir(project.join("src"))?;
    for (path, text) in FILES {
        fs::write(
            project.join(path),
            text.replace("{name}", &name).replace("{library}", &library),
        )?;
    }
    terminal::say(&format!(
        "Made {name}, with an agent, a tool and a test in src/main.rs.\nNext: cd {name} && cargo test"
    ))
}

fn check(name: &str) -> Result<()> {
    let problem = if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')
    {
        "start with a letter, and use only ASCII letters, digits, `-` and `_`"
    } else if name.len() > 64 {
        "use at most 64 characters"
    } else if TAKEN.split(' ').any(|taken| taken == name.replace('-', "_")) {
        "Cargo, Rust or a dependency has that name"
    } else {
        return Ok(());
    };
    Err(Error::bad_request(format!("a project cannot be named {name:?}: {problem}")))
}

/// The keys of a dependency on the library that this command was built with.
///
/// A version alone is written only if the command came from crates.io. Otherwise it could name a
/// stranger's crate.
fn own_library() -> Result<String> {
    // `scripts/release` sets the variable, since the machine that builds is not the user's.
    let source = option_env!("OUTLAST_SOURCE").map(String::from).or_else(installed_from);
    let source = source.unwrap_or_default();
    if source == "registry+https://github.com/rust-lang/crates.io-index" {
        Ok(format!("version = {:?}", env!("CARGO_PKG_VERSION")))
    } else if let Some(repository) = source.strip_prefix("git+") {
        library_at(repository.parse()?)
    } else {
        library_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).map_err(|_| {
            Error::bad_request(
                "the source that this command was built from is not here; \
                 name a checkout of Outlast with --checkout DIR",
            )
        })
    }
}

/// `cargo install` lists its work beside `bin/`, under keys such as `outlast-cli 0.1.0 (SOURCE)`.
fn installed_from() -> Option<String> {
    let list = env::current_exe().ok()?.parent()?.with_file_name(".crates.toml");
    let list: Table = fs::read_to_string(list).ok()?.parse().ok()?;
    let this = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"), " (");
    let mut keys = list.get("v1")?.as_table()?.keys();
    keys.find_map(|key| Some(key.strip_prefix(this)?.strip_suffix(')')?.into()))
}

/// Cargo puts the branch or tag in the URL's query, and the commit in its fragment.
fn library_at(mut repository: Url) -> Result<String> {
    let commit = repository.fragment().map(Value::from);
    let commit = commit.ok_or_else(|| Error::internal("this command's source names no commit"))?;
    repository.set_query(None);
    repository.set_fragment(None);
    // A manifest gets committed, so it holds no login. These fail only where there can be none.
    let _ = repository.set_password(None);
    if repository.scheme() != "ssh" {
        let _ = repository.set_username("");
    }
    Ok(format!("git = {}, rev = {commit}", Value::from(repository.as_str())))
}

fn library_in(checkout: &Path) -> Result<String> {
    let refuse = |why| Error::bad_request(format!("`{}` {why}", checkout.display()));
    let library = checkout.join("crates/outlast");
    if !library.join("Cargo.toml").is_file() {
        return Err(refuse("is not a checkout of Outlast: it has no crates/outlast/Cargo.toml"));
    }
    let library = library.canonicalize()?;
    let library = library.to_str().ok_or_else(|| refuse("has a path that is not UTF-8"))?;
    Ok(format!("path = {}", Value::from(library)))
}
