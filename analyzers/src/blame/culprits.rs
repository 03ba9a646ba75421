//! Picks the few ranks to open first.

use itertools::Itertools;
use snapshot::{Lock, Rank, RankSet};

use super::causes::{self, Cause};
use super::context::{Context, Cycles};
use super::cycles::{End, ends};
use super::partners;
use crate::facts::awaited_outside_mpi;
use crate::proof::{Link, Party};

#[derive(Default)]
pub struct Blame {
    pub culprits: RankSet,
    /// The ranks that wait, culprits among them.
    pub waiting: RankSet,
    pub causes: Vec<Cause>,
}

pub fn of_deadlock(cx: &Context) -> Blame {
    let (graph, is_blocked) = (&cx.proof.graph, |node| cx.proof.is_blocked(node));
    let mut blame = Blame {
        waiting: cx.ranks_of(graph.node_indices().filter(|&node| is_blocked(node))),
        ..Blame::default()
    };
    for end in ends(graph, is_blocked, |link| link == Link::Firm) {
        if let End::Cycles(edges) = end {
            blame.add_cycles(cx, &cx.cycles(edges));
        }
    }
    blame
}

impl Blame {
    pub fn add_cycles(&mut self, cx: &Context, cycles: &Cycles) {
        let culprits = partners::culprits(cx, cycles).unwrap_or_else(|| on_cycles(cx, cycles));
        self.culprits.insert_all(&culprits);
        for cause in causes::of_cycles(cx, cycles) {
            self.add_cause(cause);
        }
    }

    pub fn add_ranks(&mut self, ranks: RankSet, cause: impl FnOnce(RankSet) -> Cause) {
        if !ranks.is_empty() {
            self.culprits.insert_all(&ranks);
            self.add_cause(cause(ranks));
        }
    }

    /// Keeps one cause of each sort, since one bug often strikes in many places at once.
    pub fn add_cause(&mut self, cause: Cause) {
        if self.causes.iter().all(|known| known.name() != cause.name()) {
            self.causes.push(cause);
        }
    }
}

/// The ranks on the cycles or, if a crowd waits in a collective on them, those who keep half
/// or more of a communicator waiting.
fn on_cycles(cx: &Context, cycles: &Cycles) -> RankSet {
    let (mut absentees, mut crowd) = (RankSet::new(), false);
    for &(from, to) in &cycles.edges {
        match (cx.party(from), cx.party(to)) {
            (Party::Window(..), &Party::Rank(holder)) => _ = absentees.insert(holder),
            (&Party::Collective(id), &Party::Rank(rank)) => {
                let (op, absence) = (&cx.facts.collectives[id], &cx.absences[id]);
                if absence.only_those_skipped {
                    return absence.sent_no_data.clone();
                }
                if 2 * op.present.len() >= op.size() {
                    absentees.insert(rank);
                    crowd |= op.present.len() > 1;
                }
            }
            _ => {}
        }
    }
    if crowd {
        // Whoever holds what an absentee waits for outside MPI is as much to blame.
        for (state, thread) in cx.threads_on(cycles) {
            absentees.insert_all(&awaited_outside_mpi(state, thread));
        }
        return absentees;
    }
    if let Some(rank) = only_one_gone_on(cx, cycles) {
        return rank.into();
    }
    // The other ranks would get their answer if the GIL's holder let its siblings run.
    match cx.lock_held_in_mpi(&cycles.ranks) {
        Some((starved, Lock::Gil)) => starved,
        _ => cycles.ranks.clone(),
    }
}

/// The only rank on the cycles that has gone on to a collective while several partners wait for
/// it. That it skipped an exchange is likelier than that each of them made one too many.
fn only_one_gone_on(cx: &Context, cycles: &Cycles) -> Option<Rank> {
    let (mut in_collectives, mut waits) = (RankSet::new(), Vec::new());
    for &(from, to) in &cycles.edges {
        match (cx.party(from), cx.party(to)) {
            (&Party::Thread(rank, _), Party::Collective(_)) => _ = in_collectives.insert(rank),
            (&Party::Thread(rank, _), &Party::Rank(peer)) if rank != peer => {
                waits.push((rank, peer));
            }
            _ => {}
        }
    }
    waits.retain(|&(_, peer)| in_collectives.contains(peer));
    let waits = waits.into_iter().unique();
    let gone_on = waits.map(|(_, peer)| peer).duplicates();
    gone_on.exactly_one().ok()
}
