use outlast::{
    Agent, AgentBuilder, App, Context, Engine, Handler, Result, Tool, ToolContext, ToolError,
    model::{FromEnv, IntoModel},
};
use schemars::JsonSchema;
use serde::Deserialize;

const ASK: Handler<String, String> = Handler::new("Assistant", "ask");

// The model is shown this type's schema, with its doc comments.
#[derive(Deserialize, JsonSchema)]
struct Bill {
    /// The total, in cents.
    cents: u32,
    /// How many people share it.
    people: u8,
}

async fn split_bill(_: ToolContext, bill: Bill) -> Result<Vec<u32>, ToolError> {
    let people = u32::from(bill.people);
    if people == 0 {
        return Err(ToolError::new("nobody", "At least one person must pay."));
    }
    let (each, left) = (bill.cents / people, bill.cents % people);
    let shares = (0..people).map(|person| each + u32::from(person < left));
    Ok(shares.collect())
}

/// It takes its model, so that a test can give it a script.
fn assistant(model: impl IntoModel) -> AgentBuilder {
    let split = Tool::new("splitBill", "Each person's share, in cents.", split_bill);
    // Leave `safe_to_repeat` off a tool that pays or sends: it then runs at most once.
    let tools = [split.safe_to_repeat()];
    Agent::builder(model).instructions("Be brief.").tools(tools)
}

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let app = App::new(assistant(FromEnv).build()?).bind(ASK, ask);
    app.serve(Engine::from_env()?).await
}

#[cfg(test)]
mod tests {
    use outlast::testing::{Script, World};
    use serde_json::json;

    #[tokio::test]
    async fn a_bill_is_split_to_the_cent() {
        let bill = json!({ "cents": 10_000, "people": 3 });
        let model = Script::new().calls("splitBill", bill).says("$33.33 or so.");
        let mut world = World::new(super::assistant(model.clone())).await;

        world.ask("Split $100 among three people.").await;

        assert_eq!(world.answer().await.text, "$33.33 or so.");
        assert_eq!(model.last_request().last(), "[3334,3333,3333]");
    }
}
