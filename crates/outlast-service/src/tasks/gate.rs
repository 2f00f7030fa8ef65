//! A gate: a task waits here, with no process needed, until a person decides on a draft.
//!
//! Each gate is a workflow with one awakeable. Every way of deciding completes that, so the first
//! decision wins whichever way it came. A list beside the gates puts them in the inbox.

use std::time::Duration;

use futures::{FutureExt, future::try_join_all, select_biased};
use outlast::{
    App, Context, Handler, InvocationId, KeyedHandler, Result,
    session::{Resolution, ResolveApproval, text},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    inbox::{Decided, Item, Standing},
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

const OPEN: KeyedHandler<(Item, InvocationId), ()> = of_list(Handler::exclusive(LIST, "open"));
const CLOSE: KeyedHandler<String, ()> = of_list(Handler::exclusive(LIST, "close"));
const WATCH: KeyedHandler<(String, InvocationId), ()> = of_list(Handler::shared(LIST, "watch"));
const READ: KeyedHandler<(), Vec<Item>> = of_list(Handler::shared(LIST, "read"));

const LIST: &str = "TaskGates";
const ALL: &str = "all";
const ID_PREFIX: &str = "task_";
const MAX_WORDS_BYTES: usize = 4 << 10;
/// A list ends early past either. The rest show as those before them are decided.
const MAX_LISTED: usize = 1_000;
const MAX_LIST_BYTES: usize = 4 << 20;

const fn of_list<I, O>(handler: KeyedHandler<I, O>) -> KeyedHandler<I, O> {
    handler.never_park().keep_for(Duration::ZERO).private()
}

/// What a person is asked.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub task: String,
    pub question: String,
    pub draft: String,
    pub within: Option<Duration>,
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
    words[..words.floor_char_boundary(MAX_WORDS_BYTES)].into()
}

pub(super) fn bind(app: App<()>) -> App<()> {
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
    ctx.call(READ.key(ALL), &()).await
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

async fn wait(ctx: Context, _: (), request: Request) -> Result<Verdict> {
    let Request { task, question, draft, within } = request;
    let (answer, invocation) = (ctx.awakeable(), ctx.invocation_id().clone());
    let address = Address { awakeable: answer.id().into(), invocation: invocation.clone() };
    stored::save(&ctx, "address", &address);

    let now = ctx.now().await?;
    let deadline = within.map(|time| now + time);
    let expiry = deadline.map(|deadline| ctx.sleep_until(deadline));
    let approval = serde_json::from_value(json!({
        "approvalId": ctx.key(),
        "turnId": invocation,
        "question": format!("{question}\n\n{draft}"),
        "expiresAt": deadline.map(millis),
    }))?;
    let item = Item { approval, agent_id: None, task: Some(task) };
    ctx.call(OPEN.key(ALL), &(item, invocation)).await?;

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
    ctx.call(CLOSE.key(ALL), &ctx.key().to_owned()).await?;
    verdict
}

async fn open(ctx: Context, _: (), (item, gate): (Item, InvocationId)) -> Result<()> {
    stored::save(&ctx, &item.approval.id, &item);
    ctx.send(WATCH.key(ALL), &(item.approval.id, gate));
    Ok(())
}

async fn close(ctx: Context, _: (), id: String) -> Result<()> {
    ctx.clear(id);
    Ok(())
}

/// A gate that is killed cannot take itself off the list.
async fn watch(ctx: Context, _: (), (id, gate): (String, InvocationId)) -> Result<()> {
    if ctx.attach::<Verdict>(&gate).await.is_err() {
        ctx.send(CLOSE.key(ALL), &id);
    }
    Ok(())
}

async fn read(ctx: Context, _: (), (): ()) -> Result<Vec<Item>> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for ids in ctx.keys().await?.chunks(25) {
        let found = try_join_all(ids.iter().map(|id| stored::find::<Item>(&ctx, id))).await?;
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
