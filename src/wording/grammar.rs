//! Small pieces of a sentence that need no snapshot.

use nix::sys::signal::Signal;
use snapshot::RankSet;

use crate::escape::escape;

pub fn agree<'a>(ranks: &RankSet, singular: &'a str, plural: &'a str) -> &'a str {
    if ranks.len() == 1 { singular } else { plural }
}

/// `1 sample` or `3 samples`
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    let first = characters.next().map(|it| it.to_ascii_uppercase());
    first.into_iter().chain(characters).collect()
}

/// Nothing if there is no text.
pub fn prefixed(prefix: &str, text: Option<String>) -> String {
    text.map(|text| format!("{prefix}{text}"))
        .unwrap_or_default()
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn bytes(bytes: u64) -> String {
    let units = [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    // Eager limits are a few thousand bytes, so sizes near them stay exact.
    match units
        .iter()
        .find(|(_, unit)| bytes >= 100_000 && bytes as f64 >= *unit)
    {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} B"),
    }
}

pub fn kib(amount: u64) -> String {
    bytes(amount.saturating_mul(1024))
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}

/// A command as it could be typed.
pub fn command_line(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}

pub fn source_line(text: &str) -> String {
    escape(&text.replace('\t', "    "))
}
