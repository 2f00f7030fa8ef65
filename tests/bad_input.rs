//! Requests that are wrong, or come from where they should not.

use serde_json::{Value, json};

use crate::support::{
    Backend, assert_contains, free_address, http, process::outlast, world::World,
};

on_both_engines!(bad_requests_get_a_4xx_that_names_the_cause, an_unreachable_model_fails_the_turn);

async fn bad_requests_get_a_4xx_that_names_the_cause(backend: Backend) {
    let world = World::start(backend).await;
    let large = |mebibytes: usize| json!({ "message": "x".repeat(mebibytes << 20) }).to_string();
    let cases = [
        ("/Agent/a/ask", r#"{"message": "#.into(), 400, "not valid JSON"),
        ("/Agent/a/ask", r#"{"message": " \n"}"#.into(), 400, "`message` is empty"),
        ("/Agent/a/ask", r#"{"message": 7}"#.into(), 400, "message: invalid type"),
        ("/Agent/a/ask", "{}".into(), 400, "missing field `message`"),
        ("/Agent/a/ask", large(2), 413, "the limit is 1024 KiB"),
        ("/Agent/a/ask", large(17), 413, "the limit is 16 MiB"),
        ("/Agent/a/interrupt", r#"{"reason": ""}"#.into(), 400, "`reason` is empty"),
        ("/Agent/a/watch", r#"{"afterRevision": -1}"#.into(), 400, "afterRevision"),
        (
            "/Agent/a/watch",
            r#"{"afterRevision": 0, "timeoutSeconds": 301}"#.into(),
            400,
            "timeoutSeconds",
        ),
        ("/AgentSession/a/history", r#"{"limit": 101}"#.into(), 400, "limit"),
        ("/AgentSession/a/history", r#"{"fromSequence": 0}"#.into(), 400, "fromSequence"),
        ("/Agent/a/shout", "{}".into(), 404, "shout"),
        ("/Nobody/a/ask", "{}".into(), 404, "Nobody"),
        ("/AgentSession/a/doTurn", "{}".into(), 400, "not public"),
    ];
    for (path, body, status, cause) in cases {
        let request = http()
            .post(format!("{}{path}", world.ingress))
            .header("content-type", "application/json");
        let response = request.body::<String>(body).send().await.unwrap();
        assert_eq!(response.status(), status, "{path}: {cause}");
        assert_contains(
            response.json::<Value>().await.unwrap()["message"].as_str().unwrap(),
            cause,
        );
    }
    assert_eq!(world.history().await, Vec::<Value>::new());
    world.assert_next_message_works().await;
}

async fn an_unreachable_model_fails_the_turn(backend: Backend) {
    let nobody = format!("http://{}/v1", free_address());
    let mut world = World::start_with(backend, &outlast(), |serve| {
        _ = serve.env("OPENAI_COMPATIBLE_BASE_URL", &nobody)
    })
    .await;
    let (succeeded, output) = world.command(&["ask", "--agent", "a", "Hello"]).await;
    assert!(!succeeded);
    assert_contains(output, &format!("no answer from {}", nobody.trim_end_matches("/v1")));

    let model = format!("{}/v1", world.url);
    world.serve.env("OPENAI_COMPATIBLE_BASE_URL", model);
    world.crash_and_restart().await;
    world.assert_next_message_works().await;
}

/// The status from each of the two listeners.
async fn statuses(world: &World, headers: &[(&str, &str)]) -> [u16; 2] {
    let mut statuses = [0; 2];
    for (status, url) in statuses
        .iter_mut()
        .zip([format!("{}/restate/health", world.ingress), format!("{}/api/service", world.api)])
    {
        let request = headers
            .iter()
            .fold(http().get(url), |request, (name, value)| request.header(*name, *value));
        *status = request.send().await.unwrap().status().as_u16();
    }
    statuses
}

#[tokio::test]
async fn pages_from_elsewhere_are_refused() {
    let world = World::start(Backend::Sqlite).await;
    assert_eq!(statuses(&world, &[]).await, [200; 2]);
    assert_eq!(
        statuses(&world, &[("host", "localhost:1"), ("origin", "http://localhost:1")]).await,
        [200; 2]
    );
    for header in [
        ("origin", "https://example.com"),
        ("origin", "null"),
        ("host", "example.com"),
        ("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(statuses(&world, &[header]).await, [403; 2], "{header:?}");
    }
}

#[tokio::test]
async fn a_token_guards_all_but_the_page_and_the_health_route() {
    let world = World::start_with(Backend::Sqlite, &outlast(), |serve| {
        _ = serve.env("OUTLAST_TOKEN", "secret")
    })
    .await;
    assert_eq!(statuses(&world, &[]).await, [401; 2]);
    assert_eq!(statuses(&world, &[("authorization", "Bearer wrong")]).await, [401; 2]);
    assert_eq!(
        statuses(&world, &[("authorization", "Bearer secret"), ("host", "example.com")]).await,
        [200; 2]
    );
}
