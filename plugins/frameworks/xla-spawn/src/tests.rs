use muster_sdk::testing::{self, Snapshot, value_of};

use super::*;

fn node() -> Snapshot {
    Snapshot::new("b").with_devices(DeviceKind::Cuda, 4)
}

fn two_nodes() -> Topology {
    Topology::of_hosts("test", [Endpoint::host("a"), Endpoint::host("b")], 1)
}

#[test]
fn each_wrong_entry_point_has_its_own_refusal() {
    for (kind, words) in
        [(CommandKind::Module, "Python package"), (CommandKind::Program, "not a Python script")]
    {
        let command = Some(Command::new(kind, "train", Vec::new()));
        let request = Request { command, ..Request::default() };
        let refusal = XlaSpawn::prefer(&node(), &request, &two_nodes()).unwrap_err();
        assert!(refusal.cause.contains(words), "{}", refusal.cause);
    }
}

#[test]
fn hosts_that_the_platform_does_not_know_come_from_the_roll_call() {
    let topology = Topology::of_count("test", Endpoint::host("fd00::1"), 2, 1);
    assert!(XlaSpawn::prefer(&node(), &Request::default(), &topology).unwrap().needs_peers);

    let peers = vec![Endpoint::new("fd00::1", 1), Endpoint::new("b", 2)];
    let layout = Layout { peers, ..testing::layout(topology, 1) };
    let launch = XlaSpawn::plan(&node(), &Request::default(), &layout).unwrap();
    assert_eq!(
        value_of(&launch.effects.env, "XRT_WORKERS"),
        Some("localservice:0;[fd00::1]:43857|localservice:1;b:43857")
    );
    assert_eq!(launch.world_size, Some(8));
}

#[test]
fn layouts_that_would_repeat_or_skip_ranks_are_refused() {
    let crowded = testing::layout(two_nodes(), 2);
    let uneven = Layout { imbalance: Some("a has 8".into()), ..testing::layout(two_nodes(), 1) };
    for (layout, words) in [(crowded, "4 processes"), (uneven, "a has 8")] {
        let refusal = XlaSpawn::plan(&node(), &Request::default(), &layout).unwrap_err();
        assert!(refusal.cause.contains(words), "{}", refusal.cause);
    }
}
