//! Names a position in a code object.

use super::layout::Layout;
use super::{LENGTH, OBJECT_TYPE, Position, TYPE_NAME, lines};

const LONGEST_NAME: u64 = 4096;
const LONGEST_TABLE: u64 = 4 << 20;

const BYTES_DATA: u64 = 32;
const STRING_STATE: u64 = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub function: String,
    pub file: String,
    /// Zero for the interpreter's own trampolines.
    pub line: Option<u32>,
    /// The bytes of that line that the expression covers.
    pub columns: Option<(u32, u32)>,
}

/// Each method gives `None` if the objects are not what they should be.
pub struct Reader<'a> {
    pub layout: &'a Layout,
    /// Fills a buffer from an address, and says whether it could.
    pub fetch: &'a dyn Fn(u64, &mut [u8]) -> bool,
}

impl Reader<'_> {
    pub fn place(&self, Position { code, offset }: Position) -> Option<Place> {
        self.expect_type(code, b"code\0")?;
        let (fields, field) = (&self.layout.code, |offset| self.word(code, offset));
        let table = field(fields.line_table)?;
        self.expect_type(table, b"bytes\0")?;
        let table = self.bytes(
            table,
            BYTES_DATA,
            self.word(table, LENGTH)?.min(LONGEST_TABLE),
        )?;
        Some(Place {
            function: self.string(field(fields.name)?)?,
            file: self.string(field(fields.file)?)?,
            line: match field(fields.first_line)? as i32 {
                0 => Some(0),
                first_line => lines::find(fields.format, &table, first_line, offset),
            },
            columns: lines::columns(fields.format, &table, offset),
        })
    }

    pub fn string(&self, object: u64) -> Option<String> {
        self.expect_type(object, b"str\0")?;
        let state = self.word(object, STRING_STATE)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
        let (ascii_header, other_header) = self.layout.string_headers;
        let start = if is_ascii { ascii_header } else { other_header };
        let data = self.bytes(
            object,
            start,
            self.word(object, LENGTH)?.min(LONGEST_NAME) * width,
        )?;
        let character = |unit: &[u8]| {
            let number = (unit.iter()).rfold(0, |high, &byte| high << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(data.chunks(width as usize).map(character).collect())
    }

    fn expect_type(&self, object: u64, name: &[u8]) -> Option<()> {
        let found = self.word(self.word(object, OBJECT_TYPE)?, TYPE_NAME)?;
        (self.bytes(found, 0, name.len() as u64)? == name).then_some(())
    }

    fn word(&self, object: u64, offset: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(
            self.bytes(object, offset, 8)?.try_into().ok()?,
        ))
    }

    fn bytes(&self, object: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        (self.fetch)(object.wrapping_add(offset), &mut bytes).then_some(bytes)
    }
}
