//! Deciding what a reply is good for.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Host, Turn};
use crate::{
    Output,
    log::Judgement,
    model::{Finish, Reply, ToolCall},
    output,
    tool::{Kind, is_identifier},
};

const MAX_CALLS: usize = 1_000;
/// Deeper JSON could not be read back once it is nested inside a history.
const MAX_DEPTH: usize = 64;
/// The longest that OpenAI takes.
const MAX_ID_LEN: usize = 40;

impl<H: Host> Turn<H> {
    /// The answer that it gives, or what it does instead.
    pub(super) fn judge(&self, reply: &mut Reply) -> Result<Output, Judgement> {
        let (role, unusable) = (self.role(), |why| Judgement::Unusable { why });
        Err(if self.is_outdated() {
            Judgement::Outdated
        } else if let Err(why) = self.check(reply) {
            unusable(why)
        } else if !reply.calls.is_empty()
            && self.seat.meter.forbids_calls(reply.calls.len()).is_some()
        {
            Judgement::OverBudget
        } else if !reply.calls.is_empty() {
            self.make_ids_unique(&mut reply.calls);
            let labels =
                reply.calls.iter().map(|call| role.settings.traits[&call.name].label.clone());
            Judgement::Calls { labels: labels.collect() }
        } else if self.progress.unseen_result {
            Judgement::Outdated
        } else if !self.progress.operations.is_empty() {
            Judgement::Early
        } else if role.expected.finish == output::Finish::Required {
            unusable("Words alone do not end this turn. Call `finish` with your answer.".into())
        } else if role.settings.sizes.is_too_long(&reply.text) {
            unusable(format!(
                "It was over the limit of {} characters.",
                role.settings.sizes.max_chars
            ))
        } else {
            let answer = role.expected.read(&reply.text);
            return answer.map_err(|why| {
                unusable(format!("It does not fit the schema for your answer: {why}."))
            });
        })
    }

    /// One bad call spoils its reply: the others may have been planned around it.
    fn check(&self, reply: &mut Reply) -> Result<(), String> {
        match reply.finish {
            Finish::Complete if reply.calls.is_empty() && !reply.is_answer() => {
                return Err("It was empty.".into());
            }
            Finish::Complete if reply.calls.len() > MAX_CALLS => {
                return Err(format!("It had more than {MAX_CALLS} tool calls."));
            }
            Finish::Complete => {}
            Finish::Filtered => return Err("The provider's content filter cut it off.".into()),
            Finish::Length | Finish::Stopped => {
                return Err("It was cut off at the output limit. Be briefer.".into());
            }
        }
        let traits = &self.role().settings.traits;
        let is_handoff =
            |call: &&ToolCall| traits.get(&call.name).is_some_and(|it| it.kind == Kind::Handoff);
        if reply.calls.iter().filter(is_handoff).count() > 1 {
            return Err("It had more than one handoff. Choose one.".into());
        }
        for ToolCall { name, arguments, .. } in &mut reply.calls {
            if !self.role().offers(name) {
                let hint = self.role().how_to_call_others();
                return Err(format!(
                    "It called {name:.100?}, and there is no tool of that name.{hint}"
                ));
            }
            if arguments.trim().is_empty() {
                *arguments = "{}".into();
            }
            let parsed = serde_json::from_str::<Map<_, _>>(arguments).map_err(|error| {
                format!("The arguments for {name} are not a valid JSON object: {error}.")
            })?;
            if depth(&Value::Object(parsed)) > MAX_DEPTH {
                return Err(format!(
                    "The arguments for {name} are nested more than {MAX_DEPTH} deep."
                ));
            }
        }
        Ok(())
    }

    /// Results and operations are matched by id, and some servers give every call the same one, or none.
    fn make_ids_unique(&self, calls: &mut [ToolCall]) {
        let mut in_reply = BTreeSet::new();
        let mut spare = self.view.call_count();
        for call in calls {
            while !is_identifier(&call.id, MAX_ID_LEN)
                || self.view.has_call(&call.id)
                || !in_reply.insert(call.id.clone())
            {
                spare += 1;
                call.id = format!("call{spare:05}");
            }
        }
    }
}

impl Reply {
    /// Leaves no trace of what it had said.
    pub(super) fn keep_only(&mut self, text: &str) {
        if self.text != text {
            (self.text, self.reasoning, self.provider_data) =
                (text.to_owned(), String::new(), None);
        }
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.finish == Finish::Complete && self.calls.is_empty() && !self.text.trim().is_empty()
    }
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => return 0,
    };
    1 + deepest.unwrap_or(0)
}
