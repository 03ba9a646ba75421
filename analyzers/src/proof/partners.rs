//! Whether a library's state shows that a collective waits for the partners that it lacks.

use snapshot::RankSet;
use snapshot::calls::Partnership;
use snapshot::shared::MpiState;

use super::doubts::WhyUnproved;
use crate::facts::{CollectiveOp, Facts, states_of};

/// What the rules for a whole communicator leave out. `lacks_steps` is whether some member shows
/// none of its messages.
pub fn doubt(facts: Facts, op: &CollectiveOp, lacks_steps: bool) -> Option<WhyUnproved> {
    let meeting = op.meeting.as_ref()?;
    if meeting.kind == Partnership::Port {
        return Some(WhyUnproved::OtherJob);
    }
    let those = |ranks: &RankSet, holds: &dyn Fn(&MpiState) -> bool| {
        let mut states = states_of(facts.snapshot, ranks);
        Some(states.find(|it| it.mpi.as_ref().is_some_and(holds))?.rank)
    };
    // For a recorder, `recorded` asks the library.
    let own = those(&op.present, &|it| it.sees_internal_traffic())?;
    if lacks_steps {
        // Only a job that is wholly at rest makes up for steps, and then no list is complete.
        let is_led = meeting.kind != Partnership::Leaders || meeting.is_known();
        let listed = those(&op.present, &|it| it.requests_complete);
        return listed
            .or((!is_led).then_some(own))
            .map(WhyUnproved::HiddenSteps);
    }
    let mut partners = meeting.lacking.iter();
    let hidden = partners.find(|&rank| !facts.matcher.fully_read.contains(rank));
    hidden.map(|_| WhyUnproved::Unknowns)
}
