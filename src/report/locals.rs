//! Says why ranks show no variable, once variables have been asked for.

use snapshot::{Gap, GapKind, Missing, Owner, RankSet, Snapshot};

pub fn explain_absence(snapshot: &mut Snapshot) {
    let mut explained = RankSet::new();
    let gaps = snapshot.gaps.iter();
    let lineless = gaps.filter(|gap| gap.kind() == GapKind::SourceLines);
    let variables = snapshot.variables.iter().map(|it| &it.ranks);
    for ranks in lineless.map(|gap| &gap.ranks).chain(variables) {
        explained.insert_all(ranks);
    }
    let (mut compiled, mut python) = (RankSet::new(), RankSet::new());
    let states = snapshot.ranks.iter();
    for state in states.filter(|it| !explained.contains(it.rank)) {
        let stacks = state.threads.iter().filter_map(|thread| thread.stack);
        let frames = stacks.flat_map(|stack| snapshot.frames_of(stack));
        let mut own = frames.filter(|it| it.owner == Owner::User && it.line.is_some());
        // Only Python's frames have a line but no binary.
        match own.next_back().map(|frame| frame.module.is_some()) {
            Some(true) => compiled.insert(state.rank),
            Some(false) => python.insert(state.rank),
            None => continue,
        };
    }
    let cases = [
        (compiled, Missing::NoVariables),
        (python, Missing::PythonVariables),
    ];
    let cases = cases.into_iter().filter(|it| !it.0.is_empty());
    (snapshot.gaps).extend(cases.map(|(ranks, missing)| Gap::new(ranks, missing)));
}
