//! A conversation as Markdown, for people to read.
//!
//! All that a person, a model or a tool wrote is in a quotation or a code block. So it cannot pass for
//! another speaker, and a viewer runs no HTML of theirs and loads no image.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use outlast::{
    Client, Error, Result,
    session::{CallReport, Delivery, Entry, Event, Numbered, Resolution, ToolPhase, TurnStatus},
};
use outlast_service::agent::identity::EXISTS;
use pulldown_cmark::{self as markdown, Parser, Tag};

use crate::{history, terminal::harmless};

pub(crate) async fn write(client: &Client, agents: &[String], path: Option<&Path>) -> Result<()> {
    for agent in agents {
        if !client.call(EXISTS.key(agent), &()).await? {
            return Err(Error::new(404, format!("there is no agent {agent:?}")));
        }
    }
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match path {
        Some(path) => Box::new(create(path).map_err(|it| Error::from(it).context(path.display()))?),
        None => Box::new(io::stdout()),
    });
    for agent in agents {
        write!(out, "# Conversation with {}\n\n", harmless(&code(agent)))?;
        let write = |numbered: &Numbered| {
            out.write_all(harmless(&entry(numbered)).as_bytes())?;
            Ok(true)
        };
        history::read(client, agent, 1, write).await?;
    }
    Ok(out.flush()?)
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

fn entry(Numbered { at, entry, .. }: &Numbered) -> String {
    let time = jiff::Timestamp::from_millisecond(*at as i64).unwrap_or_default();
    let heading = |who: &str| format!("## {who}, {}\n\n", time.strftime("%F %T UTC"));
    match entry {
        Entry::User { text, delivery, attachments, .. } => {
            let who = if *delivery == Delivery::Steer { "User, steering" } else { "User" };
            let files = attachments.iter().map(|it| format!("Attached: {}\n\n", code(&it.name)));
            heading(who) + &quote(text) + &String::from_iter(files)
        }
        Entry::Assistant { text, status, .. } => {
            let who = match status {
                TurnStatus::Completed => "Agent",
                TurnStatus::Interrupted => "Agent, interrupted",
                TurnStatus::Stopped => "Agent, stopped at a limit",
                TurnStatus::Failed => "The turn failed",
            };
            heading(who) + &quote(text)
        }
        Entry::Event(event) => self::event(event),
    }
}

fn event(event: &Event) -> String {
    let note = |what: &str, text: &str| format!("**{what}**\n\n{}", quote(text));
    match event {
        Event::Activity { message, .. } | Event::Partial { message, .. } => note("Agent", message),
        Event::Tools { phase, calls, .. } => calls.iter().map(|it| call(*phase, it)).collect(),
        Event::Interrupt { reason, .. } => note("Interrupted", reason),
        Event::Stop { reason, .. } => note("Stopped", reason),
        Event::ApprovalRequest(approval) => note("Approval asked for", &approval.question),
        Event::Approval { decision, reason, .. } => {
            let verdict = if *decision == Resolution::Approved { "Approved" } else { "Rejected" };
            note(verdict, reason.as_deref().unwrap_or(""))
        }
        Event::ApprovalCancelled { reason, .. } => note("Approval withdrawn", reason),
        Event::Refused { reason, .. } => note("Message refused", reason),
        Event::Delivery(delivered) => format!("**Delivered by** {}\n\n", code(&delivered.source)),
        _ => String::new(),
    }
}

fn call(phase: ToolPhase, call: &CallReport) -> String {
    let (what, detail) = match (phase, &call.error, &call.output) {
        (ToolPhase::Started, ..) => ("Call", call.input.as_ref().map(ToString::to_string)),
        (_, Some(error), _) => ("Failed", Some(format!("{}: {}", error.code, error.message))),
        (_, _, Some(output)) => ("Result", Some(output.clone())),
        _ => ("Still running", None),
    };
    let block = detail.map(|text| indented("    ", &text)).unwrap_or_default();
    format!("**{what}** {}\n\n{block}", code(&call.name))
}

/// On one line, whatever it holds.
fn code(text: &str) -> String {
    format!("`{}`", text.replace(['`', '\n', '\r'], " "))
}

fn indented(prefix: &str, text: &str) -> String {
    let text = harmless(text);
    text.lines().map(|line| format!("{prefix}{line}\n")).chain(["\n".into()]).collect()
}

/// Its Markdown is kept. If that has HTML or an image, it is shown as it was written.
fn quote(text: &str) -> String {
    let quoted = indented("> ", text);
    let is_active = |event| {
        matches!(
            event,
            markdown::Event::Html(_)
                | markdown::Event::InlineHtml(_)
                | markdown::Event::Start(Tag::Image { .. })
        )
    };
    // A link's definition would reach out of its quotation, and could make an image of another's text.
    let mut parser = Parser::new(&quoted);
    match parser.reference_definitions().iter().next().is_some() || parser.any(is_active) {
        true => indented(">     ", text),
        false => quoted,
    }
}
