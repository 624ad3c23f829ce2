"""Makes a bare jax.distributed.initialize() honour JAX_NUM_PROCESSES and JAX_PROCESS_ID.

JAX reads no variable of its own for either, and would take them from whatever Slurm or MPI
variables it finds. The arguments that the program passes always win.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def adapt(module: "ModuleType") -> None:
    import functools
    import inspect
    import os

    real = module.initialize
    signature = inspect.signature(real)

    @functools.wraps(real)
    def initialize(*args: object, **kwargs: object) -> object:
        given = dict(signature.bind(*args, **kwargs).arguments)
        if "JAX_NUM_PROCESSES" not in os.environ or "JAX_PROCESS_ID" not in os.environ:
            return real(**given)
        defaults = {
            "num_processes": int(os.environ["JAX_NUM_PROCESSES"]),
            "process_id": int(os.environ["JAX_PROCESS_ID"]),
            "cluster_detection_method": "deactivate",
        }
        for name, value in defaults.items():
            if given.get(name) is None and name in signature.parameters:
                given[name] = value
        return real(**given)

    vars(module)["initialize"] = initialize
