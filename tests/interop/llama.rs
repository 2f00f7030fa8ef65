//! A real model, on each of the three routes that llama.cpp's server has.

use super::script;
use crate::support::{
    Backend, assert_contains, eventually, free_address, http, in_time,
    process::{Process, clean, outlast, tools},
    world::World,
};

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn a_real_model_drives_a_turn_with_a_tool_call() {
    let address = free_address();
    let mut llama = clean(tools().join("llama/bin/llama-server"), &tools());
    llama.args([
        "--model",
        "smollm2.gguf",
        "--offline",
        "--ctx-size",
        "2048",
        "--parallel",
        "1",
        "--temp",
        "0",
    ]);
    llama
        .args(["--predict", "200", "--jinja", "--chat-template-file"])
        .arg(script("llama/template.jinja"));
    let mut llama =
        Process::start(llama.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]));
    eventually(async || {
        assert!(!llama.has_exited(), "llama-server did not start");
        http().get(format!("http://{address}/health")).send().await.ok()?.error_for_status().ok()
    })
    .await;

    for (backend, provider, variable) in [
        (Backend::Sqlite, "openai-compatible", "OPENAI_COMPATIBLE_BASE_URL"),
        (Backend::Restate, "openai-compatible", "OPENAI_COMPATIBLE_BASE_URL"),
        (Backend::Sqlite, "openai", "OPENAI_BASE_URL"),
        (Backend::Sqlite, "anthropic", "ANTHROPIC_BASE_URL"),
    ] {
        let world = World::start_with(backend, &outlast(), |serve| {
            serve
                .env("AGENT_MODEL", format!("{provider}:smollm2"))
                .env(variable, format!("http://{address}/v1"));
        })
        .await;
        let ask = async |question: &str| world.command(&["ask", "--agent", "a", question]).await;
        let (succeeded, answer) = tokio::select! {
            asked = ask("What is the weather in Berlin?") => asked,
            never = world.find_every_city() => never,
        };
        println!("{provider} on {backend:?}: {:#?}", world.story().await);
        assert!(succeeded && world.weather.count() > 0, "{answer}");
        assert_eq!(in_time(world.sees("started")).await["calls"][0]["input"]["city"], "Berlin");
        assert_contains(answer, "21.5");

        // A real overflow, and the message after it.
        assert_contains(ask(&"Lorem ipsum. ".repeat(2_000)).await.1, "context size");
        let (succeeded, answer) = tokio::select! {
            asked = ask("Say hello.") => asked,
            never = world.find_every_city() => never,
        };
        assert!(succeeded, "{answer}");
    }
}
