//! Names the call that a line of Python makes. An extension's own frames seldom have names.

use itertools::Itertools;
use snapshot::{Owner, Snapshot};

pub(super) fn name(snapshot: &mut Snapshot) {
    for frame in snapshot.frames.iter_mut().filter(|it| it.is_python()) {
        let columns = frame.columns.take();
        let place = frame.file.as_deref().zip(frame.line);
        let text = place.and_then(|(file, line)| snapshot.context.source_line(file, line));
        let text = text.filter(|_| frame.owner == Owner::User);
        frame.calls = text.and_then(|it| call_in(it, columns)).map(String::from);
    }
}

/// `columns` are those of the expression that is being evaluated, which Python 3.11 and later know.
fn call_in(line: &str, columns: Option<(u32, u32)>) -> Option<&str> {
    // The end of a `with` block has the place of its start.
    if line.trim_start().starts_with("with ") {
        return None;
    }
    // pytest rewrites an assertion, and gives all its parts the place of the whole.
    let is_assertion = |&(start, _): &(u32, u32)| {
        line.get(start as usize..)
            .is_some_and(|it| it.starts_with("assert"))
    };
    let Some((start, end)) = columns.filter(|it| !is_assertion(it)) else {
        let methods = line
            .match_indices('(')
            .map(|(at, _)| name_ending(&line[..at]));
        let only = methods.filter(|it| it.contains('.')).unique().exactly_one();
        return Some(only.ok()?.trim_start_matches('.')).filter(|it| !it.is_empty());
    };
    let text = line.get(start as usize..line.len().min(end as usize))?;
    let name = name_ending(&text[..last_arguments(text)?]).trim_start_matches('.');
    (!name.is_empty()).then_some(name)
}

/// Where the last list of arguments starts, if the expression as a whole is a call.
fn last_arguments(expression: &str) -> Option<usize> {
    let (mut depth, mut quote, mut last) = (0u32, None, None);
    for (at, character) in expression.char_indices() {
        match (character, quote) {
            (_, Some(open)) => quote = (character != open).then_some(open),
            ('"' | '\'', _) => quote = Some(character),
            ('(' | '[' | '{', _) => {
                if depth == 0 {
                    last = (character == '(').then_some(at);
                }
                depth += 1;
            }
            (')' | ']' | '}', _) => depth = depth.checked_sub(1)?,
            _ if depth > 0 => {}
            _ if is_of_a_name(character) => last = None,
            _ => return None,
        }
    }
    last
}

fn is_of_a_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}

/// The dotted name with which `text` ends.
fn name_ending(text: &str) -> &str {
    &text[text.trim_end_matches(is_of_a_name).len()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marked_expression_is_named_if_it_is_a_call() {
        for (marked, name) in [
            (
                "print('sum:', <world.allreduce(a.sum())>)",
                Some("world.allreduce"),
            ),
            ("n = <field(')').x.norm()> + 1", Some("x.norm")),
            ("<assert comm.scan(1) == 2>", Some("comm.scan")),
            ("<solve(a,>", Some("solve")),
            ("<rows[rank()]> = ones(9)", None),
            ("<a + b.copy()>", None),
            ("<mesh().size>", None),
            ("with <h5py.File(name)> as file:", None),
        ] {
            let columns = [marked.find('<').unwrap(), marked.find('>').unwrap() - 1];
            let line = marked.replace(['<', '>'], "");
            let found = call_in(&line, Some(columns.map(|it| it as u32).into()));
            assert_eq!(found, name, "{marked}");
        }
    }

    #[test]
    fn without_columns_only_a_lone_method_is_named() {
        assert_eq!(call_in("print(comm.scan(n))", None), Some("comm.scan"));
        assert_eq!(call_in("comm.scan(a.sum())", None), None);
    }
}
