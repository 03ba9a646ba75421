//! Makes one snapshot of the nodes' answers, with a gap for those that gave none.

use itertools::Itertools;
use snapshot::{Gap, Job, Missing, Rank, RankSet, Snapshot, Unpacker, parallel};

use crate::context::sources;
use crate::discovery::FoundJob;
use crate::remote::protocol::{Answer, Part};
use crate::sampling::{Coverage, InspectError};
use crate::worlds::Worlds;

const MOST_HOSTS_NAMED: usize = 4;
const MOST_REASONS_GIVEN: usize = 2;

#[derive(Default)]
pub struct Parts {
    parts: Vec<(String, Part)>,
    /// For ranks that were found and could not be inspected.
    gaps: Vec<Gap>,
    /// Hosts whose ranks are unknown, with the reason.
    failures: Vec<(String, String)>,
    /// Why a host could not tell which job is meant.
    ambiguity: Option<String>,
}

pub struct Merged {
    pub snapshot: Snapshot,
    pub coverage: Coverage,
    /// Why some part of the job is unseen.
    pub failure: Option<InspectError>,
}

impl Parts {
    pub fn add(&mut self, host: String, answer: Answer) {
        match answer {
            Answer::Done | Answer::Fates(..) => {}
            Answer::Part(part) => self.parts.push((host, *part)),
            Answer::Failed(mut gap) => {
                gap.host = Some(host);
                match gap.ranks.is_empty() {
                    true => self.ambiguity = Some(gap.reason()),
                    false => self.gaps.push(gap),
                }
            }
        }
    }

    pub fn add_failure(&mut self, host: String, reason: String) {
        self.failures.push((host, reason));
    }

    /// The worlds that have ranks on some host. One that gave no answer may hold any of the `known`.
    pub fn worlds(&self, known: &Worlds) -> Worlds {
        let is_whole = self.failures.is_empty() && self.gaps.is_empty();
        let mut all = if is_whole {
            Worlds::default()
        } else {
            known.clone()
        };
        (self.parts.iter()).for_each(|(_, part)| all.include(part.worlds.clone()));
        all
    }

    fn ranks_found_twice(&self) -> RankSet {
        let all = self.parts.iter().flat_map(|(_, part)| part.found.ranges());
        let (mut twice, mut highest) = (RankSet::new(), None);
        for (first, last) in all.map(|it| it.into_inner()).sorted_unstable() {
            if let Some(overlap) = highest.and_then(|it: u32| it.min(last).checked_sub(first)) {
                twice.insert_all(&RankSet::span(Rank(first), overlap.saturating_add(1)));
            }
            highest = highest.max(Some(last));
        }
        twice
    }

    pub fn merge(mut self, local: Option<&FoundJob>) -> Result<Merged, InspectError> {
        let twice = self.ranks_found_twice();
        self.check_is_one_job(&twice)?;
        let all = |holds: fn(&Part) -> bool| {
            !self.parts.is_empty() && self.parts.iter().all(|(_, part)| holds(part))
        };
        let coverage = Coverage {
            counts_progress: all(|part| part.coverage.counts_progress),
            misses_no_call: all(|part| part.coverage.misses_no_call),
        };
        let mut failure =
            (self.gaps.first()).map(|gap| InspectError::Refused(Missing::error(gap.reason())));
        let ours = Snapshot {
            job: Job {
                size: local.map_or(0, |job| job.size),
                ..Job::default()
            },
            gaps: self.gaps,
            ..Snapshot::default()
        };
        let wishes = self.parts.iter_mut().filter_map(|it| it.1.wanted.take());
        let wishes = wishes.collect();
        let unpacker = Unpacker::default();
        let unpack = |(_, part): (_, Part)| {
            let mut snapshot = part.snapshot.unpack(&unpacker).unwrap_or_else(|| Snapshot {
                gaps: vec![Gap::new(part.found.clone(), Missing::InconsistentHost)],
                ..Snapshot::default()
            });
            // Two of Hydra's spawns were taken for one.
            snapshot.ranks.retain(|state| !twice.contains(state.rank));
            if !self.failures.is_empty() {
                // A host takes a lone dead process for the one rank that it misses. That may be the
                // launcher's ssh to the very host on which the rank runs.
                snapshot
                    .ranks
                    .retain(|state| part.found.contains(state.rank));
            }
            snapshot
        };
        let threads = parallel::threads_for(self.parts.iter().map(|it| it.1.found.len()).sum());
        let mut snapshot = parallel::map(threads, self.parts, unpack, |parts| {
            Snapshot::merge(parts.chain([ours]))
        });
        sources::add_for_others(&mut snapshot.context, wishes);
        // Other hosts see only their daemon, by a PID that means nothing here.
        snapshot.job.launcher = local.and_then(|job| job.launcher.clone());

        let unfound = (snapshot.gaps.iter()).position(|it| it.missing == Missing::NoProcess);
        // A host whose answer is not missed has no rank of this job.
        if !self.failures.is_empty() && (unfound.is_some() || snapshot.ranks.is_empty()) {
            let missing = describe(&self.failures);
            failure.get_or_insert(InspectError::Unreachable(missing.to_string()));
            let ranks = unfound.map_or_else(RankSet::new, |at| snapshot.gaps.remove(at).ranks);
            snapshot.gaps.push(Gap::new(ranks, missing));
            let hosts = self.failures.into_iter().map(|(host, _)| host);
            snapshot.unreachable_hosts = hosts.unique().collect();
        }
        Ok(Merged {
            snapshot,
            coverage: if failure.is_none() {
                coverage
            } else {
                Coverage::default()
            },
            failure,
        })
    }

    /// A vague selector can lead each host to another job, and their ranks must not be mixed.
    fn check_is_one_job(&self, found_twice: &RankSet) -> Result<(), InspectError> {
        let named = (self.parts.iter()).filter_map(|(host, it)| Some((host, it.job.as_ref()?)));
        let mixed = named.tuple_windows().find(|(a, b)| a.1 != b.1);
        let mixed = mixed.map(|((host, job), (other_host, other_job))| {
            format!(
                "the hosts run different jobs: {job} on {host}, and {other_job} on {other_host}"
            )
        });
        // As when each task of a step is a `torchrun`.
        let is_launched = |&rank: &Rank| {
            let unpacker = Unpacker::default();
            let mut snapshots = self
                .parts
                .iter()
                .filter_map(|it| it.1.snapshot.unpack(&unpacker));
            snapshots.all(|it| it.job.world_of(rank) == 0)
        };
        if let Some(rank) = found_twice
            .first()
            .filter(is_launched)
            .filter(|_| mixed.is_none())
        {
            return Err(InspectError::Refused(Missing::error(format!(
                "several hosts have a rank {rank}, so they run separate jobs; attach on each host"
            ))));
        }
        match self.ambiguity.clone().or(mixed) {
            None => Ok(()),
            Some(problem) => Err(InspectError::Refused(Missing::error(format!(
                "{problem}; name one by its launcher's PID or its Slurm step"
            )))),
        }
    }
}

fn describe(failures: &[(String, String)]) -> Missing {
    if let [(host, complaint)] = failures {
        let (host, complaint) = (host.clone(), complaint.clone());
        return Missing::HostUnreachable { host, complaint };
    }
    let hosts = failures.iter().map(|(host, _)| host);
    let hosts = hosts.take(MOST_HOSTS_NAMED).join(", ");
    let distinct = failures.iter().unique_by(|(_, reason)| reason);
    let reasons = distinct.map(|(host, reason)| format!("{host}: {reason}"));
    let complaint = reasons.take(MOST_REASONS_GIVEN).join("; ");
    match failures.len().saturating_sub(MOST_HOSTS_NAMED) as u64 {
        0 => Missing::HostsUnreachable { hosts, complaint },
        more => Missing::ManyHostsUnreachable {
            hosts,
            complaint,
            more,
        },
    }
}
