//! `webSearch`, against a server on loopback.

use axum::{Json, http::StatusCode};
use serde_json::{Value, json};

use super::{Agent, codes};
use crate::support::{Backend, outside::Request};

on_both_engines!(a_search_returns_bounded_pages);
on_both_engines!(a_failed_search_is_never_an_empty_one);

fn search() -> [(&'static str, Value); 1] {
    [("webSearch", json!({ "query": "durable agents", "maxResults": 2 }))]
}

/// It shares the model's queue, which takes every route that has no other.
async fn at_tavily(agent: &Agent) -> Request {
    let request = agent.world.model.next().await;
    assert_eq!(request.path, "/tavily/search");
    request
}

async fn a_search_returns_bounded_pages(backend: Backend) {
    let mut agent = Agent::start(backend).await;
    let ids = agent.begin(&search()).await;
    at_tavily(&agent).await.respond(StatusCode::BAD_GATEWAY);
    let request = at_tavily(&agent).await;
    assert_eq!(
        request.body,
        json!({ "query": "durable agents", "max_results": 2, "search_depth": "basic" })
    );
    assert_eq!(request.headers["x-tavily-access-mode"], "keyless");
    let page = json!({ "title": "é".repeat(301), "url": "https://a.example/", "content": "s".repeat(1501), "score": 0.9 });
    request.respond(Json(json!({ "results": [page, page, page] })));

    let page = json!({ "title": "é".repeat(300), "url": "https://a.example/", "snippet": "s".repeat(1500) });
    assert_eq!(
        agent.results(&ids).await,
        [json!({ "query": "durable agents", "results": [page, page] })]
    );
}

async fn a_failed_search_is_never_an_empty_one(backend: Backend) {
    let mut agent = Agent::start_with(backend, |serve| {
        serve.env("TAVILY_API_KEY", "marker-key");
    })
    .await;
    let huge = json!({ "results": [], "answer": "x".repeat(1_000_000) }).to_string();
    let cases = [
        (429, "{}", 1, "quota_exceeded"),
        (432, "{}", 1, "quota_exceeded"),
        (433, "{}", 1, "quota_exceeded"),
        (401, "marker-key is wrong", 1, "search_refused"),
        (503, "{}", 2, "tool_failed"),
        (200, "{}", 1, "invalid_reply"),
        (200, "<html>", 1, "invalid_reply"),
        (200, r#"{"results": [{"title": "No address"}]}"#, 1, "invalid_reply"),
        (200, &huge, 1, "invalid_reply"),
        (200, r#"{"results": []}"#, 1, "ok"),
    ];
    for (status, body, attempts, code) in cases {
        let ids = agent.begin(&search()).await;
        for _ in 0..attempts {
            let request = at_tavily(&agent).await;
            assert_eq!(request.headers["authorization"], "Bearer marker-key");
            assert!(!request.headers.contains_key("x-tavily-access-mode"));
            request.respond((StatusCode::from_u16(status).unwrap(), body.to_owned()));
        }
        let results = agent.results(&ids).await;
        assert_eq!(codes(&results), [code], "{status} {body:.50}");
        assert!(!results[0].to_string().contains("marker-key"));
    }

    let wrong = [
        json!({ "query": " " }),
        json!({ "query": "q".repeat(1001) }),
        json!({ "query": "q", "maxResults": 11 }),
    ];
    assert_eq!(
        codes(&agent.call_all(&wrong.map(|input| ("webSearch", input))).await),
        ["invalid_input"; 3]
    );
}
