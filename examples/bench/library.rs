//! The library, as the benchmark drives it: `bench embedded` or `bench restate`, and then `--once`
//! to make its tool at-most-once. It uses the public API, with default durability and streaming.

mod contract;

use outlast::{
    Agent, App, Context, Embedded, Restate, Result, Target, model::ProviderModel, shutdown_signal,
};

use self::contract::{MAX_STEPS, MODEL, Question, RUN, required};

async fn run(ctx: Context, agent: Agent, question: Question) -> Result<String> {
    agent.run(&ctx, question.message).text().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let model = ProviderModel::new(MODEL).base_url(required("MODEL_URL")?);
    let agent = Agent::builder(model).tools([contract::tool()]).max_steps(MAX_STEPS);
    // The scripted model has no window, and the contract has every request hold the whole turn.
    let app = App::new(agent.without_previews().without_compaction().build()?).bind(RUN, run);
    if contract::is_on_restate()? {
        let restate = Restate::new(required("RESTATE_INGRESS_URL")?);
        return app.serve(restate.endpoint(contract::address()?)).await;
    }

    let signal = shutdown_signal()?;
    let running = app.start(Embedded::new(required("DATA_DIR")?)).await?;
    let client = running.client();
    let _server = contract::serve(move |question, key| {
        let (client, target) =
            (client.clone(), key.into_iter().fold(Target::from(RUN), Target::idempotency_key));
        async move { client.call(target, &question).await }
    })?;
    signal.await;
    running.shutdown().await;
    Ok(())
}
