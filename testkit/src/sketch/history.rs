//! The clauses of a rank that a recorder watches, each of which implies `recorded`:
//!
//! ```text
//! sent to 1 tag 7; got from 1 tag 7; did Bcast number 2 root 0; lock 1 exclusive held on win
//! gives 0-2 bytes 80 number 3; expects 1 bytes 0 number 3
//! ```

use std::sync::Arc;

use snapshot::*;

use super::{Sketch, has, set, value};

pub const WORDS: &str = "recorded library_unread uncounted strict sent got did freed lock lock_all access exposure completed gives expects";

impl Sketch {
    pub(super) fn note(&mut self, rank: Rank, clause: &str, mpi: &mut MpiState) {
        (mpi.unexpected, mpi.tallies) = (None, None);
        let history = mpi.history.get_or_insert_with(|| {
            Arc::new(History {
                is_counted: true,
                epochs: Some(Vec::new()),
                ..History::default()
            })
        });
        let history = Arc::make_mut(history);
        let (word, rest) = clause.split_once(' ').unwrap_or((clause, ""));
        let (first, comm) = (rest.split(' ').next().unwrap(), self.comm(rest).unwrap());
        let number = |key| value(rest, key).map(|number| number.parse::<u64>().unwrap());
        let site = rest
            .split_once(" at ")
            .map(|(_, path)| self.stack(rank, path, None));
        let count = |flows: &mut Vec<Flow>| add(flows, self.envelope(rank, rest));
        let mut open = |kind| {
            let stages = [
                ("requested", Stage::Requested),
                ("held", Stage::Held),
                ("closing", Stage::Closing),
            ];
            let stage = stages.into_iter().find(|(name, _)| has(rest, name));
            history.epochs.get_or_insert_default().push(Epoch {
                window: comm,
                kind,
                stage: stage.map_or(Stage::Open, |(_, stage)| stage),
                site: None,
            });
        };
        match word {
            "lock" => open(EpochKind::Lock {
                target: Rank(first.parse().unwrap()),
                exclusive: has(rest, "exclusive"),
            }),
            "lock_all" => open(EpochKind::LockAll),
            "access" => open(EpochKind::Access(set(first))),
            "exposure" => open(EpochKind::Exposure(set(first))),
            "library_unread" => history.underlying = Some(Box::default()),
            "uncounted" => history.is_counted = false,
            "strict" => {
                history.strict = true;
                let requests = (0..).map(RequestId).zip(&mpi.requests);
                let sends = requests.filter(|(_, it)| matches!(it.operation, Operation::Send(..)));
                history.made_strict = sends.map(|(id, _)| id).collect();
            }
            "sent" => count(&mut history.sent),
            "got" => count(&mut history.received),
            "completed" => count(&mut history.completions_made),
            "freed" => history
                .freed
                .extend(number("after").map(|it| (comm.0.into(), it))),
            "gives" | "expects" => {
                let sequence = number("number").unwrap();
                if history
                    .shares
                    .last()
                    .is_none_or(|it| it.sequence != sequence)
                {
                    let (sent, expected) = Default::default();
                    history.shares.push(Shares {
                        comm,
                        sequence,
                        sent,
                        expected,
                    });
                }
                let shares = history.shares.last_mut().unwrap();
                let list = if word == "gives" {
                    &mut shares.sent
                } else {
                    &mut shares.expected
                };
                list.push((set(first), number("bytes").unwrap()));
            }
            "did" => history.collectives.push(PastCollective {
                comm,
                sequence: number("number").unwrap(),
                name: format!("MPI_{first}"),
                root: number("root").map(|root| Rank(root as u32)),
                operation: value(rest, "op").map(String::from),
                bytes: number("bytes"),
                site,
                digest: number("digest").unwrap_or(0) as u32,
            }),
            _ => {}
        }
    }
}

fn add(flows: &mut Vec<Flow>, envelope: Envelope) {
    let (Some(comm), Peer::Rank(peer), Tag::Value(tag)) =
        (envelope.comm, envelope.peer, envelope.tag)
    else {
        panic!("a counted message has no wildcard");
    };
    let is_its = |it: &mut Flow| {
        (it.comm, it.peer, it.last_tag % TAG_LANES) == (comm, peer, tag % TAG_LANES)
    };
    let before = flows
        .extract_if(.., is_its)
        .next()
        .map(|it| it.sums)
        .unwrap_or_default();
    let negated = Sums::default().less([tag].into_iter().collect());
    flows.push(Flow {
        comm,
        peer,
        sums: before.less(negated),
        last_tag: tag,
        last_bytes: envelope.bytes,
        last_site: None,
    });
}
