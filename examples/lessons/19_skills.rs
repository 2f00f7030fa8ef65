//! Skills from a folder. Each request has only their names and descriptions, and the model loads
//! the one that fits. The folder is read at each turn, so an edit needs no restart.
//!
//! ```sh
//! SKILLS_DIR=examples/lessons/skills cargo run --example lesson -- 19
//! curl localhost:8080/SkilledWriter/write --json '"Release notes for 2.1: search is faster."'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, Result, model::FromEnv, skills::Folder, variable,
};

const WRITE: Handler<String, String> = Handler::new("SkilledWriter", "write");

async fn write(ctx: Context, agent: Agent, brief: String) -> Result<String> {
    agent.run(&ctx, brief).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let skills = Folder::open(variable("SKILLS_DIR").unwrap_or("skills".into()))?;
    let agent = Agent::builder(FromEnv).skills(skills).build()?;
    App::new(agent).bind(WRITE, write).serve(Engine::from_env()?).await
}
