//! Client-run tools and hooks, in a session of a library user's own.

use outlast::{
    Agent, AgentBuilder, App, Ask, Decision, TurnContext, Verdict, ag_ui,
    http::Listener,
    live::Live,
    session::{ClientToolOutcome, Entry, Event, ResolveApproval, ResolveClientTool, Session},
    testing::Script,
};
use serde_json::json;

use super::client::{Client, tool, user};
use crate::support::{Backend, app::Served, assert_contains, eventually, free_address};

on!(a_call_is_carried_on_by_new_code_and_answered_once: sqlite = Sqlite, replaying = Replaying);
on!(hooks_guard_messages_and_client_tools: sqlite = Sqlite);

const CHAT: Session = Session::new("Chat", "ChatSession");

fn app(agent: AgentBuilder) -> App<()> {
    CHAT.bind(App::new(()), agent.build().unwrap())
}

async fn a_call_is_carried_on_by_new_code_and_answered_once(backend: Backend) {
    let model = Script::new().calls("paint", json!({ "colour": "red" })).says("Done.");
    let agent = || Agent::builder(model.clone()).approver(async |_, _| Ok(Decision::approve()));
    let mut served = Served::start(backend, app(agent())).await;
    let ask = Ask::new("Paint").offer(serde_json::from_value(tool("paint")).unwrap());
    served.call(CHAT.ask.key("a"), &ask).await.unwrap();
    let history = async |served: &Served| {
        let page = served.call(CHAT.history.key("a"), &Default::default()).await.unwrap();
        Vec::from_iter(page.entries.into_iter().map(|it| it.entry))
    };
    let call = eventually(async || match history(&served).await.pop()? {
        Entry::Event(Event::ClientToolRequest(call)) => Some(call),
        _ => None,
    })
    .await;

    // The new code cannot replay the turn, and would not have let the call through.
    let stricter = agent().before_tool(async |cx: TurnContext, _| {
        cx.step("look it up", async { Ok(()) }).await?;
        Ok(Verdict::Reject("No painting.".into()))
    });
    served.restart(app(stricter)).await;
    assert_eq!(
        served.call(CHAT.client_tool_calls.key("a"), &()).await.unwrap(),
        std::slice::from_ref(&call)
    );
    let as_approval =
        json!({ "approvalId": format!("client_{}", call.tool_call_id), "decision": "approved" });
    let as_approval: ResolveApproval = serde_json::from_value(as_approval).unwrap();
    assert!(!served.call(CHAT.resolve_approval.key("a"), &as_approval).await.unwrap());
    let answer = async |result: &str| {
        let outcome = ClientToolOutcome::Succeeded { result: result.into() };
        let resolve = ResolveClientTool { tool_call_id: call.tool_call_id.clone(), outcome };
        served.call(CHAT.resolve_client_tool.key("a"), &resolve).await
    };
    assert_eq!(answer(&"x".repeat(200_000)).await.unwrap_err().code(), 413);
    assert!(answer("First.").await.unwrap());
    assert!(!answer("Second.").await.unwrap());

    let entries = eventually(async || {
        Some(json!(history(&served).await).to_string()).filter(|it| it.contains("Done."))
    })
    .await;
    assert_contains(&entries, r#""type":"continued""#);
    assert_eq!(entries.matches("client_tool_request").count(), 1);
    assert_eq!(model.last_request().results(), ["First."]);
    assert!(model.last_request().tool_names().contains(&"paint"));
}

async fn hooks_guard_messages_and_client_tools(backend: Backend) {
    let model =
        Script::new().calls_all([("paint", json!({ "colour": "red" })), ("burn", json!({}))]);
    let agent = Agent::builder(model)
        .before_run(async |_, text: String| {
            Ok(if text == "Rude" { Verdict::Reject("Be polite.".into()) } else { Verdict::Allow })
        })
        .before_steer(async |_, _| Ok(Verdict::Reject("Wait.".into())))
        .before_tool(async |cx: TurnContext, call: outlast::ToolUse| {
            Ok(match call.name == "paint" && cx.ask_approval("Paint?").await?.approved {
                true => Verdict::Allow,
                false => Verdict::Reject("No.".into()),
            })
        });
    let (served, address) = (Served::start(backend, app(agent)).await, free_address());
    let endpoint = ag_ui::endpoint(&Live::new().watch(CHAT, outlast::Client::clone(&served)));
    let _server =
        Listener::bind("address", address).unwrap().serve(axum::Router::new().route("/", endpoint));
    let mut client = Client::at(&format!("http://{address}/"));

    client.run(json!({ "add": [user("m1", "Rude")] })).await;
    assert_eq!(client.end().await["code"], "turn_failed");

    client
        .run(json!({ "add": [user("m2", "Please")], "tools": [tool("paint"), tool("burn")] }))
        .await;
    let interrupt = client.end().await["outcome"]["interrupts"][0].clone();
    assert_eq!(interrupt["metadata"]["calls"][0]["input"], json!({ "colour": "red" }));
    assert_eq!(served.call(CHAT.client_tool_calls.key("a"), &()).await.unwrap(), []);
    client.resume(&interrupt, json!({ "approved": true })).await;
    assert_eq!(
        client.end().await["outcome"]["pendingToolCallIds"],
        json!([interrupt["toolCallId"]])
    );

    client.run(json!({ "add": [user("m3", "Blue")], "forwardedProps": { "mode": "steer" } })).await;
    assert_eq!(client.end().await["code"], "message_refused");
}
