mod races;
mod uplink;
