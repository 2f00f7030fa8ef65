//! `/metrics`

use super::*;
use crate::support::eventually;

on_every_backend!(turns_model_calls_and_tools_are_each_counted_once);

/// Once it has this line.
async fn scrape(world: &World, line: &str) -> String {
    eventually(async || {
        let response = http().get(format!("{}/metrics", world.api)).send().await.unwrap();
        Some(response.text().await.unwrap()).filter(|text| text.contains(line))
    })
    .await
}

async fn turns_model_calls_and_tools_are_each_counted_once(backend: Backend) {
    let world = World::start_with(backend, &outlast(), |serve| {
        let prices = "prices.'openai-compatible:scripted' = { input = 100000, output = 0 }";
        fs::write(serve.get_current_dir().unwrap().join("outlast.toml"), prices).unwrap();
    })
    .await;
    world.ask("Go").await;
    let calls = [("a", "listSchedules", json!({})), ("b", "readMemories", json!({ "ids": 7 }))];
    world.model.next().await.call(&calls);
    world.model.next().await.say("Done.");

    let text = scrape(&world, r#"outlast_turns_total{status="completed"} 1"#).await;
    let model = r#"model="openai-compatible:scripted""#;
    for line in [
        &format!(r#"outlast_model_calls_total{{{model},outcome="ok"}} 2"#),
        &format!(r#"outlast_model_tokens_total{{{model},kind="input"}} 20"#),
        &format!(r#"outlast_model_cost_dollars_total{{{model}}} 2.0"#),
        &format!(r#"outlast_model_call_duration_seconds_count{{{model}}} 2"#),
        r#"outlast_tool_calls_total{tool="listSchedules",outcome="ok"} 1"#,
        r#"outlast_tool_calls_total{tool="readMemories",outcome="invalid_input"} 1"#,
        r#"outlast_turn_duration_seconds_count{status="completed"} 1"#,
    ] {
        assert_contains(&text, &format!("{line}\n"));
    }
}

#[tokio::test]
async fn clients_cannot_make_labels_without_end() {
    let world = serving(&[]).await;
    for number in 0..66 {
        let ask = json!({ "message": "Go", "model": format!("openai-compatible:\"{number}") });
        assert_eq!(world.post(&format!("/Agent/{number}/ask"), ask).await.0, 200);
        in_time(world.model.next()).await.say("Done.");
    }
    let text = in_time(scrape(&world, r#"outlast_turns_total{status="completed"} 66"#)).await;
    assert_eq!(text.matches("\noutlast_model_calls_total{").count(), 65);
    assert_contains(&text, r#"outlast_model_calls_total{model="other",outcome="ok"} 2"#);
    assert_contains(&text, r#"model="openai-compatible:_0""#);
}

#[tokio::test]
async fn they_can_be_switched_off() {
    let world = serving(&[("OUTLAST_METRICS", "False")]).await;
    assert_eq!(http().get(format!("{}/metrics", world.api)).send().await.unwrap().status(), 404);
}
