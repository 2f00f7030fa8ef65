//! What a person sees before deciding.

use outlast::Approval;

use super::{BOLD, DIM, Line, PLAIN, WARNING};
use crate::terminal::harmless_json;

/// The arguments are whole, and as JSON, in which nothing can hide.
pub(crate) fn approval(approval: &Approval, owner: Option<&str>) -> Vec<Line> {
    let edge = || Line::new(WARNING, "┃ ").hanging();
    let title = owner.map_or("Approval needed".into(), |id| format!("Approval needed by {id}"));
    let mut lines = vec![edge().and(WARNING.bold(), &title)];
    lines.extend(approval.question.lines().map(|line| edge().and(PLAIN, line)));
    for call in &approval.calls {
        lines.push(edge().and(BOLD, &call.name));
        let input = harmless_json(&format!("{:#}", call.input));
        lines.extend(input.lines().map(|line| edge().and(PLAIN, line).verbatim()));
    }
    lines.push(edge().and(DIM, &approval.id).verbatim());
    lines
}

pub(crate) fn how_to_decide(approval: &Approval) -> String {
    format!("Decide with `outlast approve {0}` or `outlast reject {0}`.", approval.id)
}
