//! `--mpi-watch`: a character for each rank, with padb's meanings.

use std::io::{self, Write};

use analyzers::Direction;
use snapshot::{Activity, Condition, RankSet, RankState, Snapshot};

use super::settings::Settings;
use crate::report::one_rank;

const LEGEND: &str = "\
Queues:  s sends  r receives  m both  u unreceived messages  U those and more
Calls:   b Barrier  B Bcast  g Gather  G Allgather  r Reduce  R Allreduce
         a Alltoall  A Alltoallv or Alltoallw  w any other MPI call
Outside: . computing  , computing, queues unread  - asleep  * stopped, ended or unread";

/// padb's letters for collectives, by how their names start, in the order in which they are tried.
const CALLS: [(&str, char); 9] = [
    ("MPI_Barrier", 'b'),
    ("MPI_Bcast", 'B'),
    ("MPI_Gather", 'g'),
    ("MPI_Allgather", 'G'),
    ("MPI_Reduce", 'r'),
    ("MPI_Allreduce", 'R'),
    ("MPI_Alltoallv", 'A'),
    ("MPI_Alltoallw", 'A'),
    ("MPI_Alltoall", 'a'),
];

pub fn write(
    snapshot: &Snapshot,
    settings: &Settings,
    has_legend: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let world = RankSet::world(snapshot.job.size);
    let ranks = || world.iter().filter(|&rank| settings.shows(rank));
    if has_legend {
        let ruler: String = ranks().map(|rank| tick(rank.0)).collect();
        writeln!(out, "{LEGEND}\n{ruler}")?;
    }
    let letters = ranks().map(|rank| snapshot.rank(rank).map_or('*', letter));
    writeln!(out, "{}", letters.collect::<String>())
}

/// `0....5....1....5....2`
fn tick(rank: u32) -> char {
    match rank % 10 {
        0 => char::from(b'0' + (rank / 10 % 10) as u8),
        5 => '5',
        _ => '.',
    }
}

fn letter(state: &RankState) -> char {
    let queued = one_rank::queued(state);
    let has = |direction| queued.iter().any(|(entry, _)| entry.direction == direction);
    let receives = has(Direction::Receive) || has(Direction::Probe);
    let call = state.threads.iter().find_map(|it| it.activity.call());
    match (has(Direction::Unreceived), has(Direction::Send), receives) {
        _ if state.condition != Condition::Alive => '*',
        (true, false, false) => 'u',
        (true, ..) => 'U',
        (_, true, true) => 'm',
        (_, true, _) => 's',
        (.., true) => 'r',
        _ if call.is_some_and(|it| it.properties().collective_scope().is_none()) => 'w',
        _ if let Some(call) = call => {
            let known = CALLS.iter().find(|(start, _)| call.name.starts_with(start));
            known.map_or('w', |&(_, letter)| letter)
        }
        _ => match state.threads.first().map(|main| &main.activity) {
            Some(Activity::Computing) if one_rank::has_whole_queues(state) => '.',
            Some(Activity::Computing) => ',',
            Some(Activity::System(_)) => '-',
            _ => '*',
        },
    }
}
