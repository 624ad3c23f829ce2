//! An interpreter for a small part of PTX. It refuses any instruction that it does not know.

use std::collections::HashMap;

use super::machine::Status;

/// Every operand is a slot in one array: these three, then parameters, registers and constants.
const SPECIAL_REGISTERS: [&str; 3] = ["%ctaid.x", "%ntid.x", "%tid.x"];

#[derive(Clone, Default)]
pub struct Kernel {
    pub name: String,
    pub parameter_sizes: Vec<usize>,
    slots: Vec<u64>,
    slot_names: HashMap<String, usize>,
    labels: HashMap<String, usize>,
    instructions: Vec<Instruction>,
}

#[derive(Clone)]
struct Instruction {
    /// The predicate's slot, and the value for which the instruction runs.
    guard: Option<(usize, bool)>,
    action: Action,
    operands: [usize; 4],
}

#[derive(Clone)]
enum Action {
    Compute(fn(u64, u64, u64) -> u64),
    Branch(String),
    Store,
    Return,
}

impl Kernel {
    pub fn parse(source: &str) -> Option<Self> {
        let code: Vec<_> = source.lines().filter_map(|line| line.split("//").next()).collect();
        let code = code.join("\n");
        let (name, rest) = code.split_once(".visible .entry")?.1.split_once('(')?;
        let (parameters, rest) = rest.split_once(')')?;
        let body = rest.trim().strip_prefix('{')?.strip_suffix('}')?;

        let mut kernel = Self { name: name.trim().to_owned(), ..Self::default() };
        SPECIAL_REGISTERS.iter().for_each(|name| kernel.declare(name, 0));
        for parameter in parameters.split(',') {
            let [".param", kind, name] = words(parameter)[..] else { return None };
            kernel.parameter_sizes.push(kind.strip_prefix(".u")?.parse::<usize>().ok()? / 8);
            kernel.declare(name, 0);
        }
        body.trim()
            .split_terminator(';')
            .try_for_each(|statement| kernel.add(&words(statement)))?;
        Some(kernel)
    }

    fn declare(&mut self, name: &str, value: u64) {
        self.slot_names.insert(name.to_owned(), self.slots.len());
        self.slots.push(value);
    }

    fn add(&mut self, statement: &[&str]) -> Option<()> {
        let (&first, rest) = statement.split_first()?;
        if first == ".reg" {
            rest.get(1..)?.iter().for_each(|name| self.declare(name, 0xdead_beef));
        } else if let Some(label) = first.strip_suffix(':') {
            self.labels.insert(label.to_owned(), self.instructions.len());
            self.add(rest)?;
        } else if let Some(predicate) = first.strip_prefix('@') {
            let slot = self.slot(predicate.trim_start_matches('!'))?;
            self.add(rest)?;
            self.instructions.last_mut()?.guard = Some((slot, !predicate.starts_with('!')));
        } else {
            let (action, names) = match (first, rest) {
                ("bra", [label]) => (Action::Branch((*label).to_owned()), &[][..]),
                ("ret", []) => (Action::Return, rest),
                ("st.global.b32", [_, _]) => (Action::Store, rest),
                _ => (Action::Compute(operation(first)?), rest),
            };
            let mut operands = [0; 4];
            for (operand, name) in operands.iter_mut().zip(names) {
                *operand = self.slot(name.trim_matches(['[', ']']))?;
            }
            self.instructions.push(Instruction { guard: None, action, operands });
        }
        Some(())
    }

    fn slot(&mut self, operand: &str) -> Option<usize> {
        if !self.slot_names.contains_key(operand) {
            let (digits, radix) = operand.strip_prefix("0f").map_or((operand, 10), |hex| (hex, 16));
            self.declare(operand, u64::from_str_radix(digits, radix).ok()?);
        }
        Some(self.slot_names[operand])
    }

    /// Runs each thread of a one-dimensional launch in turn.
    pub fn run(
        &self,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
        mut store: impl FnMut(u64, u32) -> Result<(), Status>,
    ) -> Result<(), Status> {
        for (block, thread) in (0..blocks).flat_map(|b| (0..threads).map(move |t| (b, t))) {
            let mut slots = self.slots.clone();
            slots[..3].copy_from_slice(&[block, threads, thread].map(u64::from));
            slots[3..][..arguments.len()].copy_from_slice(arguments);
            let mut next = 0;
            while let Some(Instruction { guard, action, operands }) = self.instructions.get(next) {
                next += 1;
                if guard.is_some_and(|(slot, wanted)| (slots[slot] != 0) != wanted) {
                    continue;
                }
                let [first, a, b, c] = operands.map(|slot| slots[slot]);
                match action {
                    Action::Compute(operation) => slots[operands[0]] = operation(a, b, c),
                    Action::Branch(label) => next = self.labels[label],
                    Action::Store => store(first, a as u32)?,
                    Action::Return => break,
                }
            }
        }
        Ok(())
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()).collect()
}

fn operation(opcode: &str) -> Option<fn(u64, u64, u64) -> u64> {
    const LOW: u64 = u32::MAX as u64;
    fn real(bits: u64) -> f32 {
        f32::from_bits(bits as u32)
    }
    Some(match opcode {
        "mov.u32" | "mov.b32" | "ld.param.u32" => |a, _, _| a & LOW,
        "ld.param.u64" | "cvta.to.global.u64" => |a, _, _| a,
        "sub.u32" => |a, b, _| a.wrapping_sub(b) & LOW,
        "xor.b32" => |a, b, _| (a ^ b) & LOW,
        "mad.lo.u32" => |a, b, c| a.wrapping_mul(b).wrapping_add(c) & LOW,
        "mad.wide.u32" => |a, b, c| ((a & LOW) * (b & LOW)).wrapping_add(c),
        "setp.eq.u32" => |a, b, _| (a == b).into(),
        "setp.ge.u32" => |a, b, _| (a >= b).into(),
        "cvt.rn.f32.u32" => |a, _, _| (a as u32 as f32).to_bits().into(),
        "fma.rn.f32" => |a, b, c| real(a).mul_add(real(b), real(c)).to_bits().into(),
        _ => return None,
    })
}
