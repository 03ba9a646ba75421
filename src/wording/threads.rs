//! What the threads and the children of a rank do together, in words.

use analyzers::Group;
use snapshot::{Circumstance, Construct, Lock, PythonWait, Rank, RankSet, SystemWait};

use super::grammar::{agree, prefixed};
use super::sentences::{GROUPS, Sentences};
use super::shapes::Advice;
use super::thread_waits::{dependence, is_in_mpi, wait_of, waits_at};

impl Sentences<'_> {
    pub(super) fn groups_of(&self, rank: Rank) -> impl Iterator<Item = &Group> {
        let groups = self.diagnosis.all_groups().iter();
        groups.filter(move |group| group.ranks.contains(rank))
    }

    /// A rank's thread in MPI and the one that says most outside it, if it has both.
    fn inside_and_outside(&self, rank: Rank) -> Option<(&Group, &Group)> {
        let inside = self.groups_of(rank).find(|it| is_in_mpi(it))?;
        let outside = self.groups_of(rank).filter(|it| !is_in_mpi(it));
        Some((inside, outside.min_by_key(|it| dependence(it))?))
    }

    /// The thread outside MPI that a rank's other threads wait for.
    pub(super) fn holding_up(&self, rank: Rank) -> Option<&Group> {
        let outside = self.groups_of(rank).filter(|it| !is_in_mpi(it));
        let first = outside.min_by_key(|it| (dependence(it), it.is_sibling));
        first.or_else(|| self.group_of(rank))
    }

    /// As [`Self::roster`], but of the threads that hold the ranks up outside MPI.
    pub(super) fn roster_outside_mpi(&self, ranks: &RankSet) -> String {
        let (mut left, mut clauses) = (ranks.clone(), Vec::new());
        while let Some(first) = left.first().filter(|_| clauses.len() < GROUPS)
            && let Some(group) = self.holding_up(first)
        {
            let here = left.intersection(&group.ranks);
            let has_more = self.group_among(&here, |it| !std::ptr::eq(it, group));
            let subject = match has_more {
                Some(_) => format!("a thread of {} is", self.names.ranks(&here)),
                None => self.names.subject(&here, "is", "are"),
            };
            clauses.push(format!("{subject} {}", self.group_doing(group)));
            left = left.difference(&here);
        }
        if !left.is_empty() {
            clauses.push(self.names.subject(&left, "is elsewhere", "are elsewhere"));
        }
        clauses.join(", ")
    }

    /// What follows the names of ranks of which some have threads both in MPI and outside it.
    pub(super) fn partly_outside(&self, ranks: &RankSet) -> Option<String> {
        let has = agree(ranks, "has", "each have");
        let groups = self.diagnosis.all_groups().iter();
        let mut in_mpi = groups.filter(|it| is_in_mpi(it));
        let shared = in_mpi.find_map(|it| it.ranks.intersection(ranks).first())?;
        let (inside, outside) = self.inside_and_outside(shared)?;
        let has_all = |group: &Group| ranks.difference(&group.ranks).is_empty();
        Some(match has_all(inside) && has_all(outside) {
            true => format!(
                "{has} one thread {} and another {}",
                self.group_doing(inside),
                self.group_doing(outside)
            ),
            false => format!("{has} a thread outside MPI"),
        })
    }

    /// For ranks that hold the job up outside MPI, if their threads or children tell more than
    /// the main thread does.
    pub(super) fn threads_advice(&self, ranks: &RankSet) -> Option<Advice> {
        (self.barrier_in_critical(ranks))
            .or_else(|| self.replaced_children(ranks))
            .or_else(|| self.lost_task(ranks))
            .or_else(|| self.busy_sibling(ranks))
    }

    /// The first group of which `holds` is true that has some of `ranks`, and those ranks.
    fn group_among(
        &self,
        ranks: &RankSet,
        holds: impl Fn(&Group) -> bool,
    ) -> Option<(&Group, RankSet)> {
        let groups = self.diagnosis.all_groups().iter().filter(|it| holds(it));
        let mut shares = groups.map(|it| (it, it.ranks.intersection(ranks)));
        shares.find(|(_, shared)| !shared.is_empty())
    }

    /// `; rank 3 is sleeping at …`, for those of `ranks` that a sentence on `told` leaves out.
    fn the_rest(&self, ranks: &RankSet, told: &RankSet) -> String {
        let rest = ranks.difference(told);
        prefixed(
            "; ",
            (!rest.is_empty()).then(|| self.roster_outside_mpi(&rest)),
        )
    }

    fn barrier_in_critical(&self, ranks: &RankSet) -> Option<Advice> {
        let (inside, here) = self.group_among(ranks, |it| {
            waits_at(it, Construct::Barrier) && it.circumstances.contains(&Circumstance::Critical)
        })?;
        let entering = self.group_among(&here, |it| waits_at(it, Construct::Critical));
        let entering = entering.filter(|(_, also)| *also == here);
        let explanation = format!(
            "in {}, a thread is inside a critical section and {}{}{}.",
            self.names.ranks(&here),
            self.group_doing(inside),
            prefixed(
                ", while another is ",
                entering.map(|(it, _)| self.group_doing(it))
            ),
            self.the_rest(ranks, &here)
        );
        let fix = "Move the barrier, or the call that leads to it, out of the critical section: \
                   every thread of the team must reach it, and only one can be inside. A \
                   worksharing loop and `single` end in a barrier too.";
        Some((explanation, fix))
    }

    fn replaced_children(&self, ranks: &RankSet) -> Option<Advice> {
        let replaces = |it: &Group| it.circumstances.contains(&Circumstance::ReplacingChildren);
        let (group, here) = self.group_among(ranks, replaces)?;
        let explanation = format!(
            "child processes of {} keep ending and being replaced, while {} {}{}.",
            self.names.ranks(&here),
            agree(&here, "it is", "they are"),
            self.group_doing(group),
            self.the_rest(ranks, &here)
        );
        let fix = match wait_of(group) {
            Some(SystemWait::Python {
                object: PythonWait::Pool,
                ..
            }) => {
                "Unless maxtasksperchild retires them, the pool's workers are dying, often in its initializer, and it starts new ones for ever. Look for their traceback in the job's output. concurrent.futures.ProcessPoolExecutor raises an error instead."
            }
            _ => {
                "If that is one command that fails and is tried again, find its error in the job's output or run it by hand, and limit the number of tries."
            }
        };
        Some((explanation, fix))
    }

    fn lost_task(&self, ranks: &RankSet) -> Option<Advice> {
        let has_lost = |it: &Group| it.circumstances.contains(&Circumstance::ReplacedWorker);
        let (group, here) = self.group_among(ranks, has_lost)?;
        let explanation = format!(
            "{} {}, which has replaced a worker that ended{}.",
            self.names.subject(&here, "is", "are"),
            self.group_doing(group),
            self.the_rest(ranks, &here)
        );
        let fix = "Unless maxtasksperchild retired that worker, it crashed, exited or was killed, \
                   and the pool waits for its task for ever. Look in the job's output and the \
                   system log. concurrent.futures.ProcessPoolExecutor raises an error instead.";
        Some((explanation, fix))
    }

    /// For ranks in which it is not the main thread, or not every thread, that is at work.
    fn busy_sibling(&self, ranks: &RankSet) -> Option<Advice> {
        let rank = ranks.first()?;
        let busy = self.holding_up(rank)?;
        let waiter = match self.inside_and_outside(rank) {
            Some((inside, _)) => inside,
            None => (self.group_of(rank)).filter(|it| busy.is_sibling && !it.is_sibling)?,
        };
        let here = ranks.intersection(&busy.ranks).intersection(&waiter.ranks);
        let explanation = format!(
            "work outside MPI holds the job up: in {}, one thread is {}, while another is {}{}.",
            self.names.ranks(&here),
            self.group_doing(busy),
            self.group_doing(waiter),
            self.the_rest(ranks, &here)
        );
        Some((explanation, self.fix_outside_mpi(Some(busy))))
    }

    /// `: it is sleeping at solver.c:9`, of the thread that may yet call MPI.
    pub(super) fn free_thread(&self, rank: Rank) -> String {
        let outside = self
            .inside_and_outside(rank)
            .map(|(_, it)| self.group_doing(it));
        prefixed(": it is ", outside)
    }

    /// For a thread that waits for a Fortran unit which it holds itself.
    pub(super) fn recursive_io(&self, ranks: &RankSet) -> Option<Advice> {
        let (group, here) = self.group_among(ranks, |it| {
            matches!(
                wait_of(it),
                Some(SystemWait::Lock {
                    lock: Lock::FortranUnit,
                    ..
                })
            ) && it.holder.as_ref().is_some_and(|it| it.is_the_waiter)
        })?;
        let inner = group.path.last()?;
        // The compiler may split a function, so that it seems to call itself from its first line.
        let caller = group.path.iter().rfind(|it| it.function != inner.function);
        let [inner, caller] = [Some(inner), caller].map(|it| self.names.location(it?));
        let explanation = format!(
            "recursive I/O: in {}, the I/O statement{} began while another on the same unit was \
             still under way{}.",
            self.names.ranks(&here),
            prefixed(" at ", inner),
            prefixed(". Its procedure was called at ", caller)
        );
        let fix = "A function that is called from a PRINT, WRITE or READ must do no I/O on that \
                   unit. Put its result in a variable first, or have it write to another unit, \
                   such as error_unit.";
        Some((explanation, fix))
    }
}
