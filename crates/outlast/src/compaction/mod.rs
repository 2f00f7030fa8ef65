//! Compaction: keeping a conversation inside the model's window.
//!
//! It changes only what the model sees. The log keeps everything. One mechanism serves a turn that
//! nears its window, a request that was refused as too long, and the quiet time between turns: the
//! newest messages stay, with all that the user has sent in this turn, and a summary stands for the
//! rest. If no summary can be had, nothing is left out unless the request could not fit otherwise.

mod cut;
mod summary;

use outlast_engine::{Context, Error, Operation, Result};
use serde::{Deserialize, Serialize};

use self::cut::Cut;
pub(crate) use self::{
    cut::{Compaction, clip_message},
    summary::Summariser,
};
use crate::{
    AgentBuilder,
    log::Record,
    model::{IntoModel, Model, Options, Usage},
    run::{Role, View},
};

/// For a model whose window is not known. Nothing is ever truncated on this guess.
const ASSUMED_TOKENS: u64 = 128_000;
const LEAST_TOKENS: u64 = 1_000;

/// Why a conversation was compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompactionCause {
    /// It had passed its share of the window.
    Threshold,
    /// It left no room for a reply.
    Window,
    /// The model refused it as too long.
    Overflow,
    /// It was near its share when a turn ended.
    BetweenTurns,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Window {
    tokens: Option<u64>,
    for_reply: u64,
    share: f64,
    summarises: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { tokens: None, for_reply: 0, share: 0.6, summarises: true }
    }
}

impl AgentBuilder {
    /// How many tokens the model can take. By default that is what is listed for it, or else 128,000.
    pub fn context_window(mut self, tokens: u64) -> Self {
        self.definition.window.tokens = Some(tokens);
        self
    }

    /// Older messages give way to a summary once a request fills this share of the window. The
    /// default is 0.6. A quarter of that stays as it is.
    pub fn compact_at(mut self, share: f64) -> Self {
        self.definition.window.share = share;
        self
    }

    /// Writes no summaries. Older messages are then simply left out once a request cannot fit.
    pub fn without_compaction(mut self) -> Self {
        self.definition.window.summarises = false;
        self
    }

    /// Has another model write those summaries.
    pub fn compaction_model(mut self, model: impl IntoModel) -> Self {
        self.definition.compaction_model = self.accept(model);
        self
    }
}

impl Window {
    pub fn check(&self) -> Result<()> {
        if self.tokens() < LEAST_TOKENS {
            Err(Error::bad_request(format!(
                "context_window must be at least {LEAST_TOKENS} tokens"
            )))
        } else if self.share > 0.0 && self.share <= 1.0 {
            Ok(())
        } else {
            Err(Error::bad_request("compact_at must be more than 0, and at most 1"))
        }
    }

    pub fn of(self, model: &dyn Model, options: &Options) -> Self {
        let window = Self { tokens: self.tokens.or(model.context_window()), ..self };
        let for_reply = options.max_output_tokens.map_or(window.tokens() / 10, u64::from);
        Self { for_reply: for_reply.min(window.tokens() / 2), ..window }
    }

    pub fn tokens(&self) -> u64 {
        self.tokens.unwrap_or(ASSUMED_TOKENS)
    }

    /// The most that a request may have.
    fn room(&self) -> u64 {
        self.tokens() - self.for_reply
    }

    fn threshold(&self) -> u64 {
        ((self.tokens() as f64 * self.share) as u64).min(self.room())
    }

    pub fn is_exceeded_by(&self, size: u64) -> bool {
        self.tokens.is_some() && size > self.room()
    }

    pub fn is_due_at(&self, size: u64) -> bool {
        self.summarises && size > self.threshold()
    }

    /// Whether the next turn would probably have to wait for a summary.
    pub fn is_nearly_due_at(&self, size: u64) -> bool {
        self.is_due_at(size.saturating_add(size / 5))
    }
}

/// Starts the step whose result is to be logged, unless there is nothing to gain.
pub(crate) fn start(
    ctx: &Context,
    role: &Role,
    view: &View,
    fixed_tokens: u64,
    cause: CompactionCause,
    pending: Vec<String>,
    summariser: Summariser,
) -> Option<Operation<Vec<Record>>> {
    let (window, options) = (role.settings.window, role.settings.options.clone());
    let besides_messages = view.size(fixed_tokens) - view.tokens();
    // The most that the messages may come to, when they are too many as they are.
    let must_fit = match cause {
        CompactionCause::Overflow => Some(view.tokens() / 2),
        CompactionCause::Window => Some(window.room().saturating_sub(besides_messages)),
        CompactionCause::Threshold | CompactionCause::BetweenTurns => None,
    };
    let keep = (window.threshold() / 4).min(must_fit.map_or(u64::MAX, |most| most / 2));
    let messages = view.messages();
    let cut = Cut::find(&messages, &view.requests, keep, must_fit);
    let is_worth_a_summary = window.summarises && summariser.may_ask && cut.freed > keep / 2;
    if !is_worth_a_summary && (must_fit.is_none() || cut.changes_nothing()) {
        return None;
    }

    let most_input =
        if cause == CompactionCause::Overflow { view.tokens() / 2 } else { window.room() };
    Some(ctx.step("compaction", async move {
        let (mut records, mut summary, mut usage) = (Vec::new(), None, Usage::default());
        if is_worth_a_summary {
            let most_output = (keep / 2).min(cut.freed / 2);
            match summariser
                .summarise(&messages[..cut.dropped], options, most_input, most_output)
                .await
            {
                (Ok(text), cost) => (summary, usage) = (Some(text), cost),
                (Err(error), usage) => records.push(Record::SummaryFailed { error, usage }),
            }
        }
        if summary.is_some() || must_fit.is_some() {
            let Cut { dropped, clip_to, .. } = cut;
            records.push(Record::Compacted(Compaction {
                cause,
                dropped,
                clip_to,
                summary,
                pending,
                usage,
            }));
        }
        Ok(records)
    }))
}
