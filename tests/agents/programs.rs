//! JavaScript that the model writes.

use outlast::{ToolError, Verdict, session::TurnStatus};
use serde_json::value::RawValue;

use super::*;
use crate::support::assert_contains;

pub fn program(source: &str) -> (&'static str, Value) {
    ("executeProgram", json!({ "source": source }))
}

/// Returns the JSON that it is given as text.
fn raw() -> Tool {
    #[derive(Deserialize, JsonSchema)]
    struct Raw {
        json: String,
    }
    Tool::new("raw", "", async |_, Raw { json }| Ok(RawValue::from_string(json)?))
}

async fn results(sources: &[&str]) -> Vec<String> {
    let echo = Tool::new("echo", "", async |_, input: serde_json::Map<String, Value>| {
        Ok(json!(input).to_string())
    });
    let fails = Tool::new("fails", "", async |_, Nothing {}| {
        Err::<(), _>(ToolError::new("sold_out", "None left."))
    });
    let model = Script::new().calls_all(sources.iter().map(|source| program(source))).says("Done.");
    answer(
        agent(&model)
            .tools([raw(), echo, fails, slow("slow").deferred(), Tool::sleep()])
            .programs(),
    )
    .await;
    model.last_request().results().into_iter().map(str::to_owned).collect()
}

async fn assert_results(cases: &[(&str, &str)]) {
    for (result, (source, expected)) in
        results(&Vec::from_iter(cases.iter().map(|it| it.0))).await.iter().zip(cases)
    {
        assert_eq!(result, expected, "{source}");
    }
}

async fn assert_errors(cases: &[(&str, &str)]) {
    for (result, (source, expected)) in
        results(&Vec::from_iter(cases.iter().map(|it| it.0))).await.iter().zip(cases)
    {
        assert!(
            result.contains("program_error") && result.contains(expected),
            "{source}: {result}"
        );
    }
}

#[tokio::test]
async fn a_program_composes_tools_and_only_its_result_is_seen() {
    assert_results(&[
        ("async function main(tools) { return (await tools.raw({json: '{\"a\":[1,2]}'})).a; }; ", "[1,2]"),
        ("async t => Promise.race([t.slow({amount: 9}), t.slow({amount: 1})]) // the first", "Took 1."),
        ("async t => Promise.any([t.fails(), t.sleep({durationSeconds: 86400})])", "Slept for 86400 seconds."),
        (
            "async t => Promise.allSettled([t.fails({})])",
            r#"[{"status":"rejected","reason":{"name":"Error","code":"sold_out","message":"None left."}}]"#,
        ),
        ("async t => Promise.all([t.nope({}), t.executeProgram({source: '1'}), t.slow({})].map(p => p.catch(e => e.code)))", r#"["unknown_tool","unknown_tool","invalid_input"]"#),
        ("async () => {}", "null"),
        (
            "async () => [typeof Date, typeof Math.random, typeof console, typeof setTimeout, typeof fetch, typeof require, typeof performance, typeof WeakRef, typeof process].filter(it => it != 'undefined')",
            "[]",
        ),
    ])
    .await;
}

#[tokio::test]
async fn values_cross_exactly_or_not_at_all() {
    let exact = r#"{"id":9007199254740993,"huge":-123456789012345678901234567890,"x":0.1,"s":"€😀\u0000","__proto__":{"a":1}}"#;
    let round_trip = format!("async t => t.raw({{json: {}}})", json!(exact));
    assert_results(&[
        (&round_trip, exact),
        (
            "async t => t.echo({id: await t.raw({json: '18446744073709551615'}), gone: undefined})",
            r#"{"id":18446744073709551615}"#,
        ),
        (r#"async t => typeof await t.raw({json: '"123"'})"#, "string"),
    ])
    .await;
    assert_errors(&[
        ("async () => NaN", "NaN cannot"),
        ("async () => 2 ** 60", "use a BigInt"),
        ("async () => [undefined]", "undefined cannot"),
        ("async () => new Map([[1, 2]])", "A Map cannot"),
        ("async t => ({total: t.slow({amount: 1})})", "A Promise cannot"),
        ("async () => { const a = {}; a.a = a; return a; }", "contains itself"),
        ("async () => '😀'[0]", "surrogate"),
        ("async t => t.echo({a: Infinity})", "Infinity cannot"),
        ("async t => t.echo(1, 2)", "exactly one object"),
        ("async t => t.raw({json: '0.123456789012345678901'})", "The call succeeded, but"),
    ])
    .await;
}

#[tokio::test]
async fn a_program_that_goes_wrong_is_a_tool_error() {
    assert_errors(&[
        ("async () => {\n return ) }", "SyntaxError"),
        ("1 + 1", "must be a function"),
        (
            "async t => { await t.echo({}); await t.echo({});\n await t.fails({}); }",
            "2 x echo (succeeded), 1 x fails (failed)",
        ),
        ("async () => new Promise(() => {})", "can never happen"),
        ("async () => 'x'.repeat(64001)", "64000 characters"),
        ("async t => { for (;;) await t.raw({json: '1'}); }", "more than 128 calls"),
        ("async t => { for (;;) t.echo({a: 'x'.repeat(1e6)}); }", ""),
        ("async () => import('os')", "Error"),
        ("async () => { const f = () => f() + 1; return f(); }", "stack"),
        ("async () => { const a = []; for (;;) a.push('x'.repeat(1e6) + a.length); }", "memory"),
        ("async () => new Array(2 ** 32 - 1).includes(1)", "too long"),
        ("async () => [].indexOf.call({length: 2 ** 53 - 1}, 1)", "too long"),
    ])
    .await;
}

#[tokio::test]
async fn endless_work_ends_and_cannot_be_caught() {
    assert_errors(&[
        ("async () => { for (;;) try { for (;;); } catch {} }", "endless loop"),
        ("async () => { for (;;) await 1; }", ""),
        ("async () => /(a*)*b/.test('a'.repeat(40))", "endless loop"),
    ])
    .await;
}

#[tokio::test]
async fn calls_pass_the_hooks_and_one_that_is_not_awaited_is_reported() {
    let paid = Effects::default();
    let source = "async t => { const no = await t.pay({amount: 13}).catch(e => e.code); t.pay({amount: 1}); return no; }";
    let model = Script::new().calls_all([program(source)]).says("Done.");
    let agent = agent(&model).tools([pay(&paid)]).programs().before_tool(async |_, call| {
        Ok(if call.input == amount(13) { Verdict::reject("Unlucky") } else { Verdict::Allow })
    });
    answer(agent).await;
    assert_eq!((model.last_request().results(), paid.all().len()), (vec!["denied"], 0));
    assert_contains(model.last_request().last(), "to pay, and it was stopped");
}

#[tokio::test]
async fn a_steer_sends_it_to_the_background_and_it_cannot_catch_an_interrupt() {
    let paid = Effects::default();
    let source = "async t => { try { return await t.slow({amount: 5}); } catch { return t.pay({amount: 1}); } }";
    let model = Script::new()
        .calls_all([program(source)])
        .says("Early.")
        .says("Done.")
        .calls_all([program(source)])
        .says("Stopped.");
    let mut world = World::new(agent(&model).tools([slow("slow"), pay(&paid)]).programs()).await;
    world.ask("Go").await;
    world.steer("Any news?").await;
    assert_eq!(code(model.last_request().results()[0]), "pending");
    assert_eq!(world.answer().await.text, "Done.");
    assert_contains(model.last_request().last(), "Took 5.");

    world.ask("Again").await;
    world.interrupt("Stop").await;
    assert_eq!((world.answer().await.status, paid.all().len()), (TurnStatus::Interrupted, 0));
}

#[tokio::test]
async fn in_code_mode_programs_are_the_only_way_and_can_end_the_turn() {
    let model = Script::new()
        .calls("raw", json!({ "json": "1" }))
        .calls_all([program("async t => t.searchTools({query: 'slow'})")])
        .calls_all([program("async () => { finish({amount: 5000}); }")])
        .calls_all([program("async () => { await finish({amount: 1}); throw new Error('No'); }")])
        .calls_all([program("async t => { finish({amount: await t.raw({json: '7'})}); }")]);
    let agent = agent(&model)
        .tools([raw(), slow("slow").deferred()])
        .code_mode()
        .output::<Amount>()
        .require_finish();
    assert_eq!(run(agent).await.unwrap().into_value::<Amount>().unwrap().amount, 7);
    let requests = model.requests();
    assert!(requests.iter().all(|seen| seen.tool_names() == ["executeProgram"]));
    assert_contains(requests[1].last(), "Call tools from a program");
    assert_eq!(
        [0, 2].map(|step| requests[step].tools[0].description.contains(r#"tools["slow"]"#)),
        [false, true]
    );
    assert_contains(requests[3].last(), "invalid_input");
}
