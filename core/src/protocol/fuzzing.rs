//! The entry point of the fuzz target.

use bytes::Bytes;

use super::channel::{Channel, Side};
use super::{AgentMessage, CoordinatorMessage, Envelope, Hello, Message, Token};

/// Panics if these bytes pass for a message from someone who knows the token, or are a message
/// that cannot be passed on.
pub fn check(bytes: &[u8]) {
    for side in [Side::Listener, Side::Dialler] {
        let mut guarded = Channel::new(side, Some(&Token::new(b"token".into())), [0; 16]);
        guarded.feed(bytes);
        assert!(!matches!(guarded.next_message(), Ok(Some(_))));
        let mut open = Channel::new(side, None, [0; 16]);
        open.feed(bytes);
        while let Ok(Some(_)) = open.next_message() {}
    }
    let bytes = Bytes::copy_from_slice(bytes);
    pass_on::<Hello>(&bytes);
    pass_on::<Envelope<AgentMessage>>(&bytes);
    pass_on::<Envelope<CoordinatorMessage>>(&bytes);
}

fn pass_on<M: Message>(bytes: &Bytes) {
    if let Ok(message) = M::decode(bytes) {
        assert!(M::decode(&message.encode()).is_ok());
    }
}
