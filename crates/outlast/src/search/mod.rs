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
//!
//! [`find`] goes by meaning as well, given an embedding model.

mod meaning;
mod terms;
mod tools;

pub use self::meaning::{Embedder, Meaning};
pub(crate) use self::tools::search_tool;
use self::{
    meaning::{MAX_COMPARED, MAX_TEXT_BYTES},
    terms::{Term, words},
};

const NAME_WEIGHT: f32 = 5.0;
/// How much less a word counts when it is not the very one that was asked for.
const INEXACT: f32 = 0.7;
/// With a cosine below this, two texts have nothing to do with each other.
const UNRELATED: f32 = 0.2;
/// The best match by keywords may share only a stray word, so it yields to the best by meaning.
const KEYWORD_WEIGHT: f32 = 0.6;

/// Something to be found. Making one takes far longer than ranking it, so keep it if you can.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Document {
    name: String,
    fields: Vec<Field>,
    /// The start of all the fields together, for an embedding model.
    text: String,
}

#[derive(Clone, Debug)]
struct Field {
    weight: f32,
    /// Sorted.
    words: Vec<String>,
}

impl Document {
    /// One whose name has a weight of 5. It comes first when the query is that name, in any case.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_lowercase(), ..Self::default() }.with(NAME_WEIGHT, name)
    }

    /// Adds text in any script. Identifiers are split where their case changes, and at punctuation.
    pub fn with(mut self, weight: f32, text: &str) -> Self {
        self.fields.push(Field { weight, words: words(text) });
        let all = [&self.text, text].join("\n");
        let all = all.trim();
        self.text = all[..all.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        self
    }

    fn score(&self, term: &Term) -> f32 {
        self.fields.iter().map(|field| field.weight * field.matches(term)).sum()
    }
}

impl Field {
    fn matches(&self, term: &Term) -> f32 {
        let word = &term.word;
        let closeness = match self.words.binary_search(word) {
            Ok(_) => 1.0,
            Err(next) if self.words.get(next).is_some_and(|it| it.starts_with(word)) => INEXACT,
            Err(_) if term.has_a_form_in(&self.words) => INEXACT,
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
    best(query, &documents, by_keywords(query, &documents), limit)
}

/// As [`rank`], but with a `meaning` it also finds what shares no word with the query. That asks a
/// model, so call it inside a step. If the model fails or is slow, keywords alone decide.
///
/// Only the last 10,000 documents are compared by meaning.
pub async fn find(
    query: &str,
    documents: &[&Document],
    meaning: Option<&Meaning>,
    limit: usize,
) -> Vec<usize> {
    let mut scores = by_keywords(query, documents);
    let top = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    scores.iter_mut().for_each(|score| *score *= KEYWORD_WEIGHT / top);
    if let Some(meaning) = meaning {
        for (position, score) in by_meaning(query.trim(), documents, meaning).await {
            scores[position] += score;
        }
    }
    best(query, documents, scores, limit)
}

/// The positions of those that are related, each with a score of up to 1.
async fn by_meaning(query: &str, documents: &[&Document], meaning: &Meaning) -> Vec<(usize, f32)> {
    let has_text = |position: &usize| !documents[*position].text.is_empty();
    let positions = Vec::from_iter((0..documents.len()).rev().filter(has_text).take(MAX_COMPARED));
    if query.is_empty() || positions.is_empty() {
        return Vec::new();
    }
    let texts = Vec::from_iter(positions.iter().map(|&position| &*documents[position].text));
    let cosines = meaning.cosines(query, &texts).await.unwrap_or_default();
    // Some models put all their cosines in a narrow band, so that is stretched out.
    let low = cosines.iter().copied().fold(1.0, f32::min).max(UNRELATED) - 0.01;
    let high = cosines.iter().copied().fold(low, f32::max);
    let related = positions.into_iter().zip(cosines).filter(|&(_, cosine)| cosine >= UNRELATED);
    related.map(|(position, cosine)| (position, (cosine - low) / (high - low))).collect()
}

fn by_keywords(query: &str, documents: &[&Document]) -> Vec<f32> {
    let mut totals = vec![0.0; documents.len()];
    for term in words(query).into_iter().map(Term::new) {
        let scores = Vec::from_iter(documents.iter().map(|document| document.score(&term)));
        let matching = scores.iter().filter(|&&score| score > 0.0).count() as f32;
        let rarity = ((documents.len() as f32 + 1.0) / (matching + 0.5)).ln();
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score * rarity);
    }
    totals
}

fn best(query: &str, documents: &[&Document], mut totals: Vec<f32>, limit: usize) -> Vec<usize> {
    let name = query.trim().to_lowercase();
    for (total, document) in totals.iter_mut().zip(documents) {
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
