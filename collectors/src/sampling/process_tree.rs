//! Samples processes that are no job.

use snapshot::{Gap, Missing, Pid, RankSet, Snapshot};

use super::sampler::{SampleMode, Sampler};
use super::{InspectError, Plan};
use crate::discovery;

/// The stacks of `top` and its descendants, each as the rank of its place among them.
pub fn inspect_tree(top: Pid, plan: Plan) -> Result<Snapshot, InspectError> {
    let family = discovery::as_job(top).ok_or(InspectError::Ended)?;
    let mut sampler = Sampler::new(&family, plan, SampleMode::Hold);
    let only = sampler.sample()?;
    let mut snapshot = sampler.snapshot(&family, only, None, SampleMode::Hold);
    snapshot.job.library = None;
    // Most of any tree is the system's shells and tools.
    (snapshot.gaps).retain(|gap| !matches!(gap.missing, Missing::NoLines { .. }));
    (snapshot.gaps).push(Gap::new(RankSet::new(), Missing::NotAJob));
    Ok(snapshot)
}
