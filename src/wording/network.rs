//! Trouble between hosts, in words.

use itertools::Itertools;
use snapshot::{Rank, RankSet};

use super::grammar::{bytes, capitalized, count};
use super::sentences::Sentences;
use super::shapes::Advice;

const HOSTS: usize = 4;

pub(super) const LIBRARY_FIX: &str =
    "{later}suspect the network or the MPI library: try another transport or MPI version.";

impl Sentences<'_> {
    /// `between rank 0 on n1 and rank 1 on n2`.
    pub(super) fn ends(&self, (one, other): (Rank, Rank)) -> String {
        let snapshot = self.names.snapshot;
        let describe = |rank| match snapshot.rank(rank) {
            Some(state) => format!(
                "{} on {}",
                self.names.rank(rank),
                self.names.name(&state.host)
            ),
            None => self.names.rank(rank),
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
        let mut backlogs = self.names.snapshot.backlogs.iter();
        let backlog = backlogs.find(|it| ranks.contains(&it.rank))?;
        let (rank, destination) = (
            self.names.rank(backlog.rank),
            self.names.name(&backlog.destination),
        );
        Some(match backlog.bytes {
            0 => format!(
                "{} gets no answer to its TCP connection to {destination}",
                capitalized(&rank)
            ),
            size => format!(
                "TCP has not delivered {} from {rank} to {destination}",
                bytes(size)
            ),
        })
    }

    /// `host n3` or `hosts n3, n4 and 2 more`, if any gave no answer.
    pub(super) fn unreachable_hosts(&self) -> Option<String> {
        let hosts = &self.names.snapshot.unreachable_hosts;
        let named = hosts.iter().take(HOSTS);
        let named = named.map(|host| self.names.name(host)).join(", ");
        match hosts.len() {
            0 => None,
            1 => Some(format!("host {named}")),
            2..=HOSTS => Some(format!("hosts {named}")),
            all => Some(format!("hosts {named} and {}", count(all - HOSTS, "other"))),
        }
    }

    pub(super) fn beyond_reach(&self, ranks: &RankSet) -> Option<Advice> {
        let (hosts, ranks) = (self.unreachable_hosts()?, self.names.ranks(ranks));
        let waiting = match self.diagnosis.victims.len() {
            0 => "",
            all if all == self.names.snapshot.ranks.len() => ", and everyone else waits there",
            _ => ", and others wait there",
        };
        Some((
            format!("{hosts} did not answer, so {ranks} could not be read{waiting}."),
            "Check whether the node is down, cut off from the network, or hung on a file system.",
        ))
    }
}
