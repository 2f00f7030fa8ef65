//! Steps, and what a replay makes of them.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use outlast::{App, Context, Error, Result, Retry, join, race};
use tokio::sync::Barrier;

use super::{Effects, RUN};
use crate::support::{Backend, app::Served, assert_contains, eventually};

on_every_backend!(
    steps_overlap,
    races_time_and_randomness_replay_as_they_ran,
    a_retried_step_stops_at_success_or_at_a_final_error,
    a_step_that_panics_or_is_too_large_fails_alone,
    the_side_store_keeps_the_first_value,
    awaiting_what_is_not_durable_is_an_error,
);
on_both_engines!(a_stopped_step_returns_what_it_had, dropping_a_step_aborts_it);

async fn steps_overlap(backend: Backend) {
    let app = App::new(Arc::new(Barrier::new(50))).bind(
        RUN,
        async |ctx: Context, all_started: Arc<Barrier>, ()| {
            let steps = (0..50).map(|number| {
                let all_started = all_started.clone();
                ctx.step("meet", async move {
                    all_started.wait().await;
                    Ok(number)
                })
            });
            Ok(join(steps).await.into_iter().sum::<Result<u32>>()?.to_string())
        },
    );
    assert_eq!(Served::start(backend, app).await.call(RUN, &()).await.unwrap(), "1225");
}

async fn races_time_and_randomness_replay_as_they_ran(backend: Backend) {
    async fn run(ctx: Context, effects: Effects, (): ()) -> Result<String> {
        let jittery = |number: u32| {
            let effects = effects.clone();
            ctx.step("jitter", async move {
                tokio::time::sleep(Duration::from_millis(rand::random_range(0..30))).await;
                effects.add("step");
                Ok(number)
            })
        };
        let mut order = Vec::new();
        let mut steps = FuturesUnordered::from_iter((0..12).map(jittery));
        let beside = ctx.spawn(race([
            ctx.sleep(Duration::from_millis(10)),
            ctx.sleep(Duration::from_millis(11)),
        ]));
        while let Some(number) = steps.next().await {
            order.push(number?);
        }
        let seen =
            format!("{order:?} {} {:?} {}", beside.await.0, ctx.now().await?, ctx.random::<u64>());

        // Not in a step, so that each replay reports what it has worked out.
        effects.add(&seen);
        let go_on = ctx.awakeable::<()>();
        effects.step(&ctx, go_on.id()).await?;
        go_on.await.map(|()| seen)
    }
    let effects = Effects::default();
    let mut served = Served::start(backend, App::new(effects.clone()).bind(RUN, run)).await;
    let invocation = served.send(RUN, &()).await.unwrap();
    let go_on =
        eventually(async || effects.all().into_iter().find(|effect| effect.starts_with("sign_")))
            .await;

    served.restart(App::new(effects.clone()).bind(RUN, run)).await;
    served.resolve_awakeable(&go_on, &()).await.unwrap();
    let answer: String = served.attach(&invocation).await.unwrap();
    let reports =
        Vec::from_iter(effects.all().into_iter().filter(|effect| effect.starts_with('[')));
    assert!(reports.len() >= 2 && reports.iter().all(|report| *report == answer), "{reports:#?}");
    assert_eq!(effects.count("step"), 12);
}

#[tokio::test]
async fn forced_replay_really_replays_at_every_wait() {
    let effects = Effects::default();
    let app = App::new(effects.clone()).bind(RUN, async |ctx: Context, effects: Effects, ()| {
        effects.add("attempt");
        for _ in 0..3 {
            effects.step(&ctx, "step").await?;
        }
        Ok(String::new())
    });
    Served::start(Backend::Replaying, app).await.call(RUN, &()).await.unwrap();
    assert_eq!((effects.count("attempt"), effects.count("step")), (4, 3));
}

async fn a_retried_step_stops_at_success_or_at_a_final_error(backend: Backend) {
    let effects = Effects::default();
    let app = App::new(effects.clone()).bind(RUN, async |ctx: Context, effects: Effects, ()| {
        let mut results = Vec::new();
        for (name, code, failures) in [("flaky", 503, 2), ("hopeless", 503, 9), ("refused", 400, 9)]
        {
            let attempt = || {
                let effects = effects.clone();
                async move {
                    effects.add(name);
                    if effects.count(name) > failures {
                        Ok(())
                    } else {
                        Err(Error::new(code, name))
                    }
                }
            };
            results.push(
                ctx.retry(name, Retry::attempts(4).first_delay(Duration::from_millis(5)), attempt)
                    .await,
            );
        }
        Ok(format!("{results:?}"))
    });
    let results = Served::start(backend, app).await.call(RUN, &()).await.unwrap();
    assert_eq!(results, "[Ok(()), Err(hopeless (503)), Err(refused (400))]");
    assert_eq!(["flaky", "hopeless", "refused"].map(|name| effects.count(name)), [3, 4, 1]);
}

async fn a_step_that_panics_or_is_too_large_fails_alone(backend: Backend) {
    let app = App::new(()).bind(RUN, async |ctx: Context, (), ()| {
        let inner = ctx.clone();
        let steps = [
            ctx.step("panic", async { panic!("boom") }),
            ctx.step("huge", async { Ok("x".repeat(17 << 20)) }),
            ctx.step(
                "nested",
                async move { inner.step("inner", async { Ok(String::new()) }).await },
            ),
            ctx.step("fine", async { Ok("fine".to_owned()) }),
        ];
        Ok(format!("{:?}", join(steps).await))
    });
    let results = Served::start(backend, app).await.call(RUN, &()).await.unwrap();
    for part in ["the step panicked: boom", "too large", "not in a step", r#"Ok("fine")"#] {
        assert_contains(&results, part);
    }
}

async fn the_side_store_keeps_the_first_value(backend: Backend) {
    let app = App::new(()).bind(RUN, async |ctx: Context, (), ()| {
        let (mine, other) = (ctx.side_store("me/1"), ctx.side_store("other"));
        let store = mine.clone();
        let seen = ctx.step("use", async move {
            let puts = [
                store.put_if_absent("a", "first").await?,
                store.put_if_absent("a", "second").await?,
            ];
            let gets = [store.get("a").await?, other.get("a").await?];
            store.delete("a").await?;
            Ok(format!("{puts:?} {gets:?} {}", store.put_if_absent("a", "third").await?))
        });
        let seen = seen.await?;
        ctx.clear_side_store_after(Duration::ZERO, "me/1");
        while ctx
            .step("look", {
                let mine = mine.clone();
                async move { mine.get("a").await }
            })
            .await?
            .is_some()
        {}
        Ok(seen)
    });
    let seen = Served::start(backend, app).await.call(RUN, &()).await.unwrap();
    assert_eq!(seen, r#"["first", "first"] [Some("first"), None] third"#);
}

async fn awaiting_what_is_not_durable_is_an_error(backend: Backend) {
    const BESIDE: outlast::Handler<(), ()> = outlast::Handler::new("Test", "beside");
    let app = App::new(()).bind(RUN, async |_, (), ()| pending().await).bind(
        BESIDE,
        async |ctx: Context, (), ()| {
            let _busy = ctx.step("busy", pending::<Result<()>>());
            tokio::time::sleep(Duration::from_millis(10)).await;
            Ok(())
        },
    );
    let served = Served::start(backend, app).await;
    assert_contains(served.call(RUN, &()).await.unwrap_err(), "not durable");
    assert_contains(served.call(BESIDE, &()).await.unwrap_err(), "not durable");
}

async fn a_stopped_step_returns_what_it_had(backend: Backend) {
    let app = App::new(()).bind(RUN, async |ctx: Context, (), ()| {
        let step = ctx.stoppable_step("endless", async |stop| {
            stop.unless_stopped(pending::<()>()).await;
            Ok("so far".to_owned())
        });
        ctx.sleep(Duration::from_millis(50)).await?;
        step.stop();
        step.await
    });
    assert_eq!(Served::start(backend, app).await.call(RUN, &()).await.unwrap(), "so far");
}

async fn dropping_a_step_aborts_it(backend: Backend) {
    struct Witness(Effects);
    impl Drop for Witness {
        fn drop(&mut self) {
            self.0.add("dropped");
        }
    }
    let effects = Effects::default();
    let app = App::new(effects.clone()).bind(RUN, async |ctx: Context, effects: Effects, ()| {
        let started = effects.clone();
        let loser = ctx.step("loser", async move {
            started.add("started");
            let _witness = Witness(started);
            pending().await
        });
        let (winner, _) = race([loser, ctx.sleep(Duration::from_millis(50))]).await;
        ctx.step("see", async move {
            effects.happens("dropped").await;
            Ok(())
        })
        .await?;
        // Long enough to leave memory, and so to replay the race.
        ctx.sleep(Duration::from_millis(500)).await.map(|()| winner.to_string())
    });
    assert_eq!(Served::start(backend, app).await.call(RUN, &()).await.unwrap(), "1");
    assert_eq!(effects.all(), ["started", "dropped"]);
}
