//! A mistake stops the start, and says where it is and what to do.

use super::*;

async fn refusal(file: &str, variables: &[(&str, &str)], flags: &[&str]) -> String {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("outlast.toml"), file).unwrap();
    let mut serve = clean(outlast(), directory.path());
    serve.arg("serve").args(flags).envs(variables.iter().copied());
    let (started, complaint) = run(serve).await;
    assert_eq!((started, complaint.lines().count()), (false, 1), "{complaint}");
    complaint
}

#[tokio::test]
async fn a_mistake_in_the_file_names_the_key_and_a_fix() {
    let twins = "guardrails = [{ id = 'a', rule = 'No.' }, { id = 'a', rule = 'Yes.' }]";
    let cases = [
        ("modle = 'demo'", "line 1, `modle`", "did you mean `model`?"),
        ("fallback_models = []", "line 1, `fallback_models`", "did you mean `fallback`?"),
        ("[sandbox]\nnetwrk = true", "line 2, `sandbox.netwrk`", "did you mean `network`?"),
        ("[sandbox]\nmodel = 'demo'", "line 2, `sandbox.model`", "move it above"),
        ("network = true", "line 1, `network`", "move it under [sandbox]"),
        ("api_key = 'sk-marker'", "line 1, `api_key`", "in the environment"),
        ("api_key: sk-marker", "line 1, `api_key`", "key = \"value\""),
        ("effort = 'hihg'", "line 1, `effort`", "did you mean `high`?"),
        ("fallback = 'demo'", "line 1, `fallback`", "write a list"),
        ("max_steps = 0", "line 1, `max_steps`", "above 0"),
        ("model = 'gpt-5'", "`model`", "provider:model"),
        ("fallback = ['xai:grok']", "`fallback`", "set XAI_API_KEY"),
        ("guardrail_model = 'x'", "`guardrail_model`", "provider:model"),
        ("embedding_model = 'x'", "`embedding_model`", "provider:model"),
        ("max_dollars = -1", "`max_dollars`", "more than zero"),
        ("max_dollars = 1\nmodel = 'ollama:x'", "`max_dollars`", "under [prices]"),
        ("max_output_tokens = 5", "`max_output_tokens`", "from 1024 to 64000"),
        ("context_window = 0", "`context_window`", "window"),
        (twins, "`guardrails`", "two guardrails have the id `a`"),
        ("skills = 'absent'", "`skills`", "absent"),
        ("public_url = 'example.com'", "`public_url`", "https://"),
        ("listen = '0.0.0.0:0'", "`listen`", "set OUTLAST_TOKEN"),
        ("[mcp.crm]\ntype = 'http'", "`mcp`: crm", "`url` is missing"),
        ("[sandbox]\nprovider = 'docker'", "`sandbox.provider`", "`local` or `modal`"),
    ];
    for (file, key, fix) in cases {
        let complaint = refusal(file, &[], &[]).await;
        assert_contains(&complaint, &format!("outlast.toml: {key}"));
        assert_contains(&complaint, fix);
        assert!(!complaint.contains("sk-marker"), "{complaint}");
    }
}

#[tokio::test]
async fn the_source_that_won_is_blamed() {
    let (file, variables) = ("model = 'filed'", [("AGENT_MODEL", "set")]);
    assert_contains(
        refusal(file, &variables, &[]).await,
        "AGENT_MODEL: cannot use the model `set`",
    );
    assert_contains(
        refusal(file, &variables, &["--model", "flagged"]).await,
        "--model: cannot use the model `flagged`",
    );
}

#[tokio::test]
async fn files_with_only_carriage_returns_are_read_line_by_line() {
    let world = World::start_with(Backend::Sqlite, &outlast(), |serve| {
        let write = |name, text| fs::write(serve.get_current_dir().unwrap().join(name), text);
        write(".env", "# Keys\rOPENAI_COMPATIBLE_API_KEY=sk-marker\r").unwrap();
        write("outlast.toml", "# Tone\rinstructions = 'Rhyme.'\r").unwrap();
    })
    .await;
    world.ask("Hello").await;
    let request = in_time(world.model.next()).await;
    assert_eq!(request.headers["authorization"], "Bearer sk-marker");
    assert_contains(&request.messages()[0], "Rhyme.");
}
