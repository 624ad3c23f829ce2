//! The directory through which SageMaker talks to a container, and the files that end a job.

use muster_sdk::{File, Moment, Refusal, Surroundings, excerpt};

pub const BASE_VARIABLE: &str = "SAGEMAKER_BASE_DIR";

/// SageMaker shows no more of the failure file than this.
const FAILURE_REASON_CHARS: u32 = 1024;

/// `/opt/ml`, or wherever `SAGEMAKER_BASE_DIR` moves it.
pub struct Base {
    root: String,
    pub is_relocated: bool,
}

impl Base {
    pub fn find(node: &dyn Surroundings) -> Result<Self, Refusal> {
        match crate::non_empty(node, BASE_VARIABLE) {
            None => Ok(Self { root: "/opt/ml".into(), is_relocated: false }),
            Some(root) if root.starts_with('/') => {
                Ok(Self { root: root.trim_end_matches('/').into(), is_relocated: true })
            }
            Some(root) => Err(Refusal::new(
                BASE_VARIABLE,
                format!("{} is not an absolute path", excerpt(&root)),
                "Begin it with /, or unset it to use /opt/ml.",
            )),
        }
    }

    pub fn join(&self, relative: &str) -> String {
        format!("{}/{relative}", self.root)
    }

    pub fn config_file(&self, name: &str) -> String {
        self.join(&format!("input/config/{name}"))
    }

    /// A script that wrote its own reason knew best.
    pub fn failure_file(&self) -> File {
        File {
            keep_existing: true,
            max_chars: Some(FAILURE_REASON_CHARS),
            ..File::new(
                Moment::Failure,
                self.join("output/failure"),
                "{cause}\nExitCode {status}\n",
            )
        }
    }

    pub fn success_file(&self) -> File {
        File::new(Moment::Success, self.join("output/success"), "")
    }

    /// The service makes these, but a job that is tried out elsewhere may lack them.
    pub fn output_directories(&self) -> [File; 2] {
        ["model", "output/data"].map(|relative| File::directory(&self.join(relative)))
    }
}
