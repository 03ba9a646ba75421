//! Turns a place in Python's code into a frame.

use ledger::python::layout::Layout;
use ledger::python::{Place, Position, Reader};
use snapshot::{Frame, Owner};

use crate::binary::is_python_library;
use crate::memory::{Address, Memory};

/// `None` if the objects are not what they should be: they may have been freed since the hold.
pub(super) fn describe(layout: &Layout, memory: &dyn Memory, at: Position) -> Option<Frame> {
    read(layout, memory, |it| it.place(at)).map(frame_at)
}

pub(super) fn string(layout: &Layout, memory: &dyn Memory, object: Address) -> Option<String> {
    read(layout, memory, |it| it.string(object.0))
}

fn read<T>(layout: &Layout, memory: &dyn Memory, what: impl FnOnce(Reader) -> T) -> T {
    let fetch = &|at, buffer: &mut _| memory.read(Address(at), buffer).is_ok();
    what(Reader { layout, fetch })
}

pub(crate) fn frame_at(place: Place) -> Frame {
    Frame {
        function: Some(place.function),
        owner: if is_python_library(&place.file) {
            Owner::System
        } else {
            Owner::User
        },
        file: Some(place.file),
        line: place.line,
        columns: place.columns,
        ..Frame::default()
    }
}
