//! The cells of the ranks, as large as the room allows.

use analyzers::VerdictKind;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::keys::View;
use super::sample::{Cell, Sample};

const BLACK: Color = Color::Indexed(16);
const CHARCOAL: Color = Color::Indexed(235);
const WHITE: Color = Color::Indexed(231);
const CARD_WIDTHS: [usize; 2] = [22, 34];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// The rank and its time, the call, and the place.
    Card,
    /// The rank, the letter and the time.
    Tile,
    /// The letter and the time. From here on, each row starts with its first rank.
    Chip,
    /// The letter, with room to breathe.
    Spaced,
    Letter,
}

/// How the cells are arranged.
#[derive(Clone, Copy)]
pub struct Grid {
    shape: Shape,
    digits: usize,
    margin: usize,
    /// From one cell to the next, gap included.
    width: usize,
    height: usize,
    columns: usize,
    rows: usize,
}

impl Grid {
    /// The largest cells with which all ranks fit. If none do, the smallest, to be scrolled.
    pub fn fit(ranks: usize, width: u16, height: u16) -> Self {
        let arrange = |shape| Self::arrange(shape, ranks, width.into());
        let fits = |grid: &Self| grid.lines() <= height && grid.margin + grid.width <= width.into();
        let larger = [Shape::Card, Shape::Tile, Shape::Chip, Shape::Spaced].map(arrange);
        (larger.into_iter().find(fits)).unwrap_or_else(|| arrange(Shape::Letter))
    }

    fn arrange(shape: Shape, ranks: usize, room: usize) -> Self {
        let digits = ranks.saturating_sub(1).to_string().len();
        let (margin, least, height) = match shape {
            Shape::Card => (0, CARD_WIDTHS[0], 4),
            Shape::Tile => (0, digits + 10, 1),
            Shape::Chip => (digits + 1, 7, 1),
            Shape::Spaced => (digits + 1, 2, 1),
            Shape::Letter => (digits + 1, 1, 1),
        };
        let most = (room.saturating_sub(margin) / least).max(1);
        // Jobs come in powers of two, and their patterns show in rows of such lengths.
        let columns = match most {
            ..8 => most,
            _ => most - most % (1 << (most.ilog2() - 1)),
        };
        let columns = columns.min(ranks.max(1));
        let widest = match shape {
            Shape::Card => CARD_WIDTHS[1],
            Shape::Tile | Shape::Chip => least + 2,
            Shape::Spaced => 3,
            Shape::Letter => 1,
        };
        Self {
            shape,
            digits,
            margin,
            width: (room.saturating_sub(margin) / columns).clamp(least, widest),
            height,
            columns,
            rows: ranks.div_ceil(columns),
        }
    }

    pub fn lines(&self) -> u16 {
        let lines = self.rows * self.height - usize::from(self.height > 1 && self.rows > 0);
        lines.try_into().unwrap_or(u16::MAX)
    }

    /// Draws the rows around the selected rank, and gives the ranks drawn.
    pub fn draw(
        &self,
        sample: &Sample,
        view: &mut View,
        area: Rect,
        buffer: &mut Buffer,
    ) -> std::ops::Range<usize> {
        let visible = usize::from(area.height).div_ceil(self.height).max(1);
        let chosen = view.selected / self.columns;
        let top = view.top_row.min(self.rows.saturating_sub(visible));
        view.top_row = top.clamp((chosen + 1).saturating_sub(visible), chosen);
        (view.columns, view.grid_rows) = (self.columns, visible);
        let first = view.top_row * self.columns;
        let shown = first..sample.cells.len().min(first + visible * self.columns);
        let mut put = |x: usize, y: usize, text: &str, width: usize, style: Style| {
            if x < area.width.into() && y < area.height.into() {
                let room = width.min(usize::from(area.width) - x);
                buffer.set_stringn(area.x + x as u16, area.y + y as u16, text, room, style);
            }
        };
        for rank in shown.clone() {
            let cell = &sample.cells[rank];
            let column = rank % self.columns;
            let x = self.margin + column * self.width;
            let y = (rank - first) / self.columns * self.height;
            if column == 0 && self.margin > 0 {
                let label = format!("{rank:>0$}", self.digits);
                put(0, y, &label, self.digits, Style::new().dim());
            }
            let colour = cell.kind.colour(cell.shade);
            let mut style = chip(sample, colour, cell.is_culprit, view.has_colour);
            // A wall of solid colour would drown the culprits.
            if matches!(self.shape, Shape::Spaced | Shape::Letter) && !cell.is_culprit {
                style = Style::new().fg(colour).bg(CHARCOAL);
            }
            let is_chosen = rank == view.selected;
            // A gap before each larger cell holds the pointer.
            let gap = usize::from(self.shape != Shape::Letter && self.shape != Shape::Spaced);
            if is_chosen && gap > 0 {
                put(x, y, "▶", 1, Style::new().bold());
            } else if is_chosen {
                style = style.fg(BLACK).bg(WHITE).bold().underlined();
            }
            let width = self.width - gap;
            for (line, text) in self.texts(sample, rank, cell, width).iter().enumerate() {
                let style = match (self.shape, line) {
                    (Shape::Card, 0) => style.bold(),
                    _ => style,
                };
                put(x + gap, y + line, &format!("{text:width$}"), width, style);
            }
        }
        shown
    }

    fn texts(&self, sample: &Sample, rank: usize, cell: &Cell, width: usize) -> Vec<String> {
        let (letter, still, digits) = (cell.letter(), cell.still, self.digits);
        let mark = if cell.is_culprit { '!' } else { ' ' };
        let ending_in_time = |start: String| {
            let room = width.saturating_sub(start.len() + 1).max(4);
            format!("{start}{still:>room$}")
        };
        match self.shape {
            Shape::Card => {
                let heading = sample.heading(cell).unwrap_or_default();
                let (activity, place) = (heading.activity, heading.location.unwrap_or_default());
                // The end of a place, its line, says most.
                let excess = place.chars().count().saturating_sub(width - 2);
                let place: String = match excess {
                    0 => place,
                    _ => "…".chars().chain(place.chars().skip(excess + 1)).collect(),
                };
                vec![
                    ending_in_time(format!(" rank {rank} {mark}")),
                    format!(" {letter} {activity}"),
                    format!(" {place}"),
                ]
            }
            Shape::Tile => vec![ending_in_time(format!(" {rank:>digits$} {letter}{mark}"))],
            Shape::Chip if width > 7 => vec![ending_in_time(format!(" {letter}{mark}"))],
            Shape::Chip => vec![ending_in_time(format!("{letter}{mark}"))],
            Shape::Spaced if width > 2 => vec![format!(" {letter}{mark}")],
            Shape::Spaced => vec![format!("{letter}{mark}")],
            Shape::Letter => vec![letter.into()],
        }
    }
}

/// The style of a cell. Without colour, only a culprit's stands out.
pub fn chip(sample: &Sample, colour: Color, is_culprit: bool, has_colour: bool) -> Style {
    match is_culprit {
        true => badge(sample.report.diagnosis.kind, has_colour),
        false => plain_chip(colour),
    }
}

pub fn plain_chip(colour: Color) -> Style {
    Style::new().fg(BLACK).bg(colour)
}

pub fn badge(verdict: VerdictKind, has_colour: bool) -> Style {
    let style = Style::new().bold();
    match verdict {
        _ if !has_colour => style.reversed(),
        VerdictKind::Deadlock => style.fg(WHITE).bg(Color::Indexed(160)),
        VerdictKind::Stalled => style.fg(BLACK).bg(Color::Indexed(214)),
        VerdictKind::Progressing => style.fg(BLACK).bg(Color::Indexed(77)),
    }
}
