//! Decodes CPython's three kinds of line table.

use super::layout::LineFormat;

/// The line of the instruction `offset` bytes into the code, if it has one.
pub(super) fn find(format: LineFormat, table: &[u8], first_line: i32, offset: i64) -> Option<u32> {
    let advance = match format {
        _ if offset < 0 => 0,
        LineFormat::Steps => in_steps(table, offset),
        LineFormat::Ranges => in_ranges(table, offset)?,
        LineFormat::Locations(_) => in_locations(table, offset)?,
    };
    (i64::from(first_line) + advance).try_into().ok()
}

/// Pairs of a number of bytes and a change of line.
fn pairs(table: &[u8]) -> impl Iterator<Item = (i64, i8)> {
    let pairs = table.as_chunks().0.iter();
    pairs.map(|&[bytes, change]| (bytes.into(), change.cast_signed()))
}

/// The line changes after the bytes.
fn in_steps(table: &[u8], mut offset: i64) -> i64 {
    let passed = pairs(table).take_while(|(bytes, _)| {
        offset -= bytes;
        offset >= 0
    });
    passed.map(|(_, change)| i64::from(change)).sum()
}

/// The line changes before the bytes. The least change stands for code without a line.
fn in_ranges(table: &[u8], mut offset: i64) -> Option<i64> {
    let mut advance = 0;
    for (bytes, change) in pairs(table) {
        let has_line = change != i8::MIN;
        advance += if has_line { change.into() } else { 0 };
        offset -= bytes;
        if offset < 0 {
            return has_line.then_some(advance);
        }
    }
    None
}

/// Only an entry's first byte has the top bit. It holds a kind, and a count of two-byte units.
fn in_locations(table: &[u8], mut offset: i64) -> Option<i64> {
    let mut advance = 0;
    for entry in table.chunk_by(|_, next| next & 128 == 0) {
        let kind = entry[0] >> 3 & 15;
        advance += match kind {
            10..=12 => i64::from(kind - 10),
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        offset -= 2 * i64::from((entry[0] & 7) + 1);
        if offset < 0 {
            return (kind != 15).then_some(advance);
        }
    }
    None
}

/// Six bits to a byte, the lowest first, with the sign in the lowest bit of all.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let number = bytes[..=last]
        .iter()
        .rfold(0, |high, byte| high << 6 | i64::from(byte & 63));
    Some(if number & 1 == 1 {
        -(number >> 1)
    } else {
        number >> 1
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(format: LineFormat, table: &[u8]) -> [Option<u32>; 4] {
        [0, 2, 4, 6].map(|offset| find(format, table, 10, offset))
    }

    #[test]
    fn lines_go_forth_and_back_and_may_be_absent() {
        let steps = [0, 1, 2, 100, 2, 254];
        assert_eq!(
            lines(LineFormat::Steps, &steps),
            [11, 111, 109, 109].map(Some)
        );
        let expected = [Some(11), Some(111), None, Some(109)];
        let ranges = [2, 1, 2, 100, 2, 128, 2, 254];
        assert_eq!(lines(LineFormat::Ranges, &ranges), expected);
        let locations = [0xd8, 4, 9, 0xe8, 72, 3, 0xf8, 0xf0, 5, 0, 1, 1];
        assert_eq!(lines(LineFormat::Locations(0), &locations), expected);
    }
}
