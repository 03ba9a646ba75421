//! Reads the tests of a build from the files that CMake writes for CTest. It runs none of them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;

const LIST: &str = "CTestTestfile.cmake";
const MOST_FILES: usize = 10_000;
const MOST_BYTES: u64 = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Test {
    pub name: String,
    pub command: Vec<String>,
    /// Where it runs.
    pub folder: PathBuf,
    /// `NAME=VALUE`
    pub environment: Vec<String>,
}

/// Conditions are not evaluated, so a test is listed once for each configuration.
pub(super) fn tests(build: &Path) -> Vec<Test> {
    let (mut tests, mut seen, mut budget) = (Vec::<Test>::new(), HashSet::new(), MOST_BYTES);
    let mut latest = HashMap::new();
    let mut unread = vec![(build.join(LIST), build.to_owned())];
    while let Some((file, folder)) = unread.pop().filter(|_| seen.len() < MOST_FILES) {
        let size = file.metadata().ok().filter(|it| it.is_file());
        let left = size.and_then(|it| budget.checked_sub(it.len()));
        let Some(left) = left.filter(|_| seen.insert(file.clone())) else {
            continue;
        };
        budget = left;
        let text = std::fs::read(&file).unwrap_or_default();
        for (name, words) in commands(&String::from_utf8_lossy(&text)) {
            match (&*name, &words[..]) {
                ("subdirs", _) => {
                    let folders = words.iter().map(|it| folder.join(it));
                    unread.extend(folders.map(|it| (it.join(LIST), it)));
                }
                ("include", [file, ..]) => unread.push((folder.join(file), folder.clone())),
                ("add_test", [name, command @ ..]) => {
                    latest.insert(name.clone(), tests.len());
                    tests.push(Test {
                        name: name.clone(),
                        command: command.to_vec(),
                        folder: folder.clone(),
                        environment: Vec::new(),
                    });
                }
                ("set_tests_properties", [name, _, properties @ ..]) => {
                    if let Some(&index) = latest.get(name) {
                        tests[index].set(properties);
                    }
                }
                _ => {}
            }
        }
    }
    tests
}

impl Test {
    fn set(&mut self, properties: &[String]) {
        for (key, value) in properties.iter().tuples() {
            match &**key {
                "WORKING_DIRECTORY" => self.folder = value.into(),
                "ENVIRONMENT" => self.environment = value.split(';').map(String::from).collect(),
                _ => {}
            }
        }
    }
}

/// Each command's name in lower case, and its arguments.
fn commands(mut text: &str) -> Vec<(String, Vec<String>)> {
    let (mut commands, mut words) = (Vec::new(), Vec::new());
    let (mut name, mut depth) = (None::<String>, 0usize);
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else {
            return commands;
        };
        let rest = &text[first.len_utf8()..];
        text = match first {
            '#' => rest.split_once('\n').map_or("", |it| it.1),
            '(' => {
                if depth == 0 {
                    name = std::mem::take(&mut words).pop();
                }
                depth += 1;
                rest
            }
            ')' => {
                depth = depth.saturating_sub(1);
                if let Some(name) = name.take_if(|_| depth == 0) {
                    commands.push((name.to_lowercase(), std::mem::take(&mut words)));
                }
                rest
            }
            _ => {
                let (word, rest) = argument(text);
                words.push(word);
                rest
            }
        };
    }
}

/// The argument that `text` begins with, and the text after it.
fn argument(text: &str) -> (String, &str) {
    if let Some(rest) = text.strip_prefix('[')
        && let Some(inside) = rest.trim_start_matches('=').strip_prefix('[')
    {
        let end = format!("]{}]", &rest[..rest.len() - inside.len() - 1]);
        let (word, rest) = inside.split_once(&end).unwrap_or((inside, ""));
        return (word.into(), rest);
    }
    let quoted = text.strip_prefix('"');
    let (mut word, mut characters) = (String::new(), quoted.unwrap_or(text).chars());
    loop {
        let rest = characters.as_str();
        match characters.next() {
            None => return (word, ""),
            Some('"') if quoted.is_some() => return (word, characters.as_str()),
            Some(it) if quoted.is_none() && (it.is_whitespace() || "()".contains(it)) => {
                return (word, rest);
            }
            Some('\\') => word.extend(characters.next().map(|it| match it {
                'n' => '\n',
                't' => '\t',
                other => other,
            })),
            Some(it) => word.push(it),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_argument_is_read_and_a_circle_of_files_ends() {
        let build = tempfile::tempdir().unwrap();
        let text = r#"# add_test(comment x)
            if(NOT (A OR B))
              ADD_TEST([=[halo ]] 2]=] "/bin/mpiexec" -n "say \"é\" (#)")
              set_tests_properties([=[halo ]] 2]=] PROPERTIES  ENVIRONMENT "A=1;B=2" WORKING_DIRECTORY /w)
            endif()
            include("CTestTestfile.cmake") subdirs("missing") ) add_test(cut "short"#;
        std::fs::write(build.path().join(LIST), text).unwrap();
        let expected = Test {
            name: "halo ]] 2".into(),
            command: ["/bin/mpiexec", "-n", "say \"é\" (#)"]
                .map(String::from)
                .into(),
            folder: "/w".into(),
            environment: vec!["A=1".into(), "B=2".into()],
        };
        assert_eq!(tests(build.path()), [expected]);
    }
}
