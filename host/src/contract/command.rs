//! What the workers run.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    Script,
    Module,
    Program,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub kind: CommandKind,
    pub target: String,
    pub arguments: Vec<String>,
}

impl Command {
    pub fn argv(&self, python: &str) -> Vec<String> {
        let interpreter: &[&str] = match self.kind {
            CommandKind::Script => &[python, "-u"],
            CommandKind::Module => &[python, "-u", "-m"],
            CommandKind::Program => &[],
        };
        let mut argv: Vec<_> = interpreter.iter().map(|&word| word.into()).collect();
        argv.push(self.target.clone());
        argv.extend_from_slice(&self.arguments);
        argv
    }
}
