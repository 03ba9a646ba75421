//! The arguments of `mpiwhy mpiexec`, which include those that scripts pass to other launchers.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, CommandFactory, Parser};

use crate::status::UsageError;
use ledger::launch::MAX_RANKS;

#[derive(Clone, Parser)]
#[command(args_override_self = true)]
pub struct Options {
    /// How many ranks to start (also -np) [default: 1]
    #[arg(
        short = 'n',
        short_alias = 'c',
        long = "np",
        alias = "n",
        value_name = "N",
        allow_negative_numbers = true,
        value_parser = rank_count(),
    )]
    count: Option<u32>,

    /// Make every standard send wait for its receive, to expose hangs that buffering hides
    #[arg(long)]
    pub strict: bool,

    /// Set a variable in every rank (also -genv NAME VALUE)
    #[arg(short = 'x', long = "genv", value_name = "NAME=VALUE", value_parser = setting())]
    pub for_all: Vec<Setting>,

    /// Set a variable in this program's ranks (also -env NAME VALUE)
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = setting())]
    pub for_program: Vec<Setting>,

    /// Start this program's ranks in a folder (also -wdir)
    #[arg(long, alias = "wd", value_name = "FOLDER")]
    pub wdir: Option<PathBuf>,

    #[command(flatten)]
    foreign: Foreign,

    /// The program and its arguments; after a lone `:`, the options and program of further ranks
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

// Other launchers' options, which on one host change little or nothing, or can't be met.
#[derive(Clone, clap::Args)]
struct Foreign {
    #[arg(long, hide = true, action = ArgAction::Count, short = 'q', aliases = [
        "allow-run-as-root", "use-hwthread-cpus", "quiet", "genvall", "envall",
    ])]
    oversubscribe: u8,

    #[arg(long, hide = true, aliases = ["map-by", "rank-by", "launcher", "iface"])]
    bind_to: Vec<OsString>,

    #[arg(long, hide = true, short = 'N', aliases = ["npernode", "perhost"], value_parser = rank_count())]
    ppn: Option<u32>,

    #[arg(long, hide = true, num_args = 2, aliases = ["gmca", "prtemca", "pmixmca"])]
    mca: Vec<OsString>,

    #[arg(long, hide = true, short = 'H', alias = "hosts", value_delimiter = ',', value_parser = slots_here)]
    host: Vec<u32>,

    #[arg(long, hide = true, short = 'f', alias = "machinefile", value_parser = refuse(ONE_HOST))]
    hostfile: Option<String>,

    #[arg(long, hide = true, value_parser = refuse("use mpiwhy run --timeout, which also says why a job hangs"))]
    timeout: Option<String>,
}

const ONE_HOST: &str = "the included runtime runs on this host only";

fn rank_count() -> impl TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

fn refuse(reason: &'static str) -> impl Fn(&str) -> Result<String, &'static str> + Clone {
    move |_| Err(reason)
}

/// Takes `HOST` or `HOST:SLOTS`.
fn slots_here(word: &str) -> Result<u32, &'static str> {
    let own = nix::unistd::gethostname().unwrap_or_default();
    let own = own.to_string_lossy();
    let short = own.split('.').next().unwrap_or_default();
    let (host, slots) = word.trim().split_once(':').unwrap_or((word.trim(), "1"));
    let names = ["localhost", "127.0.0.1", &own, short];
    let is_ours = names.iter().any(|name| name.eq_ignore_ascii_case(host));
    let slots = slots.parse().ok().filter(|&slots| slots > 0);
    is_ours
        .then_some(slots)
        .ok_or(ONE_HOST)?
        .ok_or("the slots are not a positive number")
}

/// A variable. Without a value it is passed on as it is, as all are.
#[derive(Clone)]
pub struct Setting {
    pub name: OsString,
    pub value: Option<OsString>,
}

fn setting() -> impl TypedValueParser<Value = Setting> {
    OsStringValueParser::new().try_map(|word| {
        let parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
        let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
        match (parts.next(), parts.next()) {
            (Some(name), value) if !name.is_empty() => Ok(Setting { name, value }),
            _ => Err("the variable has no name"),
        }
    })
}

impl Options {
    /// Without `-n`, as many as other launchers would start on this host.
    pub fn ranks(&self) -> u32 {
        let slots = self
            .foreign
            .host
            .iter()
            .copied()
            .reduce(u32::saturating_add);
        self.count.or(self.foreign.ppn).or(slots).unwrap_or(1)
    }

    /// The options of each program in `A : B`, in the order of their ranks.
    pub(super) fn programs(&self) -> anyhow::Result<Vec<Self>> {
        let mut parts = self.command.split(|word| word == ":");
        let mut programs = vec![self.clone()];
        programs[0].command = parts.next().unwrap_or_default().to_vec();
        for part in parts {
            let parser = ["mpiwhy mpiexec … :".into()].into_iter();
            programs.push(Self::parse_from(parser.chain(respell(part.to_vec()))));
        }
        let ranks: u64 = programs.iter().map(|it| u64::from(it.ranks())).sum();
        let fault = if programs[0].command.is_empty() {
            "there is no program before the colon".into()
        } else if ranks > MAX_RANKS.into() {
            format!("{ranks} ranks are too many; the most is {MAX_RANKS}")
        } else {
            return Ok(programs);
        };
        Err(UsageError(fault).into())
    }
}

/// Rewrites `-np` as `--np`, and `-env A 1` as `--env A=1`, up to the program's name.
pub fn respell(words: Vec<OsString>) -> Vec<OsString> {
    let mut definition = Options::command();
    definition.build();
    let (mut words, mut respelled) = (words.into_iter().peekable(), Vec::new());
    let is_option = |word: &OsString| word != "--" && word.as_bytes().starts_with(b"-");
    while let Some(word) = words.next_if(is_option) {
        let name = word.to_str().unwrap_or_default().trim_start_matches('-');
        // A letter may have its value attached, as in `-n4`.
        let is_long = name.chars().nth(1).is_some_and(char::is_alphabetic);
        let dashed = || format!("--{name}").into();
        respelled.push(if is_long { dashed() } else { word.clone() });

        let option = definition.get_arguments().find(|it| is_named(it, name));
        let count = option.and_then(Arg::get_num_args);
        let count = count.map_or(0, |range| range.min_values());
        respelled.extend(words.by_ref().take(count));
        if let ("env" | "genv", Some(variable)) = (name, respelled.last_mut())
            && !variable.as_bytes().contains(&b'=')
            && let Some(value) = words.next()
        {
            variable.push("=");
            variable.push(value);
        }
    }
    respelled.extend(words);
    respelled
}

fn is_named(option: &Arg, name: &str) -> bool {
    let letters = option.get_all_short_aliases().unwrap_or_default();
    let mut letters = letters.into_iter().chain(option.get_short());
    let words = option.get_all_aliases().unwrap_or_default();
    letters.any(|letter| name.chars().eq([letter]))
        || words.contains(&name)
        || option.get_long() == Some(name)
}
