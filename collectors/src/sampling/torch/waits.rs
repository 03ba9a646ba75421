//! Tells from its frames what a thread of a PyTorch rank waits for.

use itertools::Itertools;
use snapshot::{Backend, Frame, Owner, SystemWait};

use crate::binary::within_torch;
use crate::name_patterns::matches;
use crate::sampling::sample::ThreadSample;

/// The functions of `torch.distributed` that wait for other ranks.
const COLLECTIVES: &str = "init_process_group destroy_process_group new_group split_group barrier \
    monitored_barrier send recv isend irecv batch_isend_irecv send_object_list recv_object_list \
    broadcast broadcast_object_list reduce all_reduce all_reduce_coalesced gather gather_object \
    all_gather all_gather_object all_gather_into_tensor all_gather_single all_gather_coalesced \
    _all_gather_base scatter scatter_object_list reduce_scatter reduce_scatter_tensor \
    reduce_scatter_single _reduce_scatter_base all_to_all all_to_all_single";

const CUDA_CALLS: &str = "cudaStreamSynchronize cudaDeviceSynchronize cudaEventSynchronize \
    cudaMemcpyAsync cudaMemcpy cudaMalloc cudaFree cudaLaunchKernel";

/// Each with the starts of its symbols and of its files' names. One may call those after it.
const BACKENDS: [(Backend, &str, &str); 4] = [
    (Backend::Store, "_ZN4c10d8TCPStore* _ZN4c10d9FileStore*", ""),
    (
        Backend::Nccl,
        "_ZN4c10d16ProcessGroupNCCL* nccl* pnccl*",
        "libnccl.* librccl.*",
    ),
    (
        Backend::Gloo,
        "_ZN4c10d16ProcessGroupGloo* _ZN4gloo*",
        "libgloo*",
    ),
    (
        Backend::Cuda,
        CUDA_CALLS,
        "libcuda.* libcudart.* libcudart-* libamdhip64.*",
    ),
];

/// The functions that run a collective on one of Gloo's workers, by `torch.distributed`'s names.
const GLOO_COLLECTIVES: [(&str, &str); 8] = [
    ("_ZN4gloo9allreduce*", "all_reduce"),
    ("_ZN4gloo9allgather* _ZN4gloo10allgatherv*", "all_gather"),
    ("_ZN4gloo8alltoall* _ZN4gloo9alltoallv*", "all_to_all"),
    ("_ZN4gloo7barrier*", "barrier"),
    ("_ZN4gloo9broadcast*", "broadcast"),
    ("_ZN4gloo6gather*", "gather"),
    ("_ZN4gloo6reduce*", "reduce"),
    ("_ZN4gloo7scatter*", "scatter"),
];

const DATA_LOADER: &str = "utils/data/dataloader.py";

/// For work that was started earlier.
const UNNAMED: &str = "wait";

pub(super) const GLOO_WORKER: &str = "_ZN4c10d16ProcessGroupGloo7runLoop*";
pub(super) const AUTOGRAD_ENGINE: &str = "_ZN5torch8autograd6Engine11thread_main*";

/// What a thread that runs the user's code waits for. `rank` has all of the process's threads.
pub(super) fn wait_of(thread: &ThreadSample, rank: &[ThreadSample]) -> Option<SystemWait> {
    let python = python_frames(thread);
    let last_own = python.iter().rposition(|it| it.owner == Owner::User);
    let called = &python[last_own.map_or(0, |index| index + 1)..];
    let is_in = |file: &str, functions: &str| called.iter().any(|it| is(it, file, functions));
    if is_in(DATA_LOADER, "_get_data _try_get_data") {
        return Some(SystemWait::DataLoader {
            children: Vec::new(),
        });
    }
    let is_backward = is_in("autograd/__init__.py", "backward grad");
    // On a GPU, another thread does the work of `backward`.
    let mut engines = (rank.iter()).filter(|it| is_backward && has_symbol(it, AUTOGRAD_ENGINE));
    let waiter = Some(thread).filter(|it| waits_natively(it));
    let waiter = waiter.or_else(|| engines.find(|it| waits_natively(it)));
    let worker = rank.iter().find_map(gloo_collective);
    let call = match (collective(called), waiter) {
        (Some(call), _) => call,
        (None, None) => return None,
        _ if is_backward => "backward",
        _ if is_in("nn/parallel/distributed.py", "*") => "DistributedDataParallel",
        (None, Some(waiter)) => match backend_of(waiter) {
            Some(Backend::Cuda) => cuda_call(waiter).unwrap_or("CUDA"),
            None => worker.unwrap_or(UNNAMED),
            Some(_) => UNNAMED,
        },
    };
    Some(SystemWait::Torch {
        call: call.to_owned(),
        backend: backend_of(waiter.unwrap_or(thread)).or(worker.map(|_| Backend::Gloo)),
    })
}

pub(super) fn is_in_data_loader(thread: &ThreadSample) -> bool {
    (python_frames(thread).into_iter()).any(|it| is(it, DATA_LOADER, "__next__"))
}

/// Outermost first.
pub(super) fn python_frames(thread: &ThreadSample) -> Vec<&Frame> {
    let runs = thread.python.iter().sorted_by_key(|&(depth, _)| depth);
    runs.rev().flat_map(|(_, frames)| frames).collect()
}

pub(super) fn has_symbol(thread: &ThreadSample, patterns: &str) -> bool {
    symbols(thread).any(|symbol| matches(patterns, symbol))
}

pub(super) fn is_in_file(thread: &ThreadSample, patterns: &str) -> bool {
    let mut places = thread.frames().iter().filter_map(|frame| frame.location);
    places.any(|at| matches(patterns, at.binary.file_name()))
}

fn symbols(thread: &ThreadSample) -> impl Iterator<Item = &'static str> {
    thread.frames().iter().filter_map(|frame| frame.symbol())
}

/// Without its class, which only newer interpreters give.
fn function_of(frame: &Frame) -> &str {
    let name = frame.function.as_deref().unwrap_or_default();
    name.rsplit('.').next().unwrap_or(name)
}

fn is(frame: &Frame, file: &str, functions: &str) -> bool {
    frame.file.as_deref().and_then(within_torch) == Some(file)
        && matches(functions, function_of(frame))
}

/// The outermost, since one may be built on others.
fn collective(frames: &[&Frame]) -> Option<&'static str> {
    let is_collective = |it: &&&Frame| is(it, "distributed/distributed_c10d.py", COLLECTIVES);
    let name = function_of(frames.iter().find(is_collective)?);
    COLLECTIVES.split(' ').find(|&it| it == name)
}

fn cuda_call(thread: &ThreadSample) -> Option<&'static str> {
    (CUDA_CALLS.split(' ')).find(|name| has_symbol(thread, name))
}

/// NCCL and CUDA spin while they wait. The rest of `c10d` sleeps.
fn waits_natively(thread: &ThreadSample) -> bool {
    match backend_of(thread) {
        Some(Backend::Nccl | Backend::Cuda) => true,
        _ => {
            thread.syscall.is_some() && has_symbol(thread, "_ZN4c10d* _ZN3c106ivalue6Future4wait*")
        }
    }
}

pub(super) fn backend_of(thread: &ThreadSample) -> Option<Backend> {
    let mut backends = BACKENDS.into_iter();
    let found = backends
        .find(|(_, symbols, files)| has_symbol(thread, symbols) || is_in_file(thread, files));
    found.map(|(backend, ..)| backend)
}

/// The collective that one of Gloo's workers runs. Some leave no frame, but their callers name them.
fn gloo_collective(thread: &ThreadSample) -> Option<&'static str> {
    if !has_symbol(thread, GLOO_WORKER) || !has_symbol(thread, "_ZN4gloo*") {
        return None;
    }
    let callees = thread.frames().iter().filter_map(|frame| frame.callee());
    let named = symbols(thread).chain(callees).find_map(|symbol| {
        let mut all = GLOO_COLLECTIVES.into_iter();
        all.find(|(symbols, _)| matches(symbols, symbol))
    });
    Some(named.map_or(UNNAMED, |(_, name)| name))
}
