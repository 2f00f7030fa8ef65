//! Telling clients that something has changed, so that they know what to read again.

use std::time::Duration;

use futures::{FutureExt, select_biased};
use outlast_engine::{Context, Error, InvocationId, Result};
use serde::{Deserialize, Serialize};

use super::{Format, Session};

pub(super) const STATE: &str = "notifications";
const CHANGED: &str = "changed";
const MAX_TIMEOUT_SECONDS: u64 = 300;

const MAX_WATCHERS: usize = 1_000;

/// How far an agent has changed. It holds no data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Goes up by one with each change.
    pub revision: u64,
    /// The revision at which each part last changed.
    pub versions: Versions,
}

/// The revision at which each part of an agent last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Versions {
    pub history: u64,
    pub profile: u64,
    pub approvals: u64,
    pub schedules: u64,
}

/// A part of an agent that can change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Topic {
    History,
    Profile,
    Approvals,
    Schedules,
}

/// A wait for the next change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watch {
    /// Returns as soon as the revision is past this one.
    pub after_revision: u64,
    /// Or after this long, from 1 to 300, which is the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Watcher {
    invocation: InvocationId,
    after_revision: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Notifications {
    format: Format,
    snapshot: Snapshot,
    watchers: Vec<Watcher>,
    /// Someone has watched, and has not been seen to give up. Between two watches they are not listed.
    #[serde(default)]
    is_followed: bool,
}

async fn load(ctx: &Context) -> Result<Notifications> {
    Ok(ctx.get(STATE).await?.unwrap_or_default())
}

pub(super) async fn snapshot(ctx: Context) -> Result<Snapshot> {
    Ok(load(&ctx).await?.snapshot)
}

pub(super) async fn watch(
    session: Session,
    ctx: Context,
    Watch { after_revision, timeout_seconds }: Watch,
) -> Result<Snapshot> {
    let timeout = timeout_seconds.unwrap_or(MAX_TIMEOUT_SECONDS);
    if !(1..=MAX_TIMEOUT_SECONDS).contains(&timeout) {
        return Err(Error::bad_request(format!(
            "`timeoutSeconds` must be from 1 to {MAX_TIMEOUT_SECONDS}"
        )));
    }
    // Checking and subscribing are one exclusive call, so no change can fall between them.
    let invocation = ctx.invocation_id().clone();
    let now =
        ctx.call(session.subscribe.key(ctx.key()), &Watcher { invocation, after_revision }).await?;
    if now.revision > after_revision {
        return Ok(now);
    }
    select_biased! {
        changed = ctx.signal(CHANGED).fuse() => changed,
        _ = ctx.sleep(Duration::from_secs(timeout)).fuse() => ctx.call(session.unsubscribe.key(ctx.key()), ctx.invocation_id()).await,
    }
}

pub(super) async fn subscribe(ctx: Context, watcher: Watcher) -> Result<Snapshot> {
    let mut state = load(&ctx).await?;
    if state.snapshot.revision <= watcher.after_revision {
        if state.watchers.len() >= MAX_WATCHERS {
            return Err(Error::new(
                429,
                format!("{MAX_WATCHERS} clients watch this agent already"),
            ));
        }
        state.watchers.push(watcher);
    }
    state.is_followed = true;
    ctx.set(STATE, &state);
    Ok(state.snapshot)
}

pub(super) async fn unsubscribe(ctx: Context, invocation: InvocationId) -> Result<Snapshot> {
    let mut state = load(&ctx).await?;
    state.watchers.retain(|watcher| watcher.invocation != invocation);
    state.is_followed = !state.watchers.is_empty();
    ctx.set(STATE, &state);
    Ok(state.snapshot)
}

/// Announces a change to those who watch, from an exclusive handler of the controller's object.
pub async fn publish(ctx: &Context, topic: Topic) -> Result<()> {
    let mut state = load(ctx).await?;
    let revision = state.snapshot.revision + 1;
    state.snapshot.revision = revision;
    match topic {
        Topic::History => state.snapshot.versions.history = revision,
        Topic::Profile => state.snapshot.versions.profile = revision,
        Topic::Schedules => state.snapshot.versions.schedules = revision,
        Topic::Approvals => state.snapshot.versions.approvals = revision,
    }
    let due =
        Vec::from_iter(state.watchers.extract_if(.., |watcher| watcher.after_revision < revision));
    ctx.set(STATE, &state);
    for watcher in due {
        ctx.send_signal(&watcher.invocation, CHANGED, &state.snapshot);
    }
    Ok(())
}

/// The read starts at once.
pub(super) fn is_followed(ctx: &Context) -> impl Future<Output = Result<bool>> + use<> {
    let state = ctx.shielded().get::<Notifications>(STATE);
    async move { Ok(state.await?.is_some_and(|it| it.is_followed)) }
}
