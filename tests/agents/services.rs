//! Other handlers as tools, named in code or discovered.

use outlast::{KeyedHandler, ToolError, discovery::Discovery};

use super::*;
use crate::support::assert_contains;

const LABEL: &str = "restate.dev/agent";
pub const POLICY: Handler<String, String> = Handler::new("Refunds", "policy")
    .describe("The policy.")
    .metadata(&[(LABEL, "policy")])
    .with_schemas();
const ISSUE: Handler<Amount, ()> =
    Handler::new("Refunds", "issue").metadata(&[(LABEL, "not a name")]).with_schemas();
const WAIT: Handler<(), ()> = Handler::new("Refunds", "wait").metadata(&[(LABEL, "policy")]);
const ADD: KeyedHandler<Amount, u32> =
    Handler::exclusive("Cart", "add").metadata(&[(LABEL, "addToCart")]).with_schemas();
const EMPTY: KeyedHandler<(), ()> =
    Handler::exclusive("Cart", "empty").metadata(&[(LABEL, "emptyCart")]).with_schemas();

pub fn bind<S: Clone + Send + Sync + 'static>(app: App<S>, effects: &Effects) -> App<S> {
    let effects = effects.clone();
    app.bind(POLICY, async |_, _, country| Ok(format!("30 days in {country}.")))
        .bind(ISSUE, async |_, _, Amount { amount }| match amount {
            0 => Err(ToolError::new("nothing_due", "Zero.").into_error()),
            _ => Ok(()),
        })
        .bind(WAIT, move |ctx: Context, _, ()| {
            let effects = effects.clone();
            async move { effects.step(&ctx, format!("{:?}", ctx.sleep(600 * MINUTE).await)).await }
        })
        .bind(ADD, async |ctx: Context, _, Amount { amount }| {
            let total = ctx.get("total").await?.unwrap_or(0) + amount;
            ctx.set("total", &total);
            Ok(total)
        })
        .bind(EMPTY, async |ctx: Context, _, ()| {
            ctx.clear_all();
            Ok(())
        })
}

async fn world(agent: AgentBuilder, effects: &Effects) -> World {
    let effects = effects.clone();
    World::with_handlers(agent, move |app| bind(app, &effects)).await
}

#[tokio::test]
async fn a_handler_an_object_and_a_whole_service_are_tools() {
    let service = Tool::service(
        "refunds",
        "Refunds.",
        [Tool::handler("policy", "Reads.", POLICY), Tool::handler("issue", "Pays.", ISSUE)],
    );
    let cart =
        Tool::object("add", "", ADD, |_, it| if it.amount > 10 { "large" } else { "small" }.into());
    let via = |handler: &str, input| ("refunds", json!({ "handler": handler, "input": input }));
    let model = Script::new()
        .calls_all([
            ("policy", json!({ "value": "Peru" })),
            via("policy", json!({ "value": "Chad" })),
            via("issue", amount(5)),
            ("add", amount(1)),
            ("add", amount(20)),
            ("add", amount(2)),
            via("issue", amount(0)),
            via("issue", json!({ "value": "Peru" })),
        ])
        .says("Done.");
    let mut world = world(
        agent(&model).tools([Tool::handler("policy", "", POLICY), service, cart]),
        &Effects::default(),
    )
    .await;
    world.ask("Go").await;
    let seen = model.last_request();
    assert_eq!(
        seen.results()[..6],
        ["30 days in Peru.", "30 days in Chad.", "null", "1", "20", "3"]
    );
    assert_eq!(
        [code(seen.results()[6]), code(seen.results()[7])],
        ["error nothing_due", "error invalid_input"]
    );

    let gated = Tool::service("refunds", "", [Tool::handler("issue", "", ISSUE).needs_approval()]);
    assert_contains(
        refusal(agent(&model).tools([gated])),
        "`issue`, which must be a handler with no settings",
    );
}

#[tokio::test]
async fn an_interrupt_cancels_the_child_and_waits_for_it() {
    let (model, effects) =
        (Script::new().calls("wait", json!({})).says("Stopped."), Effects::default());
    let mut world = world(agent(&model).tools([Tool::handler("wait", "", WAIT)]), &effects).await;
    world.ask("Go").await;
    world.crash_and_restart().await;
    world.interrupt("Stop").await;
    assert_eq!(world.answer().await.text, "Stopped.");
    assert_eq!(effects.all(), ["Err(cancelled (409))"]);
}

pub fn discovering() -> (Script, AgentBuilder) {
    let model = Script::new()
        .calls("searchTools", json!({ "query": "policy cart" }))
        .calls_all([
            ("policy", json!({ "input": "Peru" })),
            ("addToCart", json!({ "key": "a", "input": amount(2) })),
            ("emptyCart", json!({ "key": "b" })),
        ])
        .otherwise(|seen| Ok(Reply::text(seen.results().join("|"))));
    let agent = agent(&model).discover(Discovery::all());
    (model, agent)
}

#[tokio::test]
async fn discovery_skips_what_is_unusable_taken_or_not_allowed() {
    let agent = agent(&Script::new()).build().unwrap();
    let mut world = World::of(move || {
        bind(App::new(agent.clone()), &Effects::default()).bind(RUN, async |ctx, _, ()| {
            let found = Discovery::only(|handler| handler.name != "empty").find(&ctx).await?;
            Ok(Value::from_iter(
                found.into_iter().map(|(tool, it)| (tool, format!("{}/{}", it.service, it.name))),
            ))
        })
    })
    .await;
    assert_eq!(
        world.call(RUN, &()).await.unwrap(),
        json!({ "addToCart": "Cart/add", "policy": "Refunds/policy" })
    );
}

#[tokio::test]
async fn the_agents_own_tools_win_and_discovered_ones_can_be_gated() {
    let model =
        Script::new().calls_all([("policy", amount(0)), ("emptyCart", json!({ "key": "a" }))]);
    let discovery = Discovery::all().map(|tool, _| tool.needs_approval());
    let mut world = world(
        agent(&model).tools([slow("policy")]).discover(discovery).without_tool_search(),
        &Effects::default(),
    )
    .await;
    world.ask("Go").await;
    assert_eq!(
        (world.approval().await.calls[0].name.as_str(), world.runs_of("policy")),
        ("emptyCart", 1)
    );
}
