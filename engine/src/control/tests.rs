use std::io::{ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread;

use muster_core::collective::{MAX_MESSAGE_BYTES, Reach};
use muster_core::types::Round;
use proptest::collection::vec;
use proptest::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::socket::{framed, read_frame};
use super::{ControlSocket, exchange};

#[test]
fn large_values_cross_the_socket_while_another_caller_stalls() {
    let mut served = ControlSocket::open(Round(0), Reach::Root { world_size: 3 }, 0..3).unwrap();
    let address = served.address().to_owned();
    let mut stalled =
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(&address).unwrap()).unwrap();
    stalled.write_all(&[0, 0, 1]).unwrap();
    let value = |rank: u32| vec![rank as u8; 3 << 20];
    let workers = [0, 1, 2].map(|rank| {
        let address = address.clone();
        thread::spawn(move || exchange(&address, rank, "a".parse().unwrap(), value(rank)))
    });
    while !workers.iter().all(|worker| worker.is_finished()) {
        let moment = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        poll(&mut [PollFd::new(&served.fd(), PollFlags::IN)], Some(&moment)).unwrap();
        served.serve();
        served.flush();
    }
    for worker in workers {
        assert!(worker.join().unwrap().unwrap() == [0, 1, 2].map(|rank| (rank, value(rank))));
    }
}

proptest! {
    #[test]
    fn a_frame_may_come_in_pieces_of_any_size(message in vec(any::<u8>(), 0..40), size in 1..9usize) {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        receiver.set_nonblocking(true).unwrap();
        let mut received = Vec::new();
        for piece in framed(&message).chunks(size) {
            let early = read_frame(&receiver, &mut received).unwrap_err();
            prop_assert_eq!(early.kind(), ErrorKind::WouldBlock);
            sender.write_all(piece).unwrap();
        }
        prop_assert_eq!(read_frame(&receiver, &mut received).unwrap(), message);
    }

    #[test]
    fn too_long_a_frame_is_refused_by_its_length_alone(length in MAX_MESSAGE_BYTES as u32 + 1..) {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        receiver.set_nonblocking(true).unwrap();
        sender.write_all(&length.to_be_bytes()).unwrap();
        let refusal = read_frame(&receiver, &mut Vec::new()).unwrap_err();
        prop_assert_eq!(refusal.kind(), ErrorKind::InvalidData);
    }
}
