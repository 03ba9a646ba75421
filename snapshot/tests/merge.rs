mod sample;

use mpiwhy_snapshot::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Part `host` of a ring of eight ranks on two hosts.
fn ranks(text: &str) -> RankSet {
    text.parse().unwrap()
}

fn half(host: u32) -> Snapshot {
    sample::snapshot(&sample::ring(8), |it| it == host)
}

fn absences(snapshot: &Snapshot) -> Vec<(String, String)> {
    let gaps = snapshot
        .gaps
        .iter()
        .filter(|gap| gap.kind() == GapKind::Rank);
    gaps.map(|gap| (gap.ranks.to_string(), gap.reason()))
        .collect()
}

/// Each rank's facts, with what its indices lead to in their place.
fn spelled_out(snapshot: &Snapshot) -> Vec<String> {
    let stack = |id| format!("{:?}", snapshot.frames_of(id).collect::<Vec<_>>());
    let spell = |state: &RankState| {
        let mut text = format!("{state:?}");
        for (id, comm) in (0..).zip(&snapshot.communicators) {
            text = text.replace(&format!("CommId({id})"), &format!("{comm:?}"));
        }
        for id in 0..snapshot.stacks.len() as u32 {
            text = text.replace(&format!("StackId({id})"), &stack(StackId(id)));
        }
        text
    };
    snapshot.ranks.iter().map(spell).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_hosts_add_up_to_the_job(
        plans in sample::plans(),
        hosts in Just(vec![0, 1, 2]).prop_shuffle(),
        answered in 1usize..=3,
    ) {
        let hosts = &hosts[..answered];
        let whole = sample::snapshot(&plans, |host| hosts.contains(&host));
        let parts = hosts.iter().map(|&host| sample::snapshot(&plans, |it| it == host));
        let merged = Snapshot::merge(parts);
        prop_assert_eq!(spelled_out(&merged), spelled_out(&whole));
        let tables = |it: &Snapshot| [it.frames.len(), it.stacks.len(), it.communicators.len()];
        prop_assert_eq!(tables(&merged), tables(&whole));
        prop_assert_eq!(merged.gaps, whole.gaps);
        prop_assert_eq!(merged.job, whole.job);
    }
}

#[test]
fn a_specific_gap_replaces_the_general_one_and_yields_to_facts() {
    let down = Snapshot {
        gaps: vec![Gap::new(ranks("2-5,90"), Missing::error("down"))],
        unreachable_hosts: vec!["node01".into()],
        ..Snapshot::default()
    };
    let merged = Snapshot::merge([down.clone(), half(0), down]);
    assert_eq!(absences(&merged)[0], ("4-5".into(), "down".into()));
    assert_eq!(
        merged.gaps[1..],
        [Gap::new(ranks("6-7"), Missing::NoProcess)]
    );
    assert_eq!(merged.unreachable_hosts, ["node01"]);
}

#[test]
fn a_rank_seen_twice_is_kept_once_and_alive() {
    let mut mistaken = half(0);
    mistaken.ranks[0].condition = Condition::Exited { status: 1 };
    let merged = Snapshot::merge([mistaken, half(0), half(1)]);
    assert_eq!(merged, Snapshot::merge([half(0), half(1)]));
}

#[test]
fn ranks_with_references_that_lead_nowhere_become_gaps() {
    fn mpi(part: &mut Snapshot) -> &mut shared::MpiState {
        part.ranks[1].mpi.as_mut().unwrap()
    }
    let check = |lost: &str, spoil: fn(&mut Snapshot)| {
        let mut part = half(1);
        spoil(&mut part);
        let merged = Snapshot::merge([half(0), part]);
        let reason = "what their host reported is inconsistent";
        assert_eq!(absences(&merged), [(lost.into(), reason.into())]);
        assert_eq!(merged.ranks.len() + merged.gaps[0].ranks.len(), 8);
    };
    check("5", |it| it.ranks[1].threads[0].stack = Some(StackId(9)));
    check("5", |it| mpi(it).requests.clear());
    check("5", |it| {
        mpi(it).tallies.as_mut().unwrap()[0].peer = Rank(8).into()
    });
    check("4-7", |it| it.frames.clear());
    check("4-7", |it| it.communicators.clear());
    check("4-7", |it| it.communicators[0].members = RankSet::world(9));

    let mut part = half(1);
    part.ranks[3].rank = Rank(u32::MAX);
    let merged = Snapshot::merge([half(0), part]);
    assert_eq!(merged.gaps, [Gap::new(Rank(7), Missing::NoProcess)]);
}

#[test]
fn a_host_with_another_size_is_outvoted() {
    let plans = sample::ring(12);
    let mut parts = [0, 1, 2].map(|host| sample::snapshot(&plans, |it| it == host));
    parts[0].job.size = u32::MAX;
    let merged = Snapshot::merge(parts);
    let reason = "their host reported a job of another size";
    assert_eq!(absences(&merged), [("0-3".into(), reason.into())]);
    assert_eq!((merged.job.size, merged.ranks.len()), (12, 8));
}

#[test]
fn the_observation_holds_for_every_host() {
    let observation = |samples, watched_ms, held_us| Observation {
        samples,
        watched_ms,
        held_us,
        ..Observation::default()
    };
    let mut parts = [half(1), half(0), Snapshot::default()];
    parts[0].job.observation = observation(3, 900, 40);
    parts[1].job.observation = observation(4, 800, 10);
    parts[0].job.program = Some("worker".into());
    parts[1].job.program = Some("master".into());
    let job = Snapshot::merge(parts).job;
    assert_eq!(job.observation, observation(3, 800, 40));
    assert_eq!(job.program.as_deref(), Some("master"));
}

#[test]
fn the_launch_record_lasts_while_the_job_starts() {
    let launcher = || Snapshot {
        launch: Some(Launch::default()),
        ..Snapshot::default()
    };
    let mut starting = half(0);
    starting.ranks[2].threads[0].activity = Activity::Mpi(Call::named("MPI_Init").into());
    assert!(Snapshot::merge([launcher()]).launch.is_some());
    assert!(Snapshot::merge([launcher(), starting]).launch.is_some());
    assert!(Snapshot::merge([launcher(), half(0)]).launch.is_none());
}

/// A half whose context and variables speak of every rank, though it has only four.
fn boastful_half(host: u32) -> Snapshot {
    let mut part = half(host);
    let vitals = (0..8).rev().map(|rank| Vitals {
        rank: Rank(rank),
        state: 'R',
        cpu_ms: host.into(),
        cpu_percent: rank,
        resident_kib: 2,
        virtual_kib: 3,
    });
    let excerpt = |file: &str, first_line, lines: [&str; 2]| Excerpt {
        file: file.into(),
        first_line,
        lines: lines.map(String::from).into(),
    };
    let lines = [["a", "b"], ["b", "c"]][host as usize];
    part.context = JobContext {
        sampled_at: Some(format!("2026-01-01T10:00:0{host}.000Z")),
        started_at: Some(format!("2026-01-01T09:00:0{host}.000Z")),
        programs: vec![Program {
            ranks: RankSet::world(99),
            command: vec!["ring".into()],
        }],
        vitals: vitals.collect(),
        sources: vec![
            excerpt("same.c", 1 + host, lines),
            excerpt("differs.c", 1, lines),
        ],
        ..JobContext::default()
    };
    let stack = part.ranks[0].threads[0].stack.unwrap();
    let places = [(stack, 0), (stack, 999), (StackId(999), 0)];
    (part.variables).extend(places.map(|(stack, depth)| Variable {
        stack,
        depth,
        name: "step".into(),
        is_parameter: false,
        value: Some(host.to_string()),
        ranks: RankSet::world(8),
    }));
    part
}

#[test]
fn settings_and_variables_join_as_far_as_each_host_can_know() {
    let merged = Snapshot::merge([boastful_half(1), boastful_half(0)]);
    let context = &merged.context;
    assert!(context.sampled_at.as_ref().unwrap().contains("10:00:01"));
    assert!(context.started_at.as_ref().unwrap().contains("09:00:00"));
    assert_eq!(context.programs[0].ranks, RankSet::world(8));
    let times: Vec<_> = context.vitals.iter().map(|it| it.cpu_ms).collect();
    assert_eq!(times, [0, 0, 0, 0, 1, 1, 1, 1]);
    assert_eq!(context.sources.len(), 1);
    assert_eq!(
        context.source_at("same.c", 3).unwrap().lines,
        ["a", "b", "c"]
    );
    let ranks = merged.variables.iter().map(|it| it.ranks.to_string());
    assert_eq!(ranks.collect::<Vec<_>>(), ["4-7", "0-3"]);
    assert_eq!(
        Some(merged.variables[1].stack),
        merged.ranks[0].threads[0].stack
    );
}

#[test]
fn vitals_are_saved_as_columns_in_rank_order() {
    let mut context = boastful_half(0).context;
    let mut json = serde_json::to_value(&context).unwrap();
    assert_eq!(json["vitals"]["ranks"], "0-7");
    context.vitals.reverse();
    assert_eq!(
        serde_json::from_value::<JobContext>(json.clone()).unwrap(),
        context
    );
    json["vitals"]["ranks"] = "0-4000000000".into();
    let refusal = serde_json::from_value::<JobContext>(json).unwrap_err();
    assert!(refusal.to_string().contains("one entry in each column"));
}
