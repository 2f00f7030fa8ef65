//! The programming model, which must be the same on both engines.

mod cancellation;
mod faults;
mod ingress;
mod steps;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use outlast::{App, Context, Error, Handler, InvocationId, KeyedHandler, Status, Target, join};
use parking_lot::Mutex;

use crate::support::{Backend, app::Served, assert_contains, eventually};

on_every_backend!(
    calls_to_one_key_run_one_at_a_time_and_in_order,
    shared_handlers_read_while_the_object_is_busy,
    state_can_be_listed_and_cleared,
    errors_keep_their_status_across_calls,
    private_handlers_are_for_other_handlers,
    an_idempotency_key_runs_a_call_once,
    a_delayed_send_waits_and_can_be_attached_to,
    signals_keep_their_value_until_awaited,
    awakeables_are_completed_from_outside_or_inside,
    a_workflow_runs_once_and_shares_its_promises,
    misusing_state_fails_with_the_reason,
    handlers_publish_their_schemas_and_metadata,
);

/// What steps have really done, as opposed to what was replayed.
#[derive(Clone, Default)]
pub struct Effects(Arc<Mutex<Vec<String>>>);

impl Effects {
    pub fn add(&self, effect: impl ToString) {
        self.0.lock().push(effect.to_string());
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn count(&self, effect: &str) -> usize {
        self.all().iter().filter(|done| *done == effect).count()
    }

    pub async fn happens(&self, effect: &str) {
        while self.count(effect) == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn step(&self, ctx: &Context, effect: impl ToString) -> outlast::Operation<()> {
        let (effects, effect) = (self.clone(), effect.to_string());
        ctx.step("effect", async move {
            effects.add(effect);
            Ok(())
        })
    }
}

pub const RUN: Handler<(), String> = Handler::new("Test", "run");
pub const HOUR: Duration = Duration::from_secs(3600);
const PUSH: KeyedHandler<u32, Vec<u32>> = Handler::exclusive("List", "push");
const READ: KeyedHandler<(), Vec<u32>> = Handler::shared("List", "read");

async fn push(ctx: Context, _: Effects, item: u32) -> outlast::Result<Vec<u32>> {
    let mut list: Vec<u32> = ctx.get("list").await?.unwrap_or_default();
    ctx.now().await?;
    list.push(item);
    ctx.set("list", &list);
    Ok(list)
}

fn lists() -> App<Effects> {
    let read = async |ctx: Context, _, ()| Ok(ctx.get("list").await?.unwrap_or_default());
    App::new(Effects::default()).bind(PUSH, push).bind(READ, read)
}

async fn calls_to_one_key_run_one_at_a_time_and_in_order(backend: Backend) {
    let app = lists().bind(RUN, async |ctx: Context, _, ()| {
        (0..10).for_each(|item| _ = ctx.send(PUSH.key("a/b c?é"), &item));
        Ok(format!("{:?}", ctx.call(PUSH.key("a/b c?é"), &10).await?))
    });
    let served = Served::start(backend, app).await;
    assert_eq!(served.call(RUN, &()).await.unwrap(), "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]");
    assert_eq!(served.call(READ.key("a/b c?é"), &()).await.unwrap().len(), 11);

    join((0..20).map(async |item| served.call(PUSH.key("other"), &item).await.unwrap())).await;
    assert_eq!(served.call(READ.key("other"), &()).await.unwrap().len(), 20);
}

async fn shared_handlers_read_while_the_object_is_busy(backend: Backend) {
    const HOLD: KeyedHandler<(), ()> = Handler::exclusive("List", "hold");
    let app = lists().bind(HOLD, async |ctx: Context, _, ()| {
        ctx.set("list", &[7]);
        ctx.sleep(HOUR).await
    });
    let served = Served::start(backend, app).await;
    let holder = served.send(HOLD.key("a"), &()).await.unwrap();
    let waiting = served.send(PUSH.key("a"), &8).await.unwrap();
    eventually(async || (served.call(READ.key("a"), &()).await.unwrap() == [7]).then_some(()))
        .await;
    served.wait_for(&waiting, Status::Queued).await;

    served.kill(&holder).await.unwrap();
    assert_eq!(served.attach::<Vec<u32>>(&waiting).await.unwrap(), [7, 8]);
}

async fn state_can_be_listed_and_cleared(backend: Backend) {
    const EDIT: KeyedHandler<(), Vec<Vec<String>>> = Handler::exclusive("Thing", "edit");
    let app = App::new(()).bind(EDIT, async |ctx: Context, (), ()| {
        let before = ctx.keys().await?;
        ["b", "c", "a"].into_iter().for_each(|key| ctx.set(key, &()));
        ctx.clear("c");
        assert_eq!((ctx.get("a").await?, ctx.get::<()>("c").await?), (Some(()), None));
        let during = ctx.keys().await?;
        ctx.clear_all();
        ctx.set("last", &1);
        Ok(vec![before, during, ctx.keys().await?])
    });
    let served = Served::start(backend, app).await;
    assert_eq!(
        served.call(EDIT.key("k"), &()).await.unwrap(),
        [vec![], vec!["a", "b"], vec!["last"]]
    );
    assert_eq!(served.call(EDIT.key("k"), &()).await.unwrap()[0], ["last"]);
}

async fn errors_keep_their_status_across_calls(backend: Backend) {
    const FAIL: Handler<u16, ()> = Handler::new("Test", "fail");
    let app = App::new(())
        .bind(FAIL, async |ctx: Context, (), code| {
            ctx.step("fail", async move { Err(Error::new(code, "no")) }).await
        })
        .bind(RUN, async |ctx: Context, (), ()| {
            Err(ctx.call(FAIL, &418).await.unwrap_err().context("inner"))
        });
    let served = Served::start(backend, app).await;
    assert_eq!(served.call(RUN, &()).await, Err(Error::new(418, "inner: no")));
    assert_eq!(served.call(FAIL, &503).await, Err(Error::new(503, "no")));

    let wrong_type =
        served.call(Target::<&str, ()>::named("Test", None, "fail"), &"text").await.unwrap_err();
    assert_eq!(wrong_type.code(), 400);
    assert_contains(wrong_type, "expected u16");
}

async fn private_handlers_are_for_other_handlers(backend: Backend) {
    const SECRET: Handler<(), String> = Handler::new("Test", "secret").private();
    let app = App::new(())
        .bind(SECRET, async |_, (), ()| Ok("found".to_owned()))
        .bind(RUN, async |ctx: Context, (), ()| ctx.call(SECRET, &()).await);
    let served = Served::start(backend, app).await;
    assert_eq!(served.call(SECRET, &()).await.unwrap_err().code(), 400);
    assert_eq!(served.call(RUN, &()).await.unwrap(), "found");
}

async fn an_idempotency_key_runs_a_call_once(backend: Backend) {
    let once = || PUSH.key("a").idempotency_key("once");
    let app = lists().bind(RUN, move |ctx: Context, _, ()| async move {
        Ok(format!("{:?}", ctx.call(once(), &9).await?))
    });
    let served = Served::start(backend, app).await;
    let results = join((0..3).map(|_| served.call(once(), &1))).await;
    assert_eq!(results, [Ok(vec![1]), Ok(vec![1]), Ok(vec![1])]);
    assert_eq!(served.call(RUN, &()).await.unwrap(), "[1]");
    assert_eq!(served.attach_to(once()).await.unwrap(), [1]);
    assert_eq!(served.send(once(), &2).await, served.send(once(), &3).await);

    assert_eq!(served.call(PUSH.key("a").idempotency_key("twice"), &4).await.unwrap(), [1, 4]);
    assert_eq!(served.call(PUSH.key("b").idempotency_key("once"), &5).await.unwrap(), [5]);
}

async fn a_delayed_send_waits_and_can_be_attached_to(backend: Backend) {
    let app = lists().bind(RUN, async |ctx: Context, _, ()| {
        let late = ctx.send_after(Duration::from_millis(700), PUSH.key("a"), &2).await?;
        ctx.send(PUSH.key("a"), &1);
        Ok(format!("{:?}", ctx.attach::<Vec<u32>>(&late).await?))
    });
    let served = Served::start(backend, app).await;
    assert_eq!(served.call(RUN, &()).await.unwrap(), "[1, 2]");

    let start = Instant::now();
    let soon = served.send_after(Duration::from_millis(300), PUSH.key("a"), &3).await.unwrap();
    assert_eq!(served.attach::<Vec<u32>>(&soon).await.unwrap(), [1, 2, 3]);
    assert!(start.elapsed() >= Duration::from_millis(290));
    assert_eq!(served.output(&soon).await.unwrap(), Some(vec![1, 2, 3]));

    let distant = served.send_after(HOUR, PUSH.key("a"), &4).await.unwrap();
    served.wait_for(&distant, Status::Scheduled).await;
    assert_eq!(served.output::<()>(&distant).await.unwrap(), None);
}

async fn signals_keep_their_value_until_awaited(backend: Backend) {
    const TELL: Handler<InvocationId, ()> = Handler::new("Test", "tell");
    let app = App::new(())
        .bind(TELL, async |ctx: Context, (), to| {
            ctx.send_signal(&to, "early", &1);
            ctx.send_signal(&to, "early", &2);
            ctx.sleep(Duration::from_millis(400)).await?;
            ctx.send_signal(&to, "late", &3);
            Ok(())
        })
        .bind(RUN, async |ctx: Context, (), ()| {
            ctx.send(TELL, ctx.invocation_id());
            let late: u32 = ctx.signal("late").await?;
            let (early, again): (u32, u32) =
                (ctx.signal("early").await?, ctx.signal("early").await?);
            Ok(format!("{early} {again} {late}"))
        });
    assert_eq!(Served::start(backend, app).await.call(RUN, &()).await.unwrap(), "1 1 3");
}

async fn awakeables_are_completed_from_outside_or_inside(backend: Backend) {
    const RESOLVE: Handler<String, ()> = Handler::new("Test", "resolve");
    let effects = Effects::default();
    let app = App::new(effects.clone())
        .bind(RESOLVE, async |ctx: Context, _, id| {
            ctx.resolve_awakeable(id, &"inside");
            Ok(())
        })
        .bind(RUN, async |ctx: Context, effects: Effects, ()| {
            let waits = [(); 3].map(|()| ctx.awakeable::<String>());
            for wait in &waits {
                effects.step(&ctx, wait.id()).await?;
            }
            Ok(format!("{:?}", join(waits).await))
        });
    let served = Served::start(backend, app).await;
    let run = served.send(RUN, &()).await.unwrap();
    let ids = eventually(async || Some(effects.all()).filter(|ids| ids.len() == 3)).await;

    served.resolve_awakeable(&ids[0], &"outside").await.unwrap();
    served.resolve_awakeable(&ids[0], &"too late").await.unwrap();
    served.reject_awakeable(&ids[1], "refused").await.unwrap();
    served.call(RESOLVE, &ids[2]).await.unwrap();
    assert_eq!(
        served.attach::<String>(&run).await.unwrap(),
        r#"[Ok("outside"), Err(refused (500)), Ok("inside")]"#
    );
}

async fn a_workflow_runs_once_and_shares_its_promises(backend: Backend) {
    const REVIEW: KeyedHandler<String, String> = Handler::workflow("Review", "run");
    const DECIDE: KeyedHandler<bool, ()> = Handler::workflow_shared("Review", "decide");
    const STATUS: KeyedHandler<(), (Option<String>, Option<bool>)> =
        Handler::workflow_shared("Review", "status");
    let app = App::new(())
        .bind(REVIEW, async |ctx: Context, (), draft: String| {
            ctx.set("draft", &draft);
            Ok(format!("{draft}: {}", ctx.promise::<bool>("decision").await?))
        })
        .bind(DECIDE, async |ctx: Context, (), yes| match yes {
            true => ctx.resolve_promise("decision", &yes).await,
            false => ctx.reject_promise("decision", Error::new(403, "turned down")).await,
        })
        .bind(STATUS, async |ctx: Context, (), ()| {
            Ok((ctx.get("draft").await?, ctx.peek_promise("decision").await?))
        });
    let served = Served::start(backend, app).await;

    let first = served.send(REVIEW.key("a"), &"one".into()).await.unwrap();
    assert_eq!(served.send(REVIEW.key("a"), &"two".into()).await.unwrap(), first);
    eventually(async || {
        (served.call(STATUS.key("a"), &()).await.unwrap() == (Some("one".into()), None))
            .then_some(())
    })
    .await;
    served.call(DECIDE.key("a"), &true).await.unwrap();
    assert_eq!(served.call(DECIDE.key("a"), &false).await.unwrap_err().code(), 409);
    assert_eq!(served.attach_to(REVIEW.key("a")).await.unwrap(), "one: true");
    assert_eq!(served.call(REVIEW.key("a"), &"three".into()).await.unwrap_err().code(), 409);
    assert_eq!(served.call(STATUS.key("a"), &()).await.unwrap(), (Some("one".into()), Some(true)));

    served.call(DECIDE.key("b"), &false).await.unwrap();
    assert_eq!(
        served.call(REVIEW.key("b"), &"four".into()).await,
        Err(Error::new(403, "turned down"))
    );
}

async fn misusing_state_fails_with_the_reason(backend: Backend) {
    const WRITE: KeyedHandler<(), ()> = Handler::shared("Thing", "write");
    const HUGE: KeyedHandler<(), ()> = Handler::exclusive("Thing", "huge");
    let app = App::new(())
        .bind(WRITE, async |ctx: Context, (), ()| {
            ctx.set("key", &1);
            Ok(())
        })
        .bind(HUGE, async |ctx: Context, (), ()| {
            ctx.set("key", &"x".repeat(17 << 20));
            Ok(())
        })
        .bind(RUN, async |ctx: Context, (), ()| Ok(ctx.get("key").await?.unwrap_or_default()));
    let served = Served::start(backend, app).await;
    assert_contains(
        served.call(WRITE.key("a"), &()).await.unwrap_err(),
        "a shared handler cannot write state",
    );
    assert_contains(
        served.call(HUGE.key("a"), &()).await.unwrap_err(),
        "cannot set `key`: the payload is too large",
    );
    assert_contains(served.call(RUN, &()).await.unwrap_err(), "a service has no state");
}

async fn handlers_publish_their_schemas_and_metadata(backend: Backend) {
    const SHOW: Handler<bool, String> = Handler::new("Test", "show")
        .describe("Shows it.")
        .metadata(&[("tool", "show")])
        .with_schemas()
        .private();
    let served =
        Served::start(backend, lists().bind(SHOW, async |_, _, it| Ok(it.to_string()))).await;
    let handlers = served.handlers().await.unwrap();
    let names =
        Vec::from_iter(handlers.iter().map(|it| (&*it.service, &*it.name, it.keyed, it.public)));
    assert_eq!(
        names,
        [
            ("List", "push", true, true),
            ("List", "read", true, true),
            ("Test", "show", false, false)
        ]
    );

    let show = &handlers[2];
    assert_eq!((show.description.as_deref(), &*show.metadata["tool"]), (Some("Shows it."), "show"));
    assert_eq!(show.input_schema.as_ref().unwrap()["type"], "boolean");
    assert_eq!(show.output_schema.as_ref().unwrap()["type"], "string");
}

#[tokio::test]
async fn a_wrong_definition_is_refused_at_the_start() {
    async fn refusal<K>(handler: Handler<(), (), K>) -> Error {
        let (app, data) =
            (lists().bind(handler, async |_, _, ()| Ok(())), tempfile::tempdir().unwrap());
        app.start(outlast::Embedded::new(data.path())).await.err().unwrap()
    }
    assert_contains(
        refusal(Handler::exclusive("List", "push")).await,
        "List/push: it is bound twice",
    );
    assert_contains(refusal(Handler::new("List", "other")).await, "not two of them");
    assert_contains(refusal(Handler::new("Bad name", "run")).await, "names start with a letter");
    assert_contains(
        refusal(Handler::workflow_shared("Flow", "peek")).await,
        "Flow has no main handler",
    );
}
