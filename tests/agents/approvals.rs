//! One gate, for every kind of call.

use std::time::Duration;

use outlast::{CallContext, Decision, Error, Verdict, session::TurnStatus};

use super::{
    tools::{relay, relayed},
    *,
};
use crate::support::assert_contains;

#[tokio::test]
async fn an_approval_outlives_a_crash_and_covers_one_call() {
    let paid = Effects::default();
    let model = Script::new()
        .calls_all([("pay", amount(5)), ("pay", amount(900)), ("pay", amount(901))])
        .says("Done.");
    let tool = pay(&paid).needs_approval_if(|it: Amount| it.amount > 100);
    let mut world = World::new(agent(&model).tools([tool])).await;
    world.ask("Pay").await;
    let approvals = world.approvals().await;
    assert_eq!(
        Vec::from_iter(approvals.iter().map(|it| it.calls[0].input.clone())),
        [amount(900), amount(901)]
    );

    world.crash_and_restart().await;
    world.advance(Duration::from_hours(72)).await;
    assert_eq!((world.approvals().await, paid.all()), (approvals.clone(), vec!["5".to_owned()]));
    assert!(world.approve(&approvals[0]).await);
    assert!(!world.approve(&approvals[0]).await && !world.reject(&approvals[0], "No").await);
    assert!(world.reject(&approvals[1], "Too much").await);

    assert_eq!(world.answer().await.text, "Done.");
    assert_eq!(paid.all(), ["5", "900"]);
    assert_eq!(code(model.last_request().last()), "denied denied");
    assert_contains(model.last_request().last(), "Too much");
    let history = json!(world.history().await).to_string();
    assert_eq!(
        [r#""approval_request""#, r#""approval""#].map(|kind| history.matches(kind).count()),
        [2, 2]
    );
}

#[tokio::test]
async fn a_deadline_denies_the_call() {
    let model = Script::new().calls("slow", amount(1)).says("Done.");
    let mut world = World::new(
        agent(&model).tools([slow("slow").needs_approval().approve_within(60 * MINUTE)]),
    )
    .await;
    world.ask("Go").await;
    let approval = world.approval().await;
    world.advance(59 * MINUTE).await;
    world.crash_and_restart().await;
    world.advance(2 * MINUTE).await;
    assert!(!world.approve(&approval).await);
    assert_contains(model.last_request().last(), "Nobody decided in time");
    assert_eq!(world.runs_of("slow"), 0);
}

#[tokio::test]
async fn a_steer_withdraws_the_request_and_an_interrupt_ends_it() {
    let paid = Effects::default();
    let model =
        Script::new().calls("pay", amount(10)).calls("pay", amount(20)).says("Nothing was paid.");
    let mut world = World::new(agent(&model).tools([pay(&paid).needs_approval()])).await;
    world.ask("Pay 10").await;
    let first = world.approval().await;
    world.steer("Make it 20").await;
    let second = world.approvals().await;
    assert_eq!((second.len(), &second[0].calls[0].input), (1, &amount(20)));
    assert!(!world.approve(&first).await);

    world.interrupt("Stop").await;
    assert!(!world.approve(&second[0]).await);
    assert_eq!(world.answer().await.status, TurnStatus::Interrupted);
    assert!(paid.all().is_empty() && world.approvals().await.is_empty());
}

#[tokio::test]
async fn nested_calls_and_sub_agents_ask_at_the_top() {
    let paid = Effects::default();
    let inner = Script::new()
        .calls("pay", amount(1))
        .calls_all([relayed("pay", amount(300))])
        .says("Inner done.");
    let gated = || pay(&paid).needs_approval_if(|it: Amount| it.amount > 100);
    let helper =
        Tool::agent("helper", "", agent(&inner).tools([gated(), relay()]).build().unwrap());
    let model = Script::new()
        .calls_all([("helper", json!({ "task": "Pay" })), relayed("pay", amount(200))])
        .says("Done.");
    let mut world = World::new(agent(&model).tools([helper, gated(), relay()])).await;
    world.ask("Go").await;
    world.crash_and_restart().await;

    let approvals = world.approvals().await;
    let shown =
        approvals.iter().map(|it| format!("{} {}", it.calls[0].name, it.calls[0].input["amount"]));
    assert_eq!(Vec::from_iter(shown), ["pay 200", "pay 300"]);
    for approval in &approvals {
        assert!(world.approve(approval).await);
    }
    assert_eq!(world.answer().await.text, "Done.");
    assert_eq!(paid.all(), ["1", "200", "300"]);
    assert_eq!(model.last_request().results(), ["Inner done.", "Paid 200."]);
}

#[tokio::test]
async fn in_a_handler_every_listener_hears_and_only_a_yes_approves() {
    let (paid, heard) = (Effects::default(), Effects::default());
    let answers = [json!(true), json!(false), json!("yes"), json!({ "approved": true }), json!(1)];
    let model = Script::new().calls_all((0..5).map(|it| ("pay", amount(it)))).says("Done.");
    let noted = heard.clone();
    let agent = agent(&model)
        .tools([pay(&paid).needs_approval()])
        .on_approval(move |ctx, it| noted.step(&ctx, it.id));
    let mut world = handler(agent, move |ctx, agent| {
        let answers = answers.clone();
        agent.run(&ctx, "Go").on_approval(move |ctx, approval| {
            ctx.resolve_awakeable(
                &approval.id,
                &answers[approval.calls[0].input["amount"].as_u64().unwrap() as usize],
            );
            async { Ok(()) }
        })
    })
    .await;
    world.call(RUN, &()).await.unwrap();
    assert_eq!(paid.all(), ["0", "3"]);
    assert_eq!(std::collections::BTreeSet::from_iter(heard.all()).len(), 5);
}

#[tokio::test]
async fn a_request_that_nobody_can_hear_never_hangs() {
    let paid = Effects::default();
    let gated = || {
        agent(&Script::new().calls("pay", amount(1)).says("Done."))
            .tools([pay(&paid).needs_approval()])
    };
    assert_contains(run(gated()).await.unwrap_err(), "add `on_approval` or `approver`");
    answer(gated().on_approval(async |_, _| Err(Error::internal("the pager is down")))).await;
    answer(gated().approver(async |_, _| Err(Error::internal("the policy is down")))).await;
    assert!(paid.all().is_empty());
    answer(gated().approver(async |_, _| Ok(Decision::approve()))).await;
    assert_eq!(paid.all(), ["1"]);
}

#[tokio::test]
async fn hooks_tools_and_the_model_can_ask_too() {
    let asks = Tool::durable("asks", "", async |cx: CallContext, Nothing {}| {
        Ok(cx.ask_approval("Tool?").await?.approved)
    });
    let model = Script::new()
        .calls("asks", json!({}))
        .calls("humanApproval", json!({ "question": "Model?" }))
        .says("Early.")
        .says("Still early.")
        .says("Done.");
    let agent = agent(&model).tools([asks, Tool::human_approval()]).after_run(async |cx, _| {
        Ok(if cx.ask_approval("Hook?").await?.approved {
            Verdict::Allow
        } else {
            Verdict::reject("No")
        })
    });
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    for question in ["Tool?", "Model?", "Hook?"] {
        let approval = world.approval().await;
        assert_eq!(approval.question, question);
        if question == "Model?" {
            // It gates no call, so a steer leaves it alone.
            world.steer("Any news?").await;
            assert!(world.reject(&approval, "Not today").await);
        } else {
            assert!(world.approve(&approval).await);
        }
    }
    assert_eq!(world.answer().await.text, "Done.");
    assert_contains(
        model.last_request().last(),
        r#""status":"success","output":"It was not approved. Reason: Not today""#,
    );
}

#[tokio::test]
async fn an_approval_does_not_cover_what_a_later_hook_puts_in_its_place() {
    let paid = Effects::default();
    let model = Script::new().calls("pay", amount(1)).says("Done.");
    let agent = agent(&model)
        .tools([pay(&paid)])
        .before_tool(async |cx, _| cx.ask_approval("Pay?").await.map(|_| Verdict::Allow))
        .before_tool(async |_, _| Ok(Verdict::Replace(amount(999))));
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    let first = world.approval().await;
    world.approve(&first).await;
    assert_eq!((world.approval().await.calls[0].input.clone(), paid.all().len()), (amount(999), 0));
}
