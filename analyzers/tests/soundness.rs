//! Runs random programs on a model of MPI, stops them anywhere, and checks the verdict against
//! every way in which they could go on. The model shares no code with the analysis.

mod sketch;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use itertools::Itertools;
use mpiwhy_analyzers::{VerdictKind, diagnose};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const RANKS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Transfer {
    Send {
        to: usize,
        tag: u8,
        eager: bool,
    },
    Receive {
        from: Option<usize>,
        tag: Option<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Statement {
    /// Posts the transfers and waits for all of them, or for any one.
    Exchange(Vec<Transfer>, bool),
    /// On the world, with rank 0 as the root.
    Collective(&'static str),
}

/// A transfer's rank, statement and place in that statement.
type Id = (usize, usize, usize);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    /// Twice the statement that each rank is at, plus one once it has entered the call.
    steps: [usize; RANKS],
    incomplete: Vec<Id>,
    travelling: Vec<Id>,
    arrived: Vec<Id>,
    /// Each completed receive with its message. If they are kept, so is MPI's order of matching.
    matches: Option<BTreeMap<Id, Id>>,
}

struct Model(Vec<Vec<Statement>>);

impl Model {
    fn transfer(&self, (rank, statement, index): Id) -> Transfer {
        match &self.0[rank][statement] {
            Statement::Exchange(transfers, _) => transfers[index],
            Statement::Collective(_) => unreachable!("only exchanges have transfers"),
        }
    }

    fn entered(&self, state: &State, rank: usize) -> Vec<&'static str> {
        self.collectives(rank, state.steps[rank].div_ceil(2))
    }

    /// The collectives among a rank's first statements.
    fn collectives(&self, rank: usize, statements: usize) -> Vec<&'static str> {
        let statements = self.0[rank][..statements].iter();
        let name = |statement: &Statement| match *statement {
            Statement::Collective(name) => Some(name),
            Statement::Exchange(..) => None,
        };
        statements.filter_map(name).collect()
    }

    fn may_return(&self, state: &State, rank: usize) -> bool {
        let at = state.steps[rank] / 2;
        let place = self.entered(state, rank).len().wrapping_sub(1);
        let joined = |other, name| self.entered(state, other).get(place) == Some(&name);
        let open = state
            .incomplete
            .iter()
            .filter(|id| (id.0, id.1) == (rank, at));
        match self.0[rank][at] {
            Statement::Exchange(ref transfers, true) => open.count() < transfers.len(),
            Statement::Exchange(_, false) => open.count() == 0,
            Statement::Collective("Bcast") => joined(0, "Bcast"),
            Statement::Collective("Reduce") if rank != 0 => true,
            Statement::Collective(name) => {
                // The last rank gets the result through rank 1, which passes it on as it leaves.
                let relayed =
                    rank < RANKS - 1 || self.collectives(1, state.steps[1] / 2).len() > place;
                relayed && (0..RANKS).all(|other| joined(other, name))
            }
        }
    }

    fn advance(&self, state: &State, rank: usize) -> Option<State> {
        let (at, inside) = (state.steps[rank] / 2, state.steps[rank] % 2 == 1);
        let statement = self.0[rank].get(at)?;
        let mut next = state.clone();
        next.steps[rank] += 1;
        if inside {
            return self.may_return(state, rank).then_some(next);
        }
        if let Statement::Exchange(transfers, _) = statement {
            for (index, transfer) in transfers.iter().enumerate() {
                if !matches!(transfer, Transfer::Send { eager: true, .. }) {
                    next.incomplete.push((rank, at, index));
                }
                if matches!(transfer, Transfer::Send { .. }) {
                    next.travelling.push((rank, at, index));
                }
            }
        }
        next.incomplete.sort_unstable();
        next.travelling.sort_unstable();
        Some(next)
    }

    fn fits(&self, message: Id, receive: Id) -> bool {
        let (Transfer::Send { to, tag: sent, .. }, Transfer::Receive { from, tag }) =
            (self.transfer(message), self.transfer(receive))
        else {
            return false;
        };
        to == receive.0
            && from.is_none_or(|from| from == message.0)
            && tag.is_none_or(|tag| tag == sent)
    }

    fn overtakes(&self, state: &State, message: Id, receive: Id) -> bool {
        let mut messages = state.arrived.iter().chain(&state.travelling);
        messages.any(|&it| it.0 == message.0 && it < message && self.fits(it, receive))
            || (state.incomplete.iter()).any(|&it| it < receive && self.fits(message, it))
    }

    /// Where messages may overtake each other, that only gives a job more ways to go on.
    fn successors(&self, state: &State) -> Vec<State> {
        let mut all: Vec<_> = (0..RANKS).filter_map(|r| self.advance(state, r)).collect();
        if let Some(&message) = state.travelling.first() {
            let mut next = state.clone();
            next.travelling.remove(0);
            next.arrived.push(message);
            next.arrived.sort_unstable();
            all.push(next);
        }
        for (&message, &receive) in state.arrived.iter().cartesian_product(&state.incomplete) {
            if self.fits(message, receive)
                && !(state.matches.is_some() && self.overtakes(state, message, receive))
            {
                let mut next = state.clone();
                next.matches
                    .iter_mut()
                    .for_each(|all| _ = all.insert(receive, message));
                next.arrived.retain(|&id| id != message);
                next.incomplete.retain(|&id| id != message && id != receive);
                all.push(next);
            }
        }
        all
    }

    fn can_go_on(&self, start: &State, rank: usize) -> bool {
        let (mut seen, mut stack) = (HashSet::new(), vec![start.clone()]);
        while let Some(state) = stack.pop() {
            if state.steps[rank] != start.steps[rank] {
                return true;
            }
            let next = self.successors(&state).into_iter();
            stack.extend(next.filter(|next| seen.insert(next.clone())));
        }
        false
    }

    /// What a collector might read of a rank. `blur` picks what it fails to.
    fn describe(&self, state: &State, rank: usize, counted: bool, blur: u8) -> String {
        let any = |value: Option<usize>| value.map_or("any".into(), |value| value.to_string());
        let request = |id: &Id| {
            let (way, peer, tag) = match self.transfer(*id) {
                Transfer::Send { to, tag, .. } => ("to", Some(to), Some(tag)),
                Transfer::Receive { from, tag } => ("from", from, tag),
            };
            let (peer, tag) = (any(peer), any(tag.map(usize::from)));
            match blur {
                1 => format!("{way} ? tag {tag}"),
                2 => format!("{way} {peer} tag ? on ?"),
                3 => format!("{way} {rank} tag 9 inferred"),
                _ => format!("{way} {peer} tag {tag}"),
            }
        };
        let (at, inside) = (state.steps[rank] / 2, state.steps[rank] % 2 == 1);
        let own = state.incomplete.iter().filter(|id| id.0 == rank);
        let (awaited, earlier): (Vec<&Id>, Vec<&Id>) = own.partition(|id| id.1 == at);
        let listed = awaited.iter().map(|id| request(id)).join(", ");
        let entered = self.entered(state, rank).len();
        let returning = inside && self.may_return(state, rank);
        let mut text = match self.0[rank].get(at).filter(|_| inside) {
            _ if blur == 4 => return format!("{rank}: missing"),
            None => "computing".into(),
            Some(Statement::Exchange(..)) if awaited.is_empty() => "Wait ?".into(),
            Some(Statement::Exchange(..)) if returning => format!("Wait ?; posted {listed}"),
            Some(Statement::Exchange(_, true)) => format!("Waitany {listed}"),
            Some(Statement::Exchange(_, false)) => format!("Waitall {listed}"),
            Some(Statement::Collective(name)) if (6..10).contains(&blur) => match blur {
                6 => format!("Wtime ?; unsettled; at main:1 {name} reduce:2"),
                7 => "computing; at ... reduce:2".into(),
                8 => format!("{name} on ?"),
                _ => format!("{name} ?"),
            },
            Some(Statement::Collective(name)) if counted => {
                format!("{name} root 0 number {entered}")
            }
            // Without counts, only watching shows that the other members have been and gone.
            Some(Statement::Collective(name)) if returning => format!("{name}; unsettled"),
            Some(Statement::Collective(name)) => format!("{name} root 0"),
        };
        if counted {
            write!(text, "; entered {entered}").unwrap();
        }
        if returning && matches!(self.0[rank][at], Statement::Collective("Bcast" | "Reduce")) {
            text += "; unsettled";
        }
        if blur == 5 {
            text += "; incomplete";
        } else {
            text.extend(earlier.iter().map(|id| format!("; posted {}", request(id))));
        }
        for &id in &state.arrived {
            if let Transfer::Send { to, tag, .. } = self.transfer(id)
                && to == rank
            {
                write!(text, "; holds from {} tag {tag}", id.0).unwrap();
            }
        }
        for &id in state.travelling.iter().filter(|id| id.0 == rank) {
            if let Transfer::Send { to, .. } = self.transfer(id) {
                write!(text, "; tally {to} sent 1").unwrap();
            }
        }
        format!("{rank}: {text}")
    }

    /// What a recorder knows of a rank: its calls, and nothing that happened inside them.
    fn record(&self, state: &State, rank: usize, strict: bool) -> String {
        let (at, inside) = (state.steps[rank] / 2, state.steps[rank] % 2 == 1);
        let words = |id: Id| {
            let any = |value: Option<usize>| value.map_or("any".into(), |it| it.to_string());
            match self.transfer(id) {
                Transfer::Send { to, tag, .. } => format!("to {to} tag {tag}"),
                Transfer::Receive { from, tag } => {
                    format!("from {} tag {}", any(from), any(tag.map(usize::from)))
                }
            }
        };
        let entered = self.entered(state, rank);
        let mut clauses = vec![format!("recorded; entered {}", entered.len())];
        clauses.extend(
            (1..)
                .zip(&entered)
                .map(|(n, name)| format!("did {name} number {n}")),
        );
        for (place, statement) in self.0[rank][..at + usize::from(inside)].iter().enumerate() {
            let (transfers, any) = match statement {
                Statement::Exchange(transfers, any) => (transfers, *any),
                Statement::Collective(name) => {
                    let call = format!("{name} root 0 number {}", entered.len());
                    clauses.extend((place == at).then_some(call));
                    continue;
                }
            };
            let ids = || (0..transfers.len()).map(|index| (rank, place, index));
            let answer = ids().find(|id| !state.incomplete.contains(id));
            for id in ids() {
                let is_seen = place < at && (!any || answer == Some(id));
                if matches!(self.transfer(id), Transfer::Send { .. }) {
                    clauses.push(format!("sent {}", words(id)));
                } else if is_seen {
                    let message = state.matches.as_ref().unwrap()[&id];
                    clauses.push(format!("got from {} {}", message.0, words(message)));
                }
                clauses.extend((place < at && !is_seen).then(|| format!("posted {}", words(id))));
            }
            let call = if any { "Waitany" } else { "Waitall" };
            clauses
                .extend((place == at).then(|| format!("{call} {}", ids().map(words).join(", "))));
        }
        clauses.extend((inside && self.may_return(state, rank)).then(|| "unsettled".into()));
        clauses.extend(strict.then(|| "strict".into()));
        format!("{rank}: {}", clauses.join("; "))
    }

    fn check(&self, state: &State, job: &str) -> Result<(), TestCaseError> {
        let diagnosis = diagnose(&sketch::sketch(job));
        if diagnosis.kind == VerdictKind::Deadlock {
            prop_assert!(!diagnosis.culprits.is_empty(), "{job}");
            for rank in diagnosis.culprits.union(&diagnosis.victims).iter() {
                prop_assert!(
                    !self.can_go_on(state, rank.0 as usize),
                    "rank {rank}:\n{job}"
                );
            }
        }
        Ok(())
    }

    fn run(&self, start: State, choices: impl IntoIterator<Item = usize>) -> State {
        choices.into_iter().fold(start, |state, choice| {
            let mut next = self.successors(&state);
            match next.len() {
                0 => state,
                options => next.swap_remove(choice % options),
            }
        })
    }
}

fn programs(collectives: &'static [&'static str]) -> impl Strategy<Value = Vec<Vec<Statement>>> {
    let send = (0..RANKS, 0..2u8, any::<bool>()).prop_map(|(to, tag, eager)| Transfer::Send {
        to,
        tag,
        eager,
    });
    let receive = (prop::option::of(0..RANKS), prop::option::of(0..2u8))
        .prop_map(|(from, tag)| Transfer::Receive { from, tag });
    let transfers = prop::collection::vec(prop_oneof![send, receive], 1..3);
    let statement = prop_oneof![
        2 => (transfers, any::<bool>()).prop_map(|(all, any)| Statement::Exchange(all, any)),
        1 => prop::sample::select(collectives).prop_map(Statement::Collective),
    ];
    let own = || prop::collection::vec(statement.clone(), 0..2);
    // Programs with nothing in common would nearly all hang at once, and in the same few ways.
    let parts = prop::collection::vec((own(), own()), RANKS);
    (parts, prop::sample::select(collectives)).prop_map(|(parts, shared)| {
        let join = |(before, after)| [before, vec![Statement::Collective(shared)], after].concat();
        parts.into_iter().map(join).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn no_rank_that_is_called_deadlocked_can_go_on(
        mut programs in programs(&["Barrier", "Allreduce", "Bcast", "Reduce"]),
        choices in prop::collection::vec(0..64usize, 12),
        counted: bool,
        blurs in prop::array::uniform3(0..24u8),
    ) {
        programs.iter_mut().for_each(|program| program.push(Statement::Collective("Finalize")));
        let model = Model(programs);
        for steps in 2..choices.len() {
            let state = model.run(State::default(), choices[..steps].iter().copied());
            let job = (0..RANKS).map(|r| model.describe(&state, r, counted, blurs[r])).join("\n");
            model.check(&state, &job)?;
        }
    }

    #[test]
    fn nor_can_one_that_was_seen_through_a_recorder(
        mut programs in programs(&["Barrier", "Allreduce", "Bcast", "Reduce"]),
        choices in prop::collection::vec(0..64usize, 20),
    ) {
        programs.iter_mut().for_each(|program| program.push(Statement::Collective("Finalize")));
        let is_eager = |it: &Transfer| matches!(it, Transfer::Send { eager: true, .. });
        let buffers = |it: &Statement| matches!(it, Statement::Exchange(all, _) if all.iter().any(is_eager));
        let strict = programs.iter().map(|program| !program.iter().any(buffers)).collect_vec();
        let model = Model(programs);
        let mut state = State { matches: Some(BTreeMap::new()), ..State::default() };
        for choice in choices {
            state = model.run(state, [choice]);
            model.check(&state, &(0..RANKS).map(|r| model.record(&state, r, strict[r])).join("\n"))?;
        }
    }

    #[test]
    fn a_job_that_is_wholly_stuck_and_fully_read_is_called_deadlocked(
        mut programs in programs(&["Barrier", "Allreduce"]),
        choices in prop::collection::vec(0..64usize, 64),
        counted: bool,
    ) {
        programs.iter_mut().for_each(|program| program.push(Statement::Collective("Finalize")));
        let model = Model(programs);
        let state = model.run(State::default(), choices);
        let stuck = state.steps[0] % 2 == 1;
        let job = (0..RANKS).map(|rank| model.describe(&state, rank, counted, 0)).join("\n");
        let kind = diagnose(&sketch::sketch(&job)).kind;
        prop_assert_eq!(kind == VerdictKind::Deadlock, stuck, "{}", job);
    }
}
