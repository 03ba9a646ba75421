//! Makes one snapshot of the hosts' answers, with a gap for those that gave none.

use itertools::Itertools;
use snapshot::{Gap, GapKind, Job, RankSet, Snapshot};

use super::protocol::{Answer, Part};
use crate::discovery::FoundJob;
use crate::inspect::InspectError;
use crate::setting::sources;

const MOST_HOSTS_NAMED: usize = 4;
const MOST_REASONS_GIVEN: usize = 2;

#[derive(Default)]
pub(super) struct Harvest {
    parts: Vec<(String, Part)>,
    /// For ranks that were found and could not be inspected.
    gaps: Vec<Gap>,
    /// Hosts whose ranks are unknown, with the reason.
    failures: Vec<(String, String)>,
    /// Why a host could not tell which job is meant.
    ambiguity: Option<String>,
}

pub(super) struct Whole {
    pub snapshot: Snapshot,
    pub counts_progress: bool,
    pub misses_no_call: bool,
    /// Why some part of the job is unseen.
    pub failure: Option<InspectError>,
}

impl Harvest {
    pub fn add(&mut self, host: String, answer: Answer) {
        match answer {
            Answer::Done => {}
            Answer::Part(part) => self.parts.push((host, *part)),
            Answer::Failed { ranks, reason } if ranks.is_empty() => {
                self.ambiguity = Some(format!("on {host}, {reason}"));
            }
            Answer::Failed { ranks, reason } => self.gaps.push(Gap {
                ranks,
                kind: GapKind::Rank,
                reason: format!("on {host}, {reason}"),
                remedy: None,
            }),
        }
    }

    pub fn add_failure(&mut self, host: String, reason: String) {
        self.failures.push((host, reason));
    }

    pub fn into_whole(mut self, local: Option<&FoundJob>) -> Result<Whole, InspectError> {
        self.check_is_one_job()?;
        if !self.failures.is_empty() {
            // A host takes a lone dead process for the one rank that it misses. That may be the
            // launcher's ssh to the very host on which the rank runs.
            for (
                _,
                Part {
                    snapshot, found, ..
                },
            ) in &mut self.parts
            {
                snapshot.ranks.retain(|state| found.contains(state.rank));
            }
        }
        let all = |holds: fn(&Part) -> bool| {
            !self.parts.is_empty() && self.parts.iter().all(|(_, part)| holds(part))
        };
        let counts_progress = all(|part| part.counts_progress);
        let misses_no_call = all(|part| part.misses_no_call);
        let mut failure = (self.gaps.first()).map(|gap| InspectError::Refused(gap.reason.clone()));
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
        let parts = self.parts.into_iter().map(|(_, part)| part.snapshot);
        let mut snapshot = Snapshot::merge(parts.chain([ours]));
        sources::add_for_others(&mut snapshot.setting, wishes);
        // Other hosts see only their daemon, by a PID that means nothing here.
        snapshot.job.launcher = local.and_then(|job| job.launcher.clone());

        let unfound = snapshot.gaps.iter().position(Gap::is_general);
        // A host whose answer is not missed has no rank of this job.
        if !self.failures.is_empty() && (unfound.is_some() || snapshot.ranks.is_empty()) {
            let reason = describe(&self.failures);
            failure.get_or_insert(InspectError::Unreachable(reason.clone()));
            let ranks = unfound.map_or_else(RankSet::new, |at| snapshot.gaps.remove(at).ranks);
            snapshot.gaps.push(Gap {
                ranks,
                kind: GapKind::Rank,
                reason,
                remedy: Some("check that the host is up, and lets you in without a prompt".into()),
            });
            let hosts = self.failures.into_iter().map(|(host, _)| host);
            snapshot.unreachable_hosts = hosts.unique().collect();
        }
        Ok(Whole {
            snapshot,
            counts_progress: counts_progress && failure.is_none(),
            misses_no_call: misses_no_call && failure.is_none(),
            failure,
        })
    }

    /// A vague selector can lead each host to another job, and their ranks must not be mixed.
    fn check_is_one_job(&self) -> Result<(), InspectError> {
        let named = (self.parts.iter()).filter_map(|(host, it)| Some((host, it.job.as_ref()?)));
        let mixed = named.tuple_windows().find(|(a, b)| a.1 != b.1);
        let mixed = mixed.map(|((host, job), (other_host, other_job))| {
            format!(
                "the hosts run different jobs: {job} on {host}, and {other_job} on {other_host}"
            )
        });
        match self.ambiguity.clone().or(mixed) {
            None => Ok(()),
            Some(problem) => Err(InspectError::Refused(format!(
                "{problem}; name one by its launcher's PID or its Slurm step"
            ))),
        }
    }
}

fn describe(failures: &[(String, String)]) -> String {
    if let [(host, reason)] = failures {
        return format!("host {host} gave no usable answer ({reason})");
    }
    let hosts = failures.iter().map(|(host, _)| host);
    let mut names = hosts.take(MOST_HOSTS_NAMED).join(", ");
    if failures.len() > MOST_HOSTS_NAMED {
        names += &format!(" and {} more", failures.len() - MOST_HOSTS_NAMED);
    }
    let distinct = failures.iter().unique_by(|(_, reason)| reason);
    let mut reasons = distinct.map(|(host, reason)| format!("{host}: {reason}"));
    let reasons = reasons.by_ref().take(MOST_REASONS_GIVEN).join("; ");
    format!("hosts {names} gave no usable answer ({reasons})")
}
