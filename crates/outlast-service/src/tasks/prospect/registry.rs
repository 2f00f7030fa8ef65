//! The lead registry: for each task, what became of every candidate that it has taken up.
//!
//! A lead that is being worked on is held by one invocation. If that ends and has not settled the
//! lead, the lead has failed, and only a failed lead can be claimed again.

use futures::future::try_join_all;
use outlast::{App, Context, Error, Handler, InvocationId, KeyedHandler, Result};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{OUTREACH, Outreach};
use crate::{
    stored,
    tasks::{Shared, brief, start_of},
};

/// A page of a task's leads, in the order of their identities. Only an empty one means the end.
pub const LEADS: KeyedHandler<Option<ListLeads>, Vec<Lead>> =
    brief(Handler::shared(OBJECT, "list"));
pub(super) const KNOWN: KeyedHandler<(), Known> = brief(Handler::shared(OBJECT, "known")).private();
pub(super) const CLAIM: KeyedHandler<Held, Vec<String>> = changing("claim");
pub(super) const SETTLE: KeyedHandler<Lead, ()> = changing("settle");
pub(super) const QUALIFY: KeyedHandler<Outreach, ()> = changing("qualify");
const WATCH: KeyedHandler<Held, ()> = brief(Handler::shared(OBJECT, "watch")).private();
const RELEASE: KeyedHandler<(Held, String), ()> = changing("release");

const OBJECT: &str = "LeadRegistry";
const LEAD: &str = "lead/";
/// Beside each failed lead, so that finding those reads no values.
const FAILED: &str = "failed/";
const PAGE: usize = 500;
const MAX_DETAIL_BYTES: usize = 1_000;

const fn changing<I, O>(name: &'static str) -> KeyedHandler<I, O> {
    brief(Handler::exclusive(OBJECT, name)).private()
}

/// The input of [`LEADS`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListLeads {
    /// Only those whose identities come after this one.
    pub after: String,
}

/// A candidate that a task has taken up.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lead {
    /// Its email address, or else its domain.
    pub identity: String,
    /// How it stands.
    pub status: LeadStatus,
    /// From 0 to 100.
    pub score: Option<f64>,
    /// The reasons for that, the words of the person who decided, or what went wrong.
    pub detail: String,
}

/// How a lead stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeadStatus {
    /// It is being scored.
    Claimed,
    /// It scored too low.
    BelowThreshold,
    /// Nothing was sent, and a later run takes it up again.
    Failed,
    /// Its outreach is being drafted, or waits for a person.
    AwaitingApproval,
    /// Its outreach was approved, and may or may not have arrived. It is not sent again.
    Unconfirmed,
    /// Its outreach was delivered.
    Sent,
    /// A person said no.
    Rejected,
    /// Nobody decided in time.
    Expired,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    lead: Lead,
    holder: Option<InvocationId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub by: InvocationId,
    pub identities: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Known {
    pub all: Vec<String>,
    pub failed: Vec<String>,
}

impl Lead {
    pub(super) fn new(identity: &str) -> Self {
        let (identity, detail) = (identity.into(), String::new());
        Self { identity, status: LeadStatus::Claimed, score: None, detail }
    }

    pub(super) fn now(&self, status: LeadStatus, detail: &str) -> Self {
        Self { status, detail: start_of(detail, MAX_DETAIL_BYTES).into(), ..self.clone() }
    }
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(LEADS, list)
        .bind(KNOWN, known)
        .bind(CLAIM, claim)
        .bind(SETTLE, settle)
        .bind(QUALIFY, qualify)
        .bind(WATCH, watch)
        .bind(RELEASE, release)
}

async fn find(ctx: &Context, identities: &[String]) -> Result<Vec<Option<Entry>>> {
    try_join_all(identities.iter().map(|it| stored::find(ctx, &format!("{LEAD}{it}")))).await
}

fn save(ctx: &Context, lead: Lead, holder: Option<InvocationId>) {
    let (identity, has_failed) = (lead.identity.clone(), lead.status == LeadStatus::Failed);
    stored::save(ctx, &format!("{LEAD}{identity}"), &Entry { lead, holder });
    stored::save_or_clear(ctx, &format!("{FAILED}{identity}"), has_failed.then_some(()));
}

fn under(prefix: &str, keys: &[String]) -> impl Iterator<Item = String> {
    keys.iter().filter_map(move |key| key.strip_prefix(prefix)).map(Into::into)
}

async fn list(ctx: Context, _: Shared, page: Option<ListLeads>) -> Result<Vec<Lead>> {
    let (keys, after) = (ctx.keys().await?, page.unwrap_or_default().after);
    let page = Vec::from_iter(under(LEAD, &keys).filter(|it| *it > after).take(PAGE));
    Ok(find(&ctx, &page).await?.into_iter().flatten().map(|entry| entry.lead).collect())
}

async fn known(ctx: Context, _: Shared, (): ()) -> Result<Known> {
    let keys = ctx.keys().await?;
    Ok(Known { all: under(LEAD, &keys).collect(), failed: under(FAILED, &keys).collect() })
}

/// Returns those that the claimant now holds.
async fn claim(ctx: Context, _: Shared, Held { by, identities }: Held) -> Result<Vec<String>> {
    let is_free =
        |it: &Entry| it.lead.status == LeadStatus::Failed || it.holder.as_ref() == Some(&by);
    let entries = find(&ctx, &identities).await?;
    let won = identities.into_iter().zip(entries).filter(|(_, it)| it.as_ref().is_none_or(is_free));
    let won = Vec::from_iter(won.map(|(identity, _)| identity));
    won.iter().for_each(|identity| save(&ctx, Lead::new(identity), Some(by.clone())));
    ctx.send(WATCH.key(ctx.key()), &Held { by, identities: won.clone() });
    Ok(won)
}

async fn settle(ctx: Context, _: Shared, lead: Lead) -> Result<()> {
    save(&ctx, lead, None);
    Ok(())
}

/// The outreach is sent from here, since killing the run would kill all that the run had sent.
async fn qualify(ctx: Context, _: Shared, outreach: Outreach) -> Result<()> {
    let ctx = ctx.shielded();
    let (by, lead) = (ctx.send(OUTREACH, &outreach).await?, outreach.lead);
    ctx.send(
        WATCH.key(ctx.key()),
        &Held { by: by.clone(), identities: vec![lead.identity.clone()] },
    );
    save(&ctx, lead, Some(by));
    Ok(())
}

async fn watch(ctx: Context, _: Shared, held: Held) -> Result<()> {
    let ending: Result<IgnoredAny, Error> = ctx.shielded().attach(&held.by).await;
    let why = ending.err().map(|error| error.message().to_owned()).unwrap_or_default();
    ctx.send(RELEASE.key(ctx.key()), &(held, why));
    Ok(())
}

async fn release(ctx: Context, _: Shared, (held, why): (Held, String)) -> Result<()> {
    for Entry { lead, holder } in find(&ctx, &held.identities).await?.into_iter().flatten() {
        if holder.as_ref() == Some(&held.by) {
            save(&ctx, lead.now(LeadStatus::Failed, &why), None);
        }
    }
    Ok(())
}
