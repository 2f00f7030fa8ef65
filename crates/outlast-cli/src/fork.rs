//! `outlast fork`

use std::pin::pin;

use clap::Args;
use futures::TryStreamExt;
use outlast::{
    Error, Result, Tool, TurnId,
    session::{Answer, Fork, TurnStatus},
};
use outlast_service::{
    AGENT, Settings,
    agent::forking::{FORK, ForkAgent},
};

use crate::{arguments::Agent, ask, connection::Connection, exit::Exit, history, terminal};

#[derive(Args)]
#[group(skip)]
#[command(after_help = Exit::HELP)]
pub(crate) struct Arguments {
    /// The id of the new agent
    #[arg(value_name = "NEW_ID")]
    new: String,
    #[command(flatten)]
    agent: Agent,
    /// The last turn that the fork has, by its id or its number from 1 [default: the latest]
    #[arg(long, value_name = "TURN")]
    after: Option<String>,
    /// Or the turn that it takes afresh, with the same message unless you give one
    #[arg(long, value_name = "TURN", conflicts_with = "after")]
    redo: Option<String>,
    /// What to say to the fork
    message: Vec<String>,
}

pub(crate) async fn run(
    settings: &Settings,
    own_tools: Vec<Tool>,
    Arguments { new, agent, after, redo, message }: Arguments,
    model: Option<String>,
) -> Result<Exit> {
    let forking = async |connection: &Connection| {
        let mut fork = match (after, redo) {
            (Some(turn), _) => Fork::after(&agent.id, turn_id(connection, &agent.id, turn).await?),
            (_, Some(turn)) => {
                Fork::redoing(&agent.id, turn_id(connection, &agent.id, turn).await?)
            }
            _ => Fork::of(&agent.id),
        };
        fork.message = (!message.is_empty()).then(|| message.join(" "));
        let forked = connection.change(FORK, &new, &ForkAgent { model, ..fork.into() }).await?;
        terminal::complain(&format!("Forked. Go on with `outlast chat --agent {new}`."));
        let Some(turn) = forked.turn_id else { return Ok(Exit::Done) };
        tokio::select! {
            biased;
            exit = answer(connection, &new, turn) => exit,
            exit = ask::watch_approvals(connection, &new, false, false) => exit,
        }
    };
    Connection::during(settings, own_tools, forking).await
}

async fn turn_id(connection: &Connection, agent: &str, turn: String) -> Result<TurnId> {
    let Ok(number) = turn.parse::<u64>() else { return Ok(serde_json::from_value(turn.into())?) };
    let (mut ended, mut found) = (0, None);
    let count = |numbered: &outlast::session::Numbered| {
        let answer = Answer::of(&numbered.entry);
        ended += u64::from(answer.is_some());
        found = answer.filter(|_| ended == number);
        Ok(found.is_none())
    };
    history::read(&connection.client, agent, 1, count).await?;
    let missing = || Error::new(404, format!("{agent:?} has no turn {number}; {ended} have ended"));
    found.map(|answer| answer.turn_id).ok_or_else(missing)
}

async fn answer(connection: &Connection, agent: &str, turn: TurnId) -> Result<Exit> {
    // Its last word is the last entry, if it has ended already.
    let from = connection.read(AGENT.last_sequence, agent, &()).await?.max(1);
    let mut entries = pin!(AGENT.follow(&connection.client, agent, from));
    while let Some(numbered) = entries.try_next().await? {
        if let Some(answer) = Answer::of(&numbered.entry).filter(|it| it.turn_id == turn) {
            let exit = match answer.status {
                TurnStatus::Completed => Exit::Done,
                TurnStatus::Stopped => Exit::Stopped,
                TurnStatus::Interrupted => Exit::Interrupted,
                TurnStatus::Failed => Exit::Failed,
            };
            return ask::show_last_word(exit, &answer.text);
        }
    }
    Err(Error::internal("the history ended"))
}
