//! The way in for the fuzz target.

use super::message::{Hello, Message, ToHub, ToMember};
use super::wire::{Channel, Item, Side};

/// Panics if these bytes pass for a frame, or are a message that cannot be passed on.
pub fn check(bytes: &[u8]) {
    let mut hub = Channel::new(Side::Hub, None, [0; 32]);
    hub.feed(bytes);
    while let Ok(Some(item)) = hub.open() {
        assert_eq!(item, Item::Greeting);
    }
    pass_on::<Hello>(bytes);
    pass_on::<ToHub>(bytes);
    pass_on::<ToMember>(bytes);
}

fn pass_on<M: Message>(bytes: &[u8]) {
    if let Ok(message) = M::decode(bytes) {
        assert!(M::decode(&message.encode().bytes).is_ok());
    }
}
