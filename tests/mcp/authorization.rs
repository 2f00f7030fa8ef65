//! Tokens that come from a callback, change, and are refused.

use std::sync::Arc;

use outlast::{
    Context, Error,
    mcp::{Refusal, Server},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;

use super::{
    ASK, Rig,
    remote::{Fault, Remote},
};
use crate::support::{Backend, assert_contains, in_time};

on_every_backend!(a_refused_call_waits_for_a_new_token_across_a_crash);

type Vault = Arc<Mutex<&'static str>>;

fn with_token(remote: &Remote, vault: &Vault) -> Server {
    let vault = vault.clone();
    remote.server("crm").token(move |_| std::future::ready(Ok(vault.lock().to_string())))
}

async fn a_refused_call_waits_for_a_new_token_across_a_crash(backend: Backend) {
    let (remote, vault) = (Remote::stateless(), Vault::new("tok-123".into()));
    let (asked, mut prompts) = mpsc::unbounded_channel();
    let sign_in = move |ctx: Context, refusal: Refusal| {
        let (asked, signed_in) = (asked.clone(), ctx.awakeable::<()>());
        let prompt = (signed_in.id().to_owned(), refusal);
        async move {
            ctx.step("prompt", async move { Ok(asked.send(prompt)?) }).await?;
            signed_in.await
        }
    };
    let server = with_token(&remote, &vault).on_authorization_required(sign_in);
    let mut rig = Rig::on(backend, [server.clone()]).await;
    remote.next("tools/call", [Fault::Status(401)]);
    rig.script(&[("mcp__crm__send", json!({}))]);
    let turn = rig.served.send(ASK, &()).await.unwrap();

    let (signed_in, refusal) = prompts.recv().await.unwrap();
    assert_eq!((&*refusal.server, refusal.attempt), ("crm", 1));
    assert_eq!(refusal.challenge.unwrap(), "Bearer scope=\"crm\", got=Bearer [redacted]");
    rig.restart([server]).await;
    *vault.lock() = "tok-456";
    rig.served.resolve_awakeable(&signed_in, &()).await.unwrap();

    rig.served.attach::<String>(&turn).await.unwrap();
    assert_eq!(rig.model.last_request().results(), ["send"]);
    assert_eq!(remote.header_of_calls("authorization"), ["Bearer tok-123", "Bearer tok-456"]);
    let keys = remote.header_of_calls("idempotency-key");
    assert_eq!(keys[0], keys[1]);
}

#[tokio::test]
async fn there_are_three_tries_in_all_and_a_hook_can_give_up_sooner() {
    in_time(async {
        let (remote, vault) = (Remote::start(), Vault::new("wrong".into()));
        remote.set().token = Some("right".into());
        let attempts = Arc::new(Mutex::new(Vec::new()));
        let (noted, refreshed) = (attempts.clone(), vault.clone());
        let hook = move |_, Refusal { attempt, .. }| {
            noted.lock().push(attempt);
            std::future::ready(match noted.lock().len() {
                3 => Err(Error::bad_request("the user said no")),
                4 => {
                    *refreshed.lock() = "right";
                    Ok(())
                }
                _ => Ok(()),
            })
        };
        let rig = Rig::new([with_token(&remote, &vault).on_authorization_required(hook)]).await;

        assert_eq!(rig.failure("crm", "send").await.code(), "unauthorized");
        rig.turn(&[]).await;
        assert_contains(
            rig.note(),
            "crm: unavailable, because it refused the credentials (HTTP 401)",
        );
        assert_eq!(rig.turn(&[("mcp__crm__send", json!({}))]).await, ["send"]);
        assert_eq!(*attempts.lock(), [1, 2, 1, 1]);
    })
    .await;
}

#[tokio::test]
async fn a_token_is_read_at_each_call_and_has_a_list_of_its_own() {
    in_time(async {
        let (remote, vault) = (Remote::stateless(), Vault::new("alice-token".into()));
        remote.set().ttl_ms = 600_000;
        let rig =
            Rig::new([with_token(&remote, &vault).header("X-Team", "${NO_SUCH_TEAM:-sales}")])
                .await;
        rig.turn(&[("mcp__crm__send", json!({}))]).await;

        *vault.lock() = "bob-token";
        remote.set().tools.remove(0);
        rig.turn(&[("mcp__crm__find", json!({}))]).await;
        assert_eq!(rig.offered(), ["mcp__crm__find"]);
        assert_eq!(
            remote.header_of_calls("authorization"),
            ["Bearer alice-token", "Bearer bob-token"]
        );
        assert_eq!(remote.header_of_calls("x-team"), ["sales"; 2]);
    })
    .await;
}
