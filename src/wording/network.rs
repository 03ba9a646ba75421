//! Trouble between hosts, in words.

use itertools::Itertools;
use snapshot::{Rank, RankSet};

use super::Narrator;
use super::names::{bytes, count};

const HOSTS: usize = 4;

impl Narrator<'_> {
    /// `between rank 0 on n1 and rank 1 on n2`.
    pub(super) fn ends(&self, (one, other): (Rank, Rank)) -> String {
        let snapshot = self.terms.snapshot;
        let describe = |rank| match snapshot.rank(rank) {
            Some(state) => format!("rank {rank} on {}", self.terms.name(&state.host)),
            None => format!("rank {rank}"),
        };
        match one == other {
            true => format!("to {}", describe(one)),
            false => format!("between {} and {}", describe(one), describe(other)),
        }
    }

    pub(super) fn transfer(&self, (one, other): (Rank, Rank)) -> String {
        let ends = self.ends((one, other));
        let evidence = self.backlog_of(&[one, other]).unwrap_or_else(|| {
            "That points at a long transfer, the transport or the MPI library".to_owned()
        });
        format!(
            "a send and its receive match, yet the message does not get through {ends}. {evidence}."
        )
    }

    /// What TCP still holds of the first of `ranks` that has a backlog.
    pub(super) fn backlog_of(&self, ranks: &[Rank]) -> Option<String> {
        let mut backlogs = self.terms.snapshot.backlogs.iter();
        let backlog = backlogs.find(|it| ranks.contains(&it.rank))?;
        let (rank, destination) = (backlog.rank, self.terms.name(&backlog.destination));
        Some(match backlog.bytes {
            0 => format!("Rank {rank} gets no answer to its TCP connection to {destination}"),
            size => format!(
                "TCP has not delivered {} from rank {rank} to {destination}",
                bytes(size)
            ),
        })
    }

    /// `host n3` or `hosts n3, n4 and 2 more`, if any gave no answer.
    pub(super) fn unreachable_hosts(&self) -> Option<String> {
        let hosts = &self.terms.snapshot.unreachable_hosts;
        let named = hosts
            .iter()
            .take(HOSTS)
            .map(|host| self.terms.name(host))
            .join(", ");
        match hosts.len() {
            0 => None,
            1 => Some(format!("host {named}")),
            2..=HOSTS => Some(format!("hosts {named}")),
            all => Some(format!("hosts {named} and {}", count(all - HOSTS, "other"))),
        }
    }

    pub(super) fn beyond_reach(&self, ranks: &RankSet) -> Option<(String, &'static str)> {
        let (hosts, ranks) = (self.unreachable_hosts()?, self.terms.ranks(ranks));
        let waiting = match self.diagnosis.victims.len() {
            0 => String::new(),
            all if all == self.terms.snapshot.ranks.len() => {
                ", and everyone else waits there".into()
            }
            _ => ", and others wait there".into(),
        };
        Some((
            format!("{hosts} did not answer, so {ranks} could not be read{waiting}."),
            "Check whether the node is down, cut off from the network, or hung on a file system.",
        ))
    }
}
