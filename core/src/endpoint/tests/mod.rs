mod lease;
mod races;
mod session;
mod strangers;
mod uplink;
