//! What is particular to running on Restate.

use std::{path::Path, time::Duration};

use axum::{Router, body::Bytes, extract::Request, http::StatusCode, response::IntoResponse};
use base64::{Engine, prelude::BASE64_STANDARD};
use outlast::{App, Context, Handler, Restate, http::Listener};
use serde_json::json;

use crate::{
    engine::{Effects, RUN},
    support::{
        Backend, assert_contains, eventually, free_address, http, in_time,
        outside::Outside,
        process::{Process, clean, example, signal},
        restate::RestateServer,
        world::World,
    },
};

/// Uses a step, a sleep, a call and the side store, which goes through the ingress.
fn app(effects: &Effects) -> App<Effects> {
    const INNER: Handler<(), String> = Handler::new("Test", "inner");
    App::new(effects.clone())
        .bind(INNER, async |ctx: Context, _, ()| {
            let store = ctx.side_store("me");
            ctx.step("put", async move { store.put_if_absent("name", "value").await }).await
        })
        .bind(RUN, async |ctx: Context, effects: Effects, ()| {
            effects.add("attempt");
            effects.step(&ctx, "step").await?;
            ctx.sleep(Duration::from_millis(50)).await?;
            ctx.call(INNER, &()).await
        })
}

fn engine(server: &RestateServer) -> Restate {
    Restate::new(&server.ingress).endpoint(free_address()).register_with(&server.admin)
}

#[tokio::test]
async fn request_response_mode_replays_at_every_wait() {
    let (server, effects) = (RestateServer::start(&[]).await, Effects::default());
    let running = app(&effects).start(engine(&server).request_response()).await.unwrap();
    assert_eq!(in_time(running.client().call(RUN, &())).await.unwrap(), "value");
    assert!(effects.count("attempt") >= 4 && effects.count("step") == 1, "{:?}", effects.all());
}

#[test]
fn a_server_that_dies_as_a_handler_ends_leaves_no_thread_spinning() {
    async fn scene() {
        let (mut server, effects) = (RestateServer::start(&[]).await, Effects::default());
        let id = server.process.id();
        let app = App::new(effects.clone()).bind(RUN, move |_, effects: Effects, ()| async move {
            // So that it cannot close its side of the request.
            signal("STOP", id);
            effects.add("ended");
            Ok(String::new())
        });
        let running = app.start(engine(&server)).await.unwrap();
        let client = running.client();
        tokio::spawn(async move { client.call(RUN, &()).await });
        eventually(async || (effects.count("ended") > 0).then_some(())).await;
        server.process.kill();
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    // On a thread of its own, which a task that never yields would hold for good.
    let (done, is_done) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(scene());
        done.send(())
    });
    is_done.recv_timeout(Duration::from_secs(90)).unwrap();
}

#[tokio::test]
async fn a_server_that_never_answers_stops_start_up() {
    let silent = Outside::start();
    let engine = Restate::new(&silent.url).endpoint(free_address()).register_with(&silent.url);
    let hold = async {
        let request = silent.model.next().await;
        tokio::time::pause();
        request
    };
    let (started, _held) = in_time(async { tokio::join!(App::new(()).start(engine), hold) }).await;
    assert_contains(started.err().unwrap(), "cannot register with Restate: no answer in a minute");
}

/// A server that signs its requests with a new key, and the public half of that key. The server
/// reads `pem` again whenever a partition starts.
async fn signing_server(pem: &Path) -> (RestateServer, String) {
    let pkcs8_header = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    let key = BASE64_STANDARD.encode([&pkcs8_header[..], &rand::random::<[u8; 32]>()].concat());
    std::fs::write(pem, format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n"))
        .unwrap();

    let settings = [
        ("RESTATE_REQUEST_IDENTITY_PRIVATE_KEY_PEM_FILE", pem.to_str().unwrap()),
        ("RUST_LOG", "info"),
    ];
    let server = RestateServer::start(&settings).await;
    server.ready_for_calls().await;
    let log = server.process.output();
    let public = &log[log.find("publickeyv1_").unwrap()..];
    (server, public.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect())
}

#[tokio::test]
async fn only_requests_signed_by_our_restate_are_answered() {
    let keys = tempfile::tempdir().unwrap();
    let (ours, key) = in_time(signing_server(&keys.path().join("ours.pem"))).await;
    let (stranger, _) = in_time(signing_server(&keys.path().join("stranger.pem"))).await;
    let running = app(&Effects::default()).start(engine(&ours).identity_key(key)).await.unwrap();
    assert_eq!(in_time(running.client().call(RUN, &())).await.unwrap(), "value");

    let endpoint = format!("http://{}", running.address().unwrap());
    assert_eq!(http().get(format!("{endpoint}/discover")).send().await.unwrap().status(), 401);
    assert_eq!(
        http().post(format!("{endpoint}/invoke/Test/run")).send().await.unwrap().status(),
        401
    );
    let register =
        http().post(format!("{}/deployments", stranger.admin)).json(&json!({ "uri": endpoint }));
    assert_contains(register.send().await.unwrap().text().await.unwrap(), "401");

    let open = Restate::new(&ours.ingress).endpoint(([0, 0, 0, 0], 0).into());
    assert_contains(App::new(()).start(open).await.err().unwrap(), "set RESTATE_IDENTITY_KEYS");
}

#[tokio::test]
async fn the_ingress_token_goes_with_every_request() {
    // Restate Cloud's ingress is the same server behind a check like this one.
    let server = RestateServer::start(&[]).await;
    let ingress = server.ingress.clone();
    let forward = async move |request: Request| {
        let (head, body) = request.into_parts();
        if head.headers.get("authorization").is_none_or(|token| token != "Bearer secret") {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let body: Bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let request =
            http().request(head.method, format!("{ingress}{}", head.uri)).headers(head.headers);
        let response = request.body(body).send().await.unwrap();
        (response.status(), response.bytes().await.unwrap()).into_response()
    };
    let gate =
        Listener::bind("port", free_address()).unwrap().serve(Router::new().fallback(forward));
    let url = format!("http://{}", gate.address());

    let engine = Restate::new(&url)
        .token(Some("secret".into()))
        .endpoint(free_address())
        .register_with(&server.admin);
    let running = app(&Effects::default()).start(engine).await.unwrap();
    assert_eq!(in_time(running.client().call(RUN, &())).await.unwrap(), "value");
    assert_eq!(
        outlast::Client::connect(&url, None).unwrap().call(RUN, &()).await.unwrap_err().code(),
        401
    );
}

#[tokio::test]
async fn a_service_on_the_stock_sdk_asks_an_agent() {
    in_time(async {
        let (world, address) = (World::start(Backend::Restate).await, free_address());
        let _desk = Process::start(
            clean(example("stock_sdk"), world.directory.path()).arg(address.to_string()),
        );
        let deployments = format!("{}/deployments", world.restate.as_ref().unwrap().admin);
        let register = || {
            http().post(&deployments).json(&json!({ "uri": format!("http://{address}") })).send()
        };
        eventually(async || register().await.ok()?.error_for_status().ok()).await;

        let ticket = eventually(async || {
            Some(world.post("/Desk/ticket", json!("Help?")).await).filter(|it| it.0 != 404)
        });
        let (answer, ()) = tokio::join!(ticket, async { world.model.next().await.say("Gladly.") });
        assert_eq!(answer, (200, json!("Gladly.")));
    })
    .await
}

#[tokio::test]
async fn a_step_that_outlasts_both_timeouts_runs_once_and_can_be_interrupted() {
    in_time(async {
        let world = World::with_mail(Backend::Restate).await;
        let timeouts = json!({ "inactivity_timeout": "1s", "abort_timeout": "1s" });
        world.restate.as_ref().unwrap().change_every_service(timeouts).await;
        let outlast_them = || tokio::time::sleep(Duration::from_secs(4));

        world.ask("Mail Ann, and then Bob").await;
        let slow_model = world.model.next().await;
        outlast_them().await;
        slow_model.call(&[("ann", "sendEmail", json!({ "to": "ann", "text": "Hi" }))]);
        let slow_tool = world.mail.next().await;
        outlast_them().await;
        slow_tool.respond(());
        world.model.next().await.call(&[(
            "bob",
            "sendEmail",
            json!({ "to": "bob", "text": "Hi" }),
        )]);
        let endless_tool = world.mail.next().await;
        outlast_them().await;

        world.interrupt("Enough").await;
        endless_tool.abandoned().await;
        world.model.next().await.say("Ann has hers.");
        world.sees("interrupted").await;
        world.sees("finished ann succeeded").await;
        world.sees("finished bob cancelled outcome_unknown").await;
        assert_eq!((world.model.count(), world.mail.count()), (3, 2));
    })
    .await
}
