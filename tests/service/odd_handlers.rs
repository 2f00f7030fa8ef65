//! A program for the tests: the service, beside handlers whose tool names clash or are not valid.

use std::time::Duration;

use outlast::{App, Context, Handler, KeyedHandler, Result, shutdown_signal};
use outlast_service::{Service, Settings};

const TOOL: &str = "restate.dev/agent";
const NAMED: [(Handler<(), String>, &str); 4] = [
    (Handler::new("Second", "run").metadata(&[(TOOL, "twin")]), "second"),
    (Handler::new("First", "run").describe("Finds a zebra.").metadata(&[(TOOL, "twin")]), "first"),
    (Handler::new("Usurper", "run").metadata(&[(TOOL, "listSchedules")]), "usurper"),
    (Handler::new("Invalid", "run").metadata(&[(TOOL, "not a name")]), "invalid"),
];
const WAIT: KeyedHandler<(), ()> =
    Handler::exclusive("Slow", "wait").metadata(&[(TOOL, "waitForZebra")]);
const STATE: KeyedHandler<(), Option<String>> = Handler::shared("Slow", "state");

async fn wait(ctx: Context, (): (), (): ()) -> Result<()> {
    ctx.set("state", &"waiting");
    let waited = ctx.sleep(Duration::from_hours(1)).await;
    ctx.set("state", &"stopped");
    waited
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut app = App::new(())
        .bind(WAIT, wait)
        .bind(STATE, async |ctx: Context, (), ()| ctx.get("state").await);
    for (handler, answer) in NAMED {
        app = app.bind(handler, move |_, (), ()| async move { Ok(answer.to_owned()) });
    }
    let service =
        Service::start_beside(&Settings::default().complete(None)?, Vec::new(), app).await?;
    println!("Outlast is serving, with its API at http://{}", service.api_address());
    shutdown_signal()?.await;
    service.shutdown().await;
    Ok(())
}
