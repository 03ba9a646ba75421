//! `mpiwhy mpicc` and `mpiwhy mpicxx`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Context;

use super::unpack;
use crate::output::print_verbatim;
use crate::status::UsageError;

/// Options with which the compiler does not link.
const WITHOUT_LINKING: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

const LIBRARY: &str = "mpi_abi";

#[derive(Clone, Copy)]
pub enum Language {
    C,
    Cxx,
}

impl Language {
    /// Not `CC`, which a build that uses this command sets to this command.
    fn variable(self) -> &'static str {
        match self {
            Self::C => "MPIWHY_CC",
            Self::Cxx => "MPIWHY_CXX",
        }
    }

    /// The compiler's words: a path, or a command such as `ccache gcc`.
    fn compiler(self) -> Vec<OsString> {
        let chosen = env::var_os(self.variable()).unwrap_or_default();
        match (shlex::bytes::split(chosen.as_bytes()), self) {
            (Some(words), Self::C) if words.is_empty() => vec!["cc".into()],
            (Some(words), Self::Cxx) if words.is_empty() => vec!["c++".into()],
            (Some(words), _) if !Path::new(&chosen).is_file() => {
                words.into_iter().map(OsString::from_vec).collect()
            }
            _ => vec![chosen],
        }
    }
}

/// Runs the compiler with `args` and what it needs for the included runtime, or answers a query.
pub fn compile(language: Language, args: &[OsString]) -> anyhow::Result<ExitCode> {
    let folder = unpack::runtime()?;
    let compiler = language.compiler();
    let query = args.iter().find_map(|arg| query_of(arg));
    let args: Vec<_> = args.iter().filter(|it| query_of(it).is_none()).collect();

    let with_folder = |flag: &str| OsString::from_iter([flag.as_ref(), folder.as_os_str()]);
    let compile_flags = vec![with_folder("-I")];
    let mut link_flags = vec![with_folder("-L"), format!("-l{LIBRARY}").into()];
    link_flags.extend(["-Xlinker", "-rpath", "-Xlinker"].map(OsString::from));
    link_flags.push(folder.clone().into());
    let command = |may_link: bool| {
        let mut words = [&compiler[..], &compile_flags].concat();
        words.extend(args.iter().copied().cloned());
        let stops_early = |arg: &&OsString| WITHOUT_LINKING.iter().any(|it| *arg == it);
        if may_link && !args.iter().any(stops_early) {
            words.extend_from_slice(&link_flags);
        }
        words
    };

    let answer = match query {
        None => {
            let is_input = |arg: &&OsString| *arg == "-" || !arg.as_bytes().starts_with(b"-");
            return run(language, &command(args.iter().any(is_input)));
        }
        Some("show" | "showme" | "link-info" | "link_info") => command(true),
        Some("compile-info" | "compile_info") => command(false),
        Some("showme:command") => compiler,
        Some("showme:compile" | "show-compile-info") => compile_flags,
        Some("showme:link" | "show-link-info") => link_flags,
        Some("showme:incdirs" | "showme:libdirs") => vec![folder.into()],
        Some("showme:libs") => vec![LIBRARY.into()],
        Some("showme:version") => vec!["mpiwhy".into(), env!("CARGO_PKG_VERSION").into()],
        Some(other) => {
            let parts = "command, compile, link, incdirs, libdirs, libs or version";
            return Err(UsageError(format!("cannot answer {other:?}; ask for {parts}")).into());
        }
    };
    let words: Vec<_> = answer.iter().map(|word| quoted(word.as_bytes())).collect();
    print_verbatim(&words.join(&b' '))?;
    Ok(ExitCode::SUCCESS)
}

/// The name of an option with which build systems question Open MPI's and MPICH's wrappers.
fn query_of(arg: &OsStr) -> Option<&str> {
    const NAMES: &str = "show showme compile-info compile_info link-info link_info \
        show-compile-info show-link-info";
    let name = arg.to_str()?.strip_prefix('-')?.trim_start_matches('-');
    (name.starts_with("showme:") || NAMES.split(' ').any(|it| it == name)).then_some(name)
}

fn run(language: Language, words: &[OsString]) -> anyhow::Result<ExitCode> {
    let (compiler, variable) = (&words[0], language.variable());
    let status = Command::new(compiler).args(&words[1..]).status();
    let status = status.with_context(|| {
        format!("cannot run the compiler {compiler:?}; install one, or name it in {variable}")
    })?;
    Ok(crate::status::as_in_a_shell(status).into())
}

/// Quotes for a shell. CMake reads only double quotes, and only after the flag: `-I"/a b"`.
fn quoted(word: &[u8]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"+,-./:=@_".contains(byte);
    if !word.is_empty() && word.iter().all(is_plain) {
        return word.to_vec();
    }
    if word.iter().any(|byte| b"\"\\$`!".contains(byte)) {
        let quoted = shlex::bytes::try_quote(word);
        return quoted.expect("an argument holds no NUL").into_owned();
    }
    let has_flag = word.starts_with(b"-I") || word.starts_with(b"-L");
    let (flag, rest) = word.split_at(if has_flag { 2 } else { 0 });
    [flag, b"\"", rest, b"\""].concat()
}
