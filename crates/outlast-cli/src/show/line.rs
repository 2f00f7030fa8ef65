//! A styled line. Text is made harmless as it goes in, so no line can hold an escape sequence.

use anstyle::Style;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::PLAIN;
use crate::terminal::harmless;

#[derive(Clone, Default)]
pub(crate) struct Line {
    spans: Vec<(Style, String)>,
    /// How far the rows after the first are indented.
    hang: usize,
    is_verbatim: bool,
}

impl Line {
    pub fn new(style: Style, text: &str) -> Self {
        Self::default().and(style, text)
    }

    /// A line for each of `text`'s, all hanging from `marker`.
    pub fn block(marker: &Self, style: Style, text: &str) -> Vec<Self> {
        let lines = text.lines().enumerate().map(|(index, text)| {
            let margin = if index == 0 { marker.clone() } else { Self::spaces(marker.width()) };
            margin.hanging().and(style, text)
        });
        lines.collect()
    }

    pub fn spaces(count: usize) -> Self {
        Self::new(PLAIN, &" ".repeat(count))
    }

    pub fn and(mut self, style: Style, text: &str) -> Self {
        self.push(style, &harmless(text).replace('\n', " ").replace('\t', "    "));
        self
    }

    pub fn join(mut self, rest: Self) -> Self {
        rest.spans.iter().for_each(|(style, text)| self.push(*style, text));
        self
    }

    /// What follows wraps under itself, not under what is there already.
    pub fn hanging(self) -> Self {
        Self { hang: self.width(), ..self }
    }

    /// Every space in it counts, and it breaks anywhere.
    pub fn verbatim(self) -> Self {
        Self { is_verbatim: true, hang: 0, ..self }
    }

    pub fn is_verbatim(&self) -> bool {
        self.is_verbatim
    }

    pub fn width(&self) -> usize {
        self.spans.iter().map(|(_, text)| text.width()).sum()
    }

    /// Wraps it to `columns`.
    pub fn rows(&self, columns: usize) -> Vec<Self> {
        if self.width() <= columns {
            return vec![self.clone()];
        }
        let hang = self.hang.min(columns / 2);
        let (mut rows, mut row, mut used) = (Vec::new(), Self::default(), 0);
        for (style, text) in &self.spans {
            for word in text.split_inclusive(' ') {
                let mut whole = if self.is_verbatim { 0 } else { word.trim_end().width() };
                for grapheme in word.graphemes(true) {
                    let needed = std::mem::take(&mut whole).max(grapheme.width());
                    if used + needed > columns && used > hang {
                        if grapheme == " " && !self.is_verbatim {
                            continue;
                        }
                        rows.push(std::mem::replace(&mut row, Self::spaces(hang)));
                        used = hang;
                    }
                    row.push(*style, grapheme);
                    used += grapheme.width();
                }
            }
        }
        rows.push(row);
        rows
    }

    pub fn paint(&self, has_styles: bool) -> String {
        let painted = self.spans.iter().map(|(style, text)| {
            let style = if has_styles { *style } else { PLAIN };
            format!("{style}{text}{style:#}")
        });
        painted.collect()
    }

    fn push(&mut self, style: Style, text: &str) {
        match self.spans.last_mut() {
            Some((last, span)) if *last == style => span.push_str(text),
            _ if text.is_empty() => {}
            _ => self.spans.push((style, text.to_owned())),
        }
    }
}
