//! Handoffs and sub-agents.

use outlast::{CallContext, ToolContext, ToolError, Verdict, session::TurnStatus, skills::Skill};

use super::*;
use crate::support::assert_contains;

fn task(text: &str) -> Value {
    json!({ "task": text })
}

#[tokio::test]
async fn a_handoff_changes_the_agent_and_keeps_the_rest() {
    let order = Effects::default();
    let watched = |agent: AgentBuilder, name: &'static str| {
        let (before, after) = (order.clone(), order.clone());
        agent
            .before_tool(move |cx, call| {
                futures::TryFutureExt::map_ok(
                    before.step(&cx, format!("{name} before {}", call.name)),
                    |()| Verdict::Allow,
                )
            })
            .after_tool(move |_, call, output| {
                std::future::ready((after.add(format!("{name} after {}", call.name)), Ok(output)).1)
            })
    };
    let second = Script::new().calls("mine", amount(1)).says("Early.").says(r#"{"amount":3}"#);
    let billing = watched(agent(&second), "billing")
        .instructions("Bill.")
        .tools([slow("mine")])
        .build()
        .unwrap();
    let handoffs = ["billing", "other"].map(|name| Tool::handoff(name, "", billing.clone()));
    let first = Script::new()
        .calls_all([("billing", json!({})), ("other", json!({}))])
        .calls_all([("job", amount(5)), ("billing", json!({}))]);
    let root = watched(agent(&first), "root")
        .instructions("Triage.")
        .tools(handoffs)
        .tools([slow("job").background()]);
    let root = root.skills(Skill::new("tone", "How to write.", "Kindly."));
    let mut world =
        handler(root, |ctx, agent| agent.run(&ctx, "Go").tools([slow("extra")]).value::<Amount>())
            .await;
    let run = world.send(RUN, &()).await;
    world.advance(2 * MINUTE).await;
    world.crash_and_restart().await;
    assert_eq!(world.result::<Value>(&run).await.unwrap(), amount(3));

    assert_contains(first.last_request().last(), "more than one handoff");
    let seen = second.last_request();
    assert!(seen.instructions.starts_with("Bill.\n\n") && seen.instructions.contains("tone"));
    assert_eq!(
        seen.tool_names(),
        ["extra", "loadSkill", "mine", "readSkillFile", "readToolResult"]
    );
    assert_eq!(seen.messages[0].text(), "Go");
    let about =
        |tool: &str| Vec::from_iter(order.all().into_iter().filter(|it| it.ends_with(tool)));
    assert_eq!(
        about("mine"),
        ["root before mine", "billing before mine", "billing after mine", "root after mine"]
    );
    assert_eq!(about("job"), ["root before job"]);
}

#[tokio::test]
async fn the_next_turn_starts_with_the_first_agent_again() {
    let second = Script::new().says("From billing.");
    let first = Script::new().calls("billing", json!({})).says("From triage.");
    let mut world = World::new(agent(&first).tools([Tool::handoff(
        "billing",
        "",
        agent(&second).build().unwrap(),
    )]))
    .await;
    for expected in ["From billing.", "From triage."] {
        world.ask("Go").await;
        assert_eq!(world.answer().await.text, expected);
    }
}

#[tokio::test]
async fn a_sub_agent_has_its_own_history_and_limits_and_its_parents_data() {
    let events = Effects::default();
    let inner = Script::new().calls("whose", json!({})).says(r#"{"amount":1}"#);
    let whose = Tool::new("whose", "", async |cx: ToolContext, Nothing {}| Ok(*cx.data::<u8>()?));
    let typed = agent(&inner).tools([whose]).output::<Amount>().build().unwrap();
    let short = agent(&Script::new().says("").says("Got nowhere.")).max_steps(1).build().unwrap();
    let model =
        Script::new().calls("typed", task("Count")).calls("short", task("Try")).says("Done.");
    let agent = listening(agent(&model), &events)
        .tools([Tool::agent("typed", "", typed), Tool::agent("short", "", short)]);
    let mut world = handler(agent, |ctx, agent| agent.run(&ctx, "Go").data(9_u8)).await;
    let outcome = world.call(RUN, &()).await.unwrap();

    assert_eq!((inner.requests()[0].messages.len(), inner.last_request().last()), (1, "9"));
    let requests = model.requests();
    assert_eq!(requests[1].last(), r#"{"amount":1}"#);
    assert_eq!(code(requests[2].last()), "error agent_stopped");
    assert_contains(requests[2].last(), "Got nowhere.");
    assert_eq!(outcome["steps"], 3);
    let inner_step = json!({ "type": "tool_progress", "callId": "call1", "value": { "type": "step", "step": 2 } });
    assert!(events.all().contains(&inner_step.to_string()), "{:?}", events.all());
}

#[tokio::test]
async fn two_runs_under_one_call_claim_nothing_of_each_others() {
    let paid = Effects::default();
    let inner = Script::new().otherwise(|seen| {
        Ok(if seen.messages.len() == 1 {
            calling("pay", amount(1))
        } else {
            Reply::text(seen.last())
        })
    });
    let worker = agent(&inner).tools([pay(&paid)]).build().unwrap();
    let both = Tool::durable("both", "", move |cx: CallContext, Nothing {}| {
        let runs = ["a", "b"].map(|it| worker.run(&cx, it).text());
        async { Ok(futures::future::try_join_all(runs).await?) }
    });
    let model = Script::new().calls("both", json!({})).says("Done.");
    answer(agent(&model).tools([both])).await;
    assert_eq!(model.last_request().last(), r#"["Paid 1.","Paid 1."]"#);
}

#[tokio::test]
async fn a_fatal_error_fails_every_run_above_it_and_stops_their_work() {
    let fatal = Tool::new("check", "", async |_, Nothing {}| {
        Err::<(), _>(ToolError::fatal("The books are cooked."))
    });
    let inner = agent(&Script::new().calls("check", json!({}))).tools([fatal]).build().unwrap();
    let model = Script::new().calls_all([("audit", task("Audit")), ("slow", amount(20))]);
    let mut world =
        World::new(agent(&model).tools([Tool::agent("audit", "", inner), slow("slow")])).await;
    let start = world.now();
    world.ask("Go").await;
    let answer = world.answer().await;
    assert_eq!((answer.status, model.requests().len()), (TurnStatus::Failed, 1));
    assert_contains(answer.text, "The books are cooked.");
    assert!(world.now() < start + MINUTE);
}

#[tokio::test]
async fn a_steer_sends_a_sub_agent_to_the_background_and_an_interrupt_stops_it() {
    let inner = Script::new().calls("slow", amount(5)).says("Found it.").calls("slow", amount(5));
    let helper = Tool::agent("helper", "", agent(&inner).tools([slow("slow")]).build().unwrap());
    let model = Script::new()
        .calls("helper", task("Look"))
        .says("Still looking.")
        .says("Found.")
        .calls("helper", task("Again"))
        .says("Stopped.");
    let mut world = World::new(agent(&model).tools([helper])).await;
    world.ask("Go").await;
    world.steer("Any news?").await;
    assert_eq!(code(model.last_request().results()[0]), "pending");
    assert_eq!(world.answer().await.text, "Found.");
    assert_contains(model.last_request().last(), "Found it.");

    world.ask("Again").await;
    world.interrupt("Stop").await;
    assert_eq!(world.answer().await.text, "Stopped.");
    assert_eq!(
        (code(model.last_request().results()[0]), inner.requests().len()),
        ("cancelled outcome_unknown".into(), 3)
    );
}
