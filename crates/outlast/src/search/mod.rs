//! Finding things by a few words: tools that are kept out of the context, or documents of your own.
//!
//! ```
//! use outlast::search::{Document, rank};
//!
//! let documents = [
//!     Document::named("listInvoices").with(1.0, "Lists a customer's unpaid bills."),
//!     Document::named("sendEmail").with(1.0, "メールを送信します。"),
//! ];
//! assert_eq!(rank("unpaid invoice", &documents, 5), [0]);
//! assert_eq!(rank("送信", &documents, 5), [1]);
//! ```

mod terms;
mod tools;

use self::terms::{Term, terms};
pub(crate) use self::tools::search_tool;

const NAME_WEIGHT: f32 = 5.0;
/// How much less a word counts when it is not the very one that was asked for.
const INEXACT: f32 = 0.7;

/// Something to be found. Making one takes far longer than ranking it, so keep it if you can.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Document {
    name: String,
    fields: Vec<Field>,
}

#[derive(Clone, Debug)]
struct Field {
    weight: f32,
    /// Both sorted.
    words: Vec<String>,
    stems: Vec<String>,
}

impl Document {
    /// One whose name has a weight of 5. It comes first when the query is that name, in any case.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_lowercase(), fields: Vec::new() }.with(NAME_WEIGHT, name)
    }

    /// Adds text in any script. Identifiers are split where their case changes, and at punctuation.
    pub fn with(mut self, weight: f32, text: &str) -> Self {
        let (mut words, mut stems): (Vec<_>, Vec<_>) =
            terms(text).into_iter().map(|it| (it.word, it.stem)).unzip();
        for list in [&mut words, &mut stems] {
            list.sort_unstable();
            list.dedup();
        }
        self.fields.push(Field { weight, words, stems });
        self
    }

    fn score(&self, term: &Term) -> f32 {
        self.fields.iter().map(|field| field.weight * field.matches(term)).sum()
    }
}

impl Field {
    fn matches(&self, Term { word, stem }: &Term) -> f32 {
        let closeness = match self.words.binary_search(word) {
            Ok(_) => 1.0,
            Err(next) if self.words.get(next).is_some_and(|it| it.starts_with(word)) => INEXACT,
            Err(_) if self.stems.binary_search(stem).is_ok() => INEXACT,
            Err(_) => return 0.0,
        };
        // A short text that has the word is more about it than a long one.
        closeness / (1.0 + (self.words.len() as f32).ln() / 10.0)
    }
}

/// The positions of the best matches, best first, and at most `limit` of them.
///
/// A word of the query matches the start of a word, or another English form of itself. Rare words
/// count for more. Ties go by name, and then by position. The query is only ever text: it has no syntax.
pub fn rank<'a>(
    query: &str,
    documents: impl IntoIterator<Item = &'a Document>,
    limit: usize,
) -> Vec<usize> {
    let documents = Vec::from_iter(documents);
    let mut wanted = terms(query);
    wanted.sort_unstable();
    wanted.dedup();

    let mut totals = vec![0.0; documents.len()];
    for term in &wanted {
        let scores = Vec::from_iter(documents.iter().map(|document| document.score(term)));
        let matching = scores.iter().filter(|&&score| score > 0.0).count() as f32;
        let rarity = ((documents.len() as f32 + 1.0) / (matching + 0.5)).ln();
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score * rarity);
    }
    let name = query.trim().to_lowercase();
    for (total, document) in totals.iter_mut().zip(&documents) {
        if !name.is_empty() && document.name == name {
            *total = f32::INFINITY;
        }
    }

    let mut found = Vec::from_iter((0..documents.len()).filter(|&position| totals[position] > 0.0));
    found.sort_by(|&a, &b| {
        totals[b].total_cmp(&totals[a]).then_with(|| documents[a].name.cmp(&documents[b].name))
    });
    found.truncate(limit);
    found
}
