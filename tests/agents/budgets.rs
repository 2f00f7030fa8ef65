//! One budget for a whole tree of agents.

use outlast::{
    Budget,
    model::{Price, Usage},
};

use super::{
    tools::{relay, relayed},
    *,
};
use crate::support::assert_contains;

/// Makes these calls for ever. Each reply uses 1,000 tokens, most of them cached.
fn endless(calls: Vec<(&'static str, Value)>) -> Script {
    Script::new().otherwise(move |seen| {
        let usage = Usage { input: 900, cache_read: 800, output: 100, ..Usage::default() };
        let calls = calls.iter().flat_map(|(name, input)| calling(name, input.clone()).calls);
        Ok(Reply {
            usage,
            ..if seen.tools.is_empty() { Reply::text("Summary.") } else { Reply::calls(calls) }
        })
    })
}

#[tokio::test]
async fn each_limit_stops_the_turn_and_is_named() {
    let budget = Budget::new();
    let cases = [
        (budget, "step_limit", "50 steps", 51, "Summary."),
        (budget.steps(3), "step_limit", "3 steps", 4, "Summary."),
        (budget.tool_calls(5), "tool_call_limit", "5 tool calls", 4, "Summary."),
        (budget.tokens(2_500), "token_limit", "2500 tokens", 3, "ended early"),
        (budget.dollars(0.004), "cost_limit", "$0.004", 2, "ended early"),
        (budget.time(MINUTE * 5 / 2), "time_limit", "150 seconds", 4, "Summary."),
    ];
    for (budget, cause, amount_named, requests, response) in cases {
        let model = endless(vec![("slow", amount(1)); 2]);
        let agent = agent(&model)
            .tools([slow("slow").safe_to_repeat()])
            .price("script", Price::per_million(2.0, 2.0));
        let outcome = json!(run(agent.budget(budget)).await.unwrap());
        assert_eq!((&outcome["cause"], model.requests().len()), (&json!(cause), requests));
        assert_contains(&outcome["reason"], amount_named);
        assert_contains(&outcome["response"], response);
    }
}

#[tokio::test]
async fn nested_calls_count_and_a_batch_that_does_not_fit_never_starts() {
    let paid = Effects::default();
    let model = Script::new()
        .calls_all([relayed("pay", amount(1))])
        .calls_all([("pay", amount(2)), ("pay", amount(3))])
        .says("Summary.");
    let outcome =
        run(agent(&model).tools([relay(), pay(&paid)]).budget(Budget::new().tool_calls(3))).await;
    assert_eq!(
        (&json!(outcome.unwrap())["cause"], paid.all()),
        (&json!("tool_call_limit"), vec!["1".to_owned()])
    );
}

#[tokio::test]
async fn a_tree_that_keeps_spawning_shares_one_budget_across_a_crash() {
    let model = endless(vec![("child", json!({ "task": "Go on" })); 3]);
    let mut tree = agent(&model).tools([Tool::durable(
        "child",
        "",
        async |cx: outlast::CallContext, Nothing {}| Ok(cx.sleep(MINUTE).await?),
    )]);
    for _ in 0..3 {
        tree = agent(&model).tools([Tool::agent("child", "", tree.build().unwrap())]);
    }
    let mut world = World::new(tree.max_steps(60)).await;
    world.ask("Go").await;
    world.crash_and_restart().await;
    assert_eq!(world.answer().await.text, "Summary.");
    let working = model.requests().iter().filter(|seen| !seen.tools.is_empty()).count();
    assert_eq!((working, model.requests().len()), (60, 61));
    assert_eq!(json!(world.history().await.last())["usage"]["output"], 6_100);
}

#[tokio::test]
async fn a_limit_on_money_needs_every_price() {
    let priced = || {
        agent(
            &Script::new().calls("later", json!({})).otherwise(|seen| Ok(Reply::text(seen.last()))),
        )
        .price("script", Price::per_million(1.0, 1.0))
        .budget(Budget::new().dollars(1.0))
    };
    let unpriced = agent(&Script::new()).build().unwrap();
    for tool in [Tool::agent, Tool::handoff].map(|make| make("other", "", unpriced.clone())) {
        assert_contains(refusal(priced().tools([tool])), "`script` has no known price");
    }
    let later = Tool::durable("later", "", move |cx: outlast::CallContext, Nothing {}| {
        let run = unpriced.run(&cx, "Go").text();
        async { Ok(run.await?) }
    });
    assert_contains(answer(priced().tools([later])).await, "has no known price");
}
