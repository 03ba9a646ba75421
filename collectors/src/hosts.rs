//! Lists of hosts, as people, launchers and batch systems write them.

use itertools::Itertools;

/// More than any machine has.
const MOST_HOSTS: usize = 200_000;
/// The longest name that DNS allows, with room for a user's.
const LONGEST_NAME: usize = 300;

/// Text from the list is already escaped in the messages.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostsError {
    #[error("`{}` is not a host name, or a range of them such as n[01-04]", excerpt(.0))]
    Malformed(String),
    #[error(
        "`{}` stands for a host of the allocation; give the allocation's own host file",
        excerpt(.0)
    )]
    Relative(String),
    #[error("it names more than {MOST_HOSTS} hosts")]
    TooMany,
    #[error("it names no host")]
    Empty,
    #[error("line {0}: {1}")]
    OnLine(usize, Box<HostsError>),
}

fn excerpt(text: &str) -> String {
    text.chars().take(60).flat_map(char::escape_debug).collect()
}

/// Expands `n[01-04],m7:2` into each host once, in order. Spaces separate as commas do.
pub fn parse_list(list: &str) -> Result<Vec<String>, HostsError> {
    let mut hosts = Hosts::default();
    items(list).try_for_each(|item| hosts.add(item))?;
    hosts.finish()
}

/// Reads a host file of PBS, LSF, Grid Engine, Open MPI or Hydra, or a rankfile of Open MPI.
pub fn parse_file(text: &str) -> Result<Vec<String>, HostsError> {
    let mut hosts = Hosts::default();
    let lines = text.trim_start_matches('\u{feff}').lines();
    for (number, line) in (1..).zip(lines.flat_map(|line| line.split('\r'))) {
        let line = line.split('#').next().unwrap_or_default();
        let names = (host_of_rank(line).or_else(|| host_with_queue(line)))
            .unwrap_or_else(|| without_settings(line));
        // LSF puts a bare count after each host.
        items(names)
            .enumerate()
            .filter(|&(place, item)| place == 0 || !is_number(item))
            .try_for_each(|(_, item)| hosts.add(item))
            .map_err(|error| HostsError::OnLine(number, error.into()))?;
    }
    hosts.finish()
}

fn is_number(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// A rankfile's `rank 0=n1 slot=0:2`.
fn host_of_rank(line: &str) -> Option<&str> {
    let (start, rest) = line.split_once('=')?;
    let [word, rank] = start.split_whitespace().collect_array()?;
    let is_rank = word.eq_ignore_ascii_case("rank") && is_number(rank);
    is_rank.then(|| rest.split_whitespace().next().unwrap_or(line))
}

/// Grid Engine's `n1 4 all.q@n1 UNDEFINED`, whose last word may list cores instead.
fn host_with_queue(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let [host, slots, queue] = words.next_array()?;
    let is_unbound = |word: &str| word.eq_ignore_ascii_case("UNDEFINED") || word == "<NULL>";
    // LSF's `n1 2 ann@n2 2` has a count there.
    let last = words.next();
    let is_queue = queue.contains('@') && (same(host, queue) || !last.is_some_and(is_number));
    (is_number(slots) && (is_queue || last.is_some_and(is_unbound))).then_some(host)
}

/// Settings such as `slots = 4` end the line.
fn without_settings(line: &str) -> &str {
    match line.split_once('=') {
        Some((start, _)) => start.trim_end().trim_end_matches(is_in_setting),
        None => line,
    }
}

fn is_in_setting(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}

/// Whether two names differ at most in that one leaves out the domain or the user.
pub fn same(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| name.rsplit('@').next().unwrap_or(name));
    let is_short_for = |short: &str, long: &str| {
        (long.split('.').next()).is_some_and(|label| label.eq_ignore_ascii_case(short))
    };
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}

pub(crate) fn own_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

pub fn is_this_host(name: &str) -> bool {
    same(name, &own_name()) || same(name, "localhost") || name == "127.0.0.1"
}

/// Whether a remote shell would take this for a host, and for nothing else.
pub(crate) fn is_name(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && (name.chars()).all(|letter| letter.is_ascii_alphanumeric() || "-_.@".contains(letter))
}

/// Splits at the commas and spaces that are outside brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let separates = move |letter: char| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        !in_brackets && (letter == ',' || letter.is_whitespace())
    };
    list.split(separates).filter(|item| !item.is_empty())
}

#[derive(Default)]
struct Hosts {
    names: Vec<String>,
    /// PBS repeats a host for each of its slots, and repeats don't count toward the limit.
    seen: std::collections::HashSet<String>,
}

impl Hosts {
    fn add(&mut self, item: &str) -> Result<(), HostsError> {
        let malformed = || HostsError::Malformed(item.to_owned());
        if item.starts_with('+') {
            return Err(HostsError::Relative(item.to_owned()));
        }
        let (pattern, slots) = item.split_once(':').unwrap_or((item, ""));
        if !slots.bytes().all(|it| it.is_ascii_digit() || it == b'*') {
            return Err(malformed());
        }
        for name in expand(pattern).ok_or_else(malformed)?? {
            if !is_name(&name) {
                return Err(malformed());
            }
            if self.seen.insert(name.to_ascii_lowercase()) {
                self.names.push(name);
            }
        }
        match self.names.len() {
            ..=MOST_HOSTS => Ok(()),
            _ => Err(HostsError::TooMany),
        }
    }

    fn finish(self) -> Result<Vec<String>, HostsError> {
        match self.names[..] {
            [] => Err(HostsError::Empty),
            _ => Ok(self.names),
        }
    }
}

/// Expands `rack[1-2]n[08-10,12]`, or gives `None` if it is malformed.
///
/// The `hostlist-parser` crate won't do: it drops the zeros of `n[098-102]`, refuses `_`, and has no
/// limit.
fn expand(pattern: &str) -> Option<Result<Vec<String>, HostsError>> {
    let mut pieces = pattern.split('[');
    let mut names = vec![pieces.next()?.to_owned()];
    for piece in pieces {
        let (ranges, suffix) = piece.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let width = first.trim().len();
            let [first, last] = [first, last].map(|end| end.trim().parse::<u64>().ok());
            let (first, last) = (first?, last?);
            let room = MOST_HOSTS / names.len() - numbers.len();
            if last.checked_sub(first)? >= room as u64 {
                return Some(Err(HostsError::TooMany));
            }
            if names[0].len() + width + suffix.len() > LONGEST_NAME {
                return None;
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        let pairs = names.iter().cartesian_product(&numbers);
        names = (pairs.map(|(name, number)| format!("{name}{number}{suffix}"))).collect();
    }
    Some(Ok(names))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_expands_them() {
        for (list, hosts) in [
            ("n[01-03],m7", "n01 n02 n03 m7"),
            ("n[098-101]", "n098 n099 n100 n101"),
            ("n[9-10, 12]-ib", "n9-ib n10-ib n12-ib"),
            (
                "r[1-2]_n[1,3].site",
                "r1_n1.site r1_n3.site r2_n1.site r2_n3.site",
            ),
            (" n1:2, me@n2:* N1 10.0.0.7,", "n1 me@n2 10.0.0.7"),
        ] {
            assert_eq!(parse_list(list).unwrap().join(" "), hosts);
        }
    }

    #[test]
    fn every_systems_host_file_gives_the_same_hosts() {
        for text in [
            "n1\nn1\nn2\nn2\n",
            "n1 4 n2 4",
            "n1 4\nn2 4\n",
            "# mine\nn1 slots=2 max_slots=4\n\nn2\tslots = 2 # old\n",
            "n1:2 ifhn=n1-ib\nn2:2\n",
            "\u{feff}n1\r\nn2\r\n",
            "n1\rn2\r",
            "n[1-2] slots=2",
            "n1 4 all.q@n1 UNDEFINED\nn2 4 all.q@n2 UNDEFINED\n",
            "n1 2 a.q@n1.site <NULL>\r\nn1 2 b.q@n1 0,0:0,1\r\nn2\t1\tb.q@n2\r\n",
            "n1 2 n2 2",
            "n1 4 n1.q undefined # old\nn2 4 n2.q <NULL>",
            "rank 0=n1 slot=0\nrank 1=n1 slot=1:0-2,4\nrank 2=n2 slot=0:*\n",
            "# mine\r\n RANK 0 = n1 SLOT = 0 # first\r\nRank\t1=n2\r\n",
        ] {
            assert_eq!(parse_file(text).unwrap(), ["n1", "n2"], "{text:?}");
        }
        assert_eq!(parse_file("n1 2 ann@n2 2").unwrap(), ["n1", "ann@n2"]);
        assert_eq!(parse_file("rank slots=2").unwrap(), ["rank"]);
        let slots = "n1\n".repeat(MOST_HOSTS + 1);
        assert_eq!(parse_file(&slots).unwrap(), ["n1"]);
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for list in [
            "-v", "n1;ls", "n[1-", "n[3-1]", "n[]", "n[a]", "n1]", "n1:x", "^n1",
        ] {
            assert_eq!(parse_list(list), Err(HostsError::Malformed(list.into())));
        }
        for list in ["n[0-18446744073709551615]", "a[1-999]b[1-999]c[1-999]"] {
            assert_eq!(parse_list(list), Err(HostsError::TooMany));
        }
        let relative = HostsError::OnLine(1, HostsError::Relative("+n0".into()).into());
        assert_eq!(parse_file("rank 0=+n0 slot=1"), Err(relative));
        assert!(parse_file("rank 0= slot=1").is_err() && parse_file("rank 0=").is_err());
        assert_eq!(parse_file("# none\n"), Err(HostsError::Empty));
        let message = parse_file("n1\n\x1b[2J\n").unwrap_err().to_string();
        assert!(
            message.starts_with(r"line 2: `\u{1b}[2J` is not"),
            "{message}"
        );
    }

    #[test]
    fn a_short_name_is_the_same_host() {
        assert!(same("n1", "me@N1.site.org"));
        assert!(!same("n1.a", "n1.b") && !same("n1", "n10") && !same("10.0.0.1", "10.0.0.2"));
    }
}
