//! Durations as people type them.

use std::time::Duration;

/// Reads `90s`, `5m`, `1h 30m` or `1.5s` in any letter case. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    // To `humantime`, a capital M is a month, which nobody means here.
    let text = text.trim().to_lowercase();
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .map_err(|error| format!("{error}; write a duration like 500ms, 90s or 5m"))
}

/// The time between samples that go on and on.
pub fn interval(text: &str) -> Result<Duration, String> {
    const LEAST: Duration = Duration::from_millis(100);
    Some(parse(text)?)
        .filter(|interval| *interval >= LEAST)
        .ok_or_else(|| format!("give {LEAST:?} or more, so that the job gets to run"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_people_type_them() {
        for text in [
            "90",
            "90s",
            " 90 S\r\n",
            "1.5m",
            "1M30S",
            "1min 30sec",
            "90000ms",
        ] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "-1", "soon", "5 parsecs", "inf"] {
            assert!(parse(text).unwrap_err().contains("like 500ms"), "{text}");
        }
    }
}
