//! `outlast serve`

use std::pin::pin;

use futures::future::select;
use outlast::{Result, Tool, shutdown_signal};
use outlast_service::{DEMO_NOTICE, Service, Settings, doctor::isolation};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::terminal;

pub(crate) async fn serve(settings: &Settings, own_tools: Vec<Tool>) -> Result<()> {
    // rmcp quotes what servers say, which may hold a secret.
    let targets =
        Targets::new().with_default(LevelFilter::INFO).with_target("rmcp", LevelFilter::OFF);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).finish();
    log.with(targets).init();
    let service = Service::start(settings, own_tools).await?;
    let signal = shutdown_signal()?;
    terminal::say(&banner(settings, &service).await)?;

    signal.await;
    terminal::complain(
        "Stopping once running steps have finished. Turns carry on at the next start.",
    );
    let second_signal = shutdown_signal()?;
    select(pin!(service.shutdown()), pin!(second_signal)).await;
    Ok(())
}

async fn banner(settings: &Settings, service: &Service) -> String {
    let address =
        service.engine_address().map(|address| format!("http://{address}")).unwrap_or_default();
    let engine = match (&settings.restate, &settings.restate_admin) {
        (None, _) => format!("embedded, in {}\n  Ingress   {address}", settings.data().display()),
        (Some(_), Some(_)) => format!("Restate\n  Endpoint  {address}, registered"),
        (Some(_), None) => {
            format!("Restate\n  Endpoint  {address}; register it, or pass --restate-admin")
        }
    };
    let model = match service.model() {
        "demo" => DEMO_NOTICE,
        name => name,
    };
    let sandbox = isolation(settings, service.sandboxes()).await.detail;
    let sandbox = sandbox.replace('\n', "\n            ");
    let telegram = match settings.telegram.users.as_ref().map_or(0, Vec::len) {
        _ if !settings.telegram.is_on() => String::new(),
        0 => "\n  Telegram  for nobody yet; send the bot /start to learn your id".into(),
        1 => "\n  Telegram  for 1 user".into(),
        users => format!("\n  Telegram  for {users} users"),
    };
    format!(
        "Outlast is serving.\n  Model     {model}\n  Engine    {engine}\n  Sandbox   {sandbox}{telegram}\n  Web UI    http://{}\n\
         Open that, or try: outlast ask \"What is the weather in Berlin?\"",
        service.api_address()
    )
}
