//! Checks against real outside programs that are too heavy for CI. `scripts/interop` runs them.

use std::path::Path;

use crate::support::{
    Backend, assert_contains, eventually, free_address, http,
    process::{Process, clean, node_modules, outlast},
    world::World,
};

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn a_real_model_drives_a_turn_with_a_tool_call() {
    let (tools, address) = (node_modules().with_file_name(""), free_address());
    let template = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/llama/template.jinja");
    let mut llama = clean(tools.join("llama/bin/llama-server"), &tools);
    llama.args([
        "--model",
        "smollm2.gguf",
        "--offline",
        "--ctx-size",
        "4096",
        "--parallel",
        "1",
        "--temp",
        "0",
        "--predict",
        "200",
        "--jinja",
    ]);
    llama.arg("--chat-template-file").arg(template).args([
        "--host",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
    ]);
    let mut llama = Process::start(&mut llama);
    eventually(async || {
        assert!(!llama.has_exited(), "llama-server did not start");
        http().get(format!("http://{address}/health")).send().await.ok()?.error_for_status().ok()
    })
    .await;

    for backend in [Backend::Sqlite, Backend::Restate] {
        let model = format!("http://{address}/v1");
        let world = World::start_with(backend, &outlast(), |serve| {
            _ = serve.env("OPENAI_COMPATIBLE_BASE_URL", model)
        })
        .await;
        let weather = async {
            loop {
                world.weather.next().await.find_city();
            }
        };
        let (succeeded, answer) = tokio::select! {
            asked = world.command(&["ask", "--agent", "a", "What is the weather in Berlin?"]) => asked,
            never = weather => never,
        };
        let story = world.story().await;
        println!("{backend:?}: {story:#?}");
        assert!(succeeded && world.weather.count() > 0, "{answer}");
        assert_eq!(world.sees("started").await["calls"][0]["input"]["city"], "Berlin");
        assert_eq!(world.sees("finished").await["calls"][0]["status"], "succeeded");
        assert_contains(answer, "21.5");
    }
}
