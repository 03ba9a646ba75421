//! Names within free text, such as a process's name or a library's version.

use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;

use super::aliases::{Kind, Redactor};

/// All that is kept of words that are not ours.
const TROUBLES: [&str; 14] = [
    "Permission denied",
    "Host key verification failed",
    "Could not resolve hostname",
    "Connection refused",
    "Connection closed",
    "Connection timed out",
    "No route to host",
    "No space left on device",
    "no agent started",
    "it was silent",
    "is already traced",
    "belongs to another user",
    "ptrace_scope",
    "CAP_SYS_PTRACE",
];
/// No host, user or path is longer, which keeps the search for one linear.
const LONGEST_NAME: usize = 256;
const LONGEST_PATH: usize = 4096;

/// The well-known phrases in a text that may hold any secret.
pub fn gist(text: &str) -> String {
    let mut found = TROUBLES.iter().filter(|it| text.contains(**it)).peekable();
    match found.peek() {
        Some(_) => format!("redacted; it says \"{}\"", found.join("\", \"")),
        None => "redacted".to_owned(),
    }
}

impl Redactor {
    /// Replaces whatever is known to be, or has the form of, a path, an address, a host or a user.
    pub(super) fn prose(&mut self, text: &str) -> String {
        let is_break = |it: char| it.is_whitespace() || "\"'`()<>,;=".contains(it);
        let (mut result, mut rest) = (String::new(), text);
        while let Some(start) = rest.find(|it| !is_break(it)) {
            result += &rest[..start];
            rest = &rest[start..];
            // A path may have spaces in it.
            let least = match result.chars().last() {
                _ if !rest.starts_with('/') => 0,
                Some(quote @ ('"' | '\'')) => head(rest, LONGEST_PATH).find(quote).unwrap_or(0),
                _ => self.known_folder_length(rest),
            };
            let end = rest[least..]
                .find(is_break)
                .map_or(rest.len(), |it| least + it);
            let token = rest[..end].trim_end_matches(['.', ':']);
            result += &self.token(token);
            result += &rest[token.len()..end];
            rest = &rest[end..];
        }
        result + rest
    }

    fn known_folder_length(&self, text: &str) -> usize {
        let mut ends = head(text, LONGEST_PATH).rmatch_indices('/').map(|it| it.0);
        let is_known = |&end: &usize| self.known(Kind::Directory, &text[..end]).is_some();
        ends.find(is_known).unwrap_or(0)
    }

    fn token(&mut self, token: &str) -> String {
        let bare = token.trim_matches(['[', ']']);
        let (name, port) = match token.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => (name, &token[name.len()..]),
            _ => (token, ""),
        };
        if token.parse::<SocketAddr>().is_ok() {
            self.address(token)
        } else if bare.parse::<IpAddr>().is_ok() {
            self.address(bare)
        } else if self.is_path(token) {
            self.code_path(token)
        } else if is_login(name) || is_domain(name) {
            self.host(name) + port
        } else {
            self.known_names(token)
        }
    }

    /// Unlike `I/O`, `row/column` or a place that every Linux has.
    fn is_path(&self, token: &str) -> bool {
        let Some((folder, name)) = token.rsplit_once('/') else {
            return false;
        };
        let is_word = |it: &str| !it.is_empty() && it.chars().all(char::is_alphabetic);
        let is_pair = is_word(folder) && is_word(name);
        self.known(Kind::Directory, folder).is_some()
            || !(is_pair || matches!(token, "/" | "/proc" | "/tmp" | "/etc/sysctl.d"))
    }

    /// Replaces the known hosts and users, where they are not part of a longer word.
    pub(super) fn known_names(&self, text: &str) -> String {
        let (mut result, mut rest) = (String::new(), text);
        let is_break = |it: char| !it.is_alphanumeric();
        while let Some(start) = rest.find(char::is_alphanumeric) {
            result += &rest[..start];
            rest = &rest[start..];
            let breaks = head(rest, LONGEST_NAME).rmatch_indices(is_break);
            let whole = (rest.len() <= LONGEST_NAME).then_some(rest.len());
            let mut ends = whole.into_iter().chain(breaks.map(|(end, _)| end));
            let known = ends.find_map(|end| Some((end, &**self.words.get(&rest[..end])?)));
            let (end, word) = known.unwrap_or_else(|| {
                let end = rest.find(is_break).unwrap_or(rest.len());
                (end, &rest[..end])
            });
            result += word;
            rest = &rest[end..];
        }
        result + rest
    }
}

fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn is_login(word: &str) -> bool {
    word.split_once('@')
        .is_some_and(|(user, host)| !user.is_empty() && !host.is_empty())
}

/// A name of three labels or more, unlike `libmpi.so.40` or `mpiexec.hydra`.
fn is_domain(word: &str) -> bool {
    let is_label = |it: &str| !it.is_empty() && it.chars().all(|c| c.is_alphanumeric() || c == '-');
    let top = word.rsplit('.').next().unwrap_or_default();
    word.split('.').count() >= 3
        && word.split('.').all(is_label)
        && top.chars().all(char::is_alphabetic)
        && !matches!(top, "so" | "py" | "debug")
}
