//! Code that has changed, or is wrong.

use std::time::Duration;

use outlast::{App, Context, Handler, KeyedHandler, Result, Status};

use super::{Effects, RUN};
use crate::support::{Backend, app::Served, assert_contains, eventually};

on_every_backend!(
    a_journal_mismatch_names_both_sides_and_frees_the_object,
    a_panic_parks_only_its_own_invocation
);

async fn a_journal_mismatch_names_both_sides_and_frees_the_object(backend: Backend) {
    const WORK: KeyedHandler<bool, ()> = Handler::exclusive("Thing", "work");
    let effects = Effects::default();
    let version = |name: &'static str| {
        App::new(effects.clone()).bind(
            WORK,
            move |ctx: Context, effects: Effects, wait: bool| async move {
                ctx.step(name, async { Ok(()) }).await?;
                if wait {
                    effects.step(&ctx, "waiting").await?;
                    ctx.sleep(Duration::from_secs(1)).await?;
                }
                Ok(())
            },
        )
    };
    let mut served = Served::start(backend, version("charge")).await;
    let old = served.send(WORK.key("a"), &true).await.unwrap();
    effects.happens("waiting").await;
    served.restart(version("refund")).await;

    let error = served.attach::<()>(&old).await.unwrap_err();
    assert!(error.is_journal_mismatch(), "{error:?}");
    for part in ["charge", "refund", "1"] {
        assert_contains(&error, part);
    }
    served.call(WORK.key("a"), &false).await.unwrap();
}

async fn a_panic_parks_only_its_own_invocation(backend: Backend) {
    const DIVIDE: Handler<u32, u32> = Handler::new("Test", "divide");
    const STRICT: Handler<u32, u32> = Handler::new("Test", "strict").never_park();
    async fn divide(ctx: Context, effects: Effects, by: u32) -> Result<u32> {
        effects.step(&ctx, by).await.map(|()| 12 / by)
    }
    let effects = Effects::default();
    let mut served =
        Served::start(backend, App::new(effects.clone()).bind(DIVIDE, divide).bind(STRICT, divide))
            .await;
    let poisoned = served.send(DIVIDE, &0).await.unwrap();
    assert_contains(
        served.wait_for(&poisoned, Status::Parked).await.unwrap(),
        "panicked: attempt to divide by zero",
    );
    assert_eq!(served.call(DIVIDE, &4).await.unwrap(), 3);
    assert_contains(served.call(STRICT, &0).await.unwrap_err(), "divide by zero");

    let mended = async |ctx: Context, effects: Effects, by: u32| {
        effects.step(&ctx, by).await.map(|()| 12 / by.max(1))
    };
    served.restart(App::new(effects.clone()).bind(DIVIDE, mended)).await;
    served.resume(&poisoned).await.unwrap();
    assert_eq!(served.attach::<u32>(&poisoned).await.unwrap(), 12);
    assert_eq!(effects.all(), ["0", "4", "0"]);
}

#[tokio::test]
async fn finished_invocations_leave_nothing_behind_once_expired() {
    const FLOW: KeyedHandler<(), ()> =
        Handler::workflow("Flow", "run").keep_for(Duration::from_millis(100));
    let app = App::new(())
        .bind(RUN.keep_for(Duration::ZERO), async |_, (), ()| Ok(String::new()))
        .bind(FLOW, async |ctx: Context, (), ()| {
            ctx.set("key", &ctx.call(RUN, &()).await?);
            ctx.resolve_promise("done", &()).await
        });
    let served = Served::start(Backend::Sqlite, app).await;
    let flow = served.send(FLOW.key("a"), &()).await.unwrap();
    served.attach::<()>(&flow).await.unwrap();
    assert_eq!(eventually(async || served.attach::<()>(&flow).await.err()).await.code(), 404);

    let database = rusqlite::Connection::open(served.data.path().join("outlast.db")).unwrap();
    let mut tables =
        database.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    for table in
        tables.query_map([], |row| row.get::<_, String>(0)).unwrap().map(|name| name.unwrap())
    {
        assert_eq!(
            database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)),
            Ok(0),
            "{table}"
        );
    }
}
