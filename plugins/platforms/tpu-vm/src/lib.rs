//! Cloud TPU VMs: one host, a pod or several slices, on Compute Engine or GKE.

use muster_sdk::{Detection, Platform, Refusal, Request, Surroundings};
use tpu::Source;

struct TpuVm;

muster_sdk::platform!(TpuVm);

impl Platform for TpuVm {
    fn detect(node: &dyn Surroundings, request: &Request) -> Result<Detection, Refusal> {
        if tpu::local_devices(node)? == 0 {
            return Ok(Detection::absent("this machine has no TPU chips"));
        }
        tpu::detect(node, request, Source::of(node)).map(Detection::from)
    }
}
