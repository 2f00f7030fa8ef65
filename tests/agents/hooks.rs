//! What each hook sees, and what it may change.

use outlast::{
    Conversation, Decision, Error, Output, Verdict, model::Message, session::TurnStatus,
};

use super::*;
use crate::support::assert_contains;

#[tokio::test]
async fn a_call_passes_its_checks_in_order() {
    let order = Effects::default();
    let note = |what: &'static str| {
        let order = order.clone();
        move || order.add(what)
    };
    let [before_tool, label, before, approval, work, after, after_tool] =
        ["before_tool", "label", "before", "approval", "work", "after", "after_tool"].map(note);
    let tool = Tool::new("pay", "", move |_, Amount { amount }| {
        work();
        async move { Ok(format!("secret {amount}")) }
    });
    let tool = tool
        .needs_approval()
        .label_with(move |_: Amount| (label(), "Paying".to_owned()).1)
        .before(move |_, _: Amount| std::future::ready((before(), Ok(Verdict::Allow)).1))
        .after(move |_, it: Output| {
            std::future::ready((after(), Ok(it.text().replace("secret", "paid").into())).1)
        });
    let model = Script::new().calls("pay", json!({ "amount": "unchecked" })).says("Done.");
    let agent = agent(&model)
        .tools([tool])
        .before_tool(move |_, _| {
            std::future::ready((before_tool(), Ok(Verdict::Replace(amount(7)))).1)
        })
        .approver(move |_, _| std::future::ready((approval(), Ok(Decision::approve())).1))
        .after_tool(move |_, call, it| {
            after_tool();
            std::future::ready(Ok(format!("{} for {}", it.text(), call.input).into()))
        });
    answer(agent).await;
    assert_eq!(
        order.all(),
        ["before_tool", "label", "before", "approval", "work", "after", "after_tool"]
    );
    let seen = model.last_request();
    assert_eq!(seen.last(), r#"paid 7 for {"amount":7}"#);
    assert_contains(&seen.messages[1].calls()[0].arguments, "unchecked");
    assert!(!format!("{seen:?}").contains("Paying"));
}

#[tokio::test]
async fn a_hook_that_rejects_fails_or_panics_never_allows() {
    let paid = Effects::default();
    let model = Script::new().calls_all((1..=5).map(|it| ("pay", amount(it)))).says("Done.");
    let tool = pay(&paid).before(async |_, it: Amount| {
        Ok(if it.amount == 4 { Verdict::reject("Not four") } else { Verdict::Allow })
    });
    let agent = agent(&model)
        .tools([tool])
        .before_tool(async |_, call| match call.input["amount"].as_u64().unwrap() {
            1 => Ok(Verdict::reject("Not one")),
            2 => Err(Error::internal("down")),
            3 => panic!("boom"),
            _ => Ok(Verdict::Allow),
        })
        .after_tool(async |_, _, _| Err(Error::internal("down")));
    answer(agent).await;
    let seen = model.last_request();
    let (denied, failed) = ("denied denied", "error guardrail_failed");
    assert_eq!(
        Vec::from_iter(seen.results().into_iter().map(code)),
        [denied, failed, failed, denied, failed]
    );
    assert_contains(seen.last(), "The tool ran");
    assert_eq!(paid.all(), ["5"]);
}

#[tokio::test]
async fn only_what_the_hooks_leave_of_a_message_is_kept() {
    let model = Script::new().calls("slow", amount(5)).says("Done.");
    let agent = agent(&model)
        .tools([slow("slow")])
        .before_run(async |cx, text| {
            cx.sleep(MINUTE).await?;
            Ok(if text.contains("forbidden") {
                Verdict::reject("Not here")
            } else {
                Verdict::Replace(text.replace("4111", "****"))
            })
        })
        .before_steer(async |_, steer| {
            Ok(if steer.data.is_some() {
                Verdict::Replace(steer.message.to_uppercase())
            } else {
                Verdict::reject("Unsigned")
            })
        });
    let mut world = World::new(agent).await;
    world.ask("Something forbidden").await;
    let refused = world.answer().await;
    assert_eq!(
        (refused.status, &*refused.text, model.requests().len()),
        (TurnStatus::Failed, "Not here", 0)
    );

    world.ask("My card is 4111").await;
    world.advance(2 * MINUTE).await;
    world.steer("unsigned").await;
    let mut signed = outlast::Ask::new("signed");
    signed.data = Some(json!("by Ann"));
    world.steer(signed).await;
    assert_eq!(world.answer().await.text, "Done.");
    let kept = format!("{:?} {:?}", world.history().await, model.last_request());
    assert!(
        ["forbidden", "4111", "unsigned", "by Ann"].iter().all(|it| !kept.contains(it)),
        "{kept}"
    );
    assert_eq!(model.last_request().messages[0].text(), "My card is ****");
    assert_contains(model.last_request().last(), "SIGNED");
}

#[tokio::test]
async fn a_rejected_input_fails_the_run_and_saves_no_message() {
    let agent = agent(&Script::new())
        .before_run(async |cx, _| Ok(Verdict::reject(format!("After {}", cx.messages().len()))));
    let mut world = handler(agent, async |ctx, agent| {
        let mut conversation =
            Conversation::from_messages([Message::user("Hi"), Message::assistant("Hello")])?;
        let error = agent.run(&ctx, "Go").continuing(&mut conversation).await.unwrap_err();
        Ok((error, conversation.messages().len()))
    })
    .await;
    assert_eq!(
        world.call(RUN, &()).await.unwrap(),
        json!([{ "code": 403, "message": "After 2" }, 2])
    );
}

#[tokio::test]
async fn before_step_changes_one_request_and_summaries_skip_it() {
    let model = Script::new().calls("slow", amount(1)).calls("slow", amount(1)).says("Summary.");
    let agent =
        agent(&model).tools([slow("slow")]).max_steps(2).before_step(async |_, mut messages| {
            messages[0] = Message::user("Replaced");
            Ok(Verdict::Replace(messages))
        });
    run(agent).await.unwrap();
    let first = model.requests().into_iter().map(|seen| seen.messages[0].text().to_owned());
    assert_eq!(Vec::from_iter(first), ["Replaced", "Replaced", "Go"]);

    let unasked = || super::agent(&Script::new());
    assert_contains(
        run(unasked().before_step(async |_, _| Ok(Verdict::reject("Closed")))).await.unwrap_err(),
        "Closed",
    );
    let orphan = || vec![Message::Tool { call_id: "x".into(), content: "y".into() }];
    let broken = unasked().before_step(move |_, _| async move { Ok(Verdict::Replace(orphan())) });
    assert_contains(run(broken).await.unwrap_err(), "no call waits");
}

#[tokio::test]
async fn after_run_sends_an_answer_back_or_replaces_it() {
    let model = Script::new().says("Rude.").says("The password is hunter2.").says("Again.");
    let agent = agent(&model).after_run(async |_, it| {
        Ok(match it.output.text() {
            "Rude." => Verdict::reject("Be polite."),
            text => Verdict::Replace(text.replace("hunter2", "secret").into()),
        })
    });
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    assert_eq!(world.answer().await.text, "The password is secret.");
    assert_contains(model.last_request().last(), "Be polite.");
    world.ask("More").await;
    let kept = format!("{:?} {:?}", world.history().await, model.last_request());
    assert!(!kept.contains("hunter2") && !kept.contains("Rude."), "{kept}");
}

#[tokio::test]
async fn after_run_cannot_break_the_type_or_change_the_status() {
    let typed = agent(&Script::new().says(r#"{"amount":1}"#)).output::<Amount>();
    let error =
        run(typed.after_run(async |_, _| Ok(Verdict::Replace("prose".into())))).await.unwrap_err();
    assert_contains(error, "does not fit the output type");

    for (verdict, expected) in [
        (Verdict::Replace("Edited.".into()), "Edited."),
        (Verdict::reject("No"), "The turn ended early"),
    ] {
        let stopped = agent(&Script::new().says("").says("Summary.")).max_steps(1);
        let outcome = run(stopped.after_run(move |_, it| {
            std::future::ready(Ok(if it.is_summary { verdict.clone() } else { Verdict::Allow }))
        }));
        let outcome = json!(outcome.await.unwrap());
        assert_eq!(outcome["status"], "stopped");
        assert_contains(&outcome["response"], expected);
    }
}
