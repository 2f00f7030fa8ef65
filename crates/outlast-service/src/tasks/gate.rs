//! A gate: a task waits here, with no process needed, until a person decides on a draft.
//!
//! Each gate is a workflow with one awakeable. Every way of deciding completes that, so the first
//! decision wins whichever way it came. A list beside the gates puts them in the inbox.

use std::time::Duration;

use futures::{FutureExt, future::try_join_all, select_biased};
use outlast::{
    App, Approval, Context, Handler, InvocationId, KeyedHandler, Result,
    session::{Resolution, ResolveApproval, text},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Shared, brief,
    destination::{self, Message},
    runs::{Done, Job, RunStatus},
    start_of,
};
use crate::{
    inbox::{Decided, Item, OPENED, Standing},
    stored,
    timing::millis,
};

/// The approvals of tasks that wait, oldest first.
pub const WAITING: Handler<(), Vec<Item>> =
    Handler::new("Tasks", "approvals").never_park().keep_for(Duration::ZERO);

const WAIT: KeyedHandler<Request, Verdict> =
    Handler::workflow("TaskGate", "wait").keep_for(Duration::from_hours(30 * 24)).private();
const ADDRESS: KeyedHandler<(), Option<Address>> =
    Handler::workflow_shared("TaskGate", "address").keep_for(Duration::ZERO).private();

const OPEN: KeyedHandler<(Pending, InvocationId), ()> = of_list(Handler::exclusive(LIST, "open"));
const CLOSE: KeyedHandler<String, ()> = of_list(Handler::exclusive(LIST, "close"));
const WATCH: KeyedHandler<(String, InvocationId), ()> = of_list(Handler::shared(LIST, "watch"));
const READ: KeyedHandler<Option<String>, Vec<Pending>> = of_list(Handler::shared(LIST, "read"));

const LIST: &str = "TaskGates";
const ALL: &str = "all";
const ID_PREFIX: &str = "task_";
const MAX_WORDS_BYTES: usize = 4 << 10;
/// A list ends early past either. The rest show as those before them are decided.
const MAX_LISTED: usize = 1_000;
const MAX_LIST_BYTES: usize = 4 << 20;

const fn of_list<I, O>(handler: KeyedHandler<I, O>) -> KeyedHandler<I, O> {
    brief(handler).private()
}

/// What a person is asked.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub task: String,
    pub question: String,
    pub topic: Option<String>,
    pub draft: String,
    pub within: Option<Duration>,
}

/// An approval of a task that waits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    /// As the inbox has it.
    #[serde(flatten)]
    pub item: Item,
    /// Whoever has this can decide, at `/restate/awakeables/{id}/resolve`.
    pub awakeable_id: String,
}

/// How a wait ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub standing: Standing,
    pub by: Option<String>,
    pub comment: Option<String>,
    /// The call that brought the decision, so that it can tell whether it came first.
    call: Option<InvocationId>,
}

#[derive(Serialize, Deserialize)]
struct Address {
    awakeable: String,
    invocation: InvocationId,
}

impl Verdict {
    fn of(standing: Standing, comment: Option<&str>) -> Self {
        Self { standing, by: None, comment: comment.map(shortened), call: None }
    }

    pub fn in_words(&self) -> String {
        let by = self.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let comment = self.comment.as_ref().map_or(".".into(), |comment| format!(": {comment}"));
        match self.standing {
            Standing::Expired => "Nobody decided in time.".into(),
            decided => format!("{decided:?}{by}{comment}"),
        }
    }

    /// How a run ends with this, unless it is a yes.
    pub fn refusal(&self, draft: &str) -> Option<Done> {
        let status = match self.standing {
            Standing::Approved => return None,
            Standing::Rejected => RunStatus::Rejected,
            Standing::Expired => RunStatus::Expired,
        };
        Some(Done { status, detail: self.in_words(), text: Some(draft.into()) })
    }

    /// What the awakeable was completed with. Anything but a clear yes is a no.
    fn read(completion: Result<Value>) -> Self {
        let answer = match completion {
            Ok(answer) => answer,
            Err(error) => return Self::of(Standing::Rejected, Some(error.message())),
        };
        let says = |word| answer.as_str().is_some_and(|it| it.trim().eq_ignore_ascii_case(word));
        let standing = match answer["approved"].as_bool().or(answer.as_bool()) {
            Some(true) => Standing::Approved,
            Some(false) => Standing::Rejected,
            None if says("approved") => Standing::Approved,
            None if says("rejected") => Standing::Rejected,
            None => {
                return Self::of(Standing::Rejected, Some("The answer was neither yes nor no."));
            }
        };
        let words = |field| answer[field].as_str().map(shortened);
        let (by, comment) = (words("by"), words("comment").or(words("reason")));
        Self { standing, by, comment, call: words("call").map(InvocationId::from) }
    }
}

fn shortened(words: &str) -> String {
    start_of(words, MAX_WORDS_BYTES).into()
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(WAIT, wait)
        .bind(ADDRESS, async |ctx, _, ()| stored::find(&ctx, "address").await)
        .bind(WAITING, async |ctx, _, ()| waiting(&ctx).await)
        .bind(OPEN, open)
        .bind(CLOSE, close)
        .bind(WATCH, watch)
        .bind(READ, read)
}

pub(crate) fn owns(approval_id: &str) -> bool {
    approval_id.starts_with(ID_PREFIX)
}

pub(crate) async fn waiting(ctx: &Context) -> Result<Vec<Item>> {
    Ok(pending(ctx, None).await?.into_iter().map(|pending| pending.item).collect())
}

pub(super) async fn pending(ctx: &Context, task: Option<String>) -> Result<Vec<Pending>> {
    ctx.call(READ.key(ALL), &task).await
}

/// Asks a person, and waits.
pub(super) async fn ask(ctx: &Context, request: Request) -> Result<Verdict> {
    // Ids sort by age.
    let id = format!("{ID_PREFIX}{:011x}{:08x}", millis(ctx.now().await?), ctx.random::<u32>());
    ctx.call(WAIT.key(id), &request).await
}

impl Job {
    pub(super) async fn gate(
        &self,
        name: &str,
        question: String,
        topic: &str,
        draft: &str,
    ) -> Result<Verdict> {
        let (task, within) = (self.recipe.task.clone(), self.recipe.approve_within);
        let request =
            Request { task, question, topic: Some(topic.into()), draft: draft.into(), within };
        self.reach(format!("waiting for approval: {name}"));
        self.keep(&format!("gate/{name}"), ask(&self.ctx, request)).await
    }
}

pub(crate) async fn decide(
    ctx: &Context,
    ResolveApproval { approval_id, decision, reason }: ResolveApproval,
    by: Option<String>,
) -> Result<Decided> {
    let reason = reason.filter(|reason| !reason.trim().is_empty());
    let comment = reason.map(|reason| text("reason", &reason, MAX_WORDS_BYTES)).transpose()?;
    let Some(address) = ctx.call(ADDRESS.key(approval_id), &()).await? else {
        return Ok(Decided::default());
    };
    let (approved, call) = (decision == Resolution::Approved, ctx.invocation_id());
    let answer = json!({ "approved": approved, "by": by, "comment": comment, "call": call });
    ctx.resolve_awakeable(address.awakeable, &answer);
    // A gate that was cancelled or killed has no verdict.
    Ok(ctx.attach(&address.invocation).await.map_or(Decided::default(), |verdict: Verdict| {
        Decided { accepted: verdict.call.as_ref() == Some(call), standing: Some(verdict.standing) }
    }))
}

async fn wait(ctx: Context, _: Shared, request: Request) -> Result<Verdict> {
    let Request { task, question, topic, draft, within } = request;
    let (answer, invocation) = (ctx.awakeable(), ctx.invocation_id().clone());
    let address = Address { awakeable: answer.id().into(), invocation: invocation.clone() };
    stored::save(&ctx, "address", &address);

    let now = ctx.now().await?;
    let deadline = within.map(|time| now + time);
    let expiry = deadline.map(|deadline| ctx.sleep_until(deadline));
    let mut approval = Approval::new(ctx.key(), &invocation, format!("{question}\n\n{draft}"));
    approval.expires_at = deadline.map(millis);
    let item = Item { approval, agent_id: None, task: Some(task.clone()) };
    let pending = Pending { item: item.clone(), awakeable_id: address.awakeable.clone() };
    ctx.call(OPEN.key(ALL), &(pending, invocation)).await?;

    let id = ctx.key();
    let how = format!("Decide with `outlast approve {id}` or `outlast reject {id}`.");
    let notice =
        Message::new(&task, "approval", id, format!("{}\n\n{how}", item.approval.question));
    let details = json!({
        "approvalId": id,
        "awakeableId": address.awakeable,
        "topic": topic,
        "draft": draft,
        "expiresAt": item.approval.expires_at,
    });
    destination::report(&ctx, notice.with(details));
    ctx.send(OPENED, &item);

    let expired = async {
        let Some(expiry) = expiry else { return std::future::pending().await };
        expiry.await
    };
    let verdict = select_biased! {
        answer = answer.fuse() => match answer {
            Err(error) if error.is_cancelled() => Err(error),
            answer => Ok(Verdict::read(answer)),
        },
        slept = expired.fuse() => slept.map(|()| Verdict::of(Standing::Expired, None)),
    };
    ctx.call(CLOSE.key(ALL), &place(&item)).await?;
    verdict
}

/// With the task's name, so that listing one task's reads no other's.
fn place(item: &Item) -> String {
    format!("{}/{}", item.approval.id, item.task.as_deref().unwrap_or(""))
}

async fn open(ctx: Context, _: Shared, (pending, gate): (Pending, InvocationId)) -> Result<()> {
    stored::save(&ctx, &place(&pending.item), &pending);
    ctx.send(WATCH.key(ALL), &(place(&pending.item), gate));
    Ok(())
}

async fn close(ctx: Context, _: Shared, place: String) -> Result<()> {
    ctx.clear(place);
    Ok(())
}

/// A gate that is killed cannot take itself off the list.
async fn watch(ctx: Context, _: Shared, (place, gate): (String, InvocationId)) -> Result<()> {
    if ctx.shielded().attach::<Verdict>(&gate).await.is_err() {
        ctx.send(CLOSE.key(ALL), &place);
    }
    Ok(())
}

async fn read(ctx: Context, _: Shared, task: Option<String>) -> Result<Vec<Pending>> {
    let (mut places, mut items, mut bytes) = (ctx.keys().await?, Vec::new(), 0);
    places.retain(|it| task.as_ref().is_none_or(|task| it.ends_with(&format!("/{task}"))));
    for places in places.chunks(25) {
        let found = try_join_all(places.iter().map(|it| stored::find::<Pending>(&ctx, it))).await?;
        for item in found.into_iter().flatten() {
            bytes += serde_json::to_string(&item)?.len();
            items.push(item);
            if bytes >= MAX_LIST_BYTES || items.len() == MAX_LISTED {
                return Ok(items);
            }
        }
    }
    Ok(items)
}
