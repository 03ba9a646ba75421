//! What the name of an option, a variable or a header says of its value.

/// These end a word too, as in `PGPASSWORD`.
const SECRETS: &str = "password passwd passphrase passcode secret apikey accesskey secretkey \
    privatekey authtoken accesstoken apitoken sshpass authorization";
/// Programs also pass tokens round a ring, sort by keys and make passes.
const AMBIGUOUS: &str = "token key pass pw pwd auth pat sig signature cookie credential \
    credentials creds secrets bearer jwt";
const SECRET_KINDS: &str = "api access auth secret private session refresh bearer oauth admin db \
    user client license licence encryption signing account";
const HARMLESS_KINDS: &str = "sort primary partition group index lookup cache hash split public \
    pub host eos bos pad unk sep cls mask start stop end max min num n per first last single \
    multi low high band type";
/// `--no-password` takes no value.
const SWITCHES: &str = "no ask prompt use skip require show print with without enable disable";
/// `--password-file` tells where a secret is, not what it is.
const ATTRIBUTES: &str = "file files path dir fd stdin env var name id url type mode length len \
    size bits count limit prompt command cmd helper timeout ttl policy required enabled sharing";
const LONGEST_NAME: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    /// As `--key`: a plain word is no secret either.
    Possible,
    /// As `--token`: a secret, unless it is a small number or a path.
    Likely,
    /// As `--password`.
    Certain,
}

pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

/// Whether an option takes no value from the next word.
pub(super) fn is_switch(name: &str) -> bool {
    name.starts_with('-')
        && words(name)
            .first()
            .is_some_and(|it| is_listed(SWITCHES, it))
}

pub(super) fn secrecy(name: &str) -> Option<Secrecy> {
    if name.len() > LONGEST_NAME || matches!(name, "PWD" | "OLDPWD") {
        return None;
    }
    let words = words(name);
    let (last, before) = words.split_last()?;
    if is_listed(ATTRIBUTES, last) {
        return None;
    }
    let is_secret = |word: &String| {
        let kind = word.strip_suffix("pass");
        SECRETS.split(' ').any(|it| singular(word).ends_with(it))
            || kind.is_some_and(|it| is_listed(SECRET_KINDS, it))
    };
    let is_pair = |it: &[String]| {
        is_listed(SECRET_KINDS, &it[0])
            && [&it[1], singular(&it[1])]
                .iter()
                .any(|it| is_listed(AMBIGUOUS, it))
    };
    if words.iter().any(is_secret) || words.windows(2).any(is_pair) {
        // `--use-password=no` holds none.
        return Some(if is_switch(name) {
            Secrecy::Likely
        } else {
            Secrecy::Certain
        });
    }
    // As `GITHUB_TOKEN_RO`.
    let is_variable = !name.contains(char::is_lowercase);
    let is_token =
        last.ends_with("token") || (is_variable && before.iter().skip(1).any(|it| it == "token"));
    match before.last() {
        _ if !is_token && !is_listed(AMBIGUOUS, last) => None,
        Some(kind) if is_listed(HARMLESS_KINDS, kind) => None,
        _ if is_token || is_listed("pw pwd", last) => Some(Secrecy::Likely),
        _ if is_variable => Some(Secrecy::Likely),
        _ => Some(Secrecy::Possible),
    }
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').unwrap_or(word)
}

/// In lower case and without digits: `db` and `pass` of `--db-pass`, `DB_PASS2` and `dbPass`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if !letter.is_ascii_alphabetic() || (follows_lower_case && letter.is_ascii_uppercase()) {
            spaced.push(' ');
        }
        spaced.extend(letter.is_ascii_alphabetic().then_some(letter));
        follows_lower_case = letter.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
