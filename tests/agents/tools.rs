//! Tools of each kind, and what comes of their calls.

use std::{io, time::Duration};

use outlast::{
    Budget, CallContext, Error, Retry, Tool, ToolContext, ToolError,
    model::Usage,
    testing::{Script, World, crash_here},
};
use serde_json::{Value, json};

use super::*;
use crate::support::assert_contains;

#[tokio::test]
async fn runs_side_by_side_share_nothing_and_repeat_nothing() {
    let keys = Effects::default();
    let model = Script::new().otherwise(|seen| {
        Ok(match seen.messages.len() {
            1 => calling("key", json!({})),
            _ => Reply::text(format!("{} done", seen.messages[0].text())),
        })
    });
    let noted = keys.clone();
    let agent = agent(&model).tool("key", "", move |cx: ToolContext, Nothing {}| {
        noted.add(cx.idempotency_key());
        async { Ok(()) }
    });
    let mut world = handler(agent, async |ctx, agent| {
        let both = futures::try_join!(agent.run(&ctx, "a").text(), agent.run(&ctx, "b").text())?;
        ctx.sleep(MINUTE).await?;
        Ok(both)
    })
    .await;
    let run = world.send(RUN, &()).await;
    world.crash_and_restart().await;
    assert_eq!(world.result::<Value>(&run).await.unwrap(), json!(["a done", "b done"]));
    let keys = keys.all();
    assert!(keys.len() == 2 && keys[0] != keys[1], "{keys:?}");
    assert_eq!(model.requests().len(), 4);
}

#[tokio::test]
async fn an_outcome_totals_every_reply() {
    let usage = Usage { input: 10, output: 2, cache_read: 3, cache_write: 4, ..Usage::default() };
    let model = Script::new()
        .replies(Reply { usage, ..Reply::text("") })
        .replies(Reply { usage, ..Reply::text("Done.") });
    let mut world = handler(agent(&model), async |ctx, agent| {
        let outcome = agent.run(&ctx, "Go").await?;
        Ok((outcome.steps, outcome.usage, outcome.messages().last().map(|it| it.text().to_owned())))
    })
    .await;
    let usage = json!({ "input": 20, "output": 4, "cacheRead": 6, "cacheWrite": 8, "cost": null });
    assert_eq!(world.call(RUN, &()).await.unwrap(), json!([2, usage, "Done."]));
}

#[tokio::test]
async fn instructions_can_be_written_at_each_step() {
    let model = Script::new().calls("slow", amount(1)).says("Done.");
    let agent = agent(&model).instructions("Be brief.").tools([slow("slow")]);
    answer(agent.instructions_with(async |cx| Ok(format!("Step {}.", cx.step_number())))).await;
    let instructions = Vec::from_iter(model.requests().into_iter().map(|seen| seen.instructions));
    assert_eq!(instructions, ["Be brief.\n\nStep 1.", "Be brief.\n\nStep 2."]);
}

#[tokio::test]
async fn a_run_has_tools_and_data_of_its_own() {
    struct Tenant(&'static str);
    let model = Script::new().calls("whose", json!({})).says("Done.");
    let mut world = handler(agent(&model).tools([slow("slow")]), async |ctx, agent| {
        let clash = agent.run(&ctx, "Go").tools([slow("slow")]).await.unwrap_err();
        let whose = Tool::new("whose", "", async |cx: ToolContext, Nothing {}| {
            Ok(cx.data::<Tenant>()?.0.len())
        });
        agent.run(&ctx, "Go").tools([whose]).data(Tenant("secret")).await?;
        Ok(clash.to_string())
    })
    .await;
    assert_contains(world.call(RUN, &()).await.unwrap(), "two tools named `slow`");
    assert_eq!(model.last_request().results(), ["6"]);
    assert!(!format!("{:?}", model.requests()).contains("secret"));
}

#[tokio::test]
async fn a_batch_overlaps_and_each_failure_stays_with_its_call() {
    let paid = Effects::default();
    let panics = Tool::durable("panics", "", async |_, Nothing {}| -> Result<(), ToolError> {
        panic!("boom")
    });
    let hangs =
        Tool::new("hangs", "", |_, Nothing {}| std::future::pending::<Result<(), ToolError>>());
    let odd =
        Tool::new("odd", "", async |_, ()| Ok(std::collections::BTreeMap::from([((1, 2), 3)])));
    let model = Script::new()
        .calls_all([
            ("slow", amount(20)),
            ("slow", amount(20)),
            ("pay", amount(5000)),
            ("pay", json!({ "amount": "five" })),
            ("panics", json!({})),
            ("hangs", json!({})),
            ("odd", json!({})),
        ])
        .says("Done.");
    let mut world =
        World::new(agent(&model).tools([slow("slow"), pay(&paid), panics, hangs, odd])).await;
    world.ask("Go").await;
    world.advance(29 * MINUTE).await;
    assert_eq!(model.requests().len(), 1);
    world.advance(2 * MINUTE).await;

    let seen = model.last_request();
    let results = seen.results();
    assert_eq!(results[..2], ["Took 20."; 2]);
    let codes =
        ["invalid_input", "invalid_input", "outcome_unknown", "outcome_unknown", "invalid_output"];
    assert_eq!(
        Vec::from_iter(results[2..].iter().map(|it| code(it))),
        codes.map(|it| format!("error {it}"))
    );
    assert_contains(results[2], "/amount");
    assert_eq!(paid.all(), [""; 0]);
}

#[tokio::test]
async fn the_kind_of_an_error_decides_whether_it_is_retried() {
    let times = Effects::default();
    let failing = |name, error: fn() -> ToolError| {
        Tool::new(name, "", move |_, Nothing {}| async move { Err::<(), _>(error()) })
            .safe_to_repeat()
    };
    let (noted, start) = (times.clone(), std::sync::OnceLock::new());
    let patient = Tool::new("patient", "", move |cx: ToolContext, Nothing {}| {
        let waited = start.get_or_init(tokio::time::Instant::now).elapsed().as_secs();
        noted.add(format!("{waited} {}", cx.idempotency_key().rsplit(':').next().unwrap()));
        async { Err::<(), _>(io::Error::other("busy").into()) }
    });
    let retry = Retry::attempts(9).first_delay(Duration::from_secs(1)).factor(3.0);
    let tools = [
        failing("ordinary", || io::Error::other("busy").into()),
        failing("terminal", || Error::bad_request("no").into()),
        failing("coded", || ToolError::new("sold_out", "None left.")),
        patient.safe_to_repeat_with(
            retry.max_delay(Duration::from_secs(5)).give_up_after(Duration::from_secs(15)),
        ),
    ];
    let names = ["ordinary", "terminal", "coded", "patient"];
    let model = Script::new().calls_all(names.map(|name| (name, json!({})))).says("Done.");
    let mut world = World::new(agent(&model).tools(tools)).await;
    world.ask("Go").await;
    world.answer().await;

    let codes = Vec::from_iter(model.last_request().results().into_iter().map(code));
    assert_eq!(
        codes,
        ["error tool_failed", "error tool_failed", "error sold_out", "error tool_failed"]
    );
    assert_eq!(names.map(|name| world.runs_of(name)), [3, 1, 1, 5]);
    assert_eq!(times.all(), ["0 call4", "1 call4", "4 call4", "9 call4", "14 call4"]);
}

#[tokio::test]
async fn a_crash_after_an_effect_never_repeats_it() {
    let paid = Effects::default();
    let (plain, durable) = (paid.clone(), paid.clone());
    let plain = Tool::new("plain", "", move |_, Nothing {}| {
        plain.add("plain");
        async {
            crash_here().await;
            Ok(())
        }
    });
    let durable = Tool::durable("durable", "", move |cx: CallContext, Nothing {}| {
        let paid = durable.clone();
        async move {
            paid.step(&cx, "first").await?;
            let pay = async move {
                paid.add("once");
                crash_here().await;
                Ok(())
            };
            cx.step_once("pay", pay).await
        }
    });
    let model = Script::new().calls("plain", json!({})).calls("durable", json!({})).says("Done.");
    answer(agent(&model).tools([plain, durable])).await;
    assert_eq!(paid.all(), ["plain", "first", "once"]);
    let codes = Vec::from_iter(model.requests()[1..].iter().map(|seen| code(seen.last())));
    assert_eq!(codes, ["error outcome_unknown"; 2]);
}

/// Calls the tool that its arguments name, and returns the output or the code.
pub fn relay() -> Tool {
    #[derive(Deserialize, JsonSchema)]
    struct Relay {
        tool: String,
        input: Value,
    }
    Tool::durable("relay", "", async |cx: CallContext, Relay { tool, input }| {
        Ok(cx.call_tool(&tool, &input).await.unwrap_or_else(|error| json!(error.code())))
    })
}

pub fn relayed(tool: &str, input: Value) -> (&'static str, Value) {
    ("relay", json!({ "tool": tool, "input": input }))
}

#[tokio::test]
async fn nested_calls_have_the_same_checks_and_limits() {
    let paid = Effects::default();
    let other = Tool::handoff("other", "", agent(&Script::new()).build().unwrap());
    let too_deep = relayed("relay", relayed("pay", amount(2)).1);
    let calls = [
        relayed("pay", amount(1)),
        relayed("pay", amount(5000)),
        relayed("nope", json!({})),
        relayed("other", json!({})),
        too_deep,
    ];
    let model = Script::new().calls_all(calls).says("Done.");
    answer(agent(&model).tools([relay(), pay(&paid), other]).budget(Budget::new().depth(2))).await;
    let expected = ["Paid 1.", "invalid_input", "unknown_tool", "invalid_input", "depth_limit"];
    assert_eq!(
        (model.last_request().results(), paid.all()),
        (expected.to_vec(), vec!["1".to_owned()])
    );
}

#[tokio::test]
async fn a_nested_call_that_is_dropped_is_stopped_and_the_model_hears_of_it() {
    let race = Tool::durable("race", "", async |cx: CallContext, Nothing {}| {
        let (quick, long) = (amount(1), amount(20));
        outlast::race([cx.call_tool::<String>("slow", &quick), cx.call_tool("slow", &long)]).await.1
    });
    let model = Script::new().calls("race", json!({})).says("Done.");
    let mut world = World::new(agent(&model).tools([race, slow("slow")])).await;
    world.ask("Go").await;
    world.advance(2 * MINUTE).await;
    assert_eq!(model.last_request().results(), ["Took 1."]);
    assert_contains(
        model.last_request().last(),
        "call1:call-2 to slow, and its outcome is unknown",
    );
}

#[tokio::test]
async fn a_durable_tool_that_runs_out_of_time_can_clean_up() {
    let effects = Effects::default();
    let noted = effects.clone();
    let tool = Tool::durable("hold", "", move |cx: CallContext, Nothing {}| {
        let effects = noted.clone();
        async move {
            let waited = cx.sleep(60 * MINUTE).await;
            effects.step(&cx, "released").await?;
            Ok(waited?)
        }
    });
    let model = Script::new().calls("hold", json!({})).says("Done.");
    answer(agent(&model).tools([tool.timeout(MINUTE)])).await;
    assert_contains(model.last_request().last(), "did not return within 60s");
    assert_eq!(effects.all(), ["released"]);
}

#[tokio::test]
async fn background_results_come_once_each_in_the_order_that_they_end() {
    let model = Script::new()
        .calls_all([
            ("job", amount(9)),
            ("job", amount(3)),
            ("sleep", json!({ "durationSeconds": 86_400 * 30 })),
        ])
        .says("Too early.")
        .says("Still too early.")
        .calls_all(
            ["call3", "call2", "nope"].map(|id| ("cancelOperation", json!({ "operationId": id }))),
        )
        .says("Done.");
    let tools = [slow("job").background(), Tool::sleep(), Tool::cancel_operation()];
    assert_eq!(answer(agent(&model).tools(tools)).await, "Done.");

    let requests = model.requests();
    assert_eq!(requests[1].results()[0], r#"{"status":"pending","operationId":"call1"}"#);
    assert_contains(requests[2].last(), "Took 3.");
    assert_contains(requests[3].last(), "Took 9.");
    let results = requests[4].results();
    assert_eq!(results[0], "Cancelled operation call3.");
    assert_eq!([code(results[1]), code(results[2])], ["error too_late", "error unknown_operation"]);
    assert_eq!(format!("{:?}", requests[4].messages).matches("Took 3.").count(), 1);
}

#[tokio::test]
async fn a_large_result_is_previewed_and_read_in_pages_in_a_later_turn() {
    let text = String::from_iter((0..100_000).map(|line| format!("€{line:06}\n")));
    let whole = text.clone();
    let dump = Tool::new("dump", "", move |_, Nothing {}| std::future::ready(Ok(whole.clone())));
    let model = Script::new().calls("dump", json!({})).says("Early.").says("Done.");
    let mut world = World::new(agent(&model).tools([dump.background()])).await;
    world.ask("Go").await;
    world.answer().await;

    let note = model.last_request().last().to_owned();
    let payload: Value = serde_json::from_str(note.split(['<', '>']).nth(2).unwrap()).unwrap();
    let preview: Value = serde_json::from_str(payload["output"].as_str().unwrap()).unwrap();
    let (head, tail) = (preview["head"].as_str().unwrap(), preview["tail"].as_str().unwrap());
    assert!(text.starts_with(head) && text.ends_with(tail) && preview["totalChars"] == 800_000);
    assert!((9_990..=10_000).contains(&(head.len() + tail.len())) && head.len() / tail.len() <= 2);

    let page = |offset: usize, limit: usize| {
        ("readToolResult", json!({ "ref": preview["ref"], "offset": offset, "limit": limit }))
    };
    let unknown = ("readToolResult", json!({ "ref": "../other" }));
    let _ = model
        .clone()
        .calls_all([page(262_140, 10), page(0, 999_999), page(799_998, 10), unknown])
        .says("Read.");
    world.crash_and_restart().await;
    world.ask("Read it").await;
    let seen = model.last_request();
    let pages = Vec::from_iter(
        seen.results().into_iter().map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    assert_eq!(pages[0]["text"], String::from_iter(text.chars().skip(262_140).take(10)));
    assert_eq!(
        (pages[1]["text"].as_str().unwrap().chars().count(), &pages[1]["nextOffset"]),
        (20_000, &json!(20_000))
    );
    assert_eq!((&pages[2]["text"], &pages[2]["nextOffset"]), (&json!("9\n"), &Value::Null));
    assert_eq!(pages[3]["code"], "unknown_ref");
}

#[tokio::test]
async fn previews_can_be_switched_off_and_output_has_a_limit() {
    let dump =
        Tool::new("dump", "", async |_, Amount { amount }| Ok("x".repeat(1000 * amount as usize)));
    let model = Script::new()
        .calls_all([("dump", amount(50)), ("dump", amount(61))])
        .says("y".repeat(60_001))
        .says("Done.");
    answer(agent(&model).tools([dump]).without_previews().max_output_chars(60_000)).await;
    let seen = model.last_request();
    assert_eq!(
        (seen.results()[0].len(), code(seen.results()[1])),
        (50_000, "error output_limit".into())
    );
    assert_eq!(seen.tool_names(), ["dump"]);
    assert_contains(seen.last(), "over the limit of 60000 characters");
}

#[test]
fn a_wrong_definition_names_the_tool_or_the_field() {
    let agent = || agent(&Script::new());
    let with = |tool: Tool| agent().tools([tool]);
    let cases = [
        (
            with(slow("a").schema(json!({ "type": "object", "required": 5 }))),
            "`a` has an unusable schema",
        ),
        (
            with(slow("a").schema(json!({ "type": "object", "$ref": "http://localhost/x" }))),
            "`a` has an unusable schema",
        ),
        (with(slow("a").timeout(Duration::ZERO)), "`a` has a timeout"),
        (with(slow("a").safe_to_repeat_with(Retry::attempts(0))), "`a` has a retry policy"),
        (with(slow("a").approve_within(MINUTE)), "`a` has approve_within"),
        (with(slow("a").background().ends_turn()), "`a` can only do one"),
        (with(relay().safe_to_repeat()), "`relay` is not a plain tool"),
        (with(slow("readToolResult")), "two tools named `readToolResult`"),
        (with(slow("finish")).allow_finish(), "two tools named `finish`"),
        (agent().budget(Budget::new().tool_calls(0)), "tool_calls"),
        (agent().budget(Budget::new().depth(0)), "depth"),
        (agent().budget(Budget::new().dollars(f64::NAN)), "dollars"),
        (agent().max_output_chars(0), "max_output_chars"),
        (agent().max_output_tokens(0), "max_output_tokens"),
        (agent().context_window(10), "context_window"),
        (agent().compact_at(1.5), "compact_at"),
        (agent().output_schema(json!({ "type": 5 })), "output_schema"),
        (agent().compaction_model("nobody:x"), "nobody"),
    ];
    cases.into_iter().for_each(|(agent, expected)| assert_contains(refusal(agent), expected));
}
