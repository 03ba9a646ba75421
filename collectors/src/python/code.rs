//! Names a position in a code object.

use ledger::python::layout::Layout;
use ledger::python::{OBJECT_TYPE, Position};
use snapshot::{Frame, Owner};

use super::lines;
use crate::binary::is_python_library;
use crate::memory::{Address, Memory};

const LONGEST_NAME: u64 = 4096;
const LONGEST_TABLE: u64 = 4 << 20;

const TYPE_NAME: u64 = 24;
const LENGTH: u64 = 16;
const BYTES_DATA: u64 = 32;
const STRING_STATE: u64 = 32;

/// `None` if the objects are not what they should be: they may have been freed since the hold.
pub(super) fn describe(layout: &Layout, memory: &dyn Memory, at: Position) -> Option<Frame> {
    let code = Address(at.code);
    expect_type(memory, code, "code")?;
    let field = |offset| memory.pointer(code + offset).ok();
    let file = string(layout, memory, field(layout.code.file)?)?;
    let table = bytes(memory, field(layout.code.line_table)?)?;
    let first_line = memory.i32(code + layout.code.first_line).ok()?;
    let line = match first_line {
        0 => Some(0),
        _ => lines::find(layout.code.format, &table, first_line, at.offset),
    };
    Some(Frame {
        function: Some(string(layout, memory, field(layout.code.name)?)?),
        owner: if is_python_library(&file) {
            Owner::System
        } else {
            Owner::User
        },
        file: Some(file),
        line,
        columns: lines::columns(layout.code.format, &table, at.offset),
        ..Frame::default()
    })
}

fn expect_type(memory: &dyn Memory, object: Address, name: &str) -> Option<()> {
    let class = memory.pointer(object + OBJECT_TYPE).ok()?;
    let found = memory.c_string(memory.pointer(class + TYPE_NAME).ok()?, 8);
    (found.ok()? == name).then_some(())
}

fn bytes(memory: &dyn Memory, object: Address) -> Option<Vec<u8>> {
    expect_type(memory, object, "bytes")?;
    let length = memory.u64(object + LENGTH).ok()?;
    (memory.bytes(object + BYTES_DATA, length.min(LONGEST_TABLE))).ok()
}

pub(super) fn string(layout: &Layout, memory: &dyn Memory, object: Address) -> Option<String> {
    expect_type(memory, object, "str")?;
    let state = memory.u8(object + STRING_STATE).ok()?;
    let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
    (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
    let (ascii_header, other_header) = layout.string_headers;
    let start = object + if is_ascii { ascii_header } else { other_header };
    let length = memory.u64(object + LENGTH).ok()?.min(LONGEST_NAME);
    let data = memory.bytes(start, length * u64::from(width)).ok()?;
    let character = |unit: &[u8]| {
        let number = unit
            .iter()
            .rfold(0, |high, &byte| high << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(data.chunks(width.into()).map(character).collect())
}
