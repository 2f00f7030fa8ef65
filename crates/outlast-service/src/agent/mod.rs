//! The `Agent` object: the library's controller, and all that the service keeps beside it.
//!
//! Each module has its handlers' names, their shapes and their code. Each part of an agent has a
//! state key of its own, so a message costs the same however much the agent holds.

pub mod approvals;
pub mod children;
mod erasing;
pub mod files;
pub mod forking;
pub mod identity;
pub mod memory;
pub(crate) mod moving;
pub mod profile;
pub mod requests;
pub mod schedules;
mod turns;

use std::{sync::Arc, time::Duration};

use outlast::{
    App, Context, Error, Handler, KeyedHandler, Result, TurnId,
    session::{Controller, Kept, Session},
};

pub(crate) use self::turns::Brief;
use crate::workshop::Workshop;

/// The handlers that the service has from the library. An agent's id is the key of both objects.
pub const AGENT: Session = Session::new(OBJECT, LOG);

const OBJECT: &str = "Agent";
const LOG: &str = "AgentSession";

/// What every handler is given.
#[derive(Clone)]
pub(crate) struct Shared {
    pub session: Kept,
    pub workshop: Arc<Workshop>,
}

pub(crate) fn app(workshop: Arc<Workshop>) -> App<Shared> {
    let session = AGENT.kept_by(turns::Turns(workshop.clone()));
    let app =
        session.bind_all_but_requests(App::new(Shared { session: session.clone(), workshop }));
    let parts = [
        approvals::bind,
        children::bind,
        files::bind,
        forking::bind,
        identity::bind,
        memory::bind,
        moving::bind,
        profile::bind,
        requests::bind,
        schedules::bind,
    ];
    parts.into_iter().fold(app, |app, bind| bind(app))
}

/// Parking it would hold the agent for good.
const fn changing<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    Handler::exclusive(OBJECT, name).never_park().keep_for(Duration::from_hours(1))
}

const fn reading<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    Handler::shared(OBJECT, name).never_park().keep_for(Duration::ZERO)
}

pub(crate) const fn internal<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    changing(name).keep_for(Duration::ZERO).private()
}

async fn check_open(ctx: &Context) -> Result<()> {
    AGENT.read_status(ctx).await?.check_open()
}

/// The brief of the live turn, which must be `turn` and must have been granted `tool`.
async fn check_turn(controller: &Controller, turn: &TurnId, tool: &str) -> Result<Brief> {
    let status = controller.status();
    status.check_open()?;
    if !status.is_live || status.turn_id.as_ref() != Some(turn) {
        return Err(Error::new(409, "that turn has ended, or is being interrupted"));
    }
    let brief: Brief = serde_json::from_value(controller.brief().await??)?;
    match brief.config.tools.builtin.has(tool) {
        true => Ok(brief),
        false => Err(Error::new(403, format!("that turn has not been granted {tool}"))),
    }
}

fn at_most(count: usize, most: usize, what: &str) -> Result<()> {
    match count <= most {
        true => Ok(()),
        false => Err(Error::bad_request(format!("there may be at most {most} {what}"))),
    }
}
