//! A diagnosis with a cell for each rank, and the memory of when each last moved.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use analyzers::{Group, Situation, Standing};
use snapshot::{Motion, Rank, RankSet, RankState, Wait};

use super::kind::Kind;
use crate::report::Report;
use crate::wording::{GroupHeading, Sentences};

pub struct Sample {
    /// From 1.
    pub number: u64,
    pub report: Report,
    /// One for each rank of the world.
    pub cells: Vec<Cell>,
    /// One for each of the diagnosis's groups.
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    /// An index into [`Sample::rows`].
    pub row: Option<usize>,
    pub kind: Kind,
    pub shade: usize,
    pub is_culprit: bool,
    pub still: Stillness,
}

/// How a group is drawn.
pub struct Row {
    pub kind: Kind,
    /// How many groups of this kind, culprits aside, come before it.
    pub shade: usize,
    /// Of the member that moved last.
    pub still: Stillness,
}

/// How long a rank has made no MPI progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stillness {
    Moving,
    For(Duration),
    /// It has not moved since we began to watch.
    Over(Duration),
    /// The rank was not read.
    Unknown,
}

#[derive(Default)]
pub struct History {
    samples: u64,
    trails: Vec<Trail>,
}

#[derive(Clone, Copy, Default)]
struct Trail {
    moved_at: Option<Duration>,
    /// A hash of the call in which the last sample found it settled.
    settled_in: Option<u64>,
}

impl History {
    /// `now` counts from the start of the watch.
    pub fn add(&mut self, report: Report, now: Duration) -> Sample {
        let (snapshot, diagnosis) = (&report.snapshot, &report.diagnosis);
        let size = snapshot.job.size as usize;
        let owners = telling_groups(&diagnosis.groups, size);
        let mut seen = [0; Kind::ALL.len()];
        let rows = diagnosis.groups.iter().map(|group| {
            let (kind, still) = (Kind::of(group), Stillness::Over(now));
            let shade = seen[kind as usize];
            seen[kind as usize] += usize::from(group.standing != Standing::Culprit);
            Row { kind, shade, still }
        });
        let mut rows: Vec<Row> = rows.collect();
        self.trails.resize(size, Trail::default());
        let ranks = (0..).map(Rank).zip(&mut self.trails).zip(owners);
        let cells = ranks.map(|((rank, trail), row)| {
            let site = row.and_then(|row| diagnosis.groups[row].path.last());
            let state = snapshot.rank(rank);
            let settled_in = state.and_then(|state| settled_call(state, site));
            // Between two samples nobody watches, but a rank in another call has moved.
            let calls = trail.settled_in.zip(settled_in);
            let is_moving = diagnosis.moving.contains(rank);
            if is_moving || state.is_none() || calls.is_some_and(|(then, now)| then != now) {
                trail.moved_at = Some(now);
            }
            trail.settled_in = settled_in;
            Cell {
                row,
                kind: row.map_or(Kind::Unread, |row| rows[row].kind),
                shade: row.map_or(0, |row| rows[row].shade),
                is_culprit: diagnosis.culprits.contains(rank),
                still: match trail.moved_at {
                    _ if is_moving => Stillness::Moving,
                    _ if state.is_none() => Stillness::Unknown,
                    Some(then) => Stillness::For(now.saturating_sub(then)),
                    None => Stillness::Over(now),
                },
            }
        });
        let cells: Vec<Cell> = cells.collect();
        for (row, group) in rows.iter_mut().zip(&diagnosis.groups) {
            row.still = least_still(&cells, &group.ranks).unwrap_or(row.still);
        }
        self.samples += 1;
        Sample {
            number: self.samples,
            report,
            cells,
            rows,
        }
    }
}

/// A rank with several threads is in several groups, of which one in MPI says most.
fn telling_groups(groups: &[Group], size: usize) -> Vec<Option<usize>> {
    let mut owners = vec![None; size];
    let mut order: Vec<usize> = (0..groups.len()).collect();
    order.sort_by_key(|&index| !matches!(groups[index].situation, Situation::Mpi(_)));
    for index in order {
        for rank in groups[index].ranks.iter() {
            if let Some(owner) = owners.get_mut(rank.0 as usize) {
                owner.get_or_insert(index);
            }
        }
    }
    owners
}

fn settled_call(state: &RankState, site: impl Hash) -> Option<u64> {
    let mut settled = state.threads.iter().filter(|t| t.motion == Motion::Settled);
    let call = settled.find_map(|thread| thread.activity.call())?;
    let sequence = match &call.wait {
        Wait::Collective(collective) => collective.sequence,
        _ => None,
    };
    let mut hasher = DefaultHasher::new();
    (&call.name, sequence, site).hash(&mut hasher);
    Some(hasher.finish())
}

fn least_still(cells: &[Cell], ranks: &RankSet) -> Option<Stillness> {
    let members = ranks.iter().filter_map(|rank| cells.get(rank.0 as usize));
    members.map(|cell| cell.still).min()
}

impl Sample {
    pub fn sentences(&self) -> Sentences<'_> {
        Sentences::new(&self.report, false)
    }

    /// Of a cell's group.
    pub fn heading(&self, cell: &Cell) -> Option<GroupHeading> {
        Some(
            self.sentences()
                .heading(&self.report.diagnosis.groups[cell.row?]),
        )
    }

    /// `DEADLOCK`
    pub fn verdict_name(&self) -> String {
        self.report.diagnosis.kind.word().to_uppercase()
    }
}

impl Cell {
    pub fn letter(&self) -> char {
        self.kind.letter(self.still == Stillness::Moving)
    }
}

impl Stillness {
    /// `moving` or `still for 12s`
    pub fn in_words(self) -> String {
        match self {
            Self::Moving => "moving".into(),
            Self::Unknown => "not seen".into(),
            _ => format!("still for {self}"),
        }
    }
}

/// At most four characters: `now`, `12s` or `>3m`.
impl fmt::Display for Stillness {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (sign, seconds) = match self {
            Self::Moving => return out.pad("now"),
            Self::Unknown => return out.pad("?"),
            Self::For(time) => ("", time.as_secs()),
            Self::Over(time) => (">", time.as_secs()),
        };
        let units = [(1, 's'), (60, 'm'), (3600, 'h')];
        let unit = units.into_iter().find(|(unit, _)| seconds / unit < 100);
        let (unit, letter) = unit.unwrap_or((86_400, 'd'));
        out.pad(&format!("{sign}{}{letter}", seconds / unit))
    }
}
