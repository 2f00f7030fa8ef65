//! The prospect loop: score new candidates, and write to the good ones if a person agrees.
//!
//! Each good lead has an invocation of its own, so one that nobody decides on delays nothing.

mod candidates;
mod registry;

use std::{collections::BTreeSet, path::PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use outlast::{App, Context, Error, Handler, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::registry::{CLAIM, Held, KNOWN, Known, QUALIFY, SETTLE};
pub use self::{
    candidates::{Candidate, Candidates},
    registry::{LEADS, Lead, LeadStatus, ListLeads},
};
use super::{
    AT_ONCE, Shared,
    destination::{self, Message, Sent},
    fingerprint,
    gate::{self, Request},
    runs::{Done, Job},
    settings::Recipe,
    worker::alone,
};
use crate::inbox::Standing;

const OUTREACH: Handler<Outreach, ()> = Handler::new("Tasks", "outreach").never_park().private();

const MAX_BAD_ROWS_SHOWN: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Prospecting {
    pub candidates: PathBuf,
    pub profile: String,
    pub threshold: usize,
    pub max_leads: usize,
}

#[derive(Serialize, Deserialize)]
struct Outreach {
    recipe: Recipe,
    profile: String,
    candidate: Candidate,
    lead: Lead,
}

/// What one run takes from the file.
#[derive(Serialize, Deserialize)]
struct Batch {
    candidates: Vec<Candidate>,
    left: usize,
    bad_rows: usize,
    first_bad_rows: Vec<String>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    registry::bind(app).bind(OUTREACH, outreach)
}

pub(super) async fn run(job: &Job, prospecting: &Prospecting) -> Result<Done> {
    let (ctx, task) = (&job.ctx, &job.recipe.task);
    let (known, settings) = (ctx.call(KNOWN.key(task), &()).await?, prospecting.clone());
    let choose = async move { tokio::task::spawn_blocking(move || settings.choose(known)).await? };
    let Batch { mut candidates, left, bad_rows, first_bad_rows } =
        ctx.step("candidates", choose).await?;

    let identities = candidates.iter().map(|it| it.identity.clone()).collect();
    let won =
        ctx.call(CLAIM.key(task), &Held { by: ctx.invocation_id().clone(), identities }).await?;
    candidates.retain(|candidate| won.contains(&candidate.identity));
    job.reach(format!("leads to score: {}", won.len()));
    let judging = stream::iter(candidates).map(|candidate| judge(job, prospecting, candidate));
    let leads: Vec<_> = judging.buffered(AT_ONCE).try_collect().await?;

    let count = |status| leads.iter().filter(|lead| lead.status == status).count();
    if let [first, ..] = &leads[..]
        && count(LeadStatus::Failed) == leads.len()
    {
        return Err(Error::internal(format!("no lead could be scored: {}", first.detail)));
    }
    let detail = format!(
        "Qualified: {}. Below the threshold: {}. Failed: {}. Left for later: {left}. Bad rows: {bad_rows}.",
        count(LeadStatus::AwaitingApproval),
        count(LeadStatus::BelowThreshold),
        count(LeadStatus::Failed),
    );
    let failed = leads.iter().filter(|lead| lead.status == LeadStatus::Failed);
    let faults = failed.map(|lead| format!("{}: {}", lead.identity, lead.detail));
    let text = [detail.clone()].into_iter().chain(faults).chain(first_bad_rows);
    Ok(Done::completed(detail, Some(Vec::from_iter(text).join("\n"))))
}

impl Prospecting {
    /// Leads that have failed come last, so that they cannot keep new ones out.
    fn choose(&self, known: Known) -> Result<Batch> {
        let Candidates { candidates, mut bad_rows } = Candidates::read(&self.candidates)?;
        let [all, failed] = [known.all, known.failed].map(BTreeSet::from_iter);
        let (old, mut candidates): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|it| all.contains(&it.identity));
        candidates.extend(old.into_iter().filter(|it| failed.contains(&it.identity)));
        let (left, count) = (candidates.len().saturating_sub(self.max_leads), bad_rows.len());
        candidates.truncate(self.max_leads);
        bad_rows.truncate(MAX_BAD_ROWS_SHOWN);
        Ok(Batch { candidates, left, bad_rows: count, first_bad_rows: bad_rows })
    }
}

impl Candidate {
    fn as_material(&self) -> (String, String) {
        ("The candidate".into(), format!("{:#}", json!(self.fields)))
    }
}

async fn judge(job: &Job, prospecting: &Prospecting, candidate: Candidate) -> Result<Lead> {
    let (ctx, task, profile) = (&job.ctx, &job.recipe.task, prospecting.profile.clone());
    let request = format!(
        "Score how well this candidate fits our ideal customer, from 0 to 100. Reply with one JSON \
         object and nothing else: {{\"score\": number, \"reasons\": [text]}}.\nOur ideal customer: {profile}"
    );
    let (step, lead) = (format!("score {}", candidate.identity), Lead::new(&candidate.identity));
    let answer = alone(job.worker.ask(ctx, &step, &request, &[candidate.as_material()]).await)?;
    let lead = match answer.and_then(|answer| read_score(&answer)) {
        Err(error) => lead.now(LeadStatus::Failed, error.message()),
        Ok((score, reasons)) => {
            let is_good = score >= prospecting.threshold as f64;
            let status =
                if is_good { LeadStatus::AwaitingApproval } else { LeadStatus::BelowThreshold };
            Lead { score: Some(score), ..lead }.now(status, &reasons)
        }
    };
    if lead.status == LeadStatus::AwaitingApproval {
        let outreach =
            Outreach { recipe: job.recipe.clone(), profile, candidate, lead: lead.clone() };
        ctx.call(QUALIFY.key(task), &outreach).await?;
    } else {
        ctx.call(SETTLE.key(task), &lead).await?;
    }
    Ok(lead)
}

/// Agents like to put a fence or a sentence around their JSON.
fn read_score(answer: &str) -> Result<(f64, String)> {
    let read = || {
        let object = answer.get(answer.find('{')?..=answer.rfind('}')?)?;
        let object: Value = serde_json::from_str(object).ok()?;
        let score = object["score"].as_f64().filter(|score| (0.0..=100.0).contains(score))?;
        let reasons = match &object["reasons"] {
            Value::Array(all) => all.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?,
            one => vec![one.as_str()?],
        };
        Some((score, reasons.join("; ")))
    };
    read().ok_or_else(|| {
        Error::internal(format!(
            "the answer is not a score from 0 to 100 with reasons: {answer:.200}"
        ))
    })
}

/// If this fails before the lead is settled, the registry marks the lead as failed.
async fn outreach(ctx: Context, tasks: Shared, outreach: Outreach) -> Result<()> {
    let Outreach { recipe, profile, candidate, lead } = outreach;
    let (task, identity) = (recipe.task.clone(), &candidate.identity);
    let key = format!("{task}-{}", fingerprint(identity));
    let job = Job::new(ctx.clone(), tasks, recipe, key)?;
    let settle = |status, detail: &str| ctx.call(SETTLE.key(&task), &lead.now(status, detail));
    let report = |what: &str| {
        let text = format!("The outreach to {identity} {what}");
        destination::report(
            &ctx,
            Message::new(&task, "failure", ctx.invocation_id().as_str(), text),
        );
    };

    let request = format!(
        "Write a short, honest first message to this candidate. Claim nothing that you were not told. \
         Reply with the message and nothing else.\nOur ideal customer: {profile}"
    );
    let material = [candidate.as_material(), ("Why they fit".into(), lead.detail.clone())];
    let draft = job.worker.ask(&ctx, "draft", &request, &material).await;
    let draft = draft.inspect_err(|error| report(&format!("could not be drafted: {error}")))?;

    let score = lead.score.unwrap_or_default();
    let request = Request {
        task: task.clone(),
        question: format!(
            "Send this to {identity}? Score {score}: {}",
            lead.detail.replace('\n', " ")
        ),
        topic: Some(identity.clone()),
        draft: draft.clone(),
        within: job.recipe.approve_within,
    };
    let verdict = gate::ask(&ctx, request).await?;
    match verdict.standing {
        Standing::Rejected => return settle(LeadStatus::Rejected, &verdict.in_words()).await,
        Standing::Expired => return settle(LeadStatus::Expired, &verdict.in_words()).await,
        Standing::Approved => settle(LeadStatus::Unconfirmed, "It is being sent.").await?,
    }

    let details = json!({ "to": identity, "lead": candidate.fields, "score": score, "approvedBy": verdict.by });
    let message = Message::new(&task, "outreach", &job.key, draft).with(details);
    let (status, why) = match job.deliver_once(message.headed(format!("To: {identity}"))).await {
        Sent::Yes => return settle(LeadStatus::Sent, &verdict.in_words()).await,
        Sent::No(error) => (LeadStatus::Failed, format!("It was not sent: {error}")),
        Sent::Perhaps(error) => {
            (LeadStatus::Unconfirmed, format!("It may not have arrived: {error}"))
        }
    };
    report(&format!("was approved. {why}"));
    settle(status, &why).await
}
