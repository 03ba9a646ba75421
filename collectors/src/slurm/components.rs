//! The components of a heterogeneous job. Each needs an `srun` of its own.

use std::collections::HashSet;
use std::env;

use super::command::SlurmError;
use super::queue;
use crate::hosts;

/// Where one `srun` starts its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Of a heterogeneous job, its first component's ID.
    pub job: u32,
    /// Which component, if the job has several.
    pub group: Option<u32>,
}

/// Sorts `hosts` by the component that has them.
pub(crate) fn divide(job: u32, hosts: &[String]) -> Result<Vec<(Part, Vec<String>)>, SlurmError> {
    let found = queue::without_steps(&job.to_string())?;
    let found = found.into_iter().find(|found| found.id == job);
    let components = found.map(|found| found.components).unwrap_or_default();
    Ok(divide_among(job, &components, hosts))
}

fn divide_among(
    job: u32,
    components: &[queue::Component],
    hosts: &[String],
) -> Vec<(Part, Vec<String>)> {
    let mut rest = hosts.to_vec();
    let mut parts = Vec::new();
    for component in components.iter().skip(1) {
        let nodes = hosts::parse_list(&component.nodes).unwrap_or_default();
        let nodes: HashSet<String> = nodes.into_iter().collect();
        let its = rest.extract_if(.., |host| nodes.contains(host)).collect();
        parts.push((component.group, its));
    }
    // If it lacks one of these, Slurm will say so.
    parts.insert(0, (components.first().and_then(|it| it.group), rest));
    parts.retain(|(_, hosts)| !hosts.is_empty());
    let with_job = |(group, hosts)| (Part { job, group }, hosts);
    parts.into_iter().map(with_job).collect()
}

/// The parts of the allocation that we run in, each with its count of nodes.
pub fn own_parts() -> Option<Vec<(Part, usize)>> {
    let number = |name: &str| env::var(name).ok()?.parse::<u32>().ok();
    let job = number("SLURM_JOB_ID")?;
    let part = |group, count: &str| Some((Part { job, group }, number(count)? as usize));
    match number("SLURM_HET_SIZE") {
        Some(size @ 2..) => (0..size)
            .map(|it| part(Some(it), &format!("SLURM_JOB_NUM_NODES_HET_GROUP_{it}")))
            .collect(),
        _ => Some(vec![part(None, "SLURM_JOB_NUM_NODES")?]),
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn each_host_goes_to_one_component() {
        let component = |(group, nodes): (u32, &str)| queue::Component {
            id: 3 + group,
            group: Some(group),
            nodes: nodes.into(),
        };
        let components = [(0, "n1"), (1, "n[2-3]"), (2, "n[3-4]"), (3, "n5")].map(component);
        let hosts = ["n4", "n3", "n2", "n1"].map(String::from);
        let divided = |components| {
            let parts = divide_among(3, components, &hosts).into_iter();
            (parts.map(|(part, hosts)| (part.group, hosts.join(" ")))).collect_vec()
        };
        let expected = [(0, "n1"), (1, "n3 n2"), (2, "n4")];
        let expected = expected.map(|(group, hosts)| (Some(group), hosts.into()));
        assert_eq!(divided(&components), expected);
        assert_eq!(divided(&[]), [(None, "n4 n3 n2 n1".into())]);
    }
}
