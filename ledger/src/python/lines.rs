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

/// The bytes of its first line that the expression at `offset` covers, if the table tells them.
pub(super) fn columns(format: LineFormat, table: &[u8], offset: i64) -> Option<(u32, u32)> {
    (matches!(format, LineFormat::Locations(_)) && offset >= 0).then_some(())?;
    let (_, entry) = location_at(table, offset)?;
    match (kind_of(entry), &entry[1..]) {
        (kind @ 0..=9, &[packed]) => {
            let start = u32::from(kind << 3 | packed >> 4);
            Some((start, start + u32::from(packed & 15)))
        }
        (10..=12, &[start, end]) => Some((start.into(), end.into())),
        (14, rest) => {
            let [_, more_lines, start, end] = Vec::from_iter(numbers(rest)).try_into().ok()?;
            let column = |number: i64| u32::try_from(number - 1).ok();
            let end = if more_lines == 0 {
                column(end)?
            } else {
                u32::MAX
            };
            Some((column(start)?, end))
        }
        _ => None,
    }
}

fn in_locations(table: &[u8], offset: i64) -> Option<i64> {
    let (advance, entry) = location_at(table, offset)?;
    (kind_of(entry) != 15).then_some(advance)
}

/// The change of line up to the entry for `offset`, and that entry.
///
/// Only an entry's first byte has the top bit. It holds a kind, and a count of two-byte units.
fn location_at(table: &[u8], mut offset: i64) -> Option<(i64, &[u8])> {
    let mut advance = 0;
    for entry in table.chunk_by(|_, next| next & 128 == 0) {
        advance += match kind_of(entry) {
            kind @ 10..=12 => i64::from(kind - 10),
            13 | 14 => signed(numbers(&entry[1..]).next()?),
            _ => 0,
        };
        offset -= 2 * i64::from((entry[0] & 7) + 1);
        if offset < 0 {
            return Some((advance, entry));
        }
    }
    None
}

fn kind_of(entry: &[u8]) -> u8 {
    entry[0] >> 3 & 15
}

/// Six bits to a byte, the lowest first.
fn numbers(bytes: &[u8]) -> impl Iterator<Item = i64> {
    let numbers = bytes.split_inclusive(|byte| byte & 64 == 0);
    let join = |high, byte: &u8| high << 6 | i64::from(byte & 63);
    numbers.map_while(move |it| (it.len() <= 6).then(|| it.iter().rfold(0, join)))
}

/// The sign is in the lowest bit.
fn signed(number: i64) -> i64 {
    if number & 1 == 1 {
        -(number >> 1)
    } else {
        number >> 1
    }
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
        let spans = [0, 2, 6].map(|it| columns(LineFormat::Locations(0), &locations, it));
        assert_eq!(spans, [Some((4, 9)), None, Some((0, 0))]);
    }
}
