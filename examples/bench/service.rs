//! The whole service, as the benchmark drives it: `bench_service embedded` or `bench_service restate`.
//!
//! Each question goes to a new agent, which has every built-in tool besides. So a turn includes the
//! log, the notifications, the list of agents and the metrics, and ends with its answer in the history.

mod contract;

use outlast::{App, Context, Result, Target, session::idempotency_key, shutdown_signal};
use outlast_service::{Service, Settings, agent::requests::ASK_AND_WAIT};

use self::contract::{MAX_STEPS, MODEL, Question, RUN, required};

async fn run(ctx: Context, (): (), Question { message }: Question) -> Result<String> {
    ctx.call(ASK_AND_WAIT.key(ctx.invocation_id().as_str()), &message.into()).await?.into_text()
}

#[tokio::main]
async fn main() -> Result<()> {
    let (is_on_restate, any_port) = (contract::is_on_restate()?, Some(([127, 0, 0, 1], 0).into()));
    let settings = Settings {
        model: Some(MODEL.into()),
        max_steps: MAX_STEPS.try_into().ok(),
        // The contract has every request hold the whole turn.
        context_window: Some(1_000_000),
        data: Some(required("DATA_DIR")?.into()),
        listen: any_port,
        ingress: any_port,
        restate: is_on_restate.then(|| required("RESTATE_INGRESS_URL")).transpose()?,
        endpoint: Some(contract::address()?),
        ..Settings::default()
    };
    let signal = shutdown_signal()?;
    let own = App::new(()).bind(RUN, run);
    let service = Service::start_beside(&settings, vec![contract::tool()], own).await?;
    let client = service.client();
    let answer = move |Question { message }, key: Option<String>| {
        let (client, agent) = (client.clone(), key.clone().unwrap_or_else(idempotency_key));
        let target = key.into_iter().fold(ASK_AND_WAIT.key(agent), Target::idempotency_key);
        async move { client.call(target, &message.into()).await?.into_text() }
    };
    let _server = (!is_on_restate).then(|| contract::serve(answer)).transpose()?;
    signal.await;
    service.shutdown().await;
    Ok(())
}
