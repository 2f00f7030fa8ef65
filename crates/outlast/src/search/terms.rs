//! Splitting text into what is matched.

use std::borrow::Cow;

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

/// A stem is the start of its word, but for so many letters at its end: `dying` gives `die`.
const REWRITTEN_LETTERS: usize = 2;

/// A word of a query.
pub(super) struct Term {
    pub word: String,
    stem: String,
    /// How each word with that stem begins.
    root: String,
}

impl Term {
    pub fn new(word: String) -> Self {
        let stem = stem(&word).into_owned();
        let kept = stem.chars().count().saturating_sub(REWRITTEN_LETTERS).max(1);
        Self { root: stem.chars().take(kept).collect(), stem, word }
    }

    /// Stemming is slow, so only those of the sorted `words` that begin alike are tried.
    pub fn has_a_form_in(&self, words: &[String]) -> bool {
        let from_root = &words[words.partition_point(|word| *word < self.root)..];
        let mut alike = from_root.iter().take_while(|word| word.starts_with(&self.root));
        alike.any(|word| stem(word) == self.stem)
    }
}

fn stem(word: &str) -> Cow<'_, str> {
    Stemmer::create(Algorithm::English).stem(word)
}

/// Sorted, in lower case, and each once.
pub(super) fn words(text: &str) -> Vec<String> {
    let text = without_accents(text);
    let (mut words, mut previous) = (Vec::new(), None);
    for (start, word) in text.unicode_word_indices() {
        // Scripts with no spaces come a character at a time, and pairs stand in for their words.
        if let Some((before, _)) = previous.filter(|&(_, end)| end == start) {
            words.push(text[before..start + word.len()].to_lowercase());
        }
        previous = Some((start, start + word.len()));
        // Whole as well as in parts, so that `github` finds `GitHub`.
        for whole in word.split(['_', '.', ':']).filter(|it| !it.is_empty()) {
            if may_have_parts(whole) {
                let parts = whole.to_snake_case();
                words.extend(parts.split('_').filter(|it| !it.is_empty()).map(str::to_owned));
            }
            words.push(whole.to_lowercase());
        }
    }
    words.sort_unstable();
    words.dedup();
    words
}

fn without_accents(text: &str) -> Cow<'_, str> {
    let is_accent = |it: &char| ('\u{300}'..='\u{36f}').contains(it);
    match text.is_ascii() {
        true => text.into(),
        false => text.nfkd().filter(|it| !is_accent(it)).nfc().collect(),
    }
}

fn may_have_parts(word: &str) -> bool {
    !word.bytes().skip(1).all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
}
