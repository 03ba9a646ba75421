//! What the user has chosen to see, and the keys that change it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::sample::Sample;

pub const KEYS: [(&str, &str); 10] = [
    ("← ↓ ↑ →", "choose a rank (also h j k l, Home and End)"),
    ("0-9", "type a rank's number"),
    ("n", "go to the next culprit"),
    ("Tab", "go to the next group of ranks"),
    ("Enter", "show or hide the rank's stack and queues (also s)"),
    ("f", "show or hide library frames and helper threads"),
    ("d", "show or hide the diagnosis"),
    ("PgUp PgDn", "scroll"),
    ("Esc", "close the panel"),
    ("q", "quit, and leave the job running"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Panel {
    Groups,
    Rank,
    Diagnosis,
    Help,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reaction {
    Stay,
    Quit,
    Interrupt,
}

pub struct View {
    pub has_colour: bool,
    pub panel: Panel,
    pub full: bool,
    pub selected: usize,
    /// The digits of a rank so far.
    pub typed: Option<usize>,
    /// Until the user chooses a rank, the first culprit is chosen.
    has_chosen: bool,
    /// The panel's first line and the grid's first row. Drawing keeps them within bounds.
    pub scroll: usize,
    pub top_row: usize,
    /// As last drawn.
    pub columns: usize,
    pub grid_rows: usize,
    pub panel_lines: usize,
}

impl View {
    pub fn new(has_colour: bool) -> Self {
        Self {
            has_colour,
            panel: Panel::Groups,
            full: false,
            selected: 0,
            typed: None,
            has_chosen: false,
            scroll: 0,
            top_row: 0,
            columns: 1,
            grid_rows: 1,
            panel_lines: 1,
        }
    }

    pub fn follow(&mut self, sample: &Sample) {
        if let Some(culprit) = sample.report.diagnosis.culprits.first()
            && !self.has_chosen
            && self.panel != Panel::Rank
        {
            self.selected = culprit.0 as usize;
        }
        self.selected = self.selected.min(sample.cells.len().saturating_sub(1));
    }

    pub fn press(&mut self, key: KeyEvent, sample: Option<&Sample>) -> Reaction {
        use KeyCode::*;
        let typed = self.typed.take();
        let is_text = matches!(self.panel, Panel::Diagnosis | Panel::Help);
        let has_panel = self.panel != Panel::Groups;
        let page = self.panel_lines.saturating_sub(1).max(1);
        match key.code {
            Char('c') if key.modifiers == KeyModifiers::CONTROL => return Reaction::Interrupt,
            Char('q' | 'Q') => return Reaction::Quit,
            Esc => self.toggle(self.panel),
            Enter if typed.is_some() && self.panel == Panel::Rank => {}
            Enter | Char('s' | ' ') => self.toggle(Panel::Rank),
            Char('d') => self.toggle(Panel::Diagnosis),
            Char('?') | F(1) => self.toggle(Panel::Help),
            Char('f') => self.full = !self.full,
            Up | Char('k') if is_text => self.scroll = self.scroll.saturating_sub(1),
            Down | Char('j') if is_text => self.scroll += 1,
            PageUp if has_panel => self.scroll = self.scroll.saturating_sub(page),
            PageDown if has_panel => self.scroll += page,
            code => {
                if let Some(rank) = sample.and_then(|it| self.destination(code, typed, it)) {
                    (self.selected, self.has_chosen, self.scroll) = (rank, true, 0);
                }
            }
        }
        Reaction::Stay
    }

    fn toggle(&mut self, panel: Panel) {
        self.scroll = 0;
        self.panel = match self.panel == panel {
            true => Panel::Groups,
            false => panel,
        };
    }

    fn destination(
        &mut self,
        key: KeyCode,
        typed: Option<usize>,
        sample: &Sample,
    ) -> Option<usize> {
        use KeyCode::*;
        let (at, last) = (self.selected, sample.cells.len().checked_sub(1)?);
        let page = self.columns * self.grid_rows;
        let rank = match key {
            Left | Char('h') => at.checked_sub(1)?,
            Right | Char('l') => at + 1,
            Up | Char('k') => at.checked_sub(self.columns)?,
            Down | Char('j') if at / self.columns < last / self.columns => at + self.columns,
            PageUp => at.saturating_sub(page),
            PageDown => at + page,
            Home | Char('g') => 0,
            End | Char('G') => last,
            Char('n') => (at + 1..=last)
                .chain(0..=at)
                .find(|&rank| sample.cells[rank].is_culprit)?,
            Tab => {
                let next = sample.cells[at].row.map_or(0, |row| row + 1);
                let firsts = (0..=last).filter_map(|rank| Some((sample.cells[rank].row?, rank)));
                firsts.min_by_key(|&(row, _)| (row < next, row))?.1
            }
            Char(digit) => {
                let digit = digit.to_digit(10)? as usize;
                let longer = typed.map(|typed| typed * 10 + digit);
                *self
                    .typed
                    .insert(longer.filter(|&it| it <= last).unwrap_or(digit))
            }
            _ => return None,
        };
        Some(rank.min(last))
    }
}
