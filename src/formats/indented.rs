//! Lays JSON out as `serde_json` does, with one write to start a line instead of one for each level.
//! Most of a large report is indentation.

use std::io::{self, Write};

use serde_json::ser::Formatter;

const BREAK: &[u8; 34] = b",\n                                ";

#[derive(Default)]
pub(super) struct Indented {
    spaces: usize,
    /// The array or object that ends next is not empty.
    has_value: bool,
}

impl Indented {
    #[inline]
    fn start_line(&self, out: &mut (impl Write + ?Sized), is_first: bool) -> io::Result<()> {
        let end = self.spaces + 2;
        out.write_all(&BREAK[usize::from(is_first)..end.min(BREAK.len())])?;
        (BREAK.len()..end).try_for_each(|_| out.write_all(b" "))
    }

    #[inline]
    fn open(&mut self, out: &mut (impl Write + ?Sized), bracket: u8) -> io::Result<()> {
        (self.spaces, self.has_value) = (self.spaces + 2, false);
        out.write_all(&[bracket])
    }

    #[inline]
    fn close(&mut self, out: &mut (impl Write + ?Sized), bracket: u8) -> io::Result<()> {
        self.spaces -= 2;
        if std::mem::replace(&mut self.has_value, true) {
            self.start_line(out, true)?;
        }
        out.write_all(&[bracket])
    }
}

impl Formatter for Indented {
    #[inline]
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'[')
    }

    #[inline]
    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b']')
    }

    #[inline]
    fn begin_array_value<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.start_line(out, is_first)
    }

    #[inline]
    fn end_array_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.has_value = true;
        Ok(())
    }

    #[inline]
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'{')
    }

    #[inline]
    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b'}')
    }

    #[inline]
    fn begin_object_key<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.start_line(out, is_first)
    }

    #[inline]
    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }

    #[inline]
    fn end_object_value<W: Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.has_value = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;
    use serde_json::{Serializer, json};

    use super::*;

    #[test]
    fn agrees_with_serde_json_at_any_depth() {
        let nest = |inner, _| json!([{"a": [], "b": inner, "c": {}}, 1]);
        let (value, mut text) = ((0..12).fold(json!("x"), nest), Vec::new());
        let mut serializer = Serializer::with_formatter(&mut text, Indented::default());
        value.serialize(&mut serializer).unwrap();
        assert_eq!(text, serde_json::to_vec_pretty(&value).unwrap());
    }
}
