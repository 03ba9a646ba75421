//! Finds secrets in a command's words, in free text and in source code.

use std::ops::Range;

use super::names::{Secrecy, is_listed, is_switch, secrecy};
use super::values::{self, QUOTES, ahead, is_name_char, leading};

const MASK: &str = "***";
/// These take a name and then its value, as in `-genv NAME VALUE`.
const SETTERS: &str = "env genv setenv set mca gmca prtemca pmixmca";
const SCHEMES: &str = "Bearer Basic Token";

/// A program that gives a short option a meaning of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    /// `-u user:password`.
    Curl,
    /// `-ppassword`.
    MySql,
}

impl Client {
    fn named(word: &str) -> Option<Self> {
        match word.rsplit('/').next()? {
            "curl" => Some(Self::Curl),
            "mysql" | "mysqldump" | "mariadb" => Some(Self::MySql),
            _ => None,
        }
    }
}

/// Masks the words of a command line, each of which may be a script.
pub fn mask_command(words: &mut [String]) {
    let mut client = None;
    for at in 0..words.len() {
        let back = |count| at.checked_sub(count).map_or("", |it| words[it].as_str());
        client = Client::named(&words[at]).or(client);
        words[at] = mask_word([back(2), back(1)], client, &words[at]);
    }
}

fn mask_word(before: [&str; 2], client: Option<Client>, word: &str) -> String {
    let is_shell_flag = |it: &str| it.starts_with('-') && it.len() <= 4 && it.ends_with('c');
    let holds_several = is_shell_flag(before[1]) || matches!(before[1], "--wrap" | "--export");
    let name = leading(word, is_name_char);
    // No shell will split this word, so a value runs to its end.
    let assigned = word[name.len()..].strip_prefix('=');
    let is_secret =
        |value, secrecy: Option<_>| secrecy.is_some_and(|it| values::is_secret(value, it));
    match assigned {
        _ if !values::is_option(word) && is_secret(word, announced(before)) => MASK.to_owned(),
        Some(value) if !holds_several && is_secret(value, secrecy(name)) => {
            format!("{name}={MASK}")
        }
        _ => mask_after(before, client, word),
    }
}

/// What two words say of the one that follows them.
fn announced(before: [&str; 2]) -> Option<Secrecy> {
    match before {
        [program, "-p"] if program.ends_with("sshpass") || program == "login" => {
            Some(Secrecy::Certain)
        }
        [_, "Bearer"] => Some(Secrecy::Likely),
        [_, name] if !name.chars().all(is_name_char) || is_switch(name) => None,
        [_, name] if name.starts_with('-') => secrecy(name),
        [setter, name] if is_listed(SETTERS, setter.trim_start_matches('-')) => secrecy(name),
        _ => None,
    }
}

/// Masks a sentence, a script, a URL or JSON.
pub fn mask(text: &str) -> String {
    mask_after(["", ""], None, text)
}

fn mask_after<'a>(mut before: [&'a str; 2], mut client: Option<Client>, text: &'a str) -> String {
    replace(text, |name| {
        let (word, rest) = (&text[name.clone()], &text[name.end..]);
        let is_in_path = text[..name.start].ends_with('/');
        client = Client::named(word).or(client);
        let is_login = matches!(before[1], "--user" | "--proxy-user")
            || (client == Some(Client::Curl) && (before[1] == "-u" || word.starts_with("-u")));
        let has_password = is_login || (!is_in_path && is_password_at_host(rest));
        if client == Some(Client::MySql) && word.starts_with("-p") && word.len() > 2 {
            let start = name.start + 2;
            return Some(start..start + values::length(&text[start..]));
        }
        before = [before[1], word];
        let found = match rest.strip_prefix(':') {
            Some(after) if has_password && !after.starts_with("//") => {
                let end = values::length(after);
                let end = after[..end].rfind('@').filter(|_| !is_login).unwrap_or(end);
                (after[..end].parse::<u32>().is_err() && end > 0).then_some(1..1 + end)
            }
            _ if is_in_path => None,
            _ => assigned_value(word, rest).or_else(|| next_word(before, rest)),
        };
        by_form(text, name.clone()).or(found.map(|it| shifted(it, name.end)))
    })
}

/// Whether `rest`, which follows a name, is `:password@host`.
fn is_password_at_host(rest: &str) -> bool {
    let word = leading(ahead(rest), |it| !it.is_whitespace() && !"/,;".contains(it));
    let parts = word.strip_prefix(':').and_then(|it| it.rsplit_once('@'));
    // A container's image is `name:tag@sha256:digest`, and Slurm's signal `B:USR1@60`.
    parts.is_some_and(|(_, host)| {
        let is_number = host.chars().all(|it| it.is_ascii_digit());
        host.starts_with(char::is_alphanumeric) && !host.starts_with("sha256") && !is_number
    })
}

/// The secret in `rest`, if that goes on from `name` as in `name=value` or `"name": "value"`.
fn assigned_value(name: &str, rest: &str) -> Option<Range<usize>> {
    let is_quoted = rest.starts_with(QUOTES);
    let sign = rest
        .trim_start_matches(['"', '\'', '\\'])
        .trim_start_matches(' ');
    let mut value = sign.strip_prefix(['=', ':'])?;
    let secrecy = secrecy(name)?;
    if !rest.starts_with('=') {
        // A sentence has colons too, and so has `file.c:12`.
        let is_header = name.contains('-') && !name.starts_with('-') && value.starts_with(' ');
        let is_sure = secrecy == Secrecy::Certain && !(name.contains('.') && rest.starts_with(':'));
        if value.starts_with([':', '=']) || !(is_quoted || is_sure || is_header) {
            return None;
        }
        value = value.trim_start_matches(' ');
        let scheme = value.split_once(' ').filter(|it| is_listed(SCHEMES, it.0));
        value = scheme.map_or(value, |it| it.1);
    }
    secret_value(value, secrecy).map(|it| shifted(it, rest.len() - value.len()))
}

/// The secret in `rest`, if its first word is one, as after `--password` or `'--password',`.
fn next_word(before: [&str; 2], rest: &str) -> Option<Range<usize>> {
    let gap = rest.strip_prefix(QUOTES);
    let gap = gap.map_or(rest, |it| it.strip_prefix(',').unwrap_or(it));
    let value = gap.trim_start_matches([' ', '\t']);
    let value = value.strip_prefix("\\\n").map_or(value, str::trim_start);
    let secrecy =
        announced(before).filter(|_| value.len() < gap.len() || gap.len() + 2 == rest.len())?;
    let is_option = values::is_option(leading(ahead(value), |it| !it.is_whitespace()));
    let found = secret_value(value, secrecy).filter(|_| !is_option)?;
    Some(shifted(found, rest.len() - value.len()))
}

fn secret_value(text: &str, secrecy: Secrecy) -> Option<Range<usize>> {
    let value = |text: &str| values::unquoted(&text[..values::length(text)]);
    values::is_secret(&text[value(ahead(text))], secrecy).then(|| value(text))
}

/// A secret that needs no name: a token, a private key, or the password in a URL.
fn by_form(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let (word, rest) = (&text[name.clone()], &text[name.end..]);
    if let Some(url) = rest.strip_prefix("://") {
        return values::in_url(url).map(|it| shifted(it, text.len() - url.len()));
    }
    if word == "-----BEGIN" && ahead(rest).contains("PRIVATE KEY-----") {
        return Some(name.start..text.len());
    }
    values::is_token(word).then_some(name)
}

/// In code only a string can be a secret: `token = rank + 1` is none.
pub(super) fn mask_source(line: &str) -> String {
    let (mut result, mut rest) = (String::new(), line);
    let mut last_string = "";
    let mask_code = |code: &str| replace(code, |name| by_form(code, name));
    while let Some(start) = rest.find(QUOTES) {
        let (code, quote, after) = (&rest[..start], &rest[start..=start], &rest[start + 1..]);
        let whole = &after[..values::through(after, char::from(rest.as_bytes()[start]))];
        let string = whole.strip_suffix(quote).unwrap_or(whole);
        let is_secret = receiver(last_string, code).is_some_and(|it| values::is_secret(string, it));
        result += &mask_code(code);
        result += quote;
        result += &if is_secret {
            MASK.to_owned()
        } else {
            mask(string)
        };
        result += &whole[string.len()..];
        (last_string, rest) = (string, &after[whole.len()..]);
    }
    result + &mask_code(rest)
}

/// What the name says that the string after `code` is given to: `password = `, `#define PASSWORD `,
/// or the string before it, as in `setenv("PASSWORD", `.
fn receiver(last_string: &str, code: &str) -> Option<Secrecy> {
    let head = code.trim_end_matches(|it: char| !it.is_alphabetic());
    let between = &code[head.len()..];
    let name = match head {
        "" => Some(last_string).filter(|it| it.chars().all(is_name_char))?,
        _ => head.rsplit(|it| !is_name_char(it) || it == '.').next()?,
    };
    let is_assigned = between.contains(['=', ':']) && !between.contains(['(', ';']);
    let is_paired = (head.is_empty() && between.trim() == ",") || code.contains("#define");
    let least = if is_assigned {
        Secrecy::Likely
    } else {
        Secrecy::Certain
    };
    // A parser's `token == "end"` compares words, whereas a password is one even in a comparison.
    let is_plain_token = name.eq_ignore_ascii_case("token") && between.contains("==");
    secrecy(name).filter(|&it| (is_assigned || is_paired) && it >= least && !is_plain_token)
}

/// Offers each name in `text` to `find`, and masks what it gives, which must not lie before the name.
fn replace(text: &str, mut find: impl FnMut(Range<usize>) -> Option<Range<usize>>) -> String {
    let (mut result, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(skipped) = text[at..].find(is_name_char) {
        let start = at + skipped;
        at = start + leading(&text[start..], is_name_char).len();
        if let Some(secret) = find(start..at) {
            result += &text[copied..secret.start];
            result += MASK;
            (copied, at) = (secret.end, secret.end);
        }
    }
    result + &text[copied..]
}

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
