//! The part of a stack that is the user's own.

use itertools::Itertools;
use snapshot::{Frame, Owner, Snapshot, StackId, calls};

/// A library's function with such a name passes on the user's own message.
const MESSAGE_WORDS: [&str; 5] = ["send", "recv", "receive", "probe", "wait"];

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

    pub fn is_pythons_exit(&self) -> bool {
        self.function.as_deref() == Some(Frame::PYTHON_EXITS)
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
    /// What the last place calls, if that is not MPI itself.
    pub library_call: Option<LibraryCall>,
    /// The MPI call, or else the system's function, in which the stack ends.
    pub callee: Option<String>,
    /// The user's frames inside that function, as of a reduction operator.
    pub callback: Vec<Place>,
}

/// The user's call of a library that is built on MPI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LibraryCall {
    pub name: String,
    /// The innermost of the library's functions that has a name, unless it is the call itself.
    pub within: Option<Place>,
    /// The library chose the peers, tags and counts, and the user did not.
    pub is_opaque: bool,
}

/// Folds away the libraries' frames. `call` names the MPI call that the thread is in.
pub fn user_path(snapshot: &Snapshot, stack: StackId, call: Option<&str>) -> UserPath {
    let frames: Vec<&Frame> = snapshot.frames_of(stack).collect();
    let end = call.and_then(|name| mpi_entry(&frames, name));
    let outside = &frames[..end.unwrap_or(frames.len())];
    let own = own_frames(outside);
    let last_of_program = outside.iter().rposition(|it| it.owner == Owner::User);
    let inner = &frames[last_of_program.map_or(0, |last| last + 1)..];
    let callee = match last_of_program {
        // The interpreter's own functions say nothing.
        Some(last) if frames[last].calls.is_some() => frames[last].calls.as_deref(),
        Some(_) => inner.iter().find_map(|frame| frame.function.as_deref()),
        None => inner.iter().rev().find_map(|f| f.function.as_deref()),
    };
    let place = |&index: &usize| Place::of(frames[index], index + 1 == frames.len());
    UserPath {
        places: own.iter().map(place).collect(),
        library_call: (own.last())
            .and_then(|&at| library_call(outside[at], &outside[at + 1..], call)),
        callee: call.or(callee).map(String::from),
        callback: end.map_or(Vec::new(), |end| called_back(&frames[end..])),
    }
}

/// The user's frames, up to the last that was built with `-g`, or else the libraries'.
fn own_frames(frames: &[&Frame]) -> Vec<usize> {
    let is_main = |frame: &&Frame| frame.is_own() && frame.function.as_deref() == Some("main");
    let from_main = frames.iter().position(is_main).unwrap_or(0)..frames.len();
    // A note, such as that of a tail call, is part of the code that it follows.
    let is_librarys_note = |at: usize| {
        let is_note = frames[at].module.is_none() && frames[at].file.is_none();
        is_note && frames[..at].last().is_some_and(|it| it.library)
    };
    let is_own = |&at: &usize| frames[at].is_own() && !is_librarys_note(at);
    let mut own = from_main.clone().filter(is_own).collect_vec();
    if own.is_empty() {
        own.extend(from_main.filter(|&at| frames[at].owner == Owner::User));
    }
    let has_line = |&at: &usize| frames[at].line.is_some();
    // A frame whose line alone is unknown, as after some tail calls, is no code without -g.
    let is_known = |&at: &usize| !frames[at].lacks_debug_information();
    if own.iter().any(has_line) {
        let last = own.iter().rposition(is_known);
        own.truncate(last.map_or(0, |last| last + 1));
    }
    own
}

/// `inner` are the frames between `site` and any MPI `call`.
fn library_call(site: &Frame, inner: &[&Frame], call: Option<&str>) -> Option<LibraryCall> {
    let libraries = || {
        inner
            .iter()
            .filter(|it| it.owner == Owner::User && (it.module.is_some() || it.is_python()))
    };
    let Some(innermost) = libraries().next_back() else {
        return binding_call(site.calls.as_deref()?, call?);
    };
    let mut named = libraries().filter(|it| it.function.is_some());
    // An extension's symbols are those of its generated wrappers.
    let first = (named.clone().find(|it| it.is_python())).or_else(|| named.clone().next());
    let file = innermost
        .module
        .as_deref()
        .and_then(|it| it.rsplit('/').next());
    let name = (site.calls.as_deref()).or(first.and_then(|it| it.function.as_deref()).or(file))?;
    let within = named.next_back();
    let within = within.filter(|it| it.line.is_some() || it.function.as_deref() != Some(name));
    let last_word = name
        .rsplit(['.', ':'])
        .next()
        .unwrap_or(name)
        .to_lowercase();
    // Fortran's compilers add an underscore to each name.
    let is_fortran = |it: &&str| !it.ends_with('_') && !it.contains(char::is_uppercase);
    Some(LibraryCall {
        name: name
            .strip_suffix('_')
            .filter(is_fortran)
            .unwrap_or(name)
            .into(),
        within: within.map(|it| Place::of(it, true)),
        is_opaque: innermost.library && !MESSAGE_WORDS.iter().any(|it| last_word.contains(it)),
    })
}

/// A method of mpi4py's that goes by another name than the MPI call that it has come to. It builds
/// its collectives on objects from sends and receives.
fn binding_call(name: &str, call: &str) -> Option<LibraryCall> {
    let method = name.rsplit('.').next()?;
    let (initial, rest) = method.split_at_checked(1)?;
    let in_c = format!("MPI_{}{rest}", initial.to_uppercase());
    let is_mpi = call.starts_with("MPI_");
    (is_mpi && !call.eq_ignore_ascii_case(&in_c) && call != method).then(|| LibraryCall {
        name: name.into(),
        within: None,
        is_opaque: calls::of(&in_c).collective_scope().is_some(),
    })
}

/// The user's frames among those of an MPI call. Where the library is linked into the program,
/// they cannot be told from its own.
pub(super) fn called_back(call: &[&Frame]) -> Vec<Place> {
    let is_own = |frame: &Frame| {
        frame.owner == Owner::User && frame.module.is_some() && frame.module != call[0].module
    };
    let own = (1..).zip(call).filter(|(_, frame)| is_own(frame));
    own.map(|(depth, frame)| Place::of(frame, depth == call.len()))
        .collect()
}

/// A frame of the MPI call with no frame of the call's own helpers outside it. Those may belong
/// to any library, and calls may nest through a callback, so the name is the best guide.
pub(super) fn mpi_entry(frames: &[&Frame], call: &str) -> Option<usize> {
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
