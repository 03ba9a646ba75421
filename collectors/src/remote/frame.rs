//! Messages from an agent, as text that survives login banners and the lines that srun tears.
//!
//! A frame is `{mpiwhy:BODY}`. Line ends mean nothing, and neither does text between frames.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use flate2::Compression;
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

const OPENING: &[u8] = b"{mpiwhy:";
const CLOSING: u8 = b'}';

/// srun tears longer lines than 1,024 bytes, which is harmless but adds labels.
const LINE_LENGTH: usize = 1000;

const MOST_NOISE: usize = 1 << 20;
const LONGEST_BODY: usize = 16 << 20;
const USUAL_RATIO: usize = 16;
const LONGEST_MESSAGE: u64 = 256 << 20;

pub(crate) fn write(message: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    write_json(&serde_json::to_vec(message)?, out)
}

pub fn write_json(json: &[u8], out: &mut impl Write) -> io::Result<()> {
    let body = compress(json)?;
    let frame = [OPENING, body.as_bytes(), &[CLOSING]].concat();
    for line in frame.chunks(LINE_LENGTH) {
        out.write_all(&[line, b"\n"].concat())?;
    }
    out.flush()
}

pub fn compress(text: &[u8]) -> io::Result<String> {
    let mut packer = ZlibEncoder::new(Vec::new(), Compression::default());
    packer.write_all(text)?;
    Ok(BASE64.encode(packer.finish()?))
}

pub(super) fn decompress(body: &[u8]) -> Option<String> {
    let packed = BASE64.decode(body).ok()?;
    let mut text = String::with_capacity(packed.len() * USUAL_RATIO);
    let mut unpacker = ZlibDecoder::new(packed.as_slice()).take(LONGEST_MESSAGE);
    unpacker.read_to_string(&mut text).ok()?;
    Some(text)
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    serde_json::from_str(&decompress(body)?).ok()
}

/// More came than any agent or login script would send.
#[derive(Debug, PartialEq, Eq)]
pub struct Flood;

/// Picks the frames out of one host's output.
#[derive(Default)]
pub struct Deframer {
    /// How much of the opening has been seen.
    matched: usize,
    body: Vec<u8>,
    noise: usize,
}

impl Deframer {
    /// The bodies of the frames that end in these bytes.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Flood> {
        let mut bodies = Vec::new();
        for &byte in bytes {
            self.noise += usize::from(self.matched < OPENING.len());
            match (OPENING.get(self.matched), byte) {
                (_, b'\n' | b'\r') => {}
                (Some(&next), _) if byte == next => self.matched += 1,
                (Some(_), _) => self.matched = usize::from(byte == OPENING[0]),
                (None, CLOSING) => bodies.push(std::mem::take(self).body),
                (None, _) => self.body.push(byte),
            }
        }
        if self.noise > MOST_NOISE || self.body.len() > LONGEST_BODY {
            *self = Self::default();
            return Err(Flood);
        }
        Ok(bodies)
    }
}

/// Splits a line of `srun --label` into the task's number and its text.
pub(super) fn unlabel(line: &[u8]) -> Option<(usize, &[u8])> {
    let (label, rest) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    let task = str::from_utf8(label).ok()?.trim_start().parse().ok()?;
    Some((task, rest.strip_prefix(b": ")?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_message_survives_banners_and_torn_lines(
            message: Vec<u64>,
            banner in "[ -z{}\n]{0,40}",
            piece in 1..200usize,
        ) {
            let mut stream = banner.into_bytes();
            write(&message, &mut stream).unwrap();
            let mut deframer = Deframer::default();
            let mut bodies = Vec::new();
            for piece in stream.chunks(piece) {
                bodies.extend(deframer.feed(&[piece, b"\r\n"].concat()).unwrap());
            }
            let decoded: Vec<_> = bodies.iter().map(|body| decode::<Vec<u64>>(body)).collect();
            prop_assert_eq!(decoded, [Some(message)]);
        }
    }

    #[test]
    fn endless_text_is_refused_inside_a_frame_and_outside() {
        let endless = vec![b'y'; LONGEST_BODY + 1];
        assert_eq!(
            Deframer::default().feed(&endless[..=MOST_NOISE]),
            Err(Flood)
        );
        let mut deframer = Deframer::default();
        assert_eq!(deframer.feed(OPENING), Ok(Vec::new()));
        assert_eq!(deframer.feed(&endless), Err(Flood));
    }

    #[test]
    fn labels_may_be_padded() {
        assert_eq!(unlabel(b" 7: a: b"), Some((7, &b"a: b"[..])));
        assert_eq!(unlabel(b"srun: error: n3"), None);
    }
}
