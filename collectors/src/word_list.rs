//! Tables of names, written as words.

/// Whether `name` is among the words of `list`. A word that ends in `*` is a prefix.
pub(crate) fn contains(list: &str, name: &str) -> bool {
    list.split(' ').any(|word| match word.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == word,
    })
}
