//! A stall in PyTorch in words.

use analyzers::{Cause, Group, Situation, TorchCause};
use snapshot::Backend;

use super::grammar::agree;
use super::sentences::Sentences;
use super::shapes::Advice;

const SAME_ORDER: &str = "Every rank must make the same collective calls in the same order. Look for \
    a branch, a `continue` or an exception that only some ranks take, or for ranks with fewer \
    batches. To skip a step, have all ranks agree on it with an all_reduce.";

const SAME_BACKWARD: &str = "Under DistributedDataParallel or FSDP, each forward and backward pass is \
    a collective. Give every rank the same number of batches and the same parameters, or use \
    DistributedDataParallel.join(). Call the unwrapped model where only one rank runs it.";

const CRASH_FIX: &str = "Look in the job's output and the system log for a traceback, a crash or an out-of-memory kill.";

impl Sentences<'_> {
    pub(super) fn is_in_torch(&self) -> bool {
        let is_torchs = |cause: &Cause| matches!(cause, Cause::Torch(_));
        self.names.snapshot.is_pytorch() || self.diagnosis.causes.iter().any(is_torchs)
    }

    /// The summary of a stall, without its full stop.
    pub(super) fn torch_stall(&self) -> String {
        let (culprits, victims) = (&self.diagnosis.culprits, &self.diagnosis.victims);
        match (culprits.is_empty(), victims.is_empty()) {
            (true, true) => "no rank is waiting for another".into(),
            (true, false) => self.roster(victims),
            (false, true) => self.roster(culprits),
            (false, false) => format!("{}, while {}", self.roster(culprits), self.roster(victims)),
        }
    }

    pub(super) fn backend_detail(&self, group: &Group) -> Option<String> {
        let place = match group.backend? {
            Backend::Gloo => "in Gloo",
            Backend::Nccl => "in NCCL",
            Backend::Cuda => "in CUDA, for work that is queued on the GPU",
            Backend::Store => "for other ranks at the rendezvous store",
        };
        Some(format!("{} {place}", agree(&group.ranks, "waits", "wait")))
    }

    /// For the causes whose usual fix is MPI's.
    pub(super) fn without_mpi(&self, cause: &Cause) -> Option<Advice> {
        match cause {
            _ if !self.is_in_torch() => None,
            Cause::Ended(ranks) => Some((format!("{}.", self.roster(ranks)), CRASH_FIX)),
            Cause::Detour(ranks, circumstance) => Some((
                self.detour(ranks, circumstance).0,
                "See why it left the program's flow before the others, often by an error in the \
                 job's output.",
            )),
            Cause::Unseen(ranks) if self.names.snapshot.unreachable_hosts.is_empty() => Some((
                self.names.ranks(ranks)
                    + " could not be read: ended, not started, or on another host.",
                "Look in the job's output for a traceback, and check that WORLD_SIZE ranks were \
                 started. Name other hosts with --hosts.",
            )),
            _ => None,
        }
    }

    pub(super) fn torch_advice(&self, cause: &TorchCause) -> Advice {
        let (names, victims) = (self.names, &self.diagnosis.victims);
        match cause {
            TorchCause::Absent(ranks) => {
                let subject = names.subject(ranks, "has", "have");
                let fix = self.outside_mpi(ranks).1;
                (
                    format!("{subject} not got to the call in which the others wait."),
                    fix,
                )
            }
            TorchCause::Apart(ranks) => {
                let explanation = match victims.is_empty() {
                    true => "the ranks are out of step: they wait in different calls.".into(),
                    false => format!(
                        "{} out of step with the others, after skipping a call or making an extra one.",
                        names.subject(ranks, "is", "are")
                    ),
                };
                let is_in_model = self.has_call(&["backward", "DistributedDataParallel"]);
                (
                    explanation,
                    if is_in_model {
                        SAME_BACKWARD
                    } else {
                        SAME_ORDER
                    },
                )
            }
            TorchCause::Together if self.has_call(&["init_process_group"]) => (
                "every rank has reached init_process_group, but they do not find each other."
                    .into(),
                "Check that MASTER_ADDR and MASTER_PORT are the same and reachable for all, that \
                 the world size is the number of ranks, and that each has a rank of its own.",
            ),
            TorchCause::Together => (
                "all ranks wait on one line, but perhaps not for the same thing.".into(),
                "Check that they pass the same group, root and shapes, and are in the same step; \
                 TORCH_DISTRIBUTED_DEBUG=DETAIL checks collectives. If so, suspect the network or a \
                 GPU; NCCL_DEBUG=INFO shows what NCCL does.",
            ),
        }
    }

    fn has_call(&self, calls: &[&str]) -> bool {
        let mut groups = self.diagnosis.all_groups().iter();
        groups.any(|it| matches!(&it.situation, Situation::Mpi(call) if calls.contains(&&**call)))
    }
}
