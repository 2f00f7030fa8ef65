//! Who gets in, behind a proxy.

use super::*;

const PUBLIC: (&str, &str) = ("APP_PUBLIC_URL", "https://agents.example/");
const ALLOWED: (&str, &str) = ("APP_ALLOWED_HOSTS", "inner:3000, other.example");

/// The status, which must be the same on both listeners.
async fn status(world: &World, headers: &[(&str, &str)]) -> u16 {
    let send = async |request: reqwest::RequestBuilder| {
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        request.send().await.unwrap().status().as_u16()
    };
    let api = send(http().get(format!("{}/metrics", world.api))).await;
    let ingress = send(http().post(format!("{}/Agent/a/status", world.ingress))).await;
    assert_eq!(api, ingress, "{headers:?}");
    api
}

#[tokio::test]
async fn the_public_host_and_origin_get_in_and_no_others() {
    let world = serving(&[PUBLIC, ALLOWED]).await;
    for (host, origin, expected) in [
        ("agents.example", None, 200),
        ("AGENTS.example:443", None, 200),
        ("other.example", None, 200),
        ("agents.example", Some("https://agents.example"), 200),
        ("inner:3000", Some("https://agents.example"), 200),
        ("localhost:1", Some("https://agents.example"), 200),
        ("localhost:1", Some("http://localhost:1"), 200),
        ("inner:3001", None, 403),
        ("agents.example.foreign.example", None, 403),
        ("agents.example", Some("http://agents.example"), 403),
        ("agents.example", Some("https://foreign.example"), 403),
        ("other.example", Some("https://other.example"), 403),
        ("agents.example", Some("null"), 403),
    ] {
        let headers =
            Vec::from_iter(origin.map(|it| ("origin", it)).into_iter().chain([("host", host)]));
        assert_eq!(status(&world, &headers).await, expected, "{headers:?}");
    }
}

#[tokio::test]
async fn allowed_hosts_count_only_with_a_public_url() {
    assert_eq!(status(&serving(&[ALLOWED]).await, &[("host", "inner:3000")]).await, 403);
}

#[tokio::test]
async fn a_token_is_needed_as_well_as_the_host() {
    let world = serving(&[PUBLIC, ("OUTLAST_TOKEN", "marker")]).await;
    let (token, host) = (("authorization", "Bearer marker"), ("host", "agents.example"));
    assert_eq!(status(&world, &[host]).await, 401);
    assert_eq!(status(&world, &[host, token]).await, 200);
    assert_eq!(status(&world, &[("host", "foreign.example"), token]).await, 403);
}
