//! `outlast chat`: one loop over the agent's stream, the keyboard and the replies to requests.
//!
//! The chat is only a view. Leaving it, or losing the server, stops no turn.

mod editor;
mod keyboard;
mod question;
mod requests;
mod screen;
mod state;
mod view;

use std::{
    io::{self, IsTerminal},
    pin::pin,
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc};
use outlast::{
    Result, Tool,
    live::Cursor,
    session::is_unreachable,
    session::{Delivery, Entry, Numbered},
    shutdown_signal,
};
use outlast_service::Settings;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::{
    question::Question,
    requests::{Reply, Requests},
    screen::Screen,
    state::Chat,
};
use crate::{
    connection::{Connection, Ports},
    exit::Exit,
    show::{BOLD, DIM, Line, WARNING},
    terminal,
};

/// Whatever happens within this long is drawn together.
const FRAME: Duration = Duration::from_millis(8);
/// For the spinner, and a terminal that has changed its size.
const TICK: Duration = Duration::from_millis(100);
/// How long leaving waits for what was typed last to reach the server.
const LAST_REQUESTS: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(5);
const RECENT_ENTRIES: usize = 100;

pub(crate) async fn run(
    settings: &Settings,
    own_tools: Vec<Tool>,
    agent: &str,
    model: Option<String>,
) -> Result<Exit> {
    let connection = Connection::open(settings, own_tools, Ports::Usual).await?;
    let exit = talk(Requests { connection: &connection, agent, model }).await;
    connection.close(Some(agent)).await?;
    exit
}

async fn talk(requests: Requests<'_>) -> Result<Exit> {
    let Requests { connection, agent, .. } = requests;
    let start = start_of_last_turn(&connection.latest(agent, RECENT_ENTRIES).await?);
    let is_attended = terminal::is_screen() && io::stdin().is_terminal();
    let (outbox, queued) = mpsc::unbounded();
    let mut replies = pin!(queued.then(|request| requests.make(request)));
    let mut chat = Chat::new(outbox, is_attended);
    let screen = is_attended.then(Screen::open).transpose()?;
    if is_attended {
        chat.view.settled = greeting(connection, agent);
    }

    let exit = follow(&mut chat, screen, (connection, agent, start), &mut replies).await?;

    let is_busy = chat.view.is_busy();
    drop(chat);
    if timeout(LAST_REQUESTS, replies.count()).await.is_err() {
        terminal::complain("The server has not answered, so what you typed last may be lost.");
    }
    if is_busy && connection.own_data().is_none() {
        terminal::complain(&format!("`outlast chat --agent {agent}` picks the turn up again."));
    }
    Ok(exit)
}

async fn follow(
    chat: &mut Chat,
    mut screen: Option<Screen>,
    (connection, agent, mut cursor): (&Connection, &str, Cursor),
    mut replies: impl Stream<Item = Reply> + Unpin,
) -> Result<Exit> {
    let mut events = connection.events(agent, cursor.clone())?;
    let mut typed = if screen.is_some() { keyboard::keys() } else { keyboard::lines() };
    let (mut signal, mut next_draw) = (pin!(shutdown_signal()?), Instant::now());
    loop {
        if chat.exit.is_some() || Instant::now() >= next_draw {
            let is_read = draw(chat, screen.as_mut())?;
            if let Some(exit) = chat.exit.or((!is_read).then_some(Exit::Done)) {
                return Ok(exit);
            }
            next_draw = Instant::now() + TICK;
        }
        tokio::select! {
            () = sleep_until(next_draw) => continue,
            () = &mut signal => chat.exit = Some(Exit::Left),
            Some(reply) = replies.next() => chat.on_reply(reply)?,
            input = typed.recv(), if chat.takes_input() => match input {
                Some(input) => chat.on_typed(input),
                None => chat.exit = Some(Exit::Done),
            },
            Some(event) = events.next() => match event {
                Ok((event, after)) => {
                    cursor = after;
                    chat.on_event(event);
                }
                Err(error) if is_unreachable(&error) && screen.is_some() => {
                    chat.view.note(WARNING, "The server cannot be reached. Still trying.");
                    let again = connection.events(agent, cursor.clone())?;
                    events = sleep(RETRY).map(|()| again).flatten_stream().boxed();
                }
                Err(error) => return Err(error.context("reading the stream from the --listen address")),
            },
        }
        next_draw = next_draw.min(Instant::now() + FRAME);
    }
}

/// Returns whether anyone still reads.
fn draw(chat: &mut Chat, screen: Option<&mut Screen>) -> Result<bool> {
    let settled = std::mem::take(&mut chat.view.settled);
    let Some(screen) = screen else { return terminal::print(&settled) };
    let is_read = screen.draw(&settled, chat.frame())?;
    chat.question.iter_mut().for_each(Question::mark_shown);
    Ok(is_read)
}

/// Showing the last turn again says where things stand, and picks it up if it is still running.
fn start_of_last_turn(recent: &[Numbered]) -> Cursor {
    let opens_turn = |it: &&Numbered| matches!(it.entry, Entry::User { delivery, .. } if delivery != Delivery::Steer);
    let first = recent.iter().rfind(opens_turn).or(recent.first());
    Cursor::after(first.map_or(0, |it| it.sequence - 1))
}

fn greeting(connection: &Connection, agent: &str) -> Vec<Line> {
    let title =
        Line::new(BOLD, agent).and(DIM, " · Enter sends, Alt-Enter adds a line, Ctrl-D leaves");
    let note = match connection.own_data() {
        Some(data) => Some(format!("No server runs, so this chat runs the engine, in {data}.")),
        None if !connection.has_deltas() => {
            Some("Replies will come whole. To stream them, pass the server's --listen.".into())
        }
        None => None,
    };
    [title].into_iter().chain(note.map(|note| Line::new(DIM, &note))).collect()
}
