//! Markdown as styled lines. A link shows its address, and HTML is only text.

use anstyle::Style;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::{ACCENT, BOLD, DIM, Line, PLAIN, table};

/// Deeper lists and quotes are indented no further.
const MAX_MARGINS: usize = 12;

pub(crate) fn markdown(text: &str) -> Vec<Line> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut writer = Writer::default();
    Parser::new_ext(text, options).for_each(|event| writer.take(event));
    writer.end_line();
    writer.lines
}

#[derive(Default)]
struct Writer {
    lines: Vec<Line>,
    /// The line or the cell being written, without its margins.
    open: Line,
    /// One for each tag that is open.
    styles: Vec<Style>,
    /// For each open quote and item: what its next line starts with, and what later ones do.
    margins: Vec<(String, String)>,
    /// For each open list, its next number.
    lists: Vec<Option<u64>>,
    addresses: Vec<String>,
    cells: Vec<Vec<Line>>,
    is_verbatim: bool,
    needs_gap: bool,
}

impl Writer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => {
                let style = self.start(tag);
                self.styles.push(style);
            }
            Event::End(tag) => {
                self.styles.pop();
                self.end(tag);
            }
            Event::Text(text) | Event::Html(text) if self.is_verbatim => {
                for piece in text.split_inclusive('\n') {
                    self.add(self.style(), piece.trim_end_matches(['\r', '\n']));
                    if piece.ends_with('\n') {
                        self.break_line();
                    }
                }
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.add(self.style(), &text);
            }
            Event::Code(code) => self.add(ACCENT.effects(self.style().get_effects()), &code),
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::TaskListMarker(is_done) => self.add(DIM, if is_done { "[x] " } else { "[ ] " }),
            Event::Rule => {
                self.end_line();
                self.add(DIM, &"─".repeat(24));
                self.end_block();
            }
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    /// Returns the style of what is inside it.
    fn start(&mut self, tag: Tag) -> Style {
        let style = self.style();
        match tag {
            Tag::Emphasis => return style.italic(),
            Tag::Strong => return style.bold(),
            Tag::Strikethrough => return style.strikethrough(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.addresses.push(dest_url.into_string());
                return style.underline();
            }
            _ => self.end_line(),
        }
        match tag {
            Tag::Heading { .. } => return BOLD.underline(),
            Tag::CodeBlock(_) => {
                self.is_verbatim = true;
                return ACCENT;
            }
            Tag::HtmlBlock => self.is_verbatim = true,
            Tag::BlockQuote(_) => self.margins.push(("> ".into(), "> ".into())),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                let number = self.lists.last_mut().and_then(Option::as_mut);
                let number = number.map(|next| std::mem::replace(next, *next + 1));
                let marker = number.map_or("• ".into(), |number| format!("{number}. "));
                let under = " ".repeat(marker.chars().count());
                self.margins.push((marker, under));
            }
            Tag::TableHead | Tag::TableRow => {
                self.cells.push(Vec::new());
                return if tag == Tag::TableHead { BOLD } else { style };
            }
            _ => {}
        }
        style
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {}
            TagEnd::TableHead | TagEnd::TableRow => {}
            TagEnd::Link | TagEnd::Image => {
                let address = self.addresses.pop().unwrap_or_default();
                if !self.open.paint(false).ends_with(&address) {
                    self.add(DIM, &format!(" ({address})"));
                }
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.open);
                self.cells.last_mut().into_iter().for_each(|row| row.push(cell.clone()));
            }
            TagEnd::Table => {
                for row in table(std::mem::take(&mut self.cells)) {
                    self.open = row;
                    self.break_line();
                }
                self.end_block();
            }
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_line();
                self.margins.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.needs_gap |= self.lists.is_empty();
            }
            _ => self.end_block(),
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or(PLAIN)
    }

    fn add(&mut self, style: Style, text: &str) {
        self.open = std::mem::take(&mut self.open).and(style, text);
    }

    fn end_block(&mut self) {
        self.end_line();
        (self.needs_gap, self.is_verbatim) = (true, false);
    }

    fn end_line(&mut self) {
        if self.open.width() > 0 {
            self.break_line();
        }
    }

    fn break_line(&mut self) {
        if std::mem::take(&mut self.needs_gap) && !self.lines.is_empty() {
            self.lines.push(Line::default());
        }
        let margins = self.margins.iter_mut().take(MAX_MARGINS);
        let margin =
            String::from_iter(margins.map(|(next, later)| std::mem::replace(next, later.clone())));
        let (margin, text) = (Line::new(DIM, &margin).hanging(), std::mem::take(&mut self.open));
        self.lines.push(match self.is_verbatim {
            true => margin.and(PLAIN, "  ").join(text).verbatim(),
            false => margin.join(text),
        });
    }
}
