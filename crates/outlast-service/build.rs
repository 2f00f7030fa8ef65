//! Lists the files of the web UI, for `src/web.rs` to embed.

use std::{env, fs, io, path::Path};

const SERVED: [&str; 5] = ["css", "html", "js", "svg", "txt"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=web");
    let mut names = Vec::new();
    collect("", &mut names)?;
    names.sort();
    let table = String::from_iter(names.iter().map(|name| format!("asset!({name:?}),")));
    let out = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&out).join("assets.rs"), format!("&[{table}]"))
}

fn collect(directory: &str, names: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(format!("web{directory}"))? {
        let entry = entry?;
        let name = format!("{directory}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            collect(&name, names)?;
        } else if name.rsplit_once('.').is_some_and(|(_, kind)| SERVED.contains(&kind)) {
            names.push(name);
        }
    }
    Ok(())
}
