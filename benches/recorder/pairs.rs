//! What the parts share: the two ways to run a job, and the verdict on their paired times.

use testkit::Launch;

/// The tests' ranks yield and roam, which would slow the bare job and flatter the recorder.
const FULL_SPEED: [(&str, &str); 4] = [
    ("OMPI_MCA_mpi_yield_when_idle", "0"),
    ("OMPI_MCA_hwloc_base_binding_policy", "core"),
    ("PRTE_MCA_hwloc_default_binding_policy", "core"),
    ("HYDRA_BINDING", "core"),
];

/// What the command line asks for.
#[derive(Default)]
pub struct Choice {
    pub part: String,
    pub rounds: Option<usize>,
}

impl Choice {
    pub fn has(&self, part: &str) -> bool {
        part.contains(&self.part)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Bare,
    Watched,
}

impl Way {
    pub fn of(self, launch: Launch) -> Launch {
        let settings = FULL_SPEED.iter();
        let launch = settings.fold(launch, |launch, (name, value)| launch.env(name, value));
        match self {
            Self::Bare => launch,
            Self::Watched => launch.under_watchdog(&[]),
        }
    }
}

/// Prints the median of what `run` has added in each round, and tells whether it is within `bound`.
pub fn judge(part: &str, unit: &str, (bare, watched): (Vec<f64>, Vec<f64>), bound: f64) -> bool {
    let sorted = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values
    };
    let pairs = bare.iter().zip(&watched);
    let added = sorted(Vec::from_iter(
        pairs.map(|(bare, watched)| 100.0 * (watched / bare - 1.0)),
    ));
    let (rounds, middle) = (added.len(), added.len() / 2);
    // The true median lies within so many places of the middle, 19 times in 20.
    let reach = (0.98 * (rounds as f64).sqrt()).ceil() as usize;
    let (low, high) = (
        middle.saturating_sub(reach),
        (middle + reach).min(rounds - 1),
    );
    let is_within = added[middle] <= bound;
    println!(
        "{part:<32} bare {:>8.2} {unit}, added {:>5.1}% (from {:.1} to {:.1}, {rounds} rounds){}",
        sorted(bare)[middle],
        added[middle],
        added[low],
        added[high],
        if is_within {
            String::new()
        } else {
            format!("  MISSED the bound of {bound}%")
        },
    );
    is_within
}
