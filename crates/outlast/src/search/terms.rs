//! Splitting text into what is matched.

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Term {
    pub word: String,
    pub stem: String,
}

pub(super) fn terms(text: &str) -> Vec<Term> {
    let is_accent = |it: &char| ('\u{300}'..='\u{36f}').contains(it);
    let text = String::from_iter(text.nfkd().filter(|it| !is_accent(it)).nfc());
    let (mut words, mut previous) = (Vec::new(), None);
    for (start, word) in text.unicode_word_indices() {
        // Scripts with no spaces come a character at a time, and pairs stand in for their words.
        if let Some((before, _)) = previous.filter(|&(_, end)| end == start) {
            words.push(text[before..start + word.len()].to_lowercase());
        }
        previous = Some((start, start + word.len()));
        // Whole as well as in parts, so that `github` finds `GitHub`.
        for whole in word.split(['_', '.', ':']).filter(|it| !it.is_empty()) {
            let (whole, parts) = (whole.to_lowercase(), whole.to_snake_case());
            if parts != whole {
                words.extend(parts.split('_').filter(|it| !it.is_empty()).map(str::to_owned));
            }
            words.push(whole);
        }
    }
    let english = Stemmer::create(Algorithm::English);
    words.into_iter().map(|word| Term { stem: english.stem(&word).into_owned(), word }).collect()
}
