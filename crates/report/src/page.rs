//! Styled lines for a terminal or a log. All text passes through here, and is made printable.

use std::fmt::{self, Display, Write};

use anstyle::{AnsiColor, Style};
use itertools::Itertools;
use textwrap::{Options, WordSplitter};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const HELPFUL: Style = AnsiColor::Cyan.on_default().bold();

const WIDTH: usize = 100;

/// A cell wider than this pushes its own row along, rather than widen the column for all.
const WIDEST_COLUMN: usize = 40;

/// Shows text with whatever could move a cursor, start a line or reorder letters escaped.
pub fn printable(text: &str) -> impl Display + '_ {
    Printable(text)
}

struct Printable<'a>(&'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\\' | '\'' | '"' => f.write_char(c),
            _ => c.escape_debug().fmt(f),
        })
    }
}

/// One line of a table.
pub(crate) struct Row {
    pub style: Style,
    pub cells: Vec<String>,
}

impl Row {
    pub(crate) fn plain(cells: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { style: PLAIN, cells: cells.into_iter().map_into().collect() }
    }

    pub(crate) fn styled(self, style: Style) -> Self {
        Self { style, ..self }
    }
}

#[derive(Default)]
pub(crate) struct Page {
    text: String,
    is_unstyled: bool,
}

impl Page {
    pub(crate) fn unstyled() -> Self {
        Self { is_unstyled: true, ..Self::default() }
    }

    pub(crate) fn spans(&mut self, spans: &[(Style, &str)]) {
        for (style, text) in spans {
            let style = if self.is_unstyled { &PLAIN } else { style };
            self.text += &format!("{style}{}{style:#}", printable(text));
        }
        self.text.push('\n');
    }

    pub(crate) fn line(&mut self, style: Style, text: &str) {
        self.spans(&[(style, text)]);
    }

    pub(crate) fn blank(&mut self) {
        self.text.push('\n');
    }

    /// Wraps prose under its first word. Flags and host lists are never split.
    pub(crate) fn paragraph(&mut self, style: Style, label: &str, prose: &str) {
        let options = Options::new(WIDTH - label.len())
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        let margin = " ".repeat(label.len());
        let prose = printable(prose).to_string();
        for (index, line) in textwrap::wrap(&prose, options).iter().enumerate() {
            let start = if index == 0 { (style, label) } else { (PLAIN, margin.as_str()) };
            self.spans(&[start, (PLAIN, line)]);
        }
    }

    /// Indented rows with their columns aligned. A column that is empty in every row is left out.
    pub(crate) fn table(&mut self, rows: &[Row]) {
        let columns = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let width = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.cells.get(column));
            cells.map(|cell| cell.chars().count().min(WIDEST_COLUMN)).max().unwrap_or(0)
        };
        let widths = (0..columns).map(width).collect_vec();
        for row in rows {
            let cells = row.cells.iter().zip(&widths).filter(|(_, width)| **width > 0);
            let text: String = cells.map(|(cell, width)| format!("  {cell:width$}")).collect();
            self.line(row.style, text.trim_end());
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}
