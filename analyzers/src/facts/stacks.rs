//! The part of a stack that is the user's own.

use snapshot::{Frame, Owner, Snapshot, StackId, Thread};

/// A point in the program, as exactly as the user can tell one from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Given only where there is no line.
    pub module: Option<String>,
    /// Given only for a call that has no line.
    pub address: Option<String>,
}

impl Place {
    /// The user's innermost frame outside the MPI call on a stack that ends in one.
    pub fn of_call(snapshot: &Snapshot, stack: StackId) -> Option<Self> {
        user_path(snapshot, stack, Some("")).places.pop()
    }

    pub fn of(frame: &Frame, innermost: bool) -> Self {
        let lineless = frame.file.is_none() || frame.line.is_none();
        Self {
            function: frame.function.clone(),
            file: frame.file.clone(),
            line: frame.line,
            module: frame.module.clone().filter(|_| lineless),
            // Where a running thread happened to be caught would only split the ranks.
            address: frame.address.clone().filter(|_| lineless && !innermost),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UserPath {
    /// Outermost first, ending at the call site.
    pub places: Vec<Place>,
    /// The library function that the last place calls.
    pub callee: Option<String>,
    /// The user's frames inside that function, as of a reduction operator.
    pub callback: Vec<Place>,
}

/// Folds away the libraries' frames. `call` names the MPI call that the thread is in.
pub fn user_path(snapshot: &Snapshot, stack: StackId, call: Option<&str>) -> UserPath {
    let frames: Vec<&Frame> = snapshot.frames_of(stack).collect();
    let end = call.and_then(|name| mpi_entry(&frames, name));
    let outside = &frames[..end.unwrap_or(frames.len())];
    let is_main = |frame: &&Frame| frame.function.as_deref() == Some("main");
    let start = outside.iter().position(is_main).unwrap_or(0);
    let own: Vec<usize> = (start..outside.len())
        .filter(|&index| frames[index].owner == Owner::User)
        .collect();
    let inner = &frames[own.last().map_or(0, |last| last + 1)..];
    let callee = match own.last() {
        Some(_) => inner.iter().find_map(|frame| frame.function.as_deref()),
        None => inner.iter().rev().find_map(|f| f.function.as_deref()),
    };
    let place = |&index: &usize| Place::of(frames[index], index + 1 == frames.len());
    UserPath {
        places: own.iter().map(place).collect(),
        callee: call.or(callee).map(String::from),
        callback: end.map_or(Vec::new(), |end| called_back(&frames[end..])),
    }
}

/// Where a thread runs the program's own code inside its MPI call.
pub fn callback(snapshot: &Snapshot, thread: &Thread) -> Option<Place> {
    let (stack, call) = (thread.stack?, thread.activity.call()?);
    if !reenters_the_program(snapshot.frames_of(stack)) {
        return None;
    }
    user_path(snapshot, stack, Some(&call.name)).callback.pop()
}

/// Whether a thread may be in an MPI call other than the one, if any, that it is said to be in.
pub fn may_hide_a_call(snapshot: &Snapshot, thread: &Thread) -> bool {
    let Some(stack) = thread.stack else {
        return false;
    };
    if snapshot.stack(stack).is_none_or(|stack| stack.truncated) {
        return true;
    }
    let frames = || snapshot.frames_of(stack);
    match thread.activity.call() {
        None => frames().any(|frame| frame.owner == Owner::Mpi),
        Some(_) if !reenters_the_program(frames()) => false,
        Some(call) => {
            let frames: Vec<&Frame> = frames().collect();
            let (outer, inner) = frames.split_at(mpi_entry(&frames, &call.name).unwrap_or(0));
            reenters_the_program(outer.iter().copied()) || !called_back(inner).is_empty()
        }
    }
}

fn reenters_the_program<'a>(frames: impl Iterator<Item = &'a Frame>) -> bool {
    let mut inside = frames.skip_while(|frame| frame.owner != Owner::Mpi);
    inside.any(|frame| frame.owner == Owner::User)
}

/// The user's frames among those of an MPI call. Where the library is linked into the program,
/// they cannot be told from its own.
fn called_back(call: &[&Frame]) -> Vec<Place> {
    let is_own = |frame: &Frame| {
        frame.owner == Owner::User && frame.module.is_some() && frame.module != call[0].module
    };
    let own = (1..).zip(call).filter(|(_, frame)| is_own(frame));
    own.map(|(depth, frame)| Place::of(frame, depth == call.len()))
        .collect()
}

/// A frame of the MPI call with no frame of the call's own helpers outside it. Those may belong
/// to any library, and calls may nest through a callback, so the name is the best guide.
fn mpi_entry(frames: &[&Frame], call: &str) -> Option<usize> {
    let call = call.to_ascii_lowercase();
    let is_named = |frame: &&Frame| {
        let function = frame.function.as_deref().unwrap_or_default();
        frame.owner == Owner::Mpi && function.to_ascii_lowercase().contains(&call)
    };
    let named = frames
        .iter()
        .rposition(is_named)
        .filter(|_| !call.is_empty());
    named.or_else(|| frames.iter().position(|frame| frame.owner == Owner::Mpi))
}
