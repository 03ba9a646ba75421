//! Sorts processes into jobs and ranks.
//!
//! Environments are inherited, so a rank's variables also show in its wrappers, in its children and
//! in any job that it launches. What counts is where in the process tree they first appear: the
//! parent of that process launched the rank, and the launch nearest to a process is its own.
//!
//! A PyTorch job may have several such parents on one host. It is then the job of the launcher that
//! started those, with PyTorch's ranks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use snapshot::{Launcher, Pid, Rank};

use super::clients::{Clients, is_client};
use super::job::{FoundJob, FoundRank, SurveyedJob};
use super::placement::Placement;
use super::processes::{Linkage, Process, ProcessTree, ROOT};
use super::spawned::{self, Birth, Family};
use crate::launchers::{self, Claim, Claims, Convention, LAUNCHERS, TORCHRUN, Torch, is_carrier};
use crate::route::Selector;

/// Programs that often stand before or beside a rank. They may map MPI through `LD_PRELOAD`.
const WRAPPERS: &str =
    "bash busybox cat csh dash gdb ksh perf sh strace tcsh tee time timeout xterm zsh";

/// Where a claim first appeared in a process's lineage.
#[derive(Clone, Copy)]
struct Origin {
    depth: usize,
    /// The first process to carry it, and its parent.
    first: Pid,
    starter: Pid,
}

#[derive(Default)]
struct Inherited {
    depth: usize,
    claims: Claims,
    origins: [Option<Origin>; LAUNCHERS.len()],
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct JobKey {
    /// The launcher, or whichever process adopted the ranks when it died.
    top: Pid,
    convention: usize,
    id: Vec<String>,
    /// The values of the proxy's job options, if a proxy started the ranks.
    proxy_job: Option<Vec<String>>,
    /// `None` for the world that was launched.
    birth: Option<Birth>,
    /// The values of PyTorch's job variables, if its ranks run within this launcher's.
    inner_job: Option<Vec<String>>,
    /// Jobs that a script has started may differ only in the order of their start.
    ordinal: usize,
}

/// What a launched world shares with those that it has spawned.
#[derive(PartialEq, Eq, Hash)]
enum Kin<'k> {
    /// The top, the convention and the ID of their keys.
    Under(Pid, usize, &'k [String]),
    Named(Selector),
}

/// A process's place in a job.
struct Membership {
    key: JobKey,
    claim: Claim,
    origin: Origin,
}

#[derive(Default)]
struct Members<'t> {
    size: u32,
    /// The parents of the ranks, or of their wrappers.
    starters: BTreeSet<Pid>,
    /// The processes that carry each rank's variables, parents first.
    candidates: BTreeMap<Rank, Vec<&'t Process>>,
}

pub(super) struct Survey<'t> {
    tree: &'t ProcessTree,
    inherited: HashMap<Pid, Inherited>,
    proxy_jobs: HashMap<Pid, Vec<String>>,
    launched: BTreeMap<JobKey, Members<'t>>,
    /// The unrelated processes that claim one rank of one job.
    namesakes: BTreeMap<(JobKey, Rank), IndexSet<Pid>>,
    unclaimed: Vec<&'t Process>,
    /// Processes whose environment the kernel would not show.
    pub refused: Vec<&'t Process>,
}

impl<'t> Survey<'t> {
    /// Looks at those of `top` and its descendants that are `wanted`.
    pub fn of_family(tree: &'t ProcessTree, top: Pid, wanted: impl Fn(&Process) -> bool) -> Self {
        let mut survey = Self::of_ancestors(tree, top);
        let ourselves = Pid(nix::unistd::getpid().as_raw());
        for process in tree.family(top).into_iter().filter(|&found| wanted(found)) {
            if !survey.trace_claims(process) {
                survey.refused.push(process);
            } else if process.pid != ourselves {
                survey.add_to_job(process);
            }
        }
        survey
    }

    /// The process whose family holds the whole of any job that `target` is part of.
    pub fn scope(tree: &'t ProcessTree, target: &Process) -> Pid {
        let family = tree.family(target.pid);
        if family.iter().any(|it| is_client(it)) {
            return ROOT;
        }
        if let Some(key) = Self::job_of(tree, target) {
            return key.top;
        }
        // A PyTorch job may have more ranks beside those under the target.
        let mut pythons = family.iter().filter(|it| it.is_python());
        let top = pythons.find_map(|it| Some(Self::job_of(tree, it)?.top));
        let is_above = |&top: &Pid| top == ROOT || tree.lineage(target.pid).any(|it| it.pid == top);
        if let Some(top) = top.filter(is_above) {
            return top;
        }
        if LAUNCHERS.iter().any(|rules| rules.is_proxy(&target.name)) {
            return target.parent;
        }
        if target.is_fork && target.linkage() == Linkage::Mpi {
            let original = tree.lineage(target.pid).find(|process| !process.is_fork);
            return original.map_or(ROOT, |process| process.pid);
        }
        target.pid
    }

    /// The name that the job of `rank` has on all of its hosts.
    pub fn selector_of(tree: &'t ProcessTree, rank: &Process) -> Option<Selector> {
        Self::job_of(tree, rank)?.selector(tree, rank)
    }

    fn job_of(tree: &'t ProcessTree, process: &Process) -> Option<JobKey> {
        let mut survey = Self::of_ancestors(tree, process.pid);
        survey.trace_claims(process);
        Some(survey.membership(process)?.key)
    }

    fn of_ancestors(tree: &'t ProcessTree, pid: Pid) -> Self {
        let mut survey = Self {
            tree,
            inherited: HashMap::new(),
            proxy_jobs: HashMap::new(),
            launched: BTreeMap::new(),
            namesakes: BTreeMap::new(),
            unclaimed: Vec::new(),
            refused: Vec::new(),
        };
        // An ancestor without a claim passes none on, so those above it don't matter.
        let has_claim = |process: &&Process| process.claims().iter().any(Option::is_some);
        let ancestors: Vec<_> = tree.lineage(pid).skip(1).take_while(has_claim).collect();
        for ancestor in ancestors.into_iter().rev() {
            survey.trace_claims(ancestor);
        }
        survey
    }

    /// Records a process's claims and their origins, after its parent's. False if refused.
    fn trace_claims(&mut self, process: &Process) -> bool {
        let environment = process.environment();
        let claims = launchers::claims(environment.as_deref().unwrap_or_default());
        let nothing = Inherited::default();
        let parent = self.inherited.get(&process.parent).unwrap_or(&nothing);
        let parent_name = self.name_of(process.parent);
        let depth = parent.depth + 1;
        let origins = std::array::from_fn(|index| {
            claims[index].as_ref()?;
            // A proxy's variables name no job, so it may set the very values that it inherited.
            if claims[index] == parent.claims[index] && !LAUNCHERS[index].is_proxy(parent_name) {
                return parent.origins[index];
            }
            let origin = Origin {
                depth,
                first: process.pid,
                starter: process.parent,
            };
            LAUNCHERS[index].holds_under(parent_name).then_some(origin)
        });
        let inherited = Inherited {
            depth,
            claims,
            origins,
        };
        self.inherited.insert(process.pid, inherited);
        !environment.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    }

    fn membership(&mut self, process: &Process) -> Option<Membership> {
        let mut own = self.nearest_launch(process, |_| true)?;
        let Some(torch) = LAUNCHERS[own.key.convention].torch else {
            return Some(own);
        };
        let outer = self.nearest_launch(process, |rules| rules.torch.is_none());
        let above_starters = match (torch, &outer) {
            (Torch::Agent, _) => {
                let agents = process.variable("GROUP_WORLD_SIZE");
                if agents.is_none_or(|count| count == "1") {
                    return Some(own);
                }
                self.tree
                    .get(own.origin.starter)
                    .map_or(ROOT, |it| it.parent)
            }
            // A wrapper has only passed on what the launcher told it.
            (Torch::Script, Some(it)) if it.claim.size == own.claim.size => return outer,
            (Torch::Script, Some(_)) if process.linkage() != Linkage::Torch => return outer,
            (Torch::Script, None) if !process.is_python() => return None,
            (Torch::Script, _) => own.origin.starter,
        };
        match outer {
            Some(outer) => {
                let inner_job = Some(own.key.id);
                own.key = JobKey {
                    inner_job,
                    ..outer.key
                };
            }
            None => {
                let elder = self.tree.lineage(above_starters).find(|it| !is_wrapper(it));
                own.key.top = elder.map_or(ROOT, |it| it.pid);
            }
        }
        Some(own)
    }

    fn nearest_launch(
        &mut self,
        process: &Process,
        counts: impl Fn(&Convention) -> bool,
    ) -> Option<Membership> {
        let inherited = self.inherited.get(&process.pid)?;
        let origins = inherited.origins.iter().enumerate();
        let (convention, origin) = origins
            .filter(|&(index, _)| counts(&LAUNCHERS[index]))
            .filter_map(|(index, origin)| Some((index, (*origin)?)))
            .min_by_key(|(_, origin)| std::cmp::Reverse(origin.depth))?;
        let claim = inherited.claims[convention].clone()?;
        let mut key = JobKey {
            top: origin.starter,
            convention,
            id: claim.job.clone(),
            proxy_job: None,
            birth: None,
            inner_job: None,
            ordinal: 0,
        };
        // A spawned rank may launch a job of its own, which inherits the variable.
        let above = self.inherited.get(&origin.starter);
        let above = above.and_then(|it| it.claims[convention].as_ref()?.parent.as_ref());
        if let Some(parent) = claim.parent.as_ref().filter(|&it| Some(it) != above) {
            key.birth = Some(Birth::of(&mut key.id, parent, self.tree.get(origin.first)?));
        }
        let rules = &LAUNCHERS[convention];
        if let (Some(proxy), Some(starter)) = (&rules.proxy, self.tree.get(origin.starter))
            && starter.name == proxy.name
        {
            let job = self.proxy_jobs.entry(starter.pid);
            let job = job.or_insert_with(|| starter.option_values(proxy.job_options));
            key.proxy_job = Some(job.clone());
            if rules.starts_ranks(self.name_of(starter.parent)) {
                key.top = starter.parent;
            }
        }
        Some(Membership { key, claim, origin })
    }

    fn add_to_job(&mut self, process: &'t Process) {
        let Some(Membership {
            mut key,
            claim,
            origin,
        }) = self.membership(process)
        else {
            return self.unclaimed.push(process);
        };
        if LAUNCHERS[key.convention].torch == Some(Torch::Script) {
            let namesakes = self.namesakes.entry((key.clone(), claim.rank)).or_default();
            key.ordinal = namesakes.insert_full(origin.first).0;
        }
        let members = self.launched.entry(key).or_default();
        members.size = members.size.max(claim.size);
        members.starters.insert(origin.starter);
        let candidates = members.candidates.entry(claim.rank).or_default();
        candidates.push(process);
    }

    fn name_of(&self, pid: Pid) -> &'t str {
        self.tree.get(pid).map_or("", |process| &process.name)
    }

    pub fn jobs(&self) -> Vec<SurveyedJob> {
        let starters = self.launched.values().flat_map(|it| &it.starters);
        let lineages = starters.flat_map(|&pid| self.tree.lineage(pid));
        let above_a_job: HashSet<Pid> = lineages.map(|process| process.pid).collect();
        let launched = self.launched.iter();
        let mut found: Vec<_> = launched
            .filter(|(_, members)| !members.only_carry_a_job(&above_a_job))
            .filter_map(|(key, it)| Some((key, it.eldest()?, self.launched_job(key, it)?)))
            .collect();
        let mut clients = Clients::new(self.tree);
        let typed = found.iter_mut().filter(|(key, ..)| key.birth.is_none());
        for (key, eldest, it) in typed.sorted_by_key(|(_, eldest, _)| eldest.started) {
            clients.pair(&mut it.job, &LAUNCHERS[key.convention], &key.id, eldest);
        }
        let mut families = IndexMap::new();
        for (key, _, found) in found {
            let (top, worlds) = (key.top, Vec::new());
            let family = families.entry(self.kin(key, &found));
            (family.or_insert(Family { top, worlds }).worlds).push((key.birth, found));
        }
        let mut jobs = spawned::jobs_of(self.tree, families.into_values().collect());
        let loners = self.unclaimed.iter().copied();
        jobs.extend(singletons(
            loners.filter(|process| !above_a_job.contains(&process.pid)),
        ));
        jobs
    }

    /// Away from their launcher, the proxies of a job's worlds have no common parent.
    fn kin<'k>(&self, key: &'k JobKey, found: &SurveyedJob) -> Kin<'k> {
        let is_away = key.proxy_job.is_some() && !launchers::is_command(self.name_of(key.top));
        match found.selector.clone().filter(|_| is_away) {
            Some(name) => Kin::Named(name),
            None => Kin::Under(key.top, key.convention, &key.id),
        }
    }

    fn launched_job(&self, key: &JobKey, members: &Members) -> Option<SurveyedJob> {
        let torch = LAUNCHERS[key.convention].torch;
        // The workers of a data loader may outlive their rank.
        let is_worker =
            |it: &Process| (torch.is_some() || key.inner_job.is_some()) && it.is_pool_worker();
        let chosen = (members.candidates.iter())
            .filter_map(|(&rank, candidates)| Some((rank, choose_rank(candidates)?)))
            .filter(|(_, process)| !is_worker(process))
            .collect_vec();
        let &(_, lowest) = chosen.first()?;
        // Such plain names may be any program's variables.
        let is_plain = |&(_, it): &(_, &Process)| it.linkage() > Linkage::Torch;
        if torch == Some(Torch::Script) && chosen.iter().all(is_plain) {
            return None;
        }
        let job = FoundJob {
            launcher: self.launcher(key, members),
            size: members.size,
            spawned: Default::default(),
            program: lowest.program(),
            owner: lowest.owner,
            ranks: chosen
                .into_iter()
                .map(|(rank, &Process { pid, .. })| FoundRank { rank, pid })
                .collect(),
        };
        let members = members.all().map(|process| process.pid).collect();
        Some(SurveyedJob {
            job,
            members,
            selector: key.selector(self.tree, lowest),
        })
    }

    fn launcher(&self, key: &JobKey, members: &Members) -> Option<Launcher> {
        let rules = &LAUNCHERS[key.convention];
        let pid = match rules.torch {
            Some(_) => *members.starters.first()?,
            None => key.top,
        };
        let process = self
            .tree
            .get(pid)
            .filter(|it| rules.starts_ranks(&it.name))?;
        let name = match rules.torch.is_some() && process.is_torchrun() {
            true => TORCHRUN.to_owned(),
            false => process.name.clone(),
        };
        Some(Launcher { pid, name })
    }
}

impl JobKey {
    fn selector(&self, tree: &ProcessTree, rank: &Process) -> Option<Selector> {
        let slurm_step = || Placement::of(tree, rank.pid).map(Placement::selector);
        LAUNCHERS[self.convention].selector(&self.id, self.proxy_job.as_deref(), slurm_step)
    }
}

impl<'t> Members<'t> {
    fn all(&self) -> impl Iterator<Item = &'t Process> {
        self.candidates.values().flatten().copied()
    }

    fn eldest(&self) -> Option<&'t Process> {
        self.all().min_by_key(|process| process.started)
    }

    /// True of a Slurm step made of another launcher's daemons, or a shell with stale variables.
    fn only_carry_a_job(&self, above_a_job: &HashSet<Pid>) -> bool {
        let carries = |it: &Process| above_a_job.contains(&it.pid) || is_carrier(&it.name);
        self.all().any(carries) && self.all().all(|process| process.linkage() != Linkage::Mpi)
    }
}

fn is_wrapper(process: &Process) -> bool {
    let path = process.executable().unwrap_or_default();
    crate::name_patterns::matches(WRAPPERS, path.rsplit('/').next().unwrap_or_default())
}

/// Tells a rank from its wrappers and its children. Among equals, the eldest wins.
fn choose_rank<'t>(candidates: &[&'t Process]) -> Option<&'t Process> {
    if let [only] = candidates {
        return Some(only);
    }
    let programs: Vec<_> = candidates.iter().filter(|one| !is_wrapper(one)).collect();
    match programs[..] {
        [] => candidates.first().copied(),
        [only] => Some(only),
        _ => programs
            .into_iter()
            .min_by_key(|process| (process.linkage(), process.is_fork))
            .copied(),
    }
}

/// Each process that maps MPI with no launcher is a job of one. `loners` come parents first.
fn singletons<'t>(loners: impl Iterator<Item = &'t Process>) -> Vec<SurveyedJob> {
    let mut jobs: Vec<SurveyedJob> = Vec::new();
    let mut job_of: HashMap<Pid, usize> = HashMap::new();
    for process in loners.filter(|process| process.linkage() == Linkage::Mpi) {
        let pid = process.pid;
        let forked_from = job_of.get(&process.parent).filter(|_| process.is_fork);
        let index = forked_from.copied().unwrap_or_else(|| {
            jobs.push(SurveyedJob {
                job: FoundJob::alone(process),
                members: Vec::new(),
                selector: None,
            });
            jobs.len() - 1
        });
        jobs[index].members.push(pid);
        job_of.insert(pid, index);
    }
    jobs
}
