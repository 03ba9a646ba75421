//! In words, ranks that spin: on a window, on a nonblocking collective, or in a loop that moves.

use analyzers::{Cause, Loop, LoopStep, PolledCollective};
use itertools::Itertools;
use snapshot::RankSet;

use super::grammar::{agree, capitalized, prefixed};
use super::sentences::Sentences;
use super::shapes::{Advice, List};

const LOOPS: usize = 3;
const STEPS: usize = 6;

impl Sentences<'_> {
    /// To follow the summary of a job that moves.
    pub(super) fn blocked_throughout(&self) -> String {
        let blocked = &self.diagnosis.blocked;
        if blocked.is_empty() {
            return String::new();
        }
        let (roster, were) = (self.roster(blocked), agree(blocked, "was", "were"));
        let roster = capitalized(&roster);
        format!(" {roster}, and {were} blocked there throughout.")
    }

    pub(super) fn poll_a_window(&self, ranks: &RankSet) -> bool {
        let mut states = ranks.iter().map(|it| self.names.snapshot.rank(it));
        states.all(|it| it.is_some_and(|it| it.threads.iter().any(analyzers::polls_a_window)))
    }

    /// What the culprits of a stall do, if that is about polling. It follows their names.
    pub(super) fn polling_state(&self) -> Option<String> {
        let culprits = &self.diagnosis.culprits;
        let first = culprits.first()?;
        match &self.diagnosis.causes[..] {
            [Cause::Polling(_)] if self.poll_a_window(culprits) => {
                let at = prefixed(" at ", self.polling_site(culprits));
                Some(format!("{} a window{at}", agree(culprits, "polls", "poll")))
            }
            [Cause::PolledCollective(polled), ..] => {
                let absent = &self.op(polled.id).absent;
                culprits.difference(absent).is_empty().then_some(())?;
                let (name, _) = self.polled_name(polled);
                let missing = format!("{} {name}", self.not_joined(polled, culprits));
                Some(match culprits.len() {
                    1 => format!("is {} and {missing}", self.whereabouts(first)),
                    _ => missing,
                })
            }
            _ => None,
        }
    }

    /// Where these ranks poll a window, if that is known and one place.
    fn polling_site(&self, ranks: &RankSet) -> Option<String> {
        let site_of = |rank| {
            let mut threads = self.names.snapshot.rank(rank)?.threads.iter();
            let thread = threads.find(|it| analyzers::polls_a_window(it))?;
            let seen = thread.also_seen.first().map(|it| it.stack);
            self.names
                .call_site(seen.or(thread.activity.call().and(thread.stack)))
        };
        ranks.iter().map(site_of).all_equal_value().ok().flatten()
    }

    pub(super) fn window_polling(&self, ranks: &RankSet) -> Advice {
        let at = prefixed(" at ", self.polling_site(ranks));
        let poll = self.names.subject(ranks, "polls", "poll");
        (
            format!("{poll} a window{at}, for a value that has not come."),
            "Find the puts, accumulates or stores that should end the loop. Check that each rank \
             that it counts on makes its own, the polling one included, and completes it with a \
             flush or an unlock.",
        )
    }

    fn not_joined(&self, polled: &PolledCollective, ranks: &RankSet) -> &'static str {
        let op = self.op(polled.id);
        let is_barrier = op.name.is_none() && polled.moves_no_data;
        let are_read = ranks
            .iter()
            .all(|it| self.names.snapshot.rank(it).is_some());
        match self.diagnosis.absences[polled.id].may_be_ahead && !is_barrier {
            _ if !are_read => agree(ranks, "is not seen in", "are not seen in"),
            true => agree(ranks, "is not in", "are not in"),
            false => agree(ranks, "has not joined", "have not joined"),
        }
    }

    /// Its name, and how that was guessed if the library keeps none.
    fn polled_name(&self, polled: &PolledCollective) -> (String, &'static str) {
        let op = self.op(polled.id);
        match &self.names.snapshot.context.nonblocking_collectives[..] {
            _ if op.name.is_some() => (self.collective(op), ""),
            [only] => (
                self.names.name(only),
                " (the program's only nonblocking collective)",
            ),
            _ if polled.moves_no_data => {
                ("MPI_Ibarrier".into(), " (to judge by its empty messages)")
            }
            _ => (self.collective(op), ""),
        }
    }

    pub(super) fn polled_collective(&self, polled: &PolledCollective) -> Advice {
        let (names, op) = (self.names, self.op(polled.id));
        let (name, guess) = self.polled_name(polled);
        let explanation = format!(
            "{} started {name}{guess} on {}{} and {}, but {} {} it: {}.",
            names.subject(&polled.pollers, "has", "have"),
            names.communicator(op.comm),
            prefixed(" at ", names.call_site(polled.started_at)),
            agree(&polled.pollers, "polls", "poll"),
            names.ranks(&op.absent),
            self.not_joined(polled, &op.absent),
            self.roster(&op.absent),
        );
        let mut groups = self.diagnosis.all_groups().iter();
        let awaits_a_message = groups.any(|it| {
            !it.needs.is_empty() && !it.ranks.intersection(&self.diagnosis.culprits).is_empty()
        });
        let fix = match awaits_a_message {
            true => {
                "See why that message does not come. If rounds of this exchange share a tag, a \
                 slow rank can take a message of the next round for one of its own: alternate \
                 the tag, or give each round a communicator."
            }
            false => "See what keeps the absent ranks from starting it.",
        };
        (explanation, fix)
    }

    pub(super) fn loops(&self, loops: &[Loop]) -> Advice {
        let each = loops.iter().map(|it| self.one_loop(it));
        let each = List::new(each, self.names.limit(LOOPS), "loop").into_lines();
        let mut each = each.enumerate().map(|(index, text)| match index {
            0 => text,
            _ => capitalized(&text),
        });
        (
            each.join(". ") + ".",
            "If that work should have ended by now, it may be a livelock: read the condition that \
             ends the loop, there or in a caller. --locals shows its variables.",
        )
    }

    fn one_loop(&self, found: &Loop) -> String {
        let names = self.names;
        let function = found.steps.iter().find_map(|it| it.place.function.as_ref());
        let caller = found.caller.as_ref().and_then(|it| names.landmark(it));
        let steps = found.steps.iter().map(|it| self.step(it)).unique();
        let steps = List::new(steps.collect_vec().into_iter(), names.limit(STEPS), "");
        format!(
            "every sample found {} in {}{}: {}",
            names.ranks(&found.ranks),
            function.map_or("one function".into(), |it| names.name(it)),
            prefixed(", called from ", caller),
            steps.into_lines().join(", "),
        )
    }

    /// `swap (MPI_Recv) at solver.c:12`
    fn step(&self, step: &LoopStep) -> String {
        let names = self.names;
        let mut text = (step.callee.as_ref()).map_or("computing".into(), |it| names.name(it));
        if !step.calls.is_empty() {
            let calls = step.calls.iter().map(|it| names.name(it)).join(", ");
            text += &format!(" ({calls})");
        }
        text + &prefixed(" at ", names.location(&step.place))
    }
}
