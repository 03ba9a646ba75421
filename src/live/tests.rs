//! The screen and the lines, for sketched jobs.

use std::time::Duration;

use itertools::Itertools;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode::{self, *};
use ratatui::style::{Color, Modifier};

use super::keys::{Reaction, View};
use super::sample::{History, Sample};
use super::{lines, screen};
use crate::report::Report;
use testkit::sketch::sketch;

const TAG_MISMATCH: &str = "
    0: Waitall from 3 tag 499 bytes 64; holds from 3 tag 504; at main:26 boundary:14
    3: Waitall from 0 tag 505 bytes 64; holds from 0 tag 500; at main:26 boundary:14
    1-2: Allreduce; at main:27";

/// The last of samples that are ten seconds apart.
fn watched(jobs: &[&str]) -> Sample {
    let mut history = History::default();
    let add =
        |(n, job): (u64, &str)| history.add(Report::new(sketch(job)), Duration::from_secs(10 * n));
    let mut samples = (1..).zip(jobs.iter().copied()).map(add).collect_vec();
    samples.pop().unwrap()
}

fn drawn(sample: &Sample, mut view: View, size: (u16, u16), keys: &[KeyCode]) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(size.0, size.1)).unwrap();
    view.follow(sample);
    for &key in [Null].iter().chain(keys) {
        assert_eq!(view.press(key.into(), Some(sample)), Reaction::Stay);
        let draw = |frame: &mut ratatui::Frame| screen::draw(frame, Some(sample), &mut view);
        terminal.draw(draw).unwrap();
    }
    terminal.backend().buffer().clone()
}

/// Runs of spaces count as one.
#[track_caller]
fn check(sample: &Sample, size: (u16, u16), keys: &[KeyCode], phrases: &[&str]) {
    let buffer = drawn(sample, View::new(true), size, keys);
    let rows = buffer.content.chunks(size.0.into());
    let text = (rows.map(|row| row.iter().map(|cell| cell.symbol()).join(""))).join("\n");
    let squeezed = text.split_whitespace().join(" ");
    for phrase in phrases {
        assert!(squeezed.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

#[test]
fn a_small_job_has_a_card_for_each_rank_and_a_key_for_its_stack_and_queues() {
    let sample = watched(&[TAG_MISMATCH]);
    let overview = [
        "DEADLOCK ranks 0 and 3 wait for each other",
        "▶ rank 0 ! >10s rank 1 >10s rank 2 >10s rank 3 ! >10s",
        "W MPI_Waitall C MPI_Allreduce",
        "W! 0,3 MPI_Waitall app.c:14 still for >10s boundary",
    ];
    check(&sample, (100, 30), &[], &overview);
    let rank_3 = [
        "Rank 3 · PID 1 on node0",
        "boundary app.c:14",
        "receive from 0 tag 505 64 B MPI_COMM_WORLD awaited",
        "unreceived from 0 tag 500",
    ];
    check(&sample, (100, 30), &[Char('n'), Enter], &rank_3);
    check(&sample, (100, 30), &[Tab], &["rank 1 · MPI_Allreduce"]);
    check(&sample, (100, 30), &[Char('d')], &["Likely cause:"]);
}

#[test]
fn each_rank_has_its_own_time_since_it_moved() {
    let sample = watched(&[
        "0-1: computing; progressed\n2: Recv from 0\n3: Barrier number 1",
        "0: computing; progressed\n1: sleeping\n2: Recv from 0\n3: Barrier number 2",
        "0: Send to 1; moved\n1: sleeping\n2: Recv from 0\n3: Barrier number 2",
    ]);
    let times = sample.cells.iter().map(|cell| cell.still).join(" ");
    assert_eq!(times, "now 20s >30s 10s");
    let line = lines::line(&sample);
    assert!(line.starts_with("PROGRESSING  [sZRC]  moving: "), "{line}");
}

#[test]
fn thousands_of_ranks_scroll_to_the_culprit_and_to_a_typed_rank() {
    let sample = watched(&["0-4998: Barrier\n4999: sleeping"]);
    check(
        &sample,
        (80, 24),
        &[],
        &["-4999 shown", "CCZ", "rank 4999 · culprit"],
    );
    let keys = ['2', '0', '4', '8'].map(Char);
    check(
        &sample,
        (80, 24),
        &keys,
        &["2048 CCC", "rank 2048 · MPI_Barrier"],
    );
    assert!(lines::line(&sample).contains("[C:4999,Z:1]  still for >10s"));
}

#[test]
fn every_size_of_terminal_takes_every_key() {
    let keys = [
        End,
        Down,
        Enter,
        PageDown,
        Up,
        Char('d'),
        Char('?'),
        Esc,
        Home,
    ];
    let mut empty = History::default();
    let empty = empty.add(Report::new(Default::default()), Duration::ZERO);
    let large = watched(&["0-98: Barrier\n99: missing"]);
    for sample in [&watched(&[TAG_MISMATCH]), &large, &empty] {
        for size in [0, 1, 5, 23, 40]
            .into_iter()
            .cartesian_product([0, 1, 2, 5, 16])
        {
            drawn(sample, View::new(true), size, &keys);
        }
    }
    check(
        &watched(&[TAG_MISMATCH]),
        (20, 3),
        &[],
        &["DEADLOCK", "0 ▶ W!>10s C >10s 2 C >10s W!>10s"],
    );
}

#[test]
fn without_colour_culprits_still_stand_out() {
    let buffer = drawn(&watched(&[TAG_MISMATCH]), View::new(false), (80, 24), &[]);
    let mut cells = buffer.content.iter();
    assert!(cells.all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    let mut marks = buffer.content.iter().filter(|cell| cell.symbol() == "!");
    assert_eq!(marks.clone().count(), 3);
    assert!(marks.all(|cell| cell.modifier.contains(Modifier::REVERSED)));
}

#[test]
fn a_hostile_name_stays_text() {
    let mut snapshot = sketch(TAG_MISMATCH);
    snapshot.communicators[0].name = Some("a\x1b[31m\nb".into());
    let sample = History::default().add(Report::new(snapshot), Duration::ZERO);
    for key in [Enter, Char('d')] {
        check(&sample, (120, 40), &[key], &[r"a\u{1b}[31m\nb"]);
    }
}

#[test]
fn a_rank_that_was_not_read_is_not_said_to_be_still() {
    let times = |sample: Sample| sample.cells.iter().map(|cell| cell.still).join(" ");
    let (before, after) = ("0: Barrier\n1: missing", "0: Barrier\n1: sleeping");
    assert_eq!(times(watched(&[before, before])), ">20s ?");
    assert_eq!(times(watched(&[before, before, after])), ">30s 10s");
}
