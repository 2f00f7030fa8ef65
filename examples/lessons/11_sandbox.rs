//! A sandbox gives an agent files and a shell. In a handler with no key it belongs to one run: the
//! first call makes it, and it is destroyed however the run ends. A command is never run twice.
//!
//! With `MODAL_TOKEN_ID` and `MODAL_TOKEN_SECRET` set, it is on Modal (`pip install modal`).
//! Otherwise it is on this machine, under bubblewrap.
//!
//! ```sh
//! cargo run --example lesson -- 11
//! curl localhost:8080/CodingAgent/ask --json '"Write a script that finds the 100th prime, and run it."'
//! ```

use outlast::{
    Agent, App, Context, Engine, Error, Handler, Result,
    model::FromEnv,
    sandbox::{Local, Modal, Sandboxes},
    variable,
};

const ASK: Handler<String, String> = Handler::new("CodingAgent", "ask");

async fn ask(ctx: Context, agent: Agent, task: String) -> Result<String> {
    agent.run(&ctx, task).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let sandboxes = match variable("MODAL_TOKEN_ID") {
        Some(_) => Sandboxes::new(Modal::new()),
        None => Sandboxes::new(Local::new(variable("OUTLAST_DATA").unwrap_or(".outlast".into()))),
    };
    // An unconfined command waits for approval, and this lesson has no handler to give one.
    if let Some(why) = sandboxes.provider().why_unconfined().await {
        return Err(Error::bad_request(why));
    }
    let agent = Agent::builder(FromEnv)
        .instructions("Write the code, run it, and report what it printed.")
        .sandbox(sandboxes)
        .build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
