//! Cancelling, which lets a handler clean up, and killing, which does not.

use std::time::Duration;

use outlast::{App, Context, Error, Handler, InvocationId, KeyedHandler, Result, Status};

use super::{Effects, HOUR, RUN};
use crate::support::{Backend, app::Served};

on_every_backend!(
    cancellation_reaches_calls_and_allows_cleaning_up,
    a_kill_reaches_calls_and_sends,
    cancellation_leaves_shielded_operations_alone,
    an_invocation_that_has_not_started_just_ends,
);

const NEST: Handler<u32, ()> = Handler::new("Test", "nest");
const SENT: Handler<(), ()> = Handler::new("Test", "sent");

/// Calls itself `depth` times, and then sleeps. The outermost also sends.
fn nested(effects: &Effects) -> App<Effects> {
    async fn nest(ctx: Context, effects: Effects, depth: u32) -> Result<()> {
        let result = match depth {
            0 => effects.step(&ctx, "asleep").await.and(ctx.sleep(HOUR).await),
            _ => ctx.call(NEST, &(depth - 1)).await,
        };
        effects.step(&ctx, format!("cleaned {depth}")).await.and(result)
    }
    App::new(effects.clone())
        .bind(NEST, nest)
        .bind(SENT, async |ctx: Context, effects: Effects, ()| {
            ctx.sleep(Duration::from_secs(1)).await?;
            effects.step(&ctx, "sent").await
        })
        .bind(RUN, async |ctx: Context, _, ()| {
            ctx.send(SENT, &());
            ctx.call(NEST, &1).await.map(|()| String::new())
        })
}

async fn start_nested(backend: Backend) -> (Served, InvocationId, Effects) {
    let effects = Effects::default();
    let served = Served::start(backend, nested(&effects)).await;
    let outermost = served.send(RUN, &()).await.unwrap();
    effects.happens("asleep").await;
    (served, outermost, effects)
}

async fn cancellation_reaches_calls_and_allows_cleaning_up(backend: Backend) {
    let (served, outermost, effects) = start_nested(backend).await;
    served.cancel(&outermost).await.unwrap();
    assert_eq!(served.attach::<()>(&outermost).await, Err(Error::cancelled()));
    for effect in ["cleaned 0", "cleaned 1", "sent"] {
        effects.happens(effect).await;
    }
}

async fn a_kill_reaches_calls_and_sends(backend: Backend) {
    let (served, outermost, effects) = start_nested(backend).await;
    served.kill(&outermost).await.unwrap();
    assert_eq!(served.attach::<()>(&outermost).await, Err(Error::new(409, "killed")));
    crate::support::eventually(async || {
        served.invocations(10).await.unwrap().is_empty().then_some(())
    })
    .await;
    assert_eq!(effects.all(), ["asleep"]);
}

async fn cancellation_leaves_shielded_operations_alone(backend: Backend) {
    let app = App::new(()).bind(RUN, async |ctx: Context, (), ()| {
        let (cancelled, nap) = (ctx.cancelled(), ctx.shielded().sleep(Duration::from_millis(300)));
        ctx.cancel(ctx.invocation_id());
        let (told, exposed, nap) = futures::join!(cancelled, ctx.sleep(HOUR), nap);
        assert_eq!((told, exposed), (Ok(()), Err(Error::cancelled())));
        nap.map(|()| "finished in peace".to_owned())
    });
    assert_eq!(
        Served::start(backend, app).await.call(RUN, &()).await.unwrap(),
        "finished in peace"
    );
}

async fn an_invocation_that_has_not_started_just_ends(backend: Backend) {
    const HOLD: KeyedHandler<u32, ()> = Handler::exclusive("Thing", "hold");
    let effects = Effects::default();
    let app =
        App::new(effects.clone()).bind(HOLD, async |ctx: Context, effects: Effects, number| {
            effects.step(&ctx, number).await?;
            ctx.sleep(HOUR).await
        });
    let served = Served::start(backend, app).await;
    served.send(HOLD.key("a"), &1).await.unwrap();
    let queued = served.send(HOLD.key("a"), &2).await.unwrap();
    let scheduled = served.send_after(HOUR, HOLD.key("b"), &3).await.unwrap();
    effects.happens("1").await;

    for (invocation, status) in [(queued, Status::Queued), (scheduled, Status::Scheduled)] {
        served.wait_for(&invocation, status).await;
        served.cancel(&invocation).await.unwrap();
        // Restate keeps no result of an invocation that never ran.
        let error = served.attach::<()>(&invocation).await.unwrap_err();
        assert!(
            error.is_cancelled() || (backend != Backend::Sqlite && error.code() == 404),
            "{error:?}"
        );
    }
    assert_eq!(effects.all(), ["1"]);
}
