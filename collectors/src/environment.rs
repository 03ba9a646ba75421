//! A process's environment, with a NUL after each `NAME=VALUE`, as in `/proc` and on its stack.

pub(crate) fn value<'a>(environment: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut entries = environment.split(|&byte| byte == 0);
    entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// `None` also if the value is not text.
pub(crate) fn variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a str> {
    str::from_utf8(value(environment, name)?).ok()
}

/// Whether the process has moved its variables away to make room for a title, as `setproctitle` and
/// Perl's `$0` do. They pad the title up to the end of the last variable.
pub(crate) fn is_overwritten(environment: &[u8]) -> bool {
    let entries = environment.strip_suffix(b"\0").unwrap_or(environment);
    let last = entries.rsplit(|&byte| byte == 0).next();
    let is_padding = |entry: &[u8]| entry.iter().all(|&byte| byte == b' ');
    !environment.is_empty() && last.is_some_and(is_padding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_padding_at_the_end_shows_a_title() {
        for padded in ["\0\0\0", "   \0", "lr=0.1\0  \0", "lr=0.1\0\0\0"] {
            assert!(is_overwritten(padded.as_bytes()), "{padded:?}");
        }
        // The last is what `strtok` leaves of a list.
        for intact in ["", "A=\0", "A=1\0B= \0", "PATH=/bin\0/sbin\0"] {
            assert!(!is_overwritten(intact.as_bytes()), "{intact:?}");
        }
    }
}
