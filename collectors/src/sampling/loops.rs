//! Samples a few of the ranks that move some more times, to show the loop that they are in.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use snapshot::{Motion, Tid};

use super::proof::Baseline;
use super::sample::{Outcome, RankSample, ThreadSample};
use super::window_polls;

const MOST_RANKS: usize = 8;
const SAMPLES: usize = 6;
const PAUSE: Duration = Duration::from_millis(7);
/// On an overloaded machine, a sample can take this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each thread's samples besides the last. No verdict rests on them.
pub(super) fn sample(
    baseline: &Baseline,
    last: &[Outcome],
    mut hold: impl FnMut(&[usize]) -> std::io::Result<Vec<Outcome>>,
) -> HashMap<Tid, Vec<ThreadSample>> {
    let has_moved = |rank: &RankSample| {
        let mut threads = rank.threads.iter();
        baseline.counters_moved(rank)
            || threads.any(|it| window_polls::motion(baseline, it) == Motion::Moved)
    };
    let moving = last.iter().positions(|it| it.as_ref().is_ok_and(has_moved));
    let chosen = moving.take(MOST_RANKS).collect_vec();
    let threads = (chosen.iter().flat_map(|&it| &last[it])).flat_map(|it| &it.threads);
    let mut seen = threads
        .filter_map(|it| baseline.thread(it.tid).cloned())
        .collect_vec();
    let start = Instant::now();
    for _ in 0..SAMPLES {
        if chosen.is_empty() || start.elapsed() > PATIENCE {
            break;
        }
        std::thread::sleep(PAUSE);
        let ranks = hold(&chosen).into_iter().flatten().flatten();
        seen.extend(ranks.flat_map(|it| it.threads));
    }
    seen.retain(ThreadSample::has_whole_stack);
    seen.into_iter().into_group_map_by(|it| it.tid)
}
