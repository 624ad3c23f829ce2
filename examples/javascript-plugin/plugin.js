// A platform in JavaScript. docs/plugins.md says how to build it, under "Other languages".

import { hostname, variable } from "muster:plugin/surroundings@1.1.0";

const HOSTS = "RELAY_HOSTS";

// A thrown record becomes the error of the contract's `result`.
function refuse(cause, remedy) {
  throw { location: HOSTS, cause, remedy, files: [], extra: [] };
}

export function detect(_request) {
  const list = variable(HOSTS);
  if (list === undefined) {
    return { tag: "absent", val: { reason: `${HOSTS} is not set`, warnings: [], extra: [] } };
  }
  // The nodes may be given the hosts in different orders.
  const hosts = list.split(",").map((host) => host.trim()).sort();
  if (hosts.length > 65536 || !hosts.every((host) => /^\w[\w.-]{0,252}$/.test(host))) {
    refuse("it is not a list of hosts", "Give their names, with commas between them.");
  }
  const rank = hosts.indexOf(hostname());
  if (rank < 0) {
    refuse(`it does not list this node, ${hostname()}`, "Start muster on the job's own nodes.");
  }
  const nodes = hosts.map((host, rank) => (
    { rank, address: { host, extra: [] }, memberCount: 1, extra: [] }
  ));
  const position = {
    index: rank, nodeRank: rank, localIndex: 0, localCount: 1, privateDevices: false, extra: [],
  };
  const topology = {
    source: HOSTS,
    memberCount: hosts.length,
    nodeCount: hosts.length,
    nodes,
    coordinator: nodes[0].address,
    place: { tag: "member", val: position },
    native: [],
    extra: [],
  };
  const effects = { env: [], steps: [], files: [], notes: [], warnings: [], extra: [] };
  return { tag: "found", val: { topology, effects, options: [], arguments: [], extra: [] } };
}
