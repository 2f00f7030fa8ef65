//! Cells in columns.

use super::Line;

pub(crate) fn table(rows: Vec<Vec<Line>>) -> Vec<Line> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max();
    let widths = Vec::from_iter((0..columns).filter_map(widest));
    let align = |row: Vec<Line>| {
        let (mut line, mut start) = (Line::default(), 0_usize);
        for (cell, width) in row.into_iter().zip(&widths) {
            if cell.width() > 0 {
                let padding = Line::spaces(start.saturating_sub(line.width()));
                line = line.join(padding).join(cell);
            }
            start += width + 2;
        }
        line
    };
    rows.into_iter().map(align).collect()
}
