//! The tests that the driver child runs on each GPU.

use std::ffi::CStr;

use super::api::Gpu;
use super::context::{Context, CopyTimer, Kernel, Memory};
use super::protocol::Message;
use crate::devices::{Device, GpuFault, Measurements, Route};

type Result<T> = std::result::Result<T, GpuFault>;

/// The unit in which memory is tested and copied.
const CHUNK_BYTES: usize = 8 << 20;
const MAX_STRETCH_BYTES: usize = 1 << 30;
const PEER_COPY_WORDS: usize = 1 << 16;

/// Enough blocks to reach every multiprocessor of the largest GPU.
const CHURN: Kernel = Kernel { ptx: CHURN_PTX, name: c"churn", blocks: 512, threads: 128 };
const CHURN_PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("churn.ptx"), "\0").as_bytes()) {
        Ok(ptx) => ptx,
        Err(_) => panic!("churn.ptx holds a NUL"),
    };
const CHURN_ROUNDS: u32 = 8;

/// Tests each GPU alone, then the links between those that passed, and reports as it goes.
///
/// The GPUs take turns, since several often share one link to the host.
pub(super) fn exercise(gpus: &[Gpu], details: &[Device]) {
    let patterns = Patterns::new();
    let mut passed = Vec::new();
    for &gpu in gpus {
        Message::Testing(gpu.index()).send();
        let result = test_alone(gpu, &patterns);
        passed.extend(result.as_ref().ok().map(|&(memory, _)| (gpu.index(), memory)));
        Message::Tested(result.map(|(_, measurements)| measurements)).send();
    }
    for &(index, memory) in &passed {
        Message::Testing(index).send();
        let mut peers =
            passed.iter().filter(|(peer, _)| details[index as usize].peers.contains(peer));
        if let Err(fault) = peers.try_for_each(|&(peer, to)| test_link(memory, to, peer, &patterns))
        {
            Message::Tested(Err(fault)).send();
        }
    }
    Message::Finished.send();
}

/// A chunk of varied words and its complement, so that every bit is tested both ways.
struct Patterns([Vec<u32>; 2]);

impl Patterns {
    fn new() -> Self {
        let words = (CHUNK_BYTES / size_of::<u32>()) as u32;
        Self(
            [0, u32::MAX]
                .map(|mask| (0..words).map(|i| i.wrapping_mul(0x9e37_79b1) ^ mask).collect()),
        )
    }
}

fn test_alone(gpu: Gpu, patterns: &Patterns) -> Result<(Memory, Measurements)> {
    let context = Context::open(gpu)?;
    let (free, total) = context.memory()?;
    let stretch = MAX_STRETCH_BYTES.min(total / 32).min(free / 2);
    let memory = context.allocate((stretch / CHUNK_BYTES).max(1) * CHUNK_BYTES)?;

    // Memory comes first, or its faults would be blamed on the kernel.
    for pattern in &patterns.0 {
        test_memory(memory, pattern)?;
    }
    test_kernel(memory)?;
    let timer = CopyTimer::new(memory, CHUNK_BYTES)?;
    let measurements = Measurements {
        used_bytes: total.saturating_sub(free) as u64,
        tested_bytes: memory.len() as u64,
        to_gpu_bytes_per_second: best_speed(&timer, Route::ToGpu)?,
        to_host_bytes_per_second: best_speed(&timer, Route::ToHost)?,
        within_gpu_bytes_per_second: best_speed(&timer, Route::WithinGpu)?,
    };
    Ok((memory, measurements))
}

/// Fills the whole stretch before reading any back. Each chunk starts with its own offset, so that
/// two addresses that lead to the same cells are found out.
fn test_memory(memory: Memory, pattern: &[u32]) -> Result<()> {
    let (mut expected, mut found) = (pattern.to_vec(), vec![0; pattern.len()]);
    let offsets = (0..memory.len()).step_by(CHUNK_BYTES);
    for offset in offsets.clone() {
        expected[0] = pattern[0] ^ offset as u32;
        memory.part(offset, CHUNK_BYTES).write(&expected)?;
    }
    for offset in offsets {
        expected[0] = pattern[0] ^ offset as u32;
        memory.part(offset, CHUNK_BYTES).read(&mut found)?;
        if found != expected {
            let good_words = found.iter().zip(&expected).take_while(|(a, b)| a == b).count();
            return Err(GpuFault::BadMemory { offset: offset + good_words * size_of::<u32>() });
        }
    }
    Ok(())
}

fn test_kernel(memory: Memory) -> Result<()> {
    let threads = CHURN.blocks * CHURN.threads;
    // The last few threads must take the other branch and leave their words alone.
    let count = threads - 5;
    let mut found = vec![0; threads as usize];
    memory.write(&found)?;
    // SAFETY: these are the kernel's parameters. It writes `count` words, and `write` has just
    // checked that more than that fit.
    unsafe { memory.run(&CHURN, [count, CHURN_ROUNDS]) }?;
    memory.read(&mut found)?;

    let expected = (0..threads).map(|index| if index < count { churn(index) } else { 0 });
    match expected.zip(&found).filter(|(expected, found)| expected != *found).count() {
        0 => Ok(()),
        wrong => Err(GpuFault::WrongResult { wrong, total: found.len() }),
    }
}

/// What churn.ptx computes. IEEE 754 fixes the rounding of each step, so the two agree to the bit.
fn churn(index: u32) -> u32 {
    (0..CHURN_ROUNDS).fold(index, |value, _| {
        let value = value.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        value ^ (value as f32).mul_add(0.75, 1.0).to_bits()
    })
}

/// The best of a few runs, in bytes a second: a GPU that was idle takes a moment to speed up.
fn best_speed(timer: &CopyTimer, route: Route) -> Result<u64> {
    (0..5).try_fold(0, |best: u64, _| {
        let (bytes, time) = timer.time(route, 4)?;
        Ok(best.max((bytes as f64 / time.as_secs_f64()) as u64))
    })
}

/// Some chipsets offer direct copies and then lose the data, which hangs or corrupts a job.
fn test_link(from: Memory, to: Memory, peer: u32, patterns: &Patterns) -> Result<()> {
    let [sent, stale] = patterns.0.each_ref().map(|pattern| &pattern[..PEER_COPY_WORDS]);
    let mut found = vec![0; PEER_COPY_WORDS];
    from.write(sent)?;
    to.write(stale)?;
    from.part(0, size_of_val(sent)).send(to)?;
    to.read(&mut found)?;
    if found == sent { Ok(()) } else { Err(GpuFault::BadPeerCopy { peer }) }
}
