//! The embedded ingress, held against a real Restate server and Restate's own client.

use std::{collections::BTreeMap, time::Duration};

use outlast::{App, Context, Error, Handler, KeyedHandler};
use serde_json::{Value, json};

use super::HOUR;
use crate::support::{
    Backend,
    app::Served,
    eventually, http, in_time,
    process::{clean, tools},
};

on_both_engines!(the_npm_client_works);

const ECHO: Handler<Value, Value> = Handler::new("Plain", "echo");
const NOTHING: Handler<(), ()> = Handler::new("Plain", "nothing");
const FAIL: Handler<u16, ()> = Handler::new("Plain", "fail");
const FOREVER: Handler<(), ()> = Handler::new("Plain", "forever");
const HIDDEN: Handler<(), ()> = Handler::new("Plain", "hidden").private();
const ADD: KeyedHandler<u32, u32> = Handler::exclusive("Counter", "add");
const KEY: KeyedHandler<(), String> = Handler::shared("Counter", "key");
const WAIT: KeyedHandler<(), Value> = Handler::workflow("Flow", "run");
const AWAKEABLE: KeyedHandler<(), String> = Handler::workflow_shared("Flow", "awakeable");

fn app() -> App<()> {
    App::new(())
        .bind(ECHO, async |_, (), value| Ok(value))
        .bind(NOTHING, async |_, (), ()| Ok(()))
        .bind(FAIL, async |_, (), code| Err(Error::new(code, "as asked")))
        .bind(FOREVER, async |ctx: Context, (), ()| ctx.sleep(HOUR).await)
        .bind(HIDDEN, async |_, (), ()| Ok(()))
        .bind(ADD, async |ctx: Context, (), amount| {
            let total = ctx.get("total").await?.unwrap_or(0) + amount;
            ctx.set("total", &total);
            Ok(total)
        })
        .bind(KEY, async |ctx: Context, (), ()| Ok(ctx.key().to_owned()))
        .bind(WAIT, async |ctx: Context, (), ()| {
            let awakeable = ctx.awakeable();
            ctx.resolve_promise("id", &awakeable.id()).await?;
            awakeable.await
        })
        .bind(AWAKEABLE, async |ctx: Context, (), ()| ctx.promise("id").await)
}

/// `METHOD PATH [header=value ...] [BODY]`. A body goes as JSON unless a content type is given.
/// `{id}` is the last invocation id that came back, and `{sign}` the last awakeable id.
const REQUESTS: &str = r#"
    GET /restate/health
    POST /restate/health
    GET /
    GET /restate
    GET /restate/nonsense
    GET /restate/health/more

    POST /Plain/echo {"a":[1,2.5,"é"]}
    POST /Plain/echo content-type=application/json;charset=utf-8 1
    POST /Plain/echo content-type=APPLICATION/JSON 1
    POST /Plain/echo content-type=text/plain 1
    POST /Plain/echo content-type=application/x-www-form-urlencoded 1
    POST /Plain/echo content-type=application/problem+json 1
    POST /Plain/echo content-type= 1
    POST /Plain/echo content-type=application/json
    POST /Plain/echo content-type=text/plain
    POST /Plain/echo {"broken
    POST /Plain/echo
    POST /Plain/echo?unknown=1 1
    GET /Plain/echo
    PUT /Plain/echo 1
    DELETE /Plain/echo
    POST /Plain/nothing
    POST /Plain/nothing {}
    POST /Plain/nothing null
    POST /Plain/nothing 7
    POST /Plain/fail 404
    POST /Plain/fail 500
    POST /Plain/fail 599
    POST /Plain/fail "text"
    POST /Plain/hidden
    POST /Plain/hidden/send
    POST /Plain/missing
    PUT /Plain/missing
    POST /Missing/echo
    POST /Plain
    POST /Plain/
    POST /Plain/echo/ 1
    POST /Plain/echo/more 1
    POST /Plain/echo/send/more 1
    POST /plain/echo 1

    POST /Counter/a/add 2
    POST /Counter/a/add 3
    POST /Counter/a%2Fb%20%C3%A9+/key
    POST /Counter/send/key
    POST /Counter//key
    POST /Counter/%FF/key
    POST /Counter/add 1
    POST /Counter/a/missing
    POST /Counter/a/add/more 1

    POST /Counter/a/add idempotency-key=one 10
    POST /Counter/a/add idempotency-key=one 20
    POST /Counter/a/add/send idempotency-key=one 30
    GET /restate/invocation/{id}/output
    GET /restate/invocation/Counter/a/add/one/attach
    GET /restate/invocation/Counter/a/add/one/output
    GET /restate/invocation/Counter/a/add/two/attach
    GET /restate/invocation/Counter/b/add/one/output
    POST /Plain/fail idempotency-key=one 418
    GET /restate/invocation/Plain/fail/one/attach
    GET /restate/invocation/Plain/fail/one/output
    GET /restate/invocation/Missing/fail/one/output
    GET /restate/invocation/Plain/missing/one/output

    POST /Plain/echo/send 5
    GET /restate/invocation/{id}/attach
    GET /restate/invocation/{id}/output
    POST /restate/invocation/{id}/attach
    GET /restate/invocation/{id}/nonsense
    GET /restate/invocation/{id}
    GET /restate/invocation/nonsense/attach
    POST /Plain/forever/send
    GET /restate/invocation/{id}/output
    GET /Plain/nothing/send
    POST /restate/call/Counter/c/add 7
    POST /restate/send/Counter/c/add 7
    GET /restate/attach/{id}
    GET /restate/output/{id}
    POST /restate/call/Missing/echo

    POST /Plain/echo/send?delay=1h 1
    GET /restate/invocation/{id}/output
    POST /Plain/echo/send?delay=50ms 6
    GET /restate/invocation/{id}/attach
    POST /Plain/echo/send?delay=PT10S 1
    POST /Plain/echo/send?delay=1h%2030m 1
    POST /Plain/echo/send?delay=2days 1
    POST /Plain/echo/send?delay=0s 1
    POST /Plain/echo/send?delaysec=10 1
    POST /Plain/echo/send?delay=10 1
    POST /Plain/echo/send?delay=-1s 1
    POST /Plain/echo/send?delay=soon 1
    POST /Plain/echo?delay=1s 1

    GET /restate/workflow/Flow/a/output
    GET /restate/workflow/Flow/a/attach
    POST /Flow/a/run/send idempotency-key=one
    POST /Flow/a/run/send
    POST /Flow/a/run/send
    POST /Flow/a/run
    POST /Flow/a/awakeable
    GET /restate/workflow/Flow/a/output
    GET /restate/awakeables/{sign}/resolve
    POST /restate/awakeables/{sign}/nonsense
    POST /restate/awakeables/nonsense/resolve 1
    POST /restate/awakeables/{sign}/resolve {"ok":true}
    POST /restate/awakeables/{sign}/resolve {"ok":false}
    GET /restate/workflow/Flow/a/attach
    GET /restate/workflow/Flow/a/output
    GET /restate/workflow/Flow/a
    GET /restate/workflow/Missing/a/output
    POST /Flow/b/run/send
    POST /Flow/b/awakeable
    POST /restate/awakeables/{sign}/reject content-type=text/plain because
    GET /restate/workflow/Flow/b/attach
    POST /Flow/c/run/send
    POST /Flow/c/awakeable
    POST /restate/awakeables/{sign}/resolve
    GET /restate/workflow/Flow/c/attach
"#;

/// Sends one line, and returns all of the response that a client could depend on.
async fn exchange(ingress: &str, line: &str, ids: &mut BTreeMap<&str, String>) -> Value {
    let line = ids.iter().fold(line.to_owned(), |line, (name, id)| line.replace(name, id));
    let [method, path, rest @ ..] = &Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
    let mut headers = BTreeMap::from_iter(rest.iter().filter_map(|word| word.split_once('=')));
    let mut request = http().request(method.parse().unwrap(), format!("{ingress}{path}"));
    if let Some(body) = rest.last().filter(|word| !word.contains('=')) {
        headers.entry("content-type").or_insert("application/json");
        request = request.body(body.to_string());
    }
    headers.retain(|name, value| *name != "content-type" || !value.is_empty());
    let request =
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let response = request
        .timeout(Duration::from_secs(10))
        .send()
        .await
        .unwrap_or_else(|error| panic!("{line}: {error}"));

    let (status, headers) = (response.status(), response.headers().clone());
    let mut body: Value =
        serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or(json!("no JSON"));
    if let Some(id) = body.get_mut("invocationId") {
        ids.insert("{id}", id.take().as_str().unwrap().to_owned());
    }
    if body.as_str().is_some_and(|text| text.starts_with("sign_")) {
        ids.insert("{sign}", body.take().as_str().unwrap().to_owned());
    }
    if let Some(time) = body.get_mut("executionTime") {
        *time = json!(time.is_string());
    }
    if let Some(services) = body.get_mut("services").and_then(Value::as_array_mut) {
        services.retain(|name| name != "OutlastSideStore");
        services.sort_by_key(Value::to_string);
    }
    // A handler's own words must match. The engine's need only be there.
    if let Some(message) = body
        .get_mut("message")
        .filter(|text| !["as asked", "because"].map(Value::from).contains(text))
    {
        *message = json!(message.is_string());
    }
    // Restate can work out the id of an invocation that does not exist.
    let has_id = headers.contains_key("x-restate-id") && status != 404;
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
    json!({ "status": status.as_u16(), "type": header("content-type"), "id": has_id, "source": header("x-restate-error-source"), "body": body })
}

#[tokio::test]
async fn the_embedded_ingress_answers_as_restate_does() {
    let answers = async |backend| {
        let (served, mut ids, mut answers) =
            (Served::start(backend, app()).await, BTreeMap::new(), Vec::new());
        eventually(async || served.call(NOTHING, &()).await.ok()).await;
        for line in REQUESTS.lines().map(str::trim).filter(|line| !line.is_empty()) {
            answers.push((line, exchange(&served.ingress(), line, &mut ids).await));
        }
        answers
    };
    let (ours, theirs) =
        in_time(async { (answers(Backend::Sqlite).await, answers(Backend::Restate).await) }).await;
    let differences = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs);
    let report = String::from_iter(differences.map(|((line, ours), (_, theirs))| {
        format!("{line}\n  ours    {ours}\n  Restate {theirs}\n")
    }));
    assert!(report.is_empty(), "{report}");
}

async fn the_npm_client_works(backend: Backend) {
    let served = Served::start(backend, app()).await;
    let mut node = clean("node", &tools());
    node.args(["--input-type=module", "--eval", include_str!("npm_client.mjs"), &served.ingress()]);
    let output = tokio::process::Command::from(node).output().await.unwrap();
    assert_eq!(output.stdout, b"all passed\n", "{}", String::from_utf8_lossy(&output.stderr));
}
