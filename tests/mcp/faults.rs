//! Calls: what comes back, and what is sent again when nothing does.

use std::time::Duration;

use outlast::{App, Context, Handler, Target, ToolError, mcp::Mcp};
use serde_json::{Value, json};

use super::{
    ASK, CALL, Rig,
    remote::{Fault, Remote, hinted},
    shown,
};
use crate::support::{Backend, app::Served, assert_contains, in_time};

on_both_engines!(a_crash_repeats_only_what_is_safe_to_repeat);
on_every_backend!(a_handler_calls_tools_as_steps);

async fn a_crash_repeats_only_what_is_safe_to_repeat(backend: Backend) {
    let remote = Remote::stateless();
    let mut rig = Rig::on(backend, [remote.server("crm")]).await;
    remote.next("tools/call", [(); 4].map(|()| Fault::Hang));
    let calls = [("mcp__crm__send", json!({})), ("mcp__crm__find", json!({}))];
    drop(rig.model.clone().calls_all(calls).says("Done."));
    let turn = rig.served.send(ASK, &()).await.unwrap();
    let direct = async |tool: &str| {
        let call = Target::from(CALL).idempotency_key(tool);
        rig.served.send(call, &("crm".into(), tool.into(), json!({}))).await.unwrap()
    };
    let (send, find) = (direct("send").await, direct("find").await);
    remote.gets("tools/call", 4).await;

    rig.restart([remote.server("crm")]).await;
    rig.served.attach::<String>(&turn).await.unwrap();
    let seen = rig.model.last_request();
    assert_contains(seen.results()[0], "outcome_unknown");
    assert_eq!(seen.results()[1], "find");
    let unknown = ToolError::from(rig.served.attach::<Value>(&send).await.unwrap_err());
    assert_eq!(unknown.code(), "outcome_unknown");
    assert_eq!(rig.served.attach::<Value>(&find).await.unwrap(), "find");

    let (names, keys) =
        (remote.header_of_calls("mcp-name"), remote.header_of_calls("idempotency-key"));
    assert_eq!(names[4..], ["find", "find"]);
    assert!(keys[4] != keys[5] && keys[4..].iter().all(|key| keys[..4].contains(key)), "{keys:?}");
}

async fn a_handler_calls_tools_as_steps(backend: Backend) {
    const INVOICE: Handler<(), (u32, String)> = Handler::new("Billing", "invoice");
    #[derive(serde::Deserialize)]
    struct Customer {
        id: u32,
    }
    let remote = Remote::start();
    remote.next("tools/call", [Fault::Result(json!({ "content": [text(r#"{"id": 7}"#)] }))]);
    let app = App::new(shown([remote.server("crm").needs_approval()]));
    let app = app.bind(INVOICE, async |ctx: Context, mcp: Mcp, ()| {
        let Customer { id } = mcp.call(&ctx, "crm", "find", &()).await?;
        let sent = mcp.call(&ctx, "crm", "send", &json!({ "to": id })).await?;
        ctx.sleep(Duration::from_millis(1)).await?;
        Ok((id, sent))
    });
    let served = Served::start(backend, app).await;

    assert_eq!(served.call(INVOICE, &()).await.unwrap(), (7, "send".into()));
    let calls = remote.requests("tools/call");
    assert_eq!(calls.len(), 2);
    assert_eq!(calls[1].1["params"]["arguments"], json!({ "to": 7 }));
}

#[tokio::test]
async fn a_call_cut_off_by_a_crash_is_unknown_even_if_its_server_is_gone() {
    in_time(async {
        let remote = Remote::start();
        let mut rig = Rig::new([remote.server("crm")]).await;
        remote.next("tools/call", [Fault::Hang]);
        let input = ("crm".into(), "send".into(), json!({}));
        let call =
            rig.served.send(Target::from(CALL).idempotency_key("once"), &input).await.unwrap();
        remote.gets("tools/call", 1).await;

        rig.restart([]).await;
        assert_contains(rig.served.attach::<Value>(&call).await.unwrap_err(), "[outcome_unknown]");
        assert_contains(rig.failure("crm", "send").await, "unavailable: The call was not sent");
    })
    .await;
}

#[tokio::test]
async fn a_failure_after_sending_is_retried_only_for_safe_tools() {
    in_time(async {
        let remote = Remote::start();
        remote.set().tools.push(hinted("put", "idempotentHint"));
        let rig = Rig::new([remote.server("crm")]).await;
        let faults: [fn() -> Fault; 4] = [
            || Fault::Status(502),
            || Fault::Status(404),
            || Fault::Cut,
            || Fault::Error(-32603, "oops".into()),
        ];
        for (fault, safe) in faults.into_iter().zip(["find", "put", "find", "put"]) {
            let before = remote.count("tools/call");
            remote.next("tools/call", [fault(), fault()]);
            let safe_name = format!("mcp__crm__{safe}");
            let results = rig.turn(&[("mcp__crm__send", json!({})), (&safe_name, json!({}))]).await;
            assert_contains(&results[0], "outcome_unknown");
            assert_eq!(results[1], safe);

            let keys = &remote.header_of_calls("idempotency-key")[before..];
            assert!(keys.len() == 3 && keys[0] != keys[1] && keys[1] == keys[2], "{keys:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_clear_no_is_not_retried_and_a_busy_server_gets_three_tries() {
    in_time(async {
        let remote = Remote::start();
        let rig = Rig::new([remote.server("crm")]).await;
        let refusal = json!({ "isError": true, "content": [text("No such customer.")] });
        remote
            .next("tools/call", [Fault::Result(refusal), Fault::Error(-32602, "é".repeat(5_000))]);
        remote.next("tools/call", [400, 429, 429, 429, 429].map(Fault::Status));

        assert_eq!(rig.failure("crm", "find").await.to_string(), "tool_failed: No such customer.");
        let declined = rig.failure("crm", "find").await;
        assert_contains(
            &declined,
            "mcp_error: the MCP server `crm`: it answered with error -32602",
        );
        assert_eq!(declined.message().matches('é').count(), 1_000);
        assert_contains(rig.failure("crm", "find").await, "HTTP 400");
        assert_contains(
            rig.failure("crm", "send").await,
            "unavailable: the MCP server `crm`: it is busy",
        );
        assert_eq!(remote.count("tools/call"), 4);
        assert_contains(rig.failure("crm", "find").await, "HTTP 429");
        assert_eq!(remote.count("tools/call"), 7);
    })
    .await;
}

#[tokio::test]
async fn a_forgotten_session_is_replaced_before_anything_is_sent() {
    in_time(async {
        let remote = Remote::start();
        let rig = Rig::new([remote.server("crm")]).await;
        rig.call("crm", "send", json!({})).await.unwrap();
        for status in [404, 401, 400] {
            remote.set().sessions.clear();
            remote.set().unknown_session = Some(status);
            assert_eq!(rig.call("crm", "send", json!({})).await.unwrap(), "send");
        }
        assert_eq!([remote.count("initialize"), remote.count("tools/call")], [4, 4]);

        remote.next("ping", [Fault::Status(429)]);
        assert_eq!(rig.call("crm", "send", json!({})).await.unwrap(), "send");
        assert_eq!(remote.count("initialize"), 4, "a busy server keeps its session");

        // It can still happen between the check and the call.
        remote.next("tools/call", [Fault::Status(401)]);
        assert_eq!(rig.call("crm", "find", json!({})).await.unwrap(), "find");
        assert_eq!(remote.count("initialize"), 5);
    })
    .await;
}

#[tokio::test]
async fn a_call_has_a_deadline() {
    in_time(async {
        let remote = Remote::stateless();
        let rig = Rig::new([remote.server("crm").timeout(Duration::from_secs(2))]).await;
        remote.next("tools/call", [Fault::Hang]);
        let results =
            rig.turn(&[("mcp__crm__send", json!({})), ("mcp__crm__find", json!({}))]).await;
        assert_contains(
            &results[0],
            "Outcome unknown: the MCP server `crm`: it did not answer within 2s",
        );
        assert_eq!(results[1], "find");
    })
    .await;
}

#[tokio::test]
async fn a_turn_keeps_its_catalogue_but_never_calls_another_server() {
    in_time(async {
        let (first, second) = (Remote::start(), Remote::start());
        let mut rig = Rig::new([first.server("crm"), first.server("mail")]).await;
        first.next("tools/call", [Fault::Hang]);
        let calls = ["mcp__crm__find", "mcp__crm__send", "mcp__mail__send"];
        rig.script(&calls.map(|name| (name, json!({}))));
        let turn = rig.served.send(ASK, &()).await.unwrap();
        first.gets("tools/call", 1).await;

        rig.restart([
            second.server("crm"),
            first.server("mail").needs_approval(),
            second.server("new"),
        ])
        .await;
        assert_eq!(rig.served.attach::<String>(&turn).await.unwrap(), "Done.");
        assert_eq!(
            rig.offered(),
            ["mcp__crm__find", "mcp__crm__send", "mcp__mail__find", "mcp__mail__send"]
        );
        let told = format!("{:?}", rig.model.last_request().messages);
        assert_eq!(told.matches("its settings have changed since the turn began").count(), 3);
        assert_eq!([first.count("tools/call"), second.count("initialize")], [1, 0]);
    })
    .await;
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

#[tokio::test]
async fn data_comes_once_and_never_as_base64() {
    in_time(async {
        let (remote, photo, data) = (Remote::start(), "QUJD".repeat(700_000), json!({ "n": 1, "m": [2] }));
        let rig = Rig::new([remote.server("crm")]).await;
        let image = json!({ "type": "image", "mimeType": "image/png", "data": photo });
        let omitted = json!({ "type": "image", "mimeType": "image/png", "omittedBase64Characters": 2_800_000 });
        let file = |field: &str, it: Value| json!({ "type": "resource", "resource": { "uri": "a:b", field: it } });
        let cases = [
            (json!({ "structuredContent": data }), data.clone()),
            (json!({ "structuredContent": data, "content": [text(&format!("{data:#}"))] }), data.clone()),
            (
                json!({ "structuredContent": data, "content": [text("Cached."), text(&data.to_string())] }),
                json!({ "structuredContent": data, "content": [text("Cached.")] }),
            ),
            (json!({ "structuredContent": { "result": "Hi" }, "content": [text("Hi")] }), json!("Hi")),
            (
                json!({ "structuredContent": { "result": [1, 2] }, "content": [text("1"), text("2")] }),
                json!({ "result": [1, 2] }),
            ),
            (json!({ "content": [text("One"), text("Two")] }), json!("One\nTwo")),
            (json!({ "content": [] }), json!("")),
            (
                json!({ "content": [image], "structuredContent": { "png": photo } }),
                json!({ "content": [omitted], "structuredContent": { "png": { "omittedBase64Characters": 2_800_000 } } }),
            ),
            (
                json!({ "content": [file("blob", "QUJD".into())] }),
                json!({ "content": [file("omittedBase64Characters", 4.into())] }),
            ),
        ];
        for (result, expected) in cases {
            remote.next("tools/call", [Fault::Result(result)]);
            assert_eq!(rig.call("crm", "find", json!({})).await.unwrap(), expected);
        }
    })
    .await;
}
