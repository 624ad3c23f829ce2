//! Whatever comes in on a socket or over the link.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;

use super::{Job, give, ranks_of};
use crate::collective::local::Caller;
use crate::collective::message::{Action, Answer, Call};
use crate::types::{Exit, Signal};

const LINE: &str = r"\PC{0,12}";

fn value() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..12)
}

fn call() -> impl Strategy<Value = Call> {
    let action = prop_oneof![
        (LINE, value()).prop_map(|(label, value)| give(&label, &value)),
        Just(Action::Finish),
        any::<u8>().prop_map(|code| Action::Exit(Exit::Code(code))),
        (0..=i32::MAX).prop_map(|number| Action::Exit(Exit::Signal(Signal(number)))),
    ];
    (prop_oneof![0..4u32, any::<u32>()], action).prop_map(|(rank, action)| Call { rank, action })
}

fn answer() -> impl Strategy<Value = Answer> {
    prop_oneof![
        btree_map(any::<u32>(), value(), 0..4).prop_map(|it| Answer::Values(Vec::from_iter(it))),
        LINE.prop_map(Answer::Refused),
        Just(Answer::AllLeft),
    ]
}

/// Random bytes rarely get past a length, so these are real messages, most of them damaged.
fn suspect_message() -> impl Strategy<Value = Vec<u8>> {
    let sound = prop_oneof![call().prop_map(|it| it.encode()), answer().prop_map(|it| it.encode())];
    (sound, any::<Index>(), 0..3usize, vec(any::<u8>(), 0..3)).prop_map(
        |(mut bytes, at, removed, inserted)| {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + removed), inserted);
            bytes
        },
    )
}

proptest! {
    #[test]
    fn a_message_is_read_as_it_was_written(call in call(), answer in answer()) {
        prop_assert_eq!(Call::decode(&call.encode()), Some(call));
        prop_assert_eq!(Answer::decode(&answer.encode()), Some(answer));
    }

    #[test]
    fn a_call_that_is_cut_short_is_refused(call in call(), end in any::<Index>()) {
        let bytes = call.encode();
        prop_assert_eq!(Call::decode(&bytes[..end.index(bytes.len())]), None);
    }

    #[test]
    fn any_bytes_are_refused_or_mean_exactly_themselves(bytes in suspect_message()) {
        prop_assert!(Call::decode(&bytes).is_none_or(|call| call.encode() == bytes));
        prop_assert!(Answer::decode(&bytes).is_none_or(|answer| answer.encode() == bytes));
    }

    #[test]
    fn whatever_nodes_are_told_their_answers_can_be_read(
        messages in vec((0..2usize, any::<bool>(), suspect_message()), 0..12),
    ) {
        let mut job = Job::new(2);
        for (number, (node, is_from_worker, bytes)) in (0..).zip(messages) {
            match is_from_worker {
                true => job.nodes[node].on_call(Caller(number), &bytes),
                false => job.nodes[node].on_payload(ranks_of(1 - node), &bytes),
            }
            job.collect(node);
            job.settle();
        }
        for answers in job.answers.values() {
            prop_assert_eq!(answers.len(), 1, "a caller is answered once");
            prop_assert_eq!(&Answer::decode(&answers[0].encode()).unwrap(), &answers[0]);
        }
    }
}
