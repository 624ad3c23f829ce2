mod lease;
mod races;
mod session;
mod uplink;
