//! Where a value ends, and what its own form says of it.

use std::ops::Range;

use super::names::{Secrecy, is_listed};

pub(super) const QUOTES: [char; 2] = ['"', '\''];
/// How far we look ahead for what may not be there, which keeps masking linear.
const LOOK_AHEAD: usize = 512;
const SHORTEST_TOKEN: usize = 20;
/// How the tokens of GitHub, GitLab, Hugging Face, Slack, AWS and others start; `eyJ` starts a JWT.
const TOKEN_PREFIXES: &str = "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- hf_ sk- sk_live_ xoxb- \
    xoxp- pypi- AKIA ASIA AIza eyJ";

pub(super) fn is_name_char(it: char) -> bool {
    it.is_ascii_alphanumeric() || matches!(it, '_' | '-' | '.')
}

/// The start of `text` that is made of `allowed` characters.
pub(super) fn leading(text: &str, allowed: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|it| !allowed(it)).unwrap_or(text.len())]
}

pub(super) fn ahead(text: &str) -> &str {
    &text[..text.floor_char_boundary(LOOK_AHEAD)]
}

/// The length of the value at the start of `text`: a shell's word, or an item of `A=1,B=2`.
/// In doubt it is taken too long, since a password may hold any character.
pub(super) fn length(text: &str) -> usize {
    let ends_word = |it: char| it.is_whitespace() || ",;&|)]}\"'".contains(it);
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at + first.len_utf8()..];
        let is_last = rest.chars().next().is_none_or(char::is_whitespace);
        let name = || leading(rest, is_name_char);
        at += first.len_utf8();
        at += match first {
            '\\' if at == 1 && rest.starts_with('"') => {
                rest[1..].find("\\\"").map_or(rest.len(), |end| end + 3)
            }
            '\\' => rest.chars().next().map_or(0, char::len_utf8),
            '$' if rest.starts_with('(') => through(rest, ')'),
            '$' if rest.starts_with('{') => through(rest, '}'),
            // It closes a quotation that the whole assignment is in.
            '"' | '\'' if at > 1 && closes_outer(rest) => return at - 1,
            '"' | '\'' | '`' => through(rest, first),
            ')' | '}' if is_last => return at - 1,
            ',' | ';' | '&' | '|' if is_last || rest.starts_with(ends_word) => return at - 1,
            ',' | ';' | '&' if !name().is_empty() && rest[name().len()..].starts_with('=') => {
                return at - 1;
            }
            _ if first.is_whitespace() => return at - first.len_utf8(),
            _ => 0,
        };
    }
    at
}

fn closes_outer(rest: &str) -> bool {
    let rest = ahead(rest).trim_start_matches([',', ';', ':', ')', ']', '}']);
    rest.chars().next().is_none_or(char::is_whitespace)
}

/// The length up to and with `closer`, or of all if there is none.
pub(super) fn through(text: &str, closer: char) -> usize {
    let mut is_escaped = false;
    for (at, it) in text.char_indices() {
        if it == closer && !is_escaped {
            return at + 1;
        }
        is_escaped = it == '\\' && !is_escaped && closer != '\'';
    }
    text.len()
}

/// Without the quotes that enclose it.
pub(super) fn unquoted(value: &str) -> Range<usize> {
    let is_in = |quote: &char| {
        let inner = value.strip_prefix(*quote);
        (inner.and_then(|it| it.strip_suffix(*quote))).is_some_and(|it| !it.contains(*quote))
    };
    match QUOTES.iter().any(is_in) {
        true => 1..value.len() - 1,
        false => 0..value.len(),
    }
}

pub(super) fn is_secret(value: &str, secrecy: Secrecy) -> bool {
    let variable = value
        .strip_prefix('$')
        .map(|it| it.trim_matches(['{', '}']));
    let is_variable = variable.is_some_and(|name| {
        !name.is_empty() && name.chars().all(|it| it.is_ascii_uppercase() || it == '_')
    });
    let is_format = is_listed("%s %d %i %u %ld %lu {}", value.trim_end_matches("\\n"));
    let is_small = (value.len() <= 5 || value.contains(['.', '-'])) && value.parse::<f32>().is_ok();
    // A key in base64 may start with a slash too.
    let is_path = ["./", "../", "~/"].iter().any(|it| value.starts_with(it))
        || (value.starts_with('/') && (value.contains('.') || !value.contains(char::is_uppercase)));
    let is_truth = is_listed("true false yes no on off none auto", value);
    // It may start with a capital, or be a pattern of file names.
    let mut letters = value
        .strip_prefix(char::is_uppercase)
        .unwrap_or(value)
        .chars();
    let is_word = value.len() < 16 && letters.all(|it| it.is_lowercase() || "_-.*".contains(it));
    match secrecy {
        _ if value.is_empty() || is_variable || is_format => false,
        Secrecy::Certain => true,
        _ if is_small || is_path || is_truth => false,
        Secrecy::Likely => true,
        Secrecy::Possible => !is_word,
    }
}

/// Unlike a password that starts with a dash.
pub(super) fn is_option(word: &str) -> bool {
    let is_short = |it: &str| it.len() <= 2 && it.chars().all(char::is_alphabetic);
    word.starts_with("--") || word.strip_prefix('-').is_some_and(is_short)
}

/// Unlike `hf_energy_of_water_2024.dat`, a token has a long run of mixed characters.
pub(super) fn is_token(word: &str) -> bool {
    let is_random = |run: &str| run.len() >= 10 && run.contains(|it: char| it.is_ascii_uppercase());
    let is_hex = |run: &str| run.len() >= 32;
    word.len() >= SHORTEST_TOKEN
        && TOKEN_PREFIXES.split(' ').any(|it| word.starts_with(it))
        && (word.split(['_', '-', '.'])).any(|run| is_random(run) || is_hex(run))
}

/// The password in `user:password@host`, or a token that stands for the user. `text` follows `://`.
pub(super) fn in_url(text: &str) -> Option<Range<usize>> {
    let url = leading(ahead(text), |it| !it.is_whitespace());
    let authority = leading(url, |it| it != '/');
    let colon = authority.find(':');
    let is_port = |colon: usize| {
        let port = leading(&authority[colon + 1..], char::is_alphanumeric);
        authority.starts_with('[') || port.chars().all(|it| it.is_ascii_digit())
    };
    let end = match (authority.rfind('@'), colon) {
        (Some(end), _) => end,
        // The password has a slash in it, or the text was cut short.
        (None, Some(colon)) if !is_port(colon) => {
            let is_cut = url.ends_with('…') || url.len() + 4 > LOOK_AHEAD;
            let whole = || leading(text, |it| !it.is_whitespace() && it != '@').len();
            url.find('@').or_else(|| is_cut.then(whole))?
        }
        (None, _) => return None,
    };
    match colon.filter(|&colon| colon < end) {
        _ if colon.unwrap_or(end).min(end) >= SHORTEST_TOKEN => Some(0..end),
        Some(colon) => is_secret(&text[colon + 1..end], Secrecy::Certain).then_some(colon + 1..end),
        None => None,
    }
}
