"""A warm start gives what a cold one would, or else the start is cold."""

import os
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from conftest import MUSTER, wait_until
from python_job import METHODS, descendants, is_alive, program, touched
from watching import ask, says

# The first attempt runs until it is told to fail, and the second reports.
END = """
if os.environ["MUSTER_ATTEMPT"] == "0":
    touch("up." + os.environ["RANK"])
    wait_for("fail")
    sys.exit(1)
report(value=value, was_warm=was_warm, nice=os.nice(0), policy=os.sched_getscheduler(0),
       oom=open("/proc/self/oom_score_adj").read(), argv=sys.argv, path=sys.path,
       variables=sorted(os.environ), title=open("/proc/self/cmdline").read().strip("\\0"))
"""
WARM = "is warm, up to"
UNFIT = "cannot be imported ahead"


def install(muster, name, source):
    path = muster.directory / "site-packages" / f"{name}.py"
    path.parent.mkdir(exist_ok=True)
    path.write_text("import os\n" + source)


def start(muster, source, *flags, command=None):
    body = "was_warm = 'heavy' in sys.modules\n" + textwrap.dedent(source) + END
    script = program(muster, body)
    (muster.directory / "fail").unlink(missing_ok=True)
    for old in muster.directory.glob("up.*"):
        old.unlink()
    env = {"PYTHONPATH": str(muster.directory / "site-packages"), "PYTHONDONTWRITEBYTECODE": "1"}
    job = muster.start(
        "run", "-v", "-n", 2, "--max-restarts", 1, *flags, *(command or [script, "-x"]), env=env
    )
    touched(muster, "up.0", "up.1")
    return job


def restart(muster, job):
    (muster.directory / "fail").touch()
    return job.finish().exited(0)


def column(job, name):
    return [result[name] for result in job.results]


def standbys(job):
    titled = (
        pid
        for pid in descendants(job.process.pid, 2)
        if b"muster: standby" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )
    return list(titled)


@pytest.mark.parametrize("method", METHODS)
def test_a_warm_worker_differs_only_in_its_speed_and_its_title(muster, method):
    install(muster, "heavy", "VALUE = 7")
    install(muster, "late", "")
    source = "import heavy, own; value = heavy.VALUE, 'late' in sys.modules; import late"
    program(muster, "assert 'was_warm' in vars(sys.modules['__main__'])", "own.py")
    cold = restart(muster, start(muster, source, "--start-method", method, "--standby", "off"))
    job = start(muster, source, "--start-method", method)
    says(job, *((f"{WARM} late", 2) if method == "spawn" else ("the next attempt is forked", 1)))
    warm = restart(muster, job)
    assert column(warm, "was_warm") == [True, True] and column(cold, "was_warm") == [False, False]
    assert column(warm, "value") == [[7, True]] * 2
    assert [title.rpartition("\0")[2] for title in column(warm, "title")] == [
        "(rank 0)",
        "(rank 1)",
    ]
    for name in ("nice", "policy", "oom", "argv", "path", "variables"):
        assert column(warm, name) == column(cold, name), name


@pytest.mark.parametrize(
    ("package", "before", "values", "reason"),
    [
        (
            "VALUE = os.environ.get('MODE')",
            "os.environ['MODE'] = 'a'",
            ["a", "a"],
            "the script sets MODE",
        ),
        (
            "import plug; VALUE = plug.V",
            "sys.path.insert(0, 'vendor')",
            ["own", "own"],
            "has a plug of its own",
        ),
        ("import own; VALUE = 1", "", [1, 1], "own, which is not an installed package"),
        (
            "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start(); VALUE=1",
            "",
            [1, 1],
            "number of threads",
        ),
    ],
    ids=["variable", "path", "own module", "thread"],
)
def test_an_import_that_depends_on_the_script_is_not_done_ahead(
    muster, package, before, values, reason
):
    install(muster, "heavy", package)
    install(muster, "plug", "V = 'installed'")
    program(muster, "V = 'own'", "vendor/plug.py")
    program(muster, "assert 'was_warm' in vars(sys.modules['__main__'])", "own.py")
    job = start(muster, f"{before}\nimport heavy; value = heavy.VALUE")
    says(job, UNFIT, 2)
    job = restart(muster, job)
    assert reason in job.stderr and column(job, "was_warm") == [False, False]
    assert column(job, "value") == values


@pytest.mark.parametrize("method", METHODS)
def test_a_package_that_reads_its_rank_and_attempt_gets_the_right_ones(muster, method):
    install(muster, "heavy", "VALUE = os.getenv('RANK', '?') + os.environ['MUSTER_ATTEMPT']")
    job = start(muster, "import heavy; value = heavy.VALUE", "--start-method", method)
    says(job, *((WARM, 2) if method == "spawn" else (UNFIT, 1)))
    job = restart(muster, job)
    assert column(job, "value") == ["01", "11"] and "as it is imported" in job.stderr


@pytest.mark.parametrize(("kept", "stays_warm"), [("", True), ("COPY = ", False)])
def test_a_copy_of_all_variables_counts_only_if_it_is_kept(muster, kept, stays_warm):
    install(muster, "heavy", f"{kept}dict(os.environ)")
    job = start(
        muster, "import heavy; value = getattr(heavy, 'COPY', os.environ)['MUSTER_ATTEMPT']"
    )
    says(job, WARM, 2)
    job = restart(muster, job)
    assert column(job, "value") == ["1", "1"] and column(job, "was_warm") == [stays_warm] * 2


@pytest.mark.parametrize("compiled", ["", "import numpy"], ids=["pure", "compiled"])
def test_a_variable_that_the_script_sets_only_after_a_restart_is_seen(muster, compiled):
    install(muster, "heavy", f"{compiled}\nVALUE = os.environ.get('RESUME')")
    source = """
        if os.path.exists("fail"):
            os.environ["RESUME"] = "yes"
        import heavy
        value = heavy.VALUE, "_muster_probe" in sys.modules
    """
    job = start(muster, source)
    says(job, WARM, 2)
    assert column(restart(muster, job), "value") == [["yes", True]] * 2


@pytest.mark.parametrize("method", METHODS)
def test_a_package_that_is_upgraded_in_mid_job_is_imported_anew(muster, method):
    install(muster, "heavy", "VALUE = 'old'")
    job = start(muster, "import heavy; value = heavy.VALUE", "--start-method", method)
    says(job, *((WARM, 2) if method == "spawn" else ("the next attempt is forked", 1)))
    install(muster, "heavy", "VALUE = 'newer'")
    job = restart(muster, job)
    assert column(job, "value") == ["newer", "newer"] and "heavy.py has changed" in job.stderr


def test_a_wrapper_script_starts_cold(muster):
    install(muster, "heavy", "")
    job = start(
        muster,
        "import heavy; value = os.environ['W']",
        command=["sh", "-c", "W=w python3 program.py"],
    )
    job = restart(muster, job)
    assert (
        column(job, "value") == ["w", "w"]
        and "restarts will be cold: `sh` is not Python" in job.stderr
    )


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_a_standby_that_fails_costs_only_its_speed(muster, fault):
    install(muster, "heavy", "")
    job = start(muster, "import heavy; value = 1")
    says(job, WARM, 2)
    victim = standbys(job)[0]
    os.kill(victim, fault)
    job = restart(muster, job)
    assert (
        column(job, "value") == [1, 1] and True in column(job, "was_warm") and not is_alive(victim)
    )


def test_standbys_yield_to_the_workers_and_none_outlives_muster(muster):
    install(muster, "heavy", "")
    job = start(muster, "import heavy; value = 1")
    says(job, WARM, 2)
    waiting = standbys(job)
    assert len(waiting) == 2 and not {it["pid"] for it in ask(muster, job)["workers"]} & {*waiting}
    for pid in waiting:
        assert (
            os.getpriority(os.PRIO_PROCESS, pid) == 19
            or os.sched_getscheduler(pid) == os.SCHED_BATCH
        )
        assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"
    job.process.kill()
    wait_until(lambda: not any(map(is_alive, waiting)))


def test_a_node_that_is_short_of_memory_starts_cold(muster):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    install(muster, "heavy", "")
    script = program(
        muster,
        "was_warm = value = 'heavy' in sys.modules\nimport heavy\ntime.sleep(3)\ntouch('fail')"
        + END,
    )
    (muster.directory / "meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 900000 kB\n")
    inside = f'mount --bind meminfo /proc/meminfo && exec "$0" run -v --max-restarts 1 {script}'
    env = {**muster.env, "PYTHONPATH": str(muster.directory / "site-packages")}
    command = ["unshare", "--mount", "sh", "-c", inside, MUSTER]
    job = subprocess.run(
        command, cwd=muster.directory, env=env, capture_output=True, text=True, check=True
    )
    assert (
        '"was_warm": false' in job.stdout
        and "starts cold: the node is short of memory" in job.stderr
    )


def test_an_attempt_that_trained_is_restarted_at_once_and_a_crash_loop_backs_off(muster):
    flags = ["run", "--max-restarts", 3, "--progress", "step"]
    assert "restarting in" not in muster(*flags, "sh", "-c", "echo step; exit 1").exited(1).stderr
    assert "restarting in 500ms" in muster(*flags, "sh", "-c", "echo no; exit 1").exited(1).stderr
