//! Shares out the screen: a heading, the verdict, the grid, a panel and the keys.

use itertools::Itertools;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph};

use super::grid::{Grid, badge};
use super::keys::{Panel, View};
use super::panels;
use super::sample::Sample;
use crate::wording::grammar::{count, file_name};
use crate::wording::library_name;

const VERDICT_LINES: usize = 3;
/// Below these sizes there is no room for frames, nor for the heading.
const FRAMED: (u16, u16) = (40, 16);
/// The lines that a panel keeps although the grid could use them.
const GROUPS_LINES: u16 = 5;

pub fn draw(frame: &mut Frame, sample: Option<&Sample>, view: &mut View) {
    let area = frame.area();
    let is_framed = area.width >= FRAMED.0 && area.height >= FRAMED.1;
    let verdict = match sample {
        Some(sample) => verdict(sample, view, area, is_framed),
        None => vec![Line::from(" Watching the job…")],
    };
    let [top, answer, body, bottom] = area.layout(&Layout::vertical([
        Constraint::Length(if is_framed { 2 } else { 0 }),
        Constraint::Length(verdict.len() as u16),
        Constraint::Fill(1),
        Constraint::Length((area.height > 3).into()),
    ]));
    heading(frame, sample, top);
    frame.render_widget(Paragraph::new(verdict), answer);
    if let Some(sample) = sample {
        ranks_and_panel(frame, sample, view, body, is_framed);
    }
    frame.render_widget(hints(view, area.width), bottom);
    if !view.has_colour {
        let colourless = Style::new().fg(Color::Reset).bg(Color::Reset);
        frame.buffer_mut().set_style(area, colourless);
    }
}

fn heading(frame: &mut Frame, sample: Option<&Sample>, area: Rect) {
    let mut left = Line::from(" mpiwhy watch".bold());
    if let Some(sample) = sample {
        let (names, job) = (sample.sentences().names, &sample.report.snapshot.job);
        let program = job.program.as_deref().map(file_name).map(String::from);
        let library = job.library.as_ref().map(library_name);
        let facts = (program.into_iter())
            .chain([count(job.size as usize, "rank")])
            .chain(library);
        left.push_span(format!("  {}", facts.map(|it| names.name(&it)).join(" · ")));
        let held = job.observation.held_us.div_ceil(1000);
        let watched = job.observation.watched_ms as f64 / 1e3;
        let number = sample.number;
        let right = Line::from(format!("sample {number} · {watched:.1} s · held {held} ms ").dim());
        if left.width() + right.width() + 2 <= area.width.into() {
            frame.render_widget(right.right_aligned(), area);
        }
    }
    frame.render_widget(left, area);
}

fn verdict(sample: &Sample, view: &View, area: Rect, is_framed: bool) -> Vec<Line<'static>> {
    let name = format!(" {} ", sample.verdict_name());
    let indent = name.len() + 2;
    let style = badge(sample.report.diagnosis.kind, view.has_colour);
    let mut lead = Some(vec![" ".into(), Span::styled(name, style), " ".into()]);
    let width = usize::from(area.width).saturating_sub(indent + 1).max(20);
    let summary = sample.sentences().summary();
    let wrapped = textwrap::wrap(&summary, width);
    let lines = wrapped.iter().map(|text| {
        let lead = lead.take().unwrap_or(vec![" ".repeat(indent).into()]);
        Line::from_iter(lead.into_iter().chain([text.to_string().bold()]))
    });
    let mut lines = lines.collect_vec();
    // A steady height keeps the grid from jumping as the verdict changes.
    let height = match is_framed {
        true => lines.len().clamp(2, VERDICT_LINES),
        false => 1,
    };
    lines.resize(height, Line::default());
    lines
}

fn ranks_and_panel(frame: &mut Frame, sample: &Sample, view: &mut View, area: Rect, framed: bool) {
    let edge = if framed { 2 } else { 0 };
    let width = area.width.saturating_sub(2 * edge);
    let (title, lines) = panels::of(sample, view, width.into());
    let wanted = u16::try_from(lines.len()).unwrap_or(u16::MAX);
    let for_grid = match view.panel {
        Panel::Groups if framed => area.height.saturating_sub(wanted.min(GROUPS_LINES) + edge),
        Panel::Groups => area.height,
        Panel::Rank if framed => (area.height.saturating_sub(wanted.saturating_add(edge)))
            .max(area.height / 3)
            .max(edge + 1),
        _ => 0,
    };
    let grid = Grid::fit(sample.cells.len(), width, for_grid.saturating_sub(edge));
    let height = grid.lines().saturating_add(edge).min(for_grid);
    let heights = [Constraint::Length(height), Constraint::Fill(1)];
    let [above, below] = area.layout(&Layout::vertical(heights));

    let block = match framed {
        true => Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(Style::new().dim())
            .title_style(Style::new().not_dim())
            .padding(Padding::horizontal(1)),
        false => Block::new(),
    };
    let titled = |title: String, note: Option<String>, foot: Option<String>| {
        let mut block = block.clone();
        if framed {
            block = block.title(format!(" {title} ").bold());
            if let Some(note) = note {
                block = block.title(Line::from(format!(" {note} ")).right_aligned());
            }
            if let Some(foot) = foot {
                block = block.title_bottom(format!(" {foot} "));
            }
        }
        block
    };
    if !above.is_empty() {
        let shown = grid.draw(sample, view, block.inner(above), frame.buffer_mut());
        let part = (shown.len() < sample.cells.len())
            .then(|| format!("{}-{} shown", shown.start, shown.end - 1));
        let chosen = panels::chosen(sample, view);
        frame.render_widget(titled("Ranks".into(), part, chosen), above);
    }
    view.panel_lines = block.inner(below).height.into();
    let hidden = lines.len().saturating_sub(view.panel_lines);
    view.scroll = view.scroll.min(hidden);
    let more = (view.scroll < hidden).then(|| match view.panel {
        Panel::Groups => "d for more".to_owned(),
        _ => format!("PgDn for {}", count(hidden - view.scroll, "more line")),
    });
    let visible = lines.into_iter().skip(view.scroll).take(view.panel_lines);
    let panel = Paragraph::new(visible.collect_vec()).block(titled(title, more, None));
    frame.render_widget(panel, below);
}

/// The most needed come first, and as many as fit are shown.
fn hints(view: &View, width: u16) -> Line<'static> {
    let particular: &[_] = match view.panel {
        Panel::Groups => &[
            ("Enter", "stack and queues"),
            ("d", "diagnosis"),
            ("n", "next culprit"),
            ("←↓↑→", "rank"),
            ("Tab", "next group"),
        ],
        Panel::Rank => &[
            ("Esc", "close"),
            ("←↓↑→", "rank"),
            ("n", "next culprit"),
            ("f", "all frames"),
            ("d", "diagnosis"),
        ],
        Panel::Diagnosis => &[("Esc", "close"), ("↓↑", "scroll"), ("f", "in full")],
        Panel::Help => &[("Esc", "close"), ("↓↑", "scroll")],
    };
    let mut line = Line::default();
    for &(key, effect) in [("q", "quit"), ("?", "help")].iter().chain(particular) {
        let hint = [format!(" {key} ").bold(), format!("{effect} ").dim()];
        if line.width() + hint.iter().map(Span::width).sum::<usize>() <= width.into() {
            line.extend(hint);
        }
    }
    line
}
