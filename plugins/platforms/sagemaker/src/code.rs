//! The job's code: fetching it, installing it, and the command that runs it.

use muster_sdk::{Command, CommandKind, Refusal, Step, Surroundings, excerpt};

use crate::hyperparameters::{PROGRAM, SUBMIT_DIRECTORY};
use crate::job::Job;
use crate::non_empty;

pub enum Code {
    /// Its kind decides the command, so nothing more can be said until this step has run.
    Elsewhere(Step),
    Present {
        command: Command,
        set_up: Option<Step>,
    },
}

impl Code {
    pub fn find(node: &dyn Surroundings, python: &str, job: &Job) -> Result<Self, Refusal> {
        let program = program(node, job)?;
        let directory = job.code_directory();
        let names = node.list_directory(&directory)?.unwrap_or_default();
        if names.is_empty() {
            return stage(python, job).map(Self::Elsewhere);
        }
        let holds = |wanted: &str| names.iter().any(|name| name.trim_end_matches('/') == wanted);
        let requirements: &[_] =
            if holds("requirements.txt") { &["-r", "requirements.txt"] } else { &[] };
        let present = |kind, target: String, set_up| {
            Ok(Self::Present { command: Command::new(kind, target, Vec::new()), set_up })
        };

        if holds("setup.py") && !program.ends_with(".sh") {
            let module = program.strip_suffix(".py").unwrap_or(program).replace('/', ".");
            let install = pip(node, python, "the job's package", &[&["."], requirements].concat());
            return present(CommandKind::Module, module, Some(install));
        }
        if !program.split('/').next().is_some_and(holds) {
            let cause = format!("it does not hold the entry point {}", excerpt(program));
            let remedy = format!(
                "Correct {PROGRAM}. If the code is meant to come from {SUBMIT_DIRECTORY}, \
                 leave this directory empty in the image."
            );
            return Err(Refusal::new(directory, cause, remedy));
        }
        if program.ends_with(".py") {
            let install = (!requirements.is_empty())
                .then(|| pip(node, python, "requirements.txt", requirements));
            return present(CommandKind::Script, program.into(), install);
        }
        let path = format!("./{program}");
        if lacks_interpreter_line(node, &format!("{directory}/{program}")) {
            let command = Command::new(CommandKind::Program, "/bin/sh", vec![path]);
            return Ok(Self::Present { command, set_up: None });
        }
        present(CommandKind::Program, path.clone(), Some(make_executable(&path)))
    }
}

fn program<'a>(node: &dyn Surroundings, job: &'a Job) -> Result<&'a str, Refusal> {
    let Some(program) = job.program.as_deref() else {
        let remedy = "Give the estimator an entry_point, or set SAGEMAKER_PROGRAM in the image.";
        return Err(job.hyperparameters.refuse(
            PROGRAM,
            "is missing, so there is nothing to run",
            remedy,
        ));
    };
    if is_plain_relative_path(program) {
        return Ok(program);
    }
    let problem = format!("is {}, not a plain path inside the code directory", excerpt(program));
    let remedy = "Use a relative path of letters, digits and ._+-/ such as src/train.py, with no \
                  `.` or `..` part and no leading - or +.";
    Err(match non_empty(node, "SAGEMAKER_PROGRAM") {
        Some(_) => Refusal::new("SAGEMAKER_PROGRAM", format!("it {problem}"), remedy),
        None => job.hyperparameters.refuse(PROGRAM, &problem, remedy),
    })
}

fn is_plain_relative_path(path: &str) -> bool {
    !path.starts_with(['-', '+'])
        && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-/".contains(&byte))
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The toolkit starts scripts from a shell, which runs such a one itself. The kernel would not.
fn lacks_interpreter_line(node: &dyn Surroundings, path: &str) -> bool {
    path.ends_with(".sh")
        && matches!(node.read_file(path), Ok(Some(text)) if !text.starts_with("#!"))
}

fn stage(python: &str, job: &Job) -> Result<Step, Refusal> {
    let (source, directory) = (job.submit_directory(), job.code_directory());
    if source.trim_end_matches('/') == directory {
        let cause = format!("it holds no code, and {SUBMIT_DIRECTORY} names no other source");
        let remedy = "Copy the code there in the image, or give the estimator a source_dir.";
        return Err(Refusal::new(directory, cause, remedy));
    }
    Ok(Step::new(
        format!("Fetching the code from {source}"),
        [python, "-c", include_str!("steps/stage.py"), &source, &directory, &job.region],
        format!(
            "the code could not be fetched from {source}. Check {SUBMIT_DIRECTORY}, and that the \
             job's role may read it."
        ),
    ))
}

fn pip(node: &dyn Surroundings, python: &str, what: &str, targets: &[&str]) -> Step {
    let runner = match non_empty(node, "CA_REPOSITORY_ARN") {
        Some(_) => ["-c", include_str!("steps/codeartifact_pip.py")],
        None => ["-m", "pip"],
    };
    Step::new(
        format!("Installing {what}"),
        [&[python][..], &runner, &["install"], targets].concat(),
        format!("pip could not install {what}. Correct it, or install it in the image."),
    )
}

/// Archives often lose the mode, while code that is part of the image may be read-only.
fn make_executable(path: &str) -> Step {
    Step::new(
        format!("Making {path} executable"),
        ["/bin/sh", "-c", r#"test -x "$1" || chmod +x "$1""#, "sh", path],
        format!("the entry point {path} could not be made executable. Check its name and owner."),
    )
}
