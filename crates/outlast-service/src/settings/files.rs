//! Reading `outlast.toml` and `.env`, and saying what is wrong in them.

use std::{fs, path::Path};

use outlast::{Error, Result};

use super::{SandboxSettings, Settings, TelegramSettings};

/// Below this, the nearest name is more likely to mislead than to help.
const LEAST_LIKENESS: f64 = 0.5;

impl Settings {
    pub(super) fn from_file(file: &Path) -> Result<Self> {
        let text = read_text(file)?;
        let wrong = |error: &toml::de::Error, key: Option<String>| {
            let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count());
            let (key, why) = match key {
                Some(key) => (key.clone(), advice(&key, error.message())),
                None => (
                    start_of(text.lines().nth(line).unwrap_or("")),
                    format!("{}; write each setting once, as key = \"value\"", error.message()),
                ),
            };
            Error::bad_request(format!("line {}, `{key}`: {why}", line + 1))
        };
        let document = toml::Deserializer::parse(&text).map_err(|error| wrong(&error, None))?;
        let mut settings: Self = serde_path_to_error::deserialize(document)
            .map_err(|error| wrong(error.inner(), Some(error.path().to_string())))?;
        settings.found_in(file, "");
        Ok(settings)
    }

    /// Adds the variables in `.env`, if there is one, to the environment. Those already set stand.
    /// Call it before starting any thread.
    pub fn load_dotenv() -> Result<()> {
        let file = Path::new(".env");
        if !file.is_file() {
            return Ok(());
        }
        let load = |text: String| {
            dotenvy::from_read(text.as_bytes()).map_err(|error| match error {
                dotenvy::Error::LineParse(line, _) => Error::bad_request(format!(
                    "cannot read the line that starts `{}`; write NAME=\"value\"",
                    start_of(&line)
                )),
                error => error.into(),
            })
        };
        read_text(file).and_then(load).map_err(|error| error.context(".env"))
    }
}

/// Reads UTF-8, or the UTF-16 with a byte-order mark that Windows tools write, with any line ends.
pub(crate) fn read_text(file: &Path) -> Result<String> {
    match encoding_rs::UTF_8.decode(&fs::read(file)?) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        (_, _, true) => Err(Error::bad_request("the file is not UTF-8; save it as that")),
    }
}

/// The rest of a line may be a secret.
fn start_of(line: &str) -> String {
    line.trim_start().chars().take_while(|it| !matches!(it, '=' | ' ' | ':')).take(24).collect()
}

/// serde's `message` about the key at `path`, with a likely fix.
fn advice(path: &str, message: &str) -> String {
    // It quotes the wrong name, and then each right one.
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (wrong, known) = (quoted.next().unwrap_or(""), Vec::from_iter(quoted));
    let likely = nearest(wrong, &known).map(|name| format!("did you mean `{name}`?"));

    if message.starts_with("unknown field") {
        let is_secret = ["key", "token", "secret"].map(|it| wrong.to_lowercase().ends_with(it));
        let fix = if path != wrong && Settings::KEYS.contains(&wrong) {
            "move it above the first [table]".into()
        } else if SandboxSettings::KEYS.contains(&wrong) {
            "move it under [sandbox]".into()
        } else if path == wrong && TelegramSettings::KEYS.contains(&wrong) && wrong != "base_url" {
            "move it under [telegram]".into()
        } else if is_secret.contains(&true) && !wrong.starts_with("max") {
            "keys and tokens go in the environment, or in .env".into()
        } else {
            likely.unwrap_or_else(|| format!("the keys here are {}", known.join(", ")))
        };
        return format!("unknown field; {fix}");
    }
    let fix = match message {
        _ if message.starts_with("unknown variant") => likely,
        _ if path == "mcp_servers" => {
            Some("name a JSON file, or write a server as [mcp.NAME]".into())
        }
        _ if path == "guardrails" => {
            Some("write each as [[guardrails]], with an id and a rule".into())
        }
        _ if message.ends_with("a sequence") => Some("write a list, as [\"one\", \"two\"]".into()),
        _ if message.contains("socket address") => Some("write it like \"127.0.0.1:3000\"".into()),
        _ if message.contains("nonzero") => {
            Some("write a whole number above 0, with no quotes".into())
        }
        _ if path.starts_with("telegram.") && message.contains("i64") => {
            Some("an id is a number, which the bot tells you if you send it /start".into())
        }
        _ if message.starts_with("invalid type: string") => Some("leave out the quotes".into()),
        _ => None,
    };
    fix.map_or(message.into(), |fix| format!("{message}; {fix}"))
}

fn nearest<'a>(wrong: &str, known: &[&'a str]) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    // A variable's name, or a key with a word added or left out, has little else in common with it.
    let likeness = |name: &str| {
        let overlaps = wrong.len() > 3 && (name.contains(&wrong) || wrong.contains(name));
        let spelling = strsim::normalized_damerau_levenshtein(&wrong, name);
        if overlaps { spelling.midpoint(1.0) } else { spelling }
    };
    let best = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.copied().filter(|name| likeness(name) >= LEAST_LIKENESS)
}
