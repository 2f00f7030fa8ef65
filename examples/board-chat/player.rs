//! The agent: its model, its prompt and its tools.

use outlast::{
    Agent, Context, Error, Result, Tool, ToolContext, ToolError, TurnContext, async_trait,
    live::Live,
    model::{Effort, ProviderModel, providers},
    session::{Keeper, text},
    trace::TraceFile,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::store::Store;

const INSTRUCTIONS: &str = "You play tic-tac-toe against a person, and chat with them. They are X \
    and you are O. When the status below is `O to move`, make one legal move. Otherwise make none. \
    Then have your program call `finish` with one short sentence for them.";

/// Which model plays, and how hard it thinks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Choice {
    pub model: String,
    pub model_variant: Option<Effort>,
}

impl Choice {
    pub fn new(model: &str, variant: Option<&str>) -> Result<Self> {
        let variant = variant.map(str::trim).filter(|it| !it.is_empty()).map(str::parse);
        let unknown = |why| Error::bad_request(format!("`model_variant`: {why}"));
        Ok(Self {
            model: text("model", model, 200)?,
            model_variant: variant.transpose().map_err(unknown)?,
        })
    }

    /// One of OpenRouter's, unless its name starts with a provider, as `ollama:qwen3` does.
    fn model(&self) -> ProviderModel {
        match providers().iter().any(|it| self.model.starts_with(&format!("{}:", it.name))) {
            true => ProviderModel::new(&self.model),
            false => ProviderModel::new(&format!("openrouter:{}", self.model)),
        }
    }
}

/// Gives each turn the agent, on the model that its message chose.
pub struct Player(Agent);

impl Player {
    pub fn new(default: &Choice, store: &Store, live: &Live, trace: TraceFile) -> Result<Self> {
        let read = "The board, as {cells, turn, legal_moves, winner, status}.";
        let read = Tool::new("read_board", read, with(store, read_board));
        let play = "Puts your O in a free cell. Returns {accepted, move, board}.";
        let play = Tool::new("play_move", play, with(store, play_move));
        let store = store.clone();
        let agent = Agent::builder(default.model())
            .instructions(INSTRUCTIONS)
            .instructions_with(move |cx| describe_board(store.clone(), cx))
            .tools([read.safe_to_repeat(), play.safe_to_repeat()])
            .code_mode()
            .require_finish()
            .max_steps(8)
            .never_sum_up()
            .context_window(200_000)
            .show_reasoning()
            .live(live)
            .trace(trace)
            .trace(TraceFile::stderr())
            .trace_content();
        agent.build().map(Self)
    }
}

#[async_trait]
impl Keeper for Player {
    /// The brief is recorded with the turn, so no later choice can alter a replay.
    async fn brief(&self, _: &Context, mut choices: Vec<Value>) -> Result<Value> {
        choices.pop().ok_or_else(|| Error::bad_request("send messages through the application"))
    }

    fn agent(&self, _: &Context, brief: &Value) -> Result<Agent> {
        let choice = Choice::deserialize(brief)?;
        let agent = self.0.to_builder().model(choice.model());
        match choice.model_variant {
            Some(effort) => agent.effort(effort).build(),
            None => agent.build(),
        }
    }
}

/// This is handler code, so it reads in a step, and a replay sees the board as it was.
async fn describe_board(store: Store, cx: TurnContext) -> Result<String> {
    let chat = cx.key().to_owned();
    let board = cx.step("read the board", store.run(move |db| db.board(&chat))).await?;
    Ok(format!("The board now: {}", board.snapshot()))
}

async fn read_board(store: Store, cx: ToolContext, (): ()) -> Result<Value, ToolError> {
    Ok(store.run(move |db| db.board(cx.key())).await?.snapshot())
}

#[derive(Deserialize, JsonSchema)]
struct Move {
    /// Counted by rows, from 0 at the top left.
    #[schemars(range(max = 8))]
    cell: usize,
}

/// It is safe to repeat because the move is stored under the call's key.
async fn play_move(store: Store, cx: ToolContext, Move { cell }: Move) -> Result<Value, ToolError> {
    let board = store.run(move |db| db.play(cx.key(), cx.idempotency_key(), cell)).await?;
    Ok(
        json!({ "accepted": true, "move": { "mark": "O", "cell": cell }, "board": board.snapshot() }),
    )
}

fn with<A, F, T>(store: &Store, tool: T) -> impl Fn(ToolContext, A) -> F + use<A, F, T>
where
    T: Fn(Store, ToolContext, A) -> F,
{
    let store = store.clone();
    move |cx, arguments| tool(store.clone(), cx, arguments)
}
