//! Bounds, types and the metadata's lists, on generated text.

use muster_sdk::testing::Snapshot;
use muster_sdk::{DeviceKind, Request, is_host_name};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::model::Model;
use crate::{Bounds, Source, VisibleChips, detect};

/// The values of `tpu-env` and `worker-network-endpoints` on one host of a v4 slice.
fn attributes(hosts: u32, own: u32) -> [String; 2] {
    let endpoints: Vec<_> =
        (0..hosts).map(|host| format!("w{host}:{host}:10.0.0.{host}")).collect();
    let size = hosts * 8;
    [
        format!("ACCELERATOR_TYPE: 'v4-{size}'\nHOST_BOUNDS: '1,1,{hosts}'\nWORKER_ID: '{own}'\n"),
        endpoints.join(","),
    ]
}

fn node([tpu_env, endpoints]: &[String; 2]) -> Snapshot {
    Snapshot::new("n")
        .with_devices(DeviceKind::Tpu, 4)
        .with_metadata("instance/attributes/tpu-env", tpu_env)
        .with_metadata("instance/attributes/worker-network-endpoints", endpoints)
}

proptest! {
    #[test]
    fn bounds_are_read_in_both_notations([x, y, z] in [1..=16_384_u32, 1..=99, 1..=99]) {
        let bounds = Bounds([x, y, z]);
        prop_assert_eq!(Bounds::parse(&bounds.to_string()), Some(bounds));
        prop_assert_eq!(Bounds::parse_topology(&format!("{x}x{y}x{z}")), Some(bounds));
        prop_assert_eq!(Bounds::parse_topology(&format!("{x}x{y}")), Some(Bounds([x, y, 1])));
    }

    #[test]
    fn any_bounds_are_refused_or_can_be_multiplied(text in "([0-9]{0,6}[,x ]){0,3}[0-9]{1,6}") {
        for bounds in [Bounds::parse(&text), Bounds::parse_topology(&text)].into_iter().flatten() {
            prop_assert_eq!(bounds.times(bounds).divided_by(bounds), Some(bounds));
        }
    }

    #[test]
    fn a_type_keeps_its_meaning_when_it_is_written(text in "(v[2-6][ep]?|v5lite(pod)?|(tpu)?7x|é)-?[0-9]{0,11}") {
        if let Some(model) = Model::parse(&text) {
            prop_assert_eq!(Model::parse(&model.to_string()), Some(model));
        }
    }

    #[test]
    fn visible_chips_are_those_in_the_list(list in "[0-9]( ?, ?[0-9]){0,5}|[0-9, x-]{1,6}") {
        let node = Snapshot::new("n").with_devices(DeviceKind::Tpu, 8);
        let listed = |id: u32| list.split(',').any(|entry| entry.trim().parse() == Ok(id));
        match VisibleChips::read(&node.with_variable("TPU_VISIBLE_CHIPS", &list)) {
            Ok(Some(visible)) => {
                prop_assert_eq!(visible.ids(), Vec::from_iter((0..8).filter(|id| listed(*id))));
            }
            Ok(None) => prop_assert!(list.trim().is_empty()),
            Err(refusal) => prop_assert_eq!(refusal.location, "TPU_VISIBLE_CHIPS"),
        }
    }

    #[test]
    fn each_host_finds_its_place(hosts in 2..17_u32, own: Index) {
        let own = own.index(hosts as usize) as u32;
        let answer = detect(&node(&attributes(hosts, own)), &Request::default(), Source::Metadata);
        let topology = answer.unwrap().topology;
        prop_assert_eq!((topology.member_count, topology.position().unwrap().index), (hosts, own));
        prop_assert_eq!(&topology.nodes[own as usize].address.host, &format!("10.0.0.{own}"));
    }

    #[test]
    fn damaged_metadata_is_refused_or_gives_a_possible_job(
        which in 0..2_usize, at: Index, damage in "[0-9:,' \né-]{1,3}",
    ) {
        let mut attributes = attributes(4, 1);
        attributes[which].insert_str(at.index(attributes[which].len()), &damage);
        if let Ok(answer) = detect(&node(&attributes), &Request::default(), Source::Metadata) {
            prop_assert!(answer.topology.position().unwrap().index < answer.topology.member_count);
            prop_assert!(answer.topology.nodes.iter().all(|node| is_host_name(&node.address.host)));
        }
    }
}
