//! Finds the script on Python's command line.

/// What the interpreter runs: the script as it was typed, or `-m` and a module's name.
///
/// `None` for `-c`, and for a program on the standard input.
pub fn python_program<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<String> {
    while let Some(word) = arguments.next() {
        let letters = match word.strip_prefix('-') {
            None => return Some(word.to_owned()).filter(|script| !script.is_empty()),
            Some("") => return None,
            Some("-check-hash-based-pycs") => "X",
            Some(long) if long.starts_with('-') => continue,
            Some(letters) => letters,
        };
        let Some(index) = letters.find(['c', 'm', 'W', 'X']) else {
            continue;
        };
        let (option, attached) = letters[index..].split_at(1);
        let value = match attached {
            "" => arguments.next()?,
            _ => attached,
        };
        match (option, value) {
            ("c", _) => return None,
            // These run the program that follows them.
            ("m", "mpi4py" | "mpi4py.run" | "mpi4py.futures") => {}
            ("m", _) => return Some(format!("python -m {value}")),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_among_the_options() {
        for (arguments, program) in [
            ("solve.py -m 3", Some("solve.py")),
            ("-u -X dev -Wignore run/solve.py", Some("run/solve.py")),
            ("-m mpi4py solve.py", Some("solve.py")),
            ("-um mpi4py -m ocean.main", Some("python -m ocean.main")),
            ("-mpytest tests", Some("python -m pytest")),
            ("-c pass solve.py", None),
            ("- solve.py", None),
            ("", None),
        ] {
            let found = python_program(arguments.split(' '));
            assert_eq!(found.as_deref(), program, "{arguments}");
        }
    }
}
