//! The five tools, the same for every provider.

use std::{future::ready, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    Command, MAX_COMMAND_TIMEOUT, Printed, lifecycle::Home, provider::relative, visit::Visit,
};
use crate::{Tool, ToolContext, ToolError, Verdict, counted};

const MAX_READ_CHARS: usize = 1_000_000;
const MAX_EDIT_BYTES: usize = 8 << 20;
const MAX_NAMES: usize = 10_000;
/// What `timeout(1)` exits with.
const TIMED_OUT: i32 = 124;
/// Time to make a sandbox ready, on top of the longest command.
const RESUME_WITHIN: Duration = Duration::from_mins(30);

/// The name of each tool that a sandbox brings, and what it does.
pub const TOOLS: [(&str, &str); 5] = [
    ("listFiles", "Lists a directory of your workspace. Directories end in /."),
    ("readFile", "Reads a UTF-8 text file in your workspace."),
    ("writeFile", "Creates or replaces a file in your workspace, and the directories above it."),
    ("editFile", "Replaces a piece of text in a file in your workspace."),
    ("executeCommand", "Runs a shell command in your workspace, with no input."),
];

pub(super) fn all(visit: &Arc<Visit>) -> [Tool; 5] {
    let [listing, reading, writing, editing, (command, runs)] = TOOLS;
    let files = match visit.is_temporary {
        true => "Files are deleted once you have answered",
        false => "Files last from one message to the next",
    };
    let execute = format!(
        "{runs} {files}, but processes stop when \
         the shell exits. There may be no network. A command that runs out of time exits with {TIMED_OUT}."
    );
    let screening = visit.clone();
    [
        tool(visit, listing, list).safe_to_repeat().label("Listing files"),
        tool(visit, reading, read).safe_to_repeat().label("Reading a file"),
        // Not safe to repeat: a second write would undo whatever had changed the file since the first.
        tool(visit, writing, write).label("Writing a file"),
        tool(visit, editing, edit).label("Editing a file"),
        tool(visit, (command, &execute), run)
            .before(move |cx, _: IgnoredAny| screening.clone().screen_command(cx))
            .timeout(MAX_COMMAND_TIMEOUT + RESUME_WITHIN)
            .label("Running a command"),
    ]
}

fn tool<A, O, F>(
    visit: &Arc<Visit>,
    (name, description): (&str, &str),
    work: impl Fn(Arc<Visit>, ToolContext, A) -> F + Send + Sync + 'static,
) -> Tool
where
    A: DeserializeOwned + JsonSchema + 'static,
    O: Serialize,
    F: Future<Output = Result<O, ToolError>> + Send + 'static,
{
    let (working, entering) = (visit.clone(), visit.clone());
    Tool::new(name, description, move |cx, arguments| work(working.clone(), cx, arguments)).before(
        move |_, _: IgnoredAny| {
            entering.enter();
            ready(Ok(Verdict::Allow))
        },
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Path {
    /// Relative to the workspace, which is ".".
    path: String,
}

async fn list(
    visit: Arc<Visit>,
    _: ToolContext,
    Path { path }: Path,
) -> Result<Vec<String>, ToolError> {
    let path = relative(&path)?;
    let Home { provider, address } = visit.sandbox.resume().await?;
    let mut names = provider.list(&address, path).await?;
    names.sort();
    if names.len() > MAX_NAMES {
        let left_out = names.drain(MAX_NAMES..).len();
        names.push(format!("[{left_out} more names were left out]"));
    }
    Ok(names)
}

async fn read(visit: Arc<Visit>, _: ToolContext, Path { path }: Path) -> Result<String, ToolError> {
    let path = relative(&path)?;
    let Home { provider, address } = visit.sandbox.resume().await?;
    // Enough to hold one character too many, however wide they are.
    let bytes = provider.read(&address, path, (MAX_READ_CHARS + 1) * 4).await?;
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    match text.char_indices().nth(MAX_READ_CHARS) {
        Some((end, _)) => {
            Ok(format!("{}\n[The rest was left out. Read it with a command.]", &text[..end]))
        }
        None if text.len() == bytes.len() => Ok(text.to_owned()),
        None => Err(not_text(path)),
    }
}

fn not_text(path: &str) -> ToolError {
    ToolError::new("not_text", format!("{path:?} is not UTF-8 text. Use a command."))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// Relative to the workspace.
    path: String,
    /// All that the file is to hold.
    content: String,
}

async fn write(
    visit: Arc<Visit>,
    _: ToolContext,
    Write { path, content }: Write,
) -> Result<String, ToolError> {
    let path = relative(&path)?;
    let Home { provider, address } = visit.sandbox.resume().await?;
    let _writing = visit.sandbox.writing.lock().await;
    provider.write(&address, path, content.as_bytes()).await?;
    Ok(format!("Wrote {} to {path}.", counted(content.len() as u64, "byte")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Edit {
    /// Relative to the workspace.
    path: String,
    /// The text to replace, exactly as the file has it. It must occur once, unless replaceAll is set.
    #[schemars(length(min = 1))]
    old_text: String,
    /// What to put in its place.
    new_text: String,
    /// Whether to replace it wherever it occurs.
    replace_all: Option<bool>,
}

async fn edit(visit: Arc<Visit>, _: ToolContext, edit: Edit) -> Result<String, ToolError> {
    let (path, old) = (relative(&edit.path)?, &edit.old_text);
    let too_large = || {
        let why = format!("{path:?} is, or would be, over {MAX_EDIT_BYTES} bytes. Use a command.");
        ToolError::new("too_large", why)
    };
    let Home { provider, address } = visit.sandbox.resume().await?;
    let _writing = visit.sandbox.writing.lock().await;
    let bytes = provider.read(&address, path, MAX_EDIT_BYTES + 1).await?;
    if bytes.len() > MAX_EDIT_BYTES {
        return Err(too_large());
    }
    let text = String::from_utf8(bytes).map_err(|_| not_text(path))?;

    let count = text.matches(old).count();
    if count == 0 {
        let why = format!("oldText is not in {path:?}. Read the file again.");
        return Err(ToolError::new("no_match", why));
    } else if edit.replace_all != Some(true) && text.find(old) != text.rfind(old) {
        let why =
            format!("oldText is in {path:?} more than once. Give more of the text around it.");
        return Err(ToolError::new("ambiguous_match", why));
    } else if text.len() + count * edit.new_text.len() - count * old.len() > MAX_EDIT_BYTES {
        return Err(too_large());
    }
    provider.write(&address, path, text.replace(old, &edit.new_text).as_bytes()).await?;
    Ok(format!("Made {} in {path}.", counted(count as u64, "replacement")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Execute {
    /// A script for sh.
    #[schemars(length(min = 1, max = 60_000))]
    command: String,
    /// The directory to start in, relative to the workspace.
    cwd: Option<String>,
    /// How long it may take.
    #[schemars(range(min = 1, max = MAX_COMMAND_TIMEOUT.as_secs()))]
    timeout_seconds: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Executed {
    exit_code: i32,
    stdout: String,
    stderr: String,
}

async fn run(visit: Arc<Visit>, cx: ToolContext, execute: Execute) -> Result<Executed, ToolError> {
    if execute.command.contains('\0') {
        return Err(ToolError::invalid_input("A command cannot hold a NUL."));
    }
    let command = Command {
        script: execute.command,
        directory: relative(execute.cwd.as_deref().unwrap_or("."))?.to_owned(),
        timeout: execute.timeout_seconds.map_or(visit.command_timeout, Duration::from_secs),
        may_run_unconfined: visit.is_approved(&cx),
    };
    let Home { provider, address } = visit.sandbox.resume().await?;
    let mut printed = Printed::default();
    let running = provider.execute(&address, &command, &mut printed);
    #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
    let exit_code = tokio::time::timeout(command.timeout, running).await.unwrap_or_else(|_| {
        printed.stderr.push(format!("\n[Stopped after {:?}.]", command.timeout).as_bytes());
        Ok(TIMED_OUT)
    })?;
    Ok(Executed {
        exit_code,
        stdout: printed.stdout.to_string(),
        stderr: printed.stderr.to_string(),
    })
}
