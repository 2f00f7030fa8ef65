//! Progress, published by one-way sends, which a replay does not repeat. The feed numbers its
//! updates, so a subscriber that comes late or reconnects misses none.
//!
//! ```sh
//! cargo run --example lesson -- 16
//! curl localhost:8080/InventoryAudit/audit --json '{"feed": "june", "task": "Count aisle 3."}' &
//! curl localhost:8080/ProgressFeed/june/subscribe --json 0    # then how many you have had
//! ```

use outlast::{
    Agent, App, CallContext, Context, Engine, Handler, KeyedHandler, ProgressEvent, Result, Tool,
    ToolError, join, model::FromEnv,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const AUDIT: Handler<Audit, String> = Handler::new("InventoryAudit", "audit");
const PUBLISH: KeyedHandler<Update, ()> = Handler::exclusive("ProgressFeed", "publish");
const SUBSCRIBE: KeyedHandler<u64, Vec<Update>> = Handler::shared("ProgressFeed", "subscribe");
const WATCH: KeyedHandler<Watcher, ()> = Handler::exclusive("ProgressFeed", "watch").private();

#[derive(Deserialize)]
struct Audit {
    feed: String,
    task: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Update {
    Progress(ProgressEvent),
    Finished(Result<String>),
}

async fn audit(ctx: Context, agent: Agent, Audit { feed, task }: Audit) -> Result<String> {
    let key = feed.clone();
    let run = agent.run(&ctx, task).on_progress(move |ctx, event| {
        ctx.send(PUBLISH.key(&key), &Update::Progress(event));
        async { Ok(()) }
    });
    let result = run.text().await;
    ctx.send(PUBLISH.key(feed), &Update::Finished(result.clone()));
    result
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    aisle: u8,
}

async fn count(cx: CallContext, Count { aisle }: Count) -> Result<u32, ToolError> {
    let mut boxes = 0;
    for shelf in 1..=2 {
        boxes += u32::from(cx.random::<u8>());
        cx.report(format!("Counted aisle {aisle}, shelf {shelf}"));
    }
    Ok(boxes)
}

/// A subscriber that has had `seen` updates, and waits for more.
#[derive(Serialize, Deserialize)]
struct Watcher {
    seen: u64,
    awakeable: String,
}

async fn publish(ctx: Context, _: Agent, update: Update) -> Result<()> {
    let length: u64 = ctx.get("length").await?.unwrap_or(0);
    ctx.set(format!("update/{length}"), &update);
    ctx.set("length", &(length + 1));
    wake(&ctx, None).await
}

/// It never overlaps `publish`, so no update slips in between the check and the wait.
async fn watch(ctx: Context, _: Agent, watcher: Watcher) -> Result<()> {
    wake(&ctx, Some(watcher)).await
}

async fn wake(ctx: &Context, newcomer: Option<Watcher>) -> Result<()> {
    let length: u64 = ctx.get("length").await?.unwrap_or(0);
    let mut watchers: Vec<Watcher> = ctx.get("watchers").await?.unwrap_or_default();
    watchers.extend(newcomer);
    for behind in watchers.extract_if(.., |watcher| watcher.seen < length) {
        ctx.resolve_awakeable(behind.awakeable, &length);
    }
    ctx.set("watchers", &watchers);
    Ok(())
}

async fn subscribe(ctx: Context, _: Agent, seen: u64) -> Result<Vec<Update>> {
    let length = ctx.awakeable::<u64>();
    ctx.send(WATCH.key(ctx.key()), &Watcher { seen, awakeable: length.id().into() });
    let updates = (seen..length.await?).map(|number| ctx.get(format!("update/{number}")));
    join(updates).await.into_iter().filter_map(Result::transpose).collect()
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let count = Tool::durable("count", "Counts the boxes in an aisle.", count).label("Counting");
    App::new(Agent::builder(FromEnv).tools([count]).build()?)
        .bind(AUDIT, audit)
        .bind(PUBLISH, publish)
        .bind(SUBSCRIBE, subscribe)
        .bind(WATCH, watch)
        .serve(Engine::from_env()?)
        .await
}
