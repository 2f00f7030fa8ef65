//! A ready session: the history, controls and approvals of lesson 09, with no handlers to write. It
//! also queues messages that come during a turn, and carries a turn on when you deploy new code.
//!
//! ```sh
//! cargo run --example lesson -- 29
//! curl localhost:8080/Assistant/ada/ask --json '{"message": "Wait an hour, then say hello."}'
//! curl localhost:8080/Assistant/ada/steer --json '{"message": "Make it five seconds."}'
//! curl localhost:8080/AssistantSession/ada/history --json '{}'
//! ```

use outlast::{Agent, App, Engine, Result, Tool, model::FromEnv, session::Session};

const ASSISTANT: Session = Session::new("Assistant", "AssistantSession");

#[tokio::main]
pub async fn main() -> Result<()> {
    let tools = [Tool::sleep(), Tool::cancel_operation(), Tool::human_approval()];
    let agent = Agent::builder(FromEnv).tools(tools).build()?;
    ASSISTANT.bind(App::new(()), agent).serve(Engine::from_env()?).await
}
