//! The repository watcher: one object for each branch, which knows how far it has reviewed.
//!
//! A round is planned, each of its commits is reviewed, the notes are posted, and only then does
//! the place move. The plan and the reviews are state, not just journal, so a round that fails or
//! is killed is taken up by the next run as it was left.

mod git;

use futures::{StreamExt, TryStreamExt, stream};
use outlast::{App, Context, Handler, KeyedHandler, Result, Retry};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub(super) use self::git::Repository;
use self::git::{Mirror, Shown};
use super::{
    AT_ONCE, Shared, brief,
    destination::Message,
    fingerprint,
    runs::{Done, Job},
    settings::Recipe,
    start_of,
    worker::{alone, shortened},
};
use crate::stored;

const CHECK: KeyedHandler<(Recipe, Watching), Done> =
    Handler::exclusive("RepositoryWatcher", "check").never_park().private();
const BEGIN: KeyedHandler<String, ()> =
    brief(Handler::exclusive("RepositoryWatcher", "begin")).private();

const PLACE: &str = "place";
const MAX_TRIES: u32 = 3;
const MAX_REVIEW_BYTES: usize = 8 << 10;
const REQUEST: &str = "Review this commit for those who maintain the repository. Say in a sentence \
    what it changes. Then name any bug, security risk or missing test, each with its file. Be brief.";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Watching {
    pub repository: Repository,
    pub max_commits: usize,
    pub max_diff_bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Place {
    /// All up to this one have had their turn.
    commit: String,
    /// Those whose reviews failed, and how often.
    set_aside: Vec<(String, u32)>,
    /// Planned, and not yet posted.
    round: Option<Round>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Round {
    /// Oldest first.
    commits: Vec<String>,
    /// Where the place moves to.
    to: String,
    /// How many more there are than one round takes.
    left: usize,
    /// What the notes say of a force-push.
    rewritten: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Review {
    subject: String,
    is_cut: bool,
    notes: Result<String>,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(CHECK, check).bind(BEGIN, async |ctx, _, head| {
        if stored::find::<Place>(&ctx, PLACE).await?.is_none() {
            move_to(&ctx, head, Vec::new());
        }
        Ok(())
    })
}

/// Only what follows `head` is new, unless the watcher has a place already.
pub(super) fn begin_at(ctx: &Context, repository: &Repository, head: &String) {
    ctx.send(BEGIN.key(repository.key()), head);
}

pub(super) async fn run(job: &Job, watching: &Watching) -> Result<Done> {
    let input = (job.recipe.clone(), watching.clone());
    job.ctx.call(CHECK.key(watching.repository.key()), &input).await
}

fn move_to(ctx: &Context, commit: String, set_aside: Vec<(String, u32)>) {
    stored::save(ctx, PLACE, &Place { commit, set_aside, round: None });
}

async fn check(
    ctx: Context,
    tasks: Shared,
    (recipe, watching): (Recipe, Watching),
) -> Result<Done> {
    let mirror = Mirror::new(&watching.repository, &tasks.cache);
    let job = Job::new(ctx.clone(), tasks, recipe, ctx.key().into())?;
    let place: Option<Place> = stored::find(&ctx, PLACE).await?;
    let round = match place.as_ref().and_then(|place| place.round.clone()) {
        Some(unfinished) => unfinished,
        None => {
            let from = place.as_ref().map(|place| place.commit.clone());
            let look = || plan(mirror.clone(), from.clone(), watching.max_commits);
            ctx.retry("fetch", Retry::attempts(3), look).await?
        }
    };
    let Some(mut place) = place else {
        move_to(&ctx, round.to.clone(), Vec::new());
        return Ok(Done::completed(format!("Watching from {}.", short(&round.to)), None));
    };
    if round.to == place.commit && place.set_aside.is_empty() {
        return Ok(Done::completed(format!("Nothing new after {}.", short(&round.to)), None));
    }
    place.round = Some(round.clone());
    stored::save(&ctx, PLACE, &place);

    let due = place.set_aside.iter().cloned().chain(round.commits.iter().map(|it| (it.clone(), 0)));
    let due = Vec::from_iter(due);
    let reviewing = stream::iter(0..due.len())
        .map(|at| review(&job, &mirror, &due[at].0, watching.max_diff_bytes));
    let reviews: Vec<_> = reviewing.buffered(AT_ONCE).try_collect().await?;
    let forget_reviews = || due.iter().for_each(|(commit, _)| ctx.clear(review_key(commit)));

    let reviewed = reviews.iter().filter(|review| review.notes.is_ok()).count();
    if let Some(Review { notes: Err(error), .. }) = reviews.last()
        && reviewed == 0
        && !round.commits.is_empty()
    {
        // The fault is more likely the worker's than that of every commit, so they all stay new.
        forget_reviews();
        move_to(&ctx, place.commit, place.set_aside);
        return Err(error.clone().context("no commit could be reviewed"));
    }

    let message = notes(&job, &watching, &place, &round, &due, &reviews);
    let text = message.text.clone();
    job.deliver(message).await?;

    let failed = due.iter().zip(&reviews).filter(|(_, review)| review.notes.is_err());
    let again = failed.map(|((commit, tries), _)| (commit.clone(), tries + 1));
    move_to(&ctx, round.to.clone(), again.filter(|(_, tries)| *tries < MAX_TRIES).collect());
    forget_reviews();
    let rewritten = if round.rewritten.is_some() { ", after a force-push" } else { "" };
    let detail =
        format!("Reviewed {reviewed} of {}, up to {}{rewritten}.", due.len(), short(&round.to));
    Ok(Done::completed(detail, Some(text)))
}

async fn plan(mirror: Mirror, from: Option<String>, max_commits: usize) -> Result<Round> {
    let head = mirror.fetch().await?;
    let from = from.unwrap_or(head.clone());
    let base = mirror.fork_point(&from, &head).await?;
    let rewritten = (base.as_ref() != Some(&from)).then(|| {
        let next = match &base {
            Some(base) => format!("All that now follows {} counts as new.", short(base)),
            None => {
                format!("What is new cannot be told, so watching restarts at {}.", short(&head))
            }
        };
        format!("A force-push removed {}, the last commit seen. {next}", short(&from))
    });
    let mut commits = mirror.commits(base.as_ref().unwrap_or(&head), &head).await?;
    let left = commits.len().saturating_sub(max_commits);
    commits.truncate(max_commits);
    Ok(Round { to: commits.last().cloned().unwrap_or(head), commits, left, rewritten })
}

fn review_key(commit: &str) -> String {
    format!("review/{commit}")
}

async fn review(job: &Job, mirror: &Mirror, commit: &str, max_bytes: usize) -> Result<Review> {
    let ctx = &job.ctx;
    if let Some(review) = stored::find(ctx, &review_key(commit)).await? {
        return Ok(review);
    }
    let (mirror, id) = (mirror.clone(), commit.to_owned());
    let shown = ctx
        .step(format!("show {}", short(commit)), async move { mirror.show(&id, max_bytes).await });
    let review = match alone(shown.await)? {
        Err(error) => Review { subject: String::new(), is_cut: false, notes: Err(error) },
        Ok(Shown { subject, text, is_cut }) => {
            let heading = if is_cut { "The start of the commit" } else { "The commit" };
            let step = format!("review {}", short(commit));
            let notes =
                alone(job.worker.ask(ctx, &step, REQUEST, &[(heading.into(), text)]).await)?;
            Review { subject, is_cut, notes: notes.map(|it| shortened(&it, MAX_REVIEW_BYTES)) }
        }
    };
    stored::save(ctx, &review_key(commit), &review);
    Ok(review)
}

fn notes(
    job: &Job,
    watching: &Watching,
    place: &Place,
    round: &Round,
    due: &[(String, u32)],
    reviews: &[Review],
) -> Message {
    let (address, from, to) = (&watching.repository.address, &place.commit, &round.to);
    let range = format!("{}..{}", short(from), short(to));
    let mut parts = vec![format!("# {address} {range}")];
    parts.extend(round.rewritten.clone());
    for ((commit, tries), Review { subject, is_cut, notes }) in due.iter().zip(reviews) {
        parts.push(format!("## {} {subject}", short(commit)));
        let most = watching.max_diff_bytes;
        parts.extend(is_cut.then(|| format!("The diff was cut at {most} bytes.")));
        let next = if tries + 1 < MAX_TRIES { "will be tried again" } else { "is given up" };
        parts.push(notes.clone().unwrap_or_else(|error| {
            format!("This review failed, and {next}: {}", start_of(error.message(), 1_000))
        }));
    }
    let left = round.left;
    parts.extend(
        (left > 0).then(|| format!("The list was cut. Commits left for the next run: {left}.")),
    );

    // A round of second tries alone has an empty range, which the next such round has too.
    let retried =
        (!place.set_aside.is_empty()).then(|| fingerprint(&json!(place.set_aside).to_string()));
    let key = [Some(job.recipe.task.clone()), Some(range), retried].into_iter().flatten();
    let reviewed = due.iter().zip(reviews).filter(|(_, review)| review.notes.is_ok());
    let details = json!({
        "repository": address,
        "from": from,
        "to": to,
        "commits": Vec::from_iter(reviewed.map(|((commit, _), _)| commit)),
        "forcePushed": round.rewritten.is_some(),
    });
    Message::new(&job.recipe.task, "review", &Vec::from_iter(key).join("-"), parts.join("\n\n"))
        .with(details)
}

fn short(commit: &str) -> &str {
    start_of(commit, 12)
}
