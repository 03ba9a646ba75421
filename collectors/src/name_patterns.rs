//! Lists of names and name prefixes, each written as one string.

/// Whether `name` matches a word of `patterns`. A word that ends in `*` is a prefix.
pub(crate) fn matches(patterns: &str, name: &str) -> bool {
    patterns
        .split(' ')
        .any(|word| match word.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == word,
        })
}
