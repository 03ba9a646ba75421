//! Collectives among neighbours, in a group or between two groups, in words.

use analyzers::{CollectiveId, CollectiveOp, Meeting, OneSided};
use itertools::Itertools;
use snapshot::RankSet;
use snapshot::calls::{Parameter, Partnership};

use super::grammar::{agree, capitalized, prefixed};
use super::sentences::Sentences;
use super::shapes::Advice;

/// How many operations an explanation goes through.
const EXAMPLES: usize = 3;

const NEIGHBOURS_FIX: &str = "Every rank must make the same neighbourhood collectives in the same \
    order, with lists of neighbours and counts that agree with its neighbours'. Look for a branch \
    or a loop count that differs between them.";
const GROUP_FIX: &str = "Every member of a group must make the call, with the same members and the \
    same tag. Ranks that belong to several groups must make them in one agreed order.";
const LEADERS_FIX: &str = "Both groups must make the call at the same point. All of a group must \
    name one leader, and the two leaders must name each other, by their ranks in the same peer \
    communicator, with the same tag.";

impl Sentences<'_> {
    /// Whether a call of `op`'s kind is given the communicator that it is listed on.
    pub(super) fn is_given_its_communicator(&self, op: &CollectiveOp) -> bool {
        op.meeting.is_none()
            || op.nonblocking
            || op.properties().parameters.contains(&Parameter::Comm)
    }

    /// What an operation needs of its partners, to follow its communicator.
    pub(super) fn partner_clause(&self, op: &CollectiveOp) -> Option<String> {
        let meeting = op.meeting.as_ref()?;
        Some(match meeting.kind {
            _ if !meeting.lacking.is_empty() => format!("needs {}", self.lacking(meeting)),
            _ if !op.absent.is_empty() => return None,
            Partnership::Port => format!("needs another group to call {}", counterpart(op)),
            Partnership::Leaders if !meeting.is_known() => "the other leader is unknown".into(),
            _ if !meeting.is_known() => "which ranks it needs is unknown".into(),
            Partnership::Leaders => "the other leader has joined".into(),
            Partnership::Group => "all of its group have joined".into(),
            Partnership::Neighbours => "which neighbour it needs is unknown".into(),
        })
    }

    /// `rank 3, the other group's leader (tag 7 on MPI_COMM_WORLD)`
    fn lacking(&self, meeting: &Meeting) -> String {
        let (names, partners, lacking) = (self.names, &meeting.partners, &meeting.lacking);
        let (ranks, tag) = (
            names.ranks(lacking),
            partners.tag.map(|it| format!("tag {it}")),
        );
        let (role, notes) = match meeting.kind {
            // A library may make more than neighbours meet.
            Partnership::Neighbours
                if !partners.named.is_empty() && !lacking.is_subset(&partners.named) =>
            {
                return ranks;
            }
            Partnership::Neighbours => (agree(lacking, "a neighbour", "neighbours").into(), None),
            Partnership::Group if partners.named.is_empty() => ("in the same group".into(), tag),
            Partnership::Group => (format!("in the group {}", names.set(&partners.named)), tag),
            _ if !partners.named.is_empty() && partners.named != *lacking => {
                ("in the other group".into(), None)
            }
            _ => {
                let on = partners
                    .peer_comm
                    .map(|it| format!("on {}", names.communicator(Some(it))));
                let notes = tag.into_iter().chain(on).join(" ");
                (
                    "as the other group's leader".to_owned(),
                    Some(notes).filter(|it| !it.is_empty()),
                )
            }
        };
        let joint = if meeting.kind == Partnership::Neighbours {
            ", "
        } else {
            " "
        };
        format!(
            "{ranks}{joint}{role}{}",
            prefixed(" ", notes.map(|it| format!("({it})")))
        )
    }

    pub(super) fn missing_partners(&self, ids: &[CollectiveId]) -> Advice {
        let ops = ids.iter().take(EXAMPLES).map(|&id| self.op(id));
        let waits = ops.filter_map(|op| Some((op, op.unmet()?))).collect_vec();
        let mut clauses = waits.iter().map(|(op, meeting)| {
            let waiting = self.names.subject(&op.present, "waits", "wait");
            format!(
                "{waiting} in {} for {}",
                self.collective(op),
                self.lacking(meeting)
            )
        });
        let more = if ids.len() > EXAMPLES {
            "; and so on"
        } else {
            ""
        };
        let mut explanation = format!("{}{more}", clauses.join("; "));
        let waiting: RankSet = ids
            .iter()
            .flat_map(|&id| self.op(id).present.iter())
            .collect();
        let lacking: RankSet = waits.iter().flat_map(|(_, it)| it.lacking.iter()).collect();
        let elsewhere = lacking.difference(&waiting);
        if !elsewhere.is_empty() {
            explanation += &format!(", but {}", self.roster(&elsewhere));
        }
        explanation.push('.');
        if let Some((_, meeting)) = waits.iter().find(|(_, it)| it.leaders.len() > 1) {
            let leaders = capitalized(&self.names.ranks(&meeting.leaders));
            explanation += &format!(" {leaders} each act as the leader of one and the same group.");
        }
        let late: RankSet = waits
            .iter()
            .flat_map(|(op, _)| op.late_partners().iter().collect_vec())
            .collect();
        if !late.is_empty() {
            let has = capitalized(&self.names.subject(&late, "has", "have"));
            explanation += &format!(" {has} not made that call.");
        }
        (explanation, fix(waits.first().map(|(_, it)| it.kind)))
    }

    pub(super) fn one_sided(&self, id: CollectiveId, pair: OneSided) -> Advice {
        let (op, names) = (self.op(id), self.names);
        let (rank, peer) = (names.rank(pair.rank), names.rank(pair.peer));
        let (own, theirs, never) = match pair.is_source {
            true => ("source", "destination", "sends nothing to"),
            false => ("destination", "source", "takes nothing from"),
        };
        let explanation = format!(
            "the lists of neighbours disagree on {}: {rank} has {peer} as a {own}, but {peer} does \
             not have {rank} as a {theirs}, so it {never} {rank} in {}.",
            names.communicator(op.comm),
            self.collective(op),
        );
        let fix = "Where the topology is made, each edge must be given at both ends: as a \
                   destination of one rank and as a source of the other. MPI_Dist_graph_create \
                   needs it at one end only.";
        (explanation, fix)
    }

    pub(super) fn unanswered(&self, id: CollectiveId) -> Advice {
        let op = self.op(id);
        let kind = op.meeting.as_ref().map(|it| it.kind);
        let waiting = self.names.subject(&op.present, "waits", "wait");
        let waiting = format!("{waiting} in {}", self.collective(op));
        let explanation = match kind {
            None if op.roots.len() < 2 => return at_the_launcher(op, &waiting),
            None => return self.unfinished(id),
            _ if op.roots.len() > 1 => format!("{waiting}, and name different ranks to lead them."),
            Some(Partnership::Port) => return self.at_a_port(op, &waiting),
            _ => format!(
                "{waiting}, and no partner is known to be missing. Either the arguments disagree, \
                 or data is still on its way."
            ),
        };
        (explanation, fix(kind))
    }

    fn at_a_port(&self, op: &CollectiveOp, waiting: &str) -> Advice {
        let other = counterpart(op);
        let ops = self.diagnosis.collectives().iter();
        let ops = ops.filter(|it| it.name.as_deref() == Some(other));
        let callers: RankSet = ops.flat_map(|it| it.present.iter()).collect();
        let who = match callers.is_empty() {
            true => "No rank of this job is in that call".into(),
            false => {
                capitalized(&self.names.subject(&callers, "is", "are"))
                    + " in that call, perhaps with another port"
            }
        };
        let fix = "Check that one side accepts and the other connects, with the same port's name, and \
                   that the other side gets that far. If `mpiwhy jobs` lists it, attach to it too.";
        (
            format!("{waiting} for another group to call {other} with the same port. {who}."),
            fix,
        )
    }
}

fn at_the_launcher(op: &CollectiveOp, waiting: &str) -> Advice {
    let (awaited, next) = match op.properties().spawns() {
        true => (
            "for the launcher to start the new processes",
            "See in the job's output whether they failed to start, and check that there are free \
             slots for them.",
        ),
        false => (
            "either for the launcher, or for a message on that communicator to complete",
            "Complete every send and receive on the communicator before disconnecting it.",
        ),
    };
    (
        format!("{waiting}, which every member has joined. The wait is {awaited}."),
        next,
    )
}

fn counterpart(op: &CollectiveOp) -> &'static str {
    match op.name.as_deref() {
        Some("MPI_Comm_accept") => "MPI_Comm_connect",
        _ => "MPI_Comm_accept",
    }
}

fn fix(kind: Option<Partnership>) -> &'static str {
    match kind {
        Some(Partnership::Neighbours) => NEIGHBOURS_FIX,
        Some(Partnership::Group) => GROUP_FIX,
        _ => LEADERS_FIX,
    }
}
