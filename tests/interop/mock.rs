//! A tool turn on each wire format against aimock. That takes any request, so each is also held
//! against the types of the provider's own SDK.

use std::{fs, process::Command};

use outlast::{
    Agent, App, Ask, Context, Handler, Tool,
    model::{Attachment, Effort},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::script;
use crate::{
    models::{PDF, PNG},
    support::{
        Backend,
        app::Served,
        eventually, free_address, http, in_time,
        outside::Outside,
        process::{Process, clean, tools},
        wire::Wire,
    },
};

const ASK: Handler<Ask, String> = Handler::new("Test", "ask");

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    city: String,
}

fn fixtures() -> Value {
    let call =
        |city: &str| json!({ "name": "lookup", "arguments": json!({ "city": city }).to_string() });
    json!({ "fixtures": [
        { "match": { "toolResultContains": "Mild in Bern" }, "response": { "content": "All three are mild." } },
        { "match": { "toolResultContains": "Mild in Rome" }, "response": { "toolCalls": [call("Bern")] } },
        { "match": { "userMessage": "Three cities" }, "response": { "reasoning": "Two first.", "toolCalls": [call("Oslo"), call("Rome")] } },
    ] })
}

/// Passes the model's requests on to `upstream`, and keeps their bodies.
async fn relay(outside: &Outside, upstream: &str, bodies: &mut Vec<Value>) -> String {
    loop {
        let request = outside.model.next().await;
        bodies.push(request.body.clone());
        let forward = http()
            .post(format!("{upstream}{}", request.path))
            .query(&request.query)
            .json(&request.body);
        let response = forward.send().await.unwrap();
        let content_type = [("content-type", response.headers()["content-type"].clone())];
        request.respond((response.status(), content_type, response.bytes().await.unwrap()));
    }
}

#[tokio::test]
#[ignore = "run by scripts/interop"]
async fn a_tool_turn_passes_on_each_format_and_its_requests_fit_the_official_schemas() {
    let (directory, address, packages) =
        (tempfile::tempdir().unwrap(), free_address(), tools().join("oracles"));
    fs::write(directory.path().join("fixtures.json"), fixtures().to_string()).unwrap();
    let mut aimock = clean(packages.join("node_modules/.bin/llmock"), directory.path());
    let _aimock = Process::start(aimock.args([
        "--strict",
        "--fixtures",
        "fixtures.json",
        "--port",
        &address.port().to_string(),
    ]));
    in_time(eventually(async || std::net::TcpStream::connect(address).ok())).await;

    for wire in Wire::ALL {
        let (outside, mut bodies) = (Outside::start(), Vec::new());
        for with_everything in [false, true] {
            let lookup = Tool::new("lookup", "The weather.", async |_, Lookup { city }| {
                Ok(format!("Mild in {city}"))
            });
            let mut agent = match wire {
                // OpenRouter's own fields are not in OpenAI's schema.
                Wire::Chat => Agent::builder(
                    outlast::model::ProviderModel::new("openai-compatible:m")
                        .base_url(wire.base_url(&outside.url)),
                ),
                _ => Agent::builder(wire.model(&outside)),
            };
            let mut ask = Ask::new("Three cities");
            if with_everything {
                let schema = json!({ "type": "object", "properties": { "verdict": { "type": "string" } }, "required": ["verdict"] });
                agent = agent
                    .effort(Effort::Low)
                    .show_reasoning()
                    .max_output_tokens(4096)
                    .output_schema(schema);
                ask =
                    ask.attach(Attachment::new("a.png", PNG)).attach(Attachment::new("b.pdf", PDF));
            }
            let agent = agent.instructions("Be brief.").tools([lookup]).build().unwrap();
            let app = App::new(agent).bind(ASK, async |ctx: Context, agent: Agent, ask| {
                agent.run(&ctx, ask).await?.into_text()
            });
            let (served, upstream) =
                (Served::start(Backend::Sqlite, app).await, format!("http://{address}"));
            let answer = tokio::select! {
                answer = in_time(served.call(ASK, &ask)) => answer.unwrap_or_else(|error| panic!("{wire:?}: {error}")),
                never = relay(&outside, &upstream, &mut bodies) => never,
            };
            assert_eq!(answer, "All three are mild.", "{wire:?}");
        }
        assert_eq!(bodies.len(), 6, "{wire:?}");

        let file = directory.path().join("requests.json");
        fs::write(&file, json!(bodies).to_string()).unwrap();
        let mut oracle = match wire {
            Wire::Gemini | Wire::Converse => Command::new(tools().join("python/bin/python")),
            _ => Command::new("node"),
        };
        let program = if matches!(wire, Wire::Gemini | Wire::Converse) {
            script("oracles/check.py")
        } else {
            packages.join("check.mjs")
        };
        let status = oracle
            .arg(program)
            .arg(format!("{wire:?}"))
            .arg(file)
            .current_dir(&packages)
            .status()
            .unwrap();
        assert!(status.success(), "{wire:?}");
    }
}
