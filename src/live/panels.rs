//! What is written below the grid: the groups, one rank, the diagnosis, or help.

use analyzers::{Direction, Standing};
use anstream::adapter::WinconBytes;
use anstyle::Effects;
use itertools::Itertools;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use snapshot::{Owner, Rank, RankState, Role, Thread};

use super::grid::{chip, plain_chip};
use super::keys::{KEYS, Panel, View};
use super::kind::Kind;
use super::sample::{Sample, Stillness};
use crate::escape::escape;
use crate::formats::Options;
use crate::formats::text::{self, page::STRONG};
use crate::report::one_rank;
use crate::wording::grammar::{bytes, file_name};
use crate::wording::{List, Names, PARTLY_READ, Paragraph, Sentences};

const MOST_GROUPS: usize = 12;
const MOST_QUEUED: usize = 500;

type Lines = Vec<Line<'static>>;

/// The title and the lines of the open panel.
pub fn of(sample: &Sample, view: &View, width: usize) -> (String, Lines) {
    match view.panel {
        Panel::Groups => ("Groups".into(), groups(sample, view, width)),
        Panel::Diagnosis => ("Diagnosis".into(), diagnosis(sample, view, width)),
        Panel::Help => ("Help".into(), help()),
        Panel::Rank => {
            let rank = Rank(view.selected as u32);
            match sample.report.snapshot.rank(rank) {
                Some(state) => (
                    format!("Rank {rank} · PID {} on {}", state.pid, escape(&state.host)),
                    one_rank(sample, state, view.full, width),
                ),
                None => (format!("Rank {rank}"), gaps(sample, rank, width)),
            }
        }
    }
}

/// The selected rank in a few words.
pub fn chosen(sample: &Sample, view: &View) -> Option<String> {
    let cell = sample.cells.get(view.selected)?;
    let heading = sample.heading(cell)?;
    let (rank, still) = (format!("rank {}", view.selected), cell.still.in_words());
    let culprit = if cell.is_culprit { "culprit" } else { "" };
    let location = heading.location.unwrap_or_default();
    let facts = [&rank, culprit, &heading.activity, &location, &still];
    Some(facts.iter().filter(|it| !it.is_empty()).join(" · "))
}

fn groups(sample: &Sample, view: &View, width: usize) -> Lines {
    let sentences = sample.sentences();
    let rows = sentences.diagnosis.groups.iter().zip(&sample.rows);
    let rows = List::new(rows, MOST_GROUPS, "group");
    let texts = rows.shown.iter().map(|(group, row)| {
        let (ranks, it) = (sentences.names.set(&group.ranks), sentences.heading(group));
        let (location, still) = (it.location.unwrap_or_default(), row.still.in_words());
        [ranks, it.activity, location, still, it.function]
    });
    let texts = texts.collect_vec();
    let widest = |column: usize| texts.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; 5] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    // The function goes first if there is no room.
    let fits = widths.iter().map(|width| width + 2).sum::<usize>() + " W!".len() <= width;
    let columns = widths.len() - usize::from(!fits);
    let plain = Style::new();
    let styles = [plain.bold(), plain, plain.cyan(), plain, plain.dim()];
    let lines = rows.shown.iter().zip(&texts).map(|((group, row), texts)| {
        let is_culprit = group.standing == Standing::Culprit;
        let letter = row.kind.letter(row.still == Stillness::Moving);
        let mark = if is_culprit { '!' } else { ' ' };
        let colour = row.kind.colour(row.shade);
        let style = chip(sample, colour, is_culprit, view.has_colour);
        let cells = itertools::izip!(texts, widths, styles)
            .take(columns)
            .map(|(text, width, style)| Span::styled(format!("  {text:width$}"), style));
        let key = Span::styled(format!(" {letter}{mark}"), style);
        Line::from_iter([key].into_iter().chain(cells))
    });
    let mut lines = lines.collect_vec();
    lines.extend(rows.omitted.map(|it| it.to_string().dim().into()));
    if let Some(cause) = sentences.brief_cause() {
        lines.push(Line::default());
        for Paragraph { label, text } in cause {
            lines.extend(wrapped(
                &format!("{STRONG}{label}:{STRONG:#} {text}"),
                width,
            ));
        }
    }
    lines
}

fn one_rank(sample: &Sample, state: &RankState, full: bool, width: usize) -> Lines {
    let sentences = Sentences::new(&sample.report, full);
    let (names, threads) = (sentences.names, state.threads.iter());
    let threads = threads.filter(|thread| full || thread.role != Role::Helper);
    let mut lines = threads.flat_map(|it| stack(names, state, it)).collect_vec();
    lines.extend(queues(names, state));
    let groups = sentences.diagnosis.groups.iter();
    for group in groups.filter(|group| group.ranks.contains(state.rank)) {
        let details = sentences.details(group);
        if !details.is_empty() {
            let heading = format!("Its group, {}", names.ranks(&group.ranks));
            lines.push(heading.bold().into());
        }
        for detail in details {
            lines.extend(wrapped(&format!("  {detail}"), width));
        }
    }
    lines.extend(gaps(sample, state.rank, width));
    lines
}

/// Innermost frame first, so that a short panel shows the call.
fn stack(names: Names, state: &RankState, thread: &Thread) -> Lines {
    let heading = match thread.role {
        Role::Main => "Stack".into(),
        _ => format!("Stack of thread {}", state.tid(thread.tid)),
    };
    let frames = thread.stack.iter();
    let frames = frames
        .flat_map(|&id| names.snapshot.frames_of(id))
        .collect_vec();
    let mut shown = &frames[..];
    if !names.full {
        shown = &shown[one_rank::from_main(shown)];
        shown = &shown[one_rank::up_to_mpi(shown)];
    }
    let name = |frame: &snapshot::Frame| names.name(frame.function.as_deref().unwrap_or("??"));
    let width = shown.iter().map(|it| name(it).chars().count()).max();
    let width = width.unwrap_or(0).min(40);
    let lines = shown.iter().rev().map(|frame| {
        let place = match (&frame.file, frame.line, &frame.module) {
            (Some(file), Some(line), _) => format!("{}:{line}", escape(file_name(file))).cyan(),
            (.., module) => escape(file_name(module.as_deref().unwrap_or_default())).dim(),
        };
        let function = Span::from(format!("  {:width$}  ", name(frame)));
        match frame.owner {
            Owner::System => Line::from_iter([function.dim(), place]),
            _ => Line::from_iter([function, place]),
        }
    });
    let none = frames.is_empty().then(|| "  not read".dim().into());
    itertools::chain!([heading.bold().into()], lines, none).collect()
}

fn queues(names: Names, state: &RankState) -> Lines {
    let queued = List::new(one_rank::queued(state).into_iter(), MOST_QUEUED, "");
    let mut lines: Lines = vec!["Queues".bold().into()];
    lines.extend(queued.shown.iter().map(|(entry, is_awaited)| {
        let what = match entry.direction {
            Direction::Send => "send to",
            Direction::Receive => "receive from",
            Direction::Probe => "probe from",
            Direction::Unreceived => "unreceived from",
        };
        let (peer, tag) = one_rank::peer_and_tag(&entry.envelope);
        let size = entry.envelope.bytes.map(bytes).unwrap_or_default();
        let comm = names.communicator(entry.envelope.comm);
        let text = format!("  {what:15} {peer:5} tag {tag:5} {size:>8}  {comm}");
        let note = match (entry.matched, is_awaited) {
            (true, _) => "  matched",
            (_, true) => "  awaited",
            _ => "",
        };
        Line::from_iter([text.into(), note.yellow()])
    }));
    lines.extend(queued.omitted.map(|it| format!("  {it}").into()));
    if !one_rank::has_whole_queues(state) {
        lines.push(format!("  {PARTLY_READ}").yellow().into());
    } else if queued.shown.is_empty() {
        lines.push("  empty".dim().into());
    }
    lines
}

fn gaps(sample: &Sample, rank: Rank, width: usize) -> Lines {
    let gaps = sample.report.snapshot.gaps.iter();
    let own = gaps.filter(|gap| gap.ranks.contains(rank));
    let lines =
        own.flat_map(|gap| wrapped(&format!("Not read: {}.", escape(&gap.reason())), width));
    lines.map(Stylize::yellow).collect()
}

/// What `attach` prints.
fn diagnosis(sample: &Sample, view: &View, width: usize) -> Lines {
    let mut text = Vec::new();
    let options = Options { full: view.full };
    text::diagnosis(&sample.report, &options, &mut text).expect("memory takes every write");
    wrapped(&String::from_utf8_lossy(&text), width)
}

/// Turns text with colour codes into lines that fit.
fn wrapped(text: &str, width: usize) -> Lines {
    let options = textwrap::Options::new(width.max(8))
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let mut codes = WinconBytes::new();
    let lines = text.lines().flat_map(|line| textwrap::wrap(line, &options));
    let styled = lines.map(|line| {
        let runs = codes.extract_next(line.as_bytes());
        Line::from_iter(runs.map(|(style, text)| Span::styled(text, converted(style))))
    });
    styled.collect()
}

fn converted(from: anstyle::Style) -> Style {
    let style = match from.get_fg_color() {
        Some(anstyle::Color::Ansi(colour)) => {
            Style::new().fg(Color::Indexed(anstyle::Ansi256Color::from_ansi(colour).0))
        }
        _ => Style::new(),
    };
    match from.get_effects() {
        effects if effects.contains(Effects::BOLD) => style.bold(),
        effects if effects.contains(Effects::DIMMED) => style.dim(),
        _ => style,
    }
}

fn help() -> Lines {
    let keys =
        KEYS.map(|(key, effect)| Line::from_iter([format!("{key:11}").bold(), effect.into()]));
    let kinds = Kind::ALL.chunks(3).map(|kinds| {
        Line::from_iter(kinds.iter().flat_map(|&kind| {
            let letter = format!(" {} ", kind.letter(false));
            let letter = Span::styled(letter, plain_chip(kind.colour(0)));
            [letter, format!(" {:21}", kind.meaning()).into()]
        }))
    });
    let notes = [
        "A small letter: the rank has just moved. ! marks a culprit.",
        "12s: no MPI progress for so long. >12s: none since the watch began.",
        "",
    ];
    kinds.chain(notes.map(Line::from)).chain(keys).collect()
}
