//! Where features meet deploys, limits and one another.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use outlast::{
    Approval, Budget, CallContext, Toolset, TurnContext, Verdict,
    model::ModelError,
    session::{Entry, Session},
    testing::crash_here,
};

use super::{
    tools::{relay, relayed},
    *,
};

const S: Session = Session::new("TestAgent", "TestAgentSession");

/// `make` is given the version that is deployed.
async fn deployed(make: impl Fn(u32) -> AgentBuilder + 'static) -> (World, Arc<AtomicU32>) {
    let version = Arc::new(AtomicU32::new(1));
    let read = version.clone();
    let world = World::deploying(move || make(read.load(Relaxed))).await;
    (world, version)
}

async fn has_ended(world: &mut World) -> bool {
    world.history().await.iter().any(|it| matches!(it, Entry::Assistant { .. }))
}

fn order(fee: u32) -> Tool {
    Tool::durable("order", "", move |cx: CallContext, Amount { amount: it }| async move {
        cx.call_tool::<String>("pay", &amount(it + fee)).await
    })
}

#[tokio::test]
async fn a_deploy_cannot_change_what_an_approval_covers() {
    let (paid, shown) =
        (Effects::default(), Arc::new(parking_lot::Mutex::new(Vec::<Approval>::new())));
    let model = Script::new().calls("order", amount(5)).says("Done.");
    let fee = Arc::new(AtomicU32::new(0));
    const YES: Handler<String, ()> = Handler::new("Test", "yes");
    let (p, s, f) = (paid.clone(), shown.clone(), fee.clone());
    let mut world = World::of(move || {
        let s = s.clone();
        let agent = agent(&model)
            .tools([order(f.load(Relaxed)), pay(&p).needs_approval()])
            .on_approval(move |ctx, it| {
                let s = s.clone();
                ctx.step("tell", async move {
                    s.lock().push(it);
                    Ok(())
                })
            });
        App::new(agent.build().unwrap())
            .bind(RUN, async |ctx: Context, agent: Agent, ()| {
                Ok(json!(agent.run(&ctx, "Go").text().await?))
            })
            .bind(YES, async |ctx: Context, _, id: String| {
                ctx.resolve_awakeable(&id, &true);
                Ok(())
            })
    })
    .await;
    let run = world.send(RUN, &()).await;
    fee.store(900, Relaxed);
    world.crash_and_restart().await;
    world.advance(MINUTE).await;
    let approval = shown.lock()[0].clone();
    assert_eq!(approval.calls[0].input, amount(5));
    world.call(YES, &approval.id).await.unwrap();
    let _ = world.result::<Value>(&run).await;
    assert_eq!(paid.count("905"), 0, "5 was shown, and {:?} was paid", paid.all());
}

#[tokio::test]
async fn a_reworded_question_does_not_hang_the_turn() {
    let model = Script::new().calls("send", json!({})).says("Done.");
    let (mut world, version) = deployed(move |version| {
        agent(&model).tools([Tool::durable(
            "send",
            "",
            move |cx: CallContext, _: Nothing| async move {
                Ok(cx
                    .ask_approval(if version == 1 { "Send it?" } else { "Mail it?" })
                    .await?
                    .approved)
            },
        )])
    })
    .await;
    world.ask("Go").await;
    let approval = world.approval().await;
    version.store(2, Relaxed);
    world.crash_and_restart().await;
    world.approve(&approval).await;
    world.advance(MINUTE * 600).await;
    assert!(
        has_ended(&mut world).await || !world.approvals().await.is_empty(),
        "no answer, and nothing to decide"
    );
}

#[tokio::test]
async fn tightening_a_gate_does_not_open_it() {
    let paid = Effects::default();
    let model = Script::new()
        .calls("sleep", json!({"durationSeconds": 600}))
        .says("Waiting.")
        .calls("pay", amount(900))
        .says("Done.");
    let p = paid.clone();
    let (mut world, version) = deployed(move |version| {
        let pay = if version == 1 {
            pay(&p).needs_approval_if(|it: Amount| it.amount > 100)
        } else {
            pay(&p).needs_approval()
        };
        agent(&model).tools([pay, Tool::sleep()])
    })
    .await;
    world.ask("Go").await;
    version.store(2, Relaxed);
    world.crash_and_restart().await;
    world.advance(MINUTE * 20).await;
    assert!(paid.all().is_empty(), "paid {:?} with no approval", paid.all());
}

#[tokio::test]
async fn a_sub_agents_unknown_outcome_reaches_the_history() {
    let pay = Tool::new("pay", "", async |_, _: Amount| {
        crash_here().await;
        Ok("Paid.")
    });
    let helper = agent(&Script::new().calls("pay", amount(5)).says("Seen to."))
        .tools([pay])
        .build()
        .unwrap();
    let model = Script::new().calls("helper", json!({"task": "Pay"})).says("Done.");
    let mut world = World::new(agent(&model).tools([Tool::agent("helper", "", helper)])).await;
    world.ask("Go").await;
    world.answer().await;
    assert!(
        json!(world.history().await).to_string().contains("outcome_unknown"),
        "the lead saw {:?}",
        model.last_request().results()
    );
}

#[tokio::test]
async fn a_sub_agent_that_fails_says_what_it_had_done() {
    let paid = Effects::default();
    let helper = Script::new().calls("pay", amount(5)).fails(ModelError::permanent("down"));
    let helper = agent(&helper).tools([pay(&paid)]).build().unwrap();
    let model = Script::new().calls("helper", json!({"task": "Do it"})).says("Done.");
    answer(agent(&model).tools([Tool::agent("helper", "", helper)])).await;
    assert_eq!(paid.all(), ["5"]);
    let told = json!(model.last_request().messages.iter().map(|it| it.text()).collect::<Vec<_>>())
        .to_string();
    assert!(told.contains("pay"), "{told}");
}

#[tokio::test]
async fn an_interrupt_or_a_time_limit_ends_a_turn_whose_source_hangs() {
    let source = async |cx: TurnContext| {
        cx.sleep(MINUTE * 100_000).await?;
        Ok(Toolset::default())
    };
    let mut world = World::new(
        agent(&Script::new().says("Hi")).tools_from(source).budget(Budget::new().time(MINUTE)),
    )
    .await;
    world.ask("Go").await;
    assert!(world.interrupt("Stop").await);
    world.advance(MINUTE * 600).await;
    assert!(has_ended(&mut world).await, "still running after ten hours");
}

#[tokio::test]
async fn ask_and_wait_returns_for_a_queued_message_that_a_hook_rewrote() {
    let model = Script::new().says("One.").taking(MINUTE).says("Two.");
    let agent = agent(&model)
        .before_run(async |_, text: String| Ok(Verdict::Replace(text.replace("1234", "****"))));
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    let client = world.client();
    let waited =
        tokio::time::timeout(MINUTE * 30, S.ask_and_wait(&client, "test", "Card 1234")).await;
    assert_eq!(model.requests().len(), 2);
    assert!(waited.is_ok(), "it was answered, and the caller still waits");
}

#[tokio::test]
async fn a_steer_that_opens_the_next_turn_has_passed_before_steer() {
    let model =
        Script::new().says("One.").taking(MINUTE * 5).otherwise(|_| Ok(Reply::text("Fine.")));
    let agent = agent(&model).before_steer(async |cx: TurnContext, _| {
        cx.sleep(MINUTE).await?;
        Ok(Verdict::reject("No."))
    });
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    world.steer("FORBIDDEN").await;
    world.interrupt("Stop").await;
    world.advance(MINUTE * 20).await;
    assert!(!model.last_request().messages.iter().any(|it| it.text().contains("FORBIDDEN")));
}

#[tokio::test]
async fn an_interrupt_during_before_run_keeps_the_accepted_messages() {
    let model = Script::new().otherwise(|_| Ok(Reply::text("Fine.")));
    let agent = agent(&model).before_run(async |cx: TurnContext, _| {
        cx.sleep(MINUTE).await?;
        Ok(Verdict::Allow)
    });
    let mut world = World::new(agent).await;
    world.ask("FIRST").await;
    assert!(world.steer("SECOND").await);
    world.interrupt("Stop").await;
    world.advance(MINUTE * 20).await;
    let history = json!(world.history().await).to_string();
    assert!(history.contains("FIRST") && history.contains("SECOND"), "{history}");
}

#[tokio::test]
async fn results_that_the_model_has_not_seen_outlast_a_steer() {
    let big = Tool::new("big", "", async |_, Amount { amount }| {
        tokio::time::sleep(MINUTE).await;
        Ok(format!("RESULT{amount} {}", "word ".repeat(380)))
    });
    let batch = |from: u32| (from..from + 4).map(|it| ("big", amount(it)));
    let model = Script::new().calls_all(batch(0)).calls_all(batch(4)).says("Done.");
    let mut world =
        World::new(agent(&model).tools([big]).context_window(4_000).without_compaction()).await;
    world.ask("Go").await;
    world.advance(MINUTE * 3 / 2).await;
    assert!(world.steer("Hurry").await);
    world.answer().await;
    let seen =
        Vec::from_iter(model.last_request().messages.iter().map(|it| format!("{:.60}", it.text())));
    assert!(seen.iter().any(|it| it.contains("RESULT7")), "{seen:?}");
}

#[tokio::test]
async fn a_decision_outlives_a_roll_over() {
    let mut asked_twice = Vec::new();
    for padding in 975..995 {
        let model = Script::new()
            .calls("humanApproval", json!({"question": "May I?"}))
            .otherwise(|_| Ok(Reply::text("Fine.")));
        let agent = agent(&model).tools([Tool::human_approval()]).instructions_with(
            move |cx: TurnContext| async move {
                if cx.step_number() == 1 {
                    (0..padding).for_each(|_| cx.clear("padding"));
                }
                Ok(String::new())
            },
        );
        let mut world = World::new(agent).await;
        world.ask("Go").await;
        let approval = world.approval().await;
        assert!(world.approve(&approval).await);
        world.advance(MINUTE).await;
        if !has_ended(&mut world).await {
            asked_twice.push((padding, world.approvals().await.len()));
        }
    }
    assert!(asked_twice.is_empty(), "{asked_twice:?}");
}

#[tokio::test]
async fn a_turn_rolls_over_after_a_nested_approval() {
    let (paid, invocations) = (Effects::default(), Effects::default());
    let model = Script::new().calls_all([relayed("pay", amount(5))]).says("Done.");
    let noted = invocations.clone();
    let agent = agent(&model)
        .tools([pay(&paid).needs_approval(), relay()])
        .instructions_with(async |cx: TurnContext| {
            (0..1_000).for_each(|_| cx.clear("padding"));
            Ok(String::new())
        })
        .tools_from(move |cx| {
            let noting = noted.step(&cx, cx.invocation_id());
            async { noting.await.map(|()| Toolset::default()) }
        });
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    let approval = world.approval().await;
    world.approve(&approval).await;
    assert_eq!(world.answer().await.text, "Done.");
    assert_eq!((paid.all().len(), invocations.all().len()), (1, 2));
}

#[tokio::test]
async fn a_yes_after_the_deadline_does_not_count() {
    let paid = Effects::default();
    let model = Script::new().calls("pay", amount(5)).says("Done.");
    let agent = agent(&model)
        .tools([pay(&paid).needs_approval().approve_within(MINUTE)])
        .on_progress(async |ctx: Context, event: ProgressEvent| {
            if json!(event)["type"].as_str().unwrap().contains("pproval") {
                ctx.sleep(MINUTE * 10).await?;
            }
            Ok(())
        });
    let mut world = World::new(agent).await;
    world.ask("Go").await;
    let approval = world.approval().await;
    world.advance(MINUTE * 5).await;
    world.approve(&approval).await;
    world.answer().await;
    assert!(paid.all().is_empty(), "paid four minutes after the request expired");
}

#[tokio::test]
async fn a_gate_does_not_round_a_large_integer() {
    #[derive(Deserialize, JsonSchema)]
    struct Wei {
        wei: u128,
    }
    let call = ToolCall {
        id: "a".into(),
        name: "send".into(),
        arguments: r#"{"wei":100000000000000000001}"#.into(),
    };
    let mut results = Vec::new();
    for is_gated in [false, true] {
        let model = Script::new().replies(Reply::calls([call.clone()])).says("Done.");
        let send = Tool::new("send", "", async |_, Wei { wei }| Ok(wei.to_string()));
        let send = if is_gated { send.needs_approval() } else { send };
        answer(agent(&model).tools([send]).approver(async |_, _| Ok(outlast::Decision::approve())))
            .await;
        results.push(model.last_request().results()[0].to_owned());
    }
    assert_eq!(results[0], "100000000000000000001");
    crate::support::assert_contains(&results[1], "too many digits to be shown exactly");
}

#[tokio::test]
async fn a_decimal_crosses_a_program_exactly_or_not_at_all() {
    let raw = Tool::new("raw", "", async |_, _: Nothing| {
        Ok(serde_json::value::RawValue::from_string(
            r#"{"a":99999999999999.99,"b":9007199254740993.0}"#.into(),
        )?)
    });
    let source = "async (tools) => { const { a, b } = await tools.raw(); return [a, String(b)]; }";
    let model = Script::new().calls("executeProgram", json!({ "source": source })).says("Done.");
    answer(agent(&model).tools([raw]).programs()).await;
    let result = model.last_request().results()[0].to_owned();
    assert!(result.contains("program_error") || result.contains(".99,"), "{result}");
}

#[tokio::test]
async fn a_programs_failure_does_not_call_an_unknown_outcome_failed() {
    let pay = Tool::new("pay", "", async |_, _: Amount| {
        crash_here().await;
        Ok("Paid.")
    });
    let model = Script::new().calls("executeProgram", json!({ "source": "async (tools) => { await tools.pay({amount: 5}).catch(() => 0); throw new Error('x'); }" })).says("Done.");
    answer(agent(&model).tools([pay]).programs()).await;
    let result = model.last_request().results()[0].to_owned();
    assert!(!result.contains("pay (failed)"), "{result}");
}

#[tokio::test]
async fn the_programs_that_run_at_once_are_bounded() {
    let source = json!({ "source": "async (tools) => await tools.slow({amount: 5})" });
    let model =
        Script::new().calls_all((0..100).map(|_| ("executeProgram", source.clone()))).says("Done.");
    let mut world = World::new(agent(&model).tools([slow("slow")]).programs()).await;
    world.ask("Go").await;
    world.advance(MINUTE).await;
    let names = std::fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("comm")).ok());
    let threads = names.filter(|name| name.trim() == "program").count();
    assert!(threads < 100, "{threads} engines, each with 32 MiB to use");
}

#[tokio::test]
async fn sub_agents_that_search_cannot_all_take_the_last_step() {
    let helper = Script::new().otherwise(|seen| {
        Ok(if seen.messages.len() == 1 {
            calling("searchTools", json!({"query": "slow"}))
        } else {
            Reply::text("Found.")
        })
    });
    let sub = agent(&helper).tools([slow("slow").deferred()]).build().unwrap();
    let model =
        Script::new().calls_all((0..8).map(|_| ("helper", json!({"task": "Go"})))).says("Done.");
    run(agent(&model).tools([Tool::agent("helper", "", sub)]).max_steps(10).never_sum_up())
        .await
        .unwrap();
    let calls = helper.requests().len() + model.requests().len();
    assert!(calls <= 10, "{calls} model calls on a budget of 10");
}

#[tokio::test]
async fn a_run_in_a_durable_tool_draws_on_the_budget() {
    let helper = Script::new().otherwise(|_| Ok(calling("slow", amount(0))));
    let sub = agent(&helper).tools([slow("slow")]).never_sum_up().build().unwrap();
    let tool = Tool::durable("helper", "", move |cx: CallContext, _: Nothing| {
        let sub = sub.clone();
        async move { Ok(sub.run(&cx, "Go").await?.steps) }
    });
    let model = Script::new().calls("helper", json!({})).says("Done.");
    run(agent(&model).tools([tool]).max_steps(3)).await.unwrap();
    assert!(
        helper.requests().len() <= 3,
        "{} model calls on a budget of 3",
        helper.requests().len()
    );
}

#[tokio::test]
async fn instructions_of_a_step_count_against_the_window() {
    let big = Tool::new("big", "", async |_, _: Nothing| Ok("word ".repeat(380)));
    let model = Script::new().calls_all((0..4).map(|_| ("big", json!({})))).says("Done.");
    let agent =
        agent(&model).tools([big]).context_window(4_000).without_compaction().instructions_with(
            async |cx: TurnContext| {
                Ok("rule ".repeat(if cx.step_number() > 1 { 2_000 } else { 0 }))
            },
        );
    answer(agent).await;
    let seen = model.last_request();
    let tokens = (seen.instructions.len()
        + seen.messages.iter().map(|it| it.text().len()).sum::<usize>())
        / 4;
    assert!(tokens <= 4_000, "{tokens} tokens");
}
