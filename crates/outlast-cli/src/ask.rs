//! `outlast ask`: one message, and only its answer on stdout.

use std::{
    fs,
    io::{self, IsTerminal},
    path::Path,
};

use outlast::{
    Ending, Error, Outcome, Result, Tool,
    model::Attachment,
    session::Watch,
    session::{idempotency_key, patiently},
    shutdown_signal,
};
use outlast_service::{
    AGENT, Settings,
    agent::{
        approvals::{APPROVALS, Waiting},
        requests::{ASK_AND_WAIT, Message},
    },
};
use serde_json::json;

use crate::{
    arguments::Ask,
    connection::{Connection, Ports},
    exit::Exit,
    show, terminal,
};

pub(crate) async fn run(
    settings: &Settings,
    own_tools: Vec<Tool>,
    ask: &Ask,
    model: Option<String>,
) -> Result<Exit> {
    let attachments = ask.attach.iter().map(|file| attachment(file)).collect::<Result<_>>()?;
    let message = Message { attachments, model, ..text(&ask.message)?.into() };
    let ports = if ask.wait { Ports::Usual } else { Ports::Any };
    let connection = Connection::open(settings, own_tools, ports).await?;
    let signal = shutdown_signal()?;
    let exit = tokio::select! {
        exit = converse(&connection, ask, &message) => exit,
        () = signal => {
            terminal::complain("Leaving. The turn has not been interrupted.");
            Ok(Exit::Left)
        }
    };
    connection.close(Some(&ask.agent.id)).await?;
    exit
}

fn text(words: &[String]) -> Result<String> {
    let stdin = || {
        io::read_to_string(io::stdin()).map_err(|error| Error::from(error).context("reading stdin"))
    };
    match words {
        [] if io::stdin().is_terminal() => {
            Err(Error::bad_request("give a message, or pipe one in; to talk, use `outlast chat`"))
        }
        [] => stdin(),
        [words @ .., last] if last == "-" => Ok(format!("{}\n\n{}", words.join(" "), stdin()?)),
        words => Ok(words.join(" ")),
    }
}

fn attachment(file: &Path) -> Result<Attachment> {
    let content = fs::read(file).map_err(|error| Error::from(error).context(file.display()))?;
    Ok(Attachment::new(file.file_name().unwrap_or_default().to_string_lossy(), content))
}

async fn converse(connection: &Connection, ask: &Ask, message: &Message) -> Result<Exit> {
    let (client, agent, key) = (&connection.client, &ask.agent.id, idempotency_key());
    // Sent apart from the wait, so that the message is saved before an approval can end that.
    let send = || client.send(ASK_AND_WAIT.key(agent).idempotency_key(&key), message);
    let invocation = patiently(send).await?;
    tokio::select! {
        biased;
        outcome = patiently(|| client.attach(&invocation)) => report(&outcome?, ask.format.json),
        exit = watch_approvals(connection, agent, ask.wait, ask.format.json) => exit,
    }
}

fn report(outcome: &Outcome, as_json: bool) -> Result<Exit> {
    let (exit, text) = match &outcome.ending {
        Ending::Completed { response, .. } => (Exit::Done, response.clone()),
        Ending::Stopped { reason, response, .. } => {
            (Exit::Stopped, format!("stopped: {reason}\n{response}"))
        }
        Ending::Interrupted { reason, response, .. } => {
            let summary = response.as_deref().unwrap_or("");
            (Exit::Interrupted, format!("interrupted: {reason}\n{summary}"))
        }
        Ending::Failed { error, .. } => (Exit::Failed, format!("error: {error}")),
        other => (Exit::Failed, format!("error: the turn ended as {}", json!(other))),
    };
    if as_json { terminal::print_json(outcome).map(|_| exit) } else { show_last_word(exit, &text) }
}

/// Only an answer goes to stdout.
pub(crate) fn show_last_word(exit: Exit, text: &str) -> Result<Exit> {
    match exit {
        Exit::Done if terminal::is_screen() => drop(terminal::print(&show::markdown(text))?),
        Exit::Done => terminal::say(text)?,
        _ => terminal::complain(text.trim_end()),
    }
    Ok(exit)
}

/// Tells of each approval, and returns at the first unless it is to wait. One from an earlier turn
/// counts too, since the message is queued behind it.
pub(crate) async fn watch_approvals(
    connection: &Connection,
    agent: &str,
    waits: bool,
    as_json: bool,
) -> Result<Exit> {
    let mut told = Vec::new();
    let mut seen = connection.read(AGENT.notifications, agent, &()).await?;
    loop {
        let waiting = connection.read(APPROVALS, agent, &()).await?;
        for new in waiting.iter().filter(|it| !told.contains(*it)) {
            tell(connection, agent, waits, new);
        }
        if !waits && !waiting.is_empty() {
            if as_json {
                terminal::print_json(&json!({ "status": "waiting", "approvals": waiting }))?;
            }
            return Ok(Exit::Waiting);
        }
        told = waiting;
        let version = seen.versions.approvals;
        while seen.versions.approvals == version {
            let watch = Watch { after_revision: seen.revision, timeout_seconds: Some(60) };
            seen = connection.read(AGENT.watch, agent, &watch).await?;
        }
    }
}

fn tell(
    connection: &Connection,
    agent: &str,
    waits: bool,
    Waiting { approval, agent_id }: &Waiting,
) {
    for line in show::approval(approval, agent_id.as_deref()) {
        terminal::complain(&line.paint(false));
    }
    terminal::complain(&match connection.own_data() {
        Some(_) if !waits => format!("Decide in `outlast chat --agent {agent}`."),
        _ => show::how_to_decide(approval),
    });
}
