"""Makes a bare xgboost.collective.init() join the job, as does a bare CommunicatorContext().

XGBoost documents the DMLC_* variables, but 3.2 reads none, and each worker would train alone.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def adapt(module: "ModuleType") -> None:
    import functools
    import os

    real = module.init

    @functools.wraps(real)
    def init(**given: object) -> object:
        if "dmlc_tracker_uri" in given or given.get("dmlc_communicator", "rabit") != "rabit":
            return real(**given)
        defaults = {
            "dmlc_tracker_uri": os.environ["DMLC_TRACKER_URI"],
            "dmlc_tracker_port": int(os.environ["DMLC_TRACKER_PORT"]),
            "dmlc_task_id": os.environ["DMLC_TASK_ID"],
            # The tracker starts with the workers, and may be the slower to import XGBoost.
            "dmlc_retry": 6,
        }
        return real(**{**defaults, **given})

    vars(module)["init"] = init
