//! The features that lean hardest on the engine, on the real ones.

use outlast::{
    Toolset,
    session::{Answer, Entry, ResolveApproval, Session},
};

use super::{programs::program, *};
use crate::support::{Backend, app::Served, eventually};

on_every_backend!(
    discovered_handlers_are_called,
    a_result_of_20_megabytes_is_stored_and_read,
    a_program_gives_the_same_answer_when_killed_between_any_two_calls,
    new_code_carries_on_approvals_children_and_a_handoff,
);

const AGENT: Session = Session::new("Agent", "AgentSession");

fn app(agent: &Agent) -> App<()> {
    AGENT.bind(services::bind(App::new(()), &Effects::default()), agent.clone())
}

async fn history(served: &Served) -> Vec<Entry> {
    crate::support::jobs::history(served, AGENT, "a").await.unwrap()
}

async fn discovered_handlers_are_called(backend: Backend) {
    let (model, agent) = services::discovering();
    let served = Served::start(backend, app(&agent.build().unwrap())).await;
    assert_eq!(
        AGENT.ask_and_wait(&served, "a", "Go").await.unwrap().text,
        "30 days in Peru.|2|null"
    );
    assert_eq!(model.requests()[0].tool_names(), ["readToolResult", "searchTools"]);
    assert!(model.last_request().tools.iter().any(|tool| tool.description == "The policy."));
}

async fn a_result_of_20_megabytes_is_stored_and_read(backend: Backend) {
    let model = Script::new().calls("dump", json!({})).otherwise(|seen| {
        let result: Value = serde_json::from_str(seen.last()).unwrap();
        Ok(match result["text"].as_str() {
            Some(text) => Reply::text(text),
            None => calling(
                "readToolResult",
                json!({ "ref": result["ref"], "offset": 15_000_000, "limit": 9 }),
            ),
        })
    });
    let dump = async |_, Nothing {}| {
        Ok(["x".repeat(15_000_000), "a needle.".into(), "y".repeat(5_000_000)].concat())
    };
    let served =
        Served::start(backend, app(&agent(&model).tool("dump", "", dump).build().unwrap())).await;
    assert_eq!(AGENT.ask_and_wait(&served, "a", "Go").await.unwrap().text, "a needle.");
}

async fn a_program_gives_the_same_answer_when_killed_between_any_two_calls(backend: Backend) {
    const SOURCE: &str = "async t => {
        const order = [];
        const note = amount => t.note({amount}).then(done => (order.push(done), done));
        const winner = await Promise.race([t.sleep({durationSeconds: 3600}), note(1)]);
        await Promise.all([2, 3].map(note));
        const paid = await t.pay({amount: order.length});
        return [winner, paid, await note(4), order];
    }";
    let (effects, paid) = (Effects::default(), Effects::default());
    let noted = effects.clone();
    // Each waits for the test to let it go, in an order that is not the one in which they start.
    let note = Tool::durable("note", "", move |cx: outlast::CallContext, Amount { amount }| {
        let effects = noted.clone();
        async move {
            let go = cx.awakeable::<()>();
            effects.step(&cx, format!("{amount} {}", go.id())).await?;
            Ok(go.await.map(|()| amount)?)
        }
    });
    let model = Script::new()
        .calls_all([program(SOURCE)])
        .otherwise(|seen| Ok(Reply::text(seen.results()[0])));
    let agent = agent(&model)
        .tools([note, pay(&paid).needs_approval(), Tool::sleep()])
        .programs()
        .build()
        .unwrap();
    let mut served = Served::start(backend, app(&agent)).await;
    served.call(AGENT.ask.key("a"), &"Go".into()).await.unwrap();

    for (step, finished) in [("1 ", 0), ("3 ", 1), ("2 ", 2), ("pay", 3), ("4 ", 4)] {
        let count = async |served: &Served| {
            json!(history(served).await).to_string().matches(r#""succeeded""#).count()
        };
        eventually(async || (count(&served).await == finished).then_some(())).await;
        if step == "pay" {
            let approval = eventually(async || {
                served.call(AGENT.approvals.key("a"), &()).await.unwrap().pop()
            })
            .await;
            served.restart(app(&agent)).await;
            assert!(
                served
                    .call(AGENT.resolve_approval.key("a"), &ResolveApproval::approve(&approval))
                    .await
                    .unwrap()
            );
        } else {
            let waiting =
                eventually(async || effects.all().into_iter().find(|it| it.starts_with(step)))
                    .await;
            served.restart(app(&agent)).await;
            served.resolve_awakeable(&waiting[2..], &()).await.unwrap();
        }
    }
    let answer = eventually(async || history(&served).await.iter().find_map(Answer::of)).await;
    assert_eq!(answer.text, r#"[1,"Paid 3.",4,[1,3,2,4]]"#);
    // A step that a kill cut off may run again, but it is then the same call, with the same awakeable.
    let calls = std::collections::BTreeSet::from_iter(effects.all());
    assert_eq!((calls.len(), paid.all(), model.requests().len()), (4, vec!["3".to_owned()], 2));
}

/// The second version issues one more step, so no journal of the first can be replayed.
async fn new_code_carries_on_approvals_children_and_a_handoff(backend: Backend) {
    const CHILD: Handler<(), String> = Handler::new("Child", "run");
    let (paid, children) = (Effects::default(), Effects::default());
    let inner = Script::new().calls("sleep", json!({ "durationSeconds": 3600 })).says("Early.");
    let calls = [
        ("humanApproval", json!({ "question": "Go on?" })),
        ("pay", amount(5)),
        ("child", json!({})),
        ("helper", json!({ "task": "Wait" })),
    ];
    let second =
        Script::new().calls_all(calls).otherwise(|seen| Ok(Reply::text(seen.results().join("|"))));
    let helper = Tool::agent("helper", "", agent(&inner).tools([Tool::sleep()]).build().unwrap());
    let tools = [
        Tool::human_approval(),
        pay(&paid).needs_approval(),
        Tool::handler("child", "", CHILD),
        helper,
    ];
    let billing = Tool::handoff("billing", "", agent(&second).tools(tools).build().unwrap());
    let first = agent(&Script::new().calls("billing", json!({}))).tools([billing]).build().unwrap();
    let upgraded =
        first.to_builder().tools_from(async |cx| cx.now().await.map(|_| Toolset::default()));
    let version = |agent: &Agent| {
        let children = children.clone();
        app(agent).bind(CHILD, move |ctx: Context, _, ()| {
            let done = ctx.awakeable();
            let noted = children.step(&ctx, done.id());
            async { noted.await.and(done.await) }
        })
    };

    let mut served = Served::start(backend, version(&first)).await;
    served.call(AGENT.ask.key("a"), &"Go".into()).await.unwrap();
    let listed = async |served: &Served| served.call(AGENT.approvals.key("a"), &()).await.unwrap();
    let approvals =
        eventually(async || Some(listed(&served).await).filter(|it| it.len() == 2)).await;
    let child =
        eventually(async || children.all().pop().filter(|_| inner.requests().len() == 2)).await;
    let requests = async |served: &Served| {
        json!(history(served).await).to_string().matches("approval_request").count()
    };
    eventually(async || (requests(&served).await == 2).then_some(())).await;

    served.restart(version(&upgraded.build().unwrap())).await;
    assert_eq!(listed(&served).await, approvals);
    for approval in &approvals {
        assert!(
            served
                .call(AGENT.resolve_approval.key("a"), &ResolveApproval::approve(approval))
                .await
                .unwrap()
        );
    }
    served.resolve_awakeable(&child, &"Joined.").await.unwrap();

    let answer = eventually(async || history(&served).await.iter().find_map(Answer::of)).await;
    let results = Vec::from_iter(answer.text.split('|'));
    assert_eq!(results[1..3], ["Paid 5.", "Joined."], "{results:?}");
    assert_eq!(code(results[3]), "error outcome_unknown");
    assert!(format!("{:?}", second.last_request()).contains("It was approved."));
    assert!(json!(history(&served).await).to_string().contains(r#""type":"continued""#));
    assert_eq!(
        (requests(&served).await, paid.all().len(), children.count(&child)),
        (2, 1, children.all().len())
    );
}
