"""Open MPI 5, Intel MPI, Ray and Grid Engine each start muster on real nodes."""

import os
import secrets
import shutil
from pathlib import Path

import pytest
from conftest import REPOSITORY, WORKERS, Finished, needs, other_python, wait_until
from network import built_network  # noqa: F401
from slurm import EXAMPLES, REPORT, assert_reduced

pytestmark = needs("torch")

SUM = WORKERS / "torch_sum.py"


@pytest.fixture
def remote_shell(network):
    """Stands in for ssh: it runs a line on a host, in an environment without the caller's job."""
    kept = " ".join(f"{name}='{value}'" for name, value in network.env.items())
    hosts = [
        f"{name}) set -- {' '.join(network.enter(n))} ;;" for n, name in enumerate(network.names)
    ]
    path = network.directory / "rsh"
    path.write_text(f"""#!/bin/sh
        while [ "${{1#-}}" != "$1" ]; do shift; done
        host=$1; shift; line=$*
        case $host in {" ".join(hosts)} esac
        exec env -i {kept} "$@" sh -c "$line"
    """)
    path.chmod(0o755)
    return path


def test_open_mpi_5_starts_a_muster_on_each_node(network, remote_shell):
    mpiexec = other_python("clusters").with_name("mpiexec")
    options = "--allow-run-as-root --bind-to none --host birch,cedar -x MASTER_ADDR=birch"
    env = {"PRTE_MCA_plm_ssh_agent": str(remote_shell)}
    job = network.call(0, mpiexec, *options.split(), "muster", "run", "-n", 2, SUM, env=env)
    assert_reduced(job, 4)


def test_intel_mpi_starts_a_muster_for_each_rank(network, remote_shell):
    programs = other_python("intel").parent
    options = "-hosts birch,cedar -n 4 -ppn 2 -genv MASTER_ADDR birch"
    env = {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": str(remote_shell)}
    env["PATH"] = f"{network.env['PATH']}:{programs}"
    job = network.call(0, programs / "mpiexec", *options.split(), "muster", "run", SUM, env=env)
    assert_reduced(job, 4)


def test_the_recipe_for_ray_forms_one_job(network, tmp_path):
    python = other_python("clusters")
    (network.directory / "report.py").write_text(REPORT)
    env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    env.update(RAY_ADDRESS="192.0.2.1:6379", RAY_USAGE_STATS_ENABLED="0", RAY_DEDUP_LOGS="0")
    start = f"{python.with_name('ray')} start --num-cpus 1 --object-store-memory 100000000"
    # Ray's sockets need a short path, and each node a directory of its own.
    own_tmp = "mount -t tmpfs tmpfs /run; export RAY_TMPDIR=/run"
    worker = f"{start} --node-ip-address 192.0.2.2 --address $RAY_ADDRESS --block"
    network.serve(1, f"{own_tmp}; until [ -e head.up ]; do sleep 0.1; done; {worker}", env)
    head = f"""
        {own_tmp}
        {start} --node-ip-address 192.0.2.1 --head --include-dashboard false
        touch head.up
        {python} {REPOSITORY}/examples/ray_job.py 2 0 -n 2 --log-dir logs report.py
    """
    status = network.serve(0, head, env).wait(300)
    output = "".join(path.read_text() for path in network.directory.glob("logs/**/stdout.log"))
    rows = Finished(status, output, (network.directory / "daemons.0").read_text()).exited(0).results
    assert [(row["rank"], row["world"]) for row in rows] == [(rank, 4) for rank in range(4)]
    assert {row["host"] for row in rows} == {"ash", "birch"}
    assert len({(row["master"], row["port"]) for row in rows}) == 1


def grid_engine_object(**fields):
    return "".join(f"{name} {value}\n" for name, value in fields.items())


@pytest.fixture
def grid_engine(network):
    """The first node is the master, and the others run jobs. Gives the clients' variables."""
    packages = os.environ.get("MUSTER_TEST_GRID_ENGINE")
    if not packages:
        pytest.skip("needs Grid Engine's packages, which scripts/test unpacks")
    home, defaults = network.directory, Path(packages, "usr/share/gridengine")
    env = {"SGE_ROOT": f"{home}/sge", "SGE_CELL": "default"}
    env.update(SGE_QMASTER_PORT="6444", SGE_EXECD_PORT="6445")
    shutil.copytree(f"{packages}/var/lib/gridengine", home / "sge", symlinks=True)
    for directory in ("sge/default/common", "spool/spooldb", "spool/qmaster", "spool/execd"):
        (home / directory).mkdir(parents=True)

    def adapt(name, **changes):
        text = (defaults / name).read_text().replace("/var/spool/gridengine", f"{home}/spool")
        lines = [line.split(None, 1) for line in text.splitlines() if line[:1].isalpha()]
        return grid_engine_object(**{**dict(lines), **changes})

    (home / "sge/default/common/bootstrap").write_text(
        adapt("default-bootstrap", admin_user="none")
    )
    (home / "sge/default/common/act_qmaster").write_text("ash\n")
    settings = {"min_uid": 0, "min_gid": 0, "mailer": "/bin/true", "load_report_time": "00:00:02"}
    (home / "global").write_text(adapt("default-configuration", **settings))
    unused = dict.fromkeys(
        ["user_lists", "xuser_lists", "start_proc_args", "stop_proc_args"], "NONE"
    )
    (home / "pe").write_text(
        grid_engine_object(pe_name="nodes", slots=9, allocation_rule=1, control_slaves="TRUE")
        + grid_engine_object(job_is_first_task="FALSE", urgency_slots="min", qsort_args="NONE")
        + grid_engine_object(accounting_summary="FALSE", **unused)
    )
    for node in range(3):
        network.run(node, *f"mount -t overlay -o lowerdir={packages}/usr:/usr usr /usr".split())
    master = f"""
        PATH=$PATH:/usr/lib/gridengine
        spoolinit berkeleydb libspoolb {home}/spool/spooldb init
        spooldefaults configuration global
        spooldefaults complexes {defaults}/util/resources/centry
        spooldefaults usersets {defaults}/util/resources/usersets
        spooldefaults managers root
        sge_qmaster
        until qconf -as ash,birch,cedar; do sleep 0.2; done
        qconf -ah birch,cedar
        qconf -Ap pe
        qconf -sq | sed 's/^qname.*/qname main/; s/^pe_list.*/pe_list nodes/' >queue
        qconf -Aq queue
        set_queue() {{ qconf -rattr queue "$1" "$2" main; }}
        set_queue load_thresholds NONE; set_queue tmpdir /run
        set_queue hostlist birch,cedar
        qconf -ssconf | sed 's/^schedule_interval.*/schedule_interval 0:0:1/' >scheduler
        qconf -Msconf scheduler
        touch master.up
        exec sleep infinity
    """
    daemon = network.serve(0, master, env)
    wait_until(lambda: daemon.poll() is not None or (home / "master.up").exists())
    assert daemon.poll() is None, (home / "daemons.0").read_text()
    for node in (1, 2):
        network.serve(node, "mount -t tmpfs tmpfs /run; sge_execd; exec sleep infinity", env)
    return env


def test_the_example_for_grid_engine_trains(network, grid_engine):
    home = network.directory
    (home / "venv/bin").mkdir(parents=True)
    (home / "venv/bin/activate").write_text(f"PATH={network.env['PATH']}\n")
    shutil.copy(SUM, home / "train.py")
    submit = ["qsub", "-V", "-sync", "y", "-pe", "nodes", 2, "-o", "out", "-e", "err"]
    job = network.call(0, *submit, EXAMPLES / "train.sge", env=grid_engine)
    assert (home / "out").exists(), job
    assert_reduced(Finished(job.status, (home / "out").read_text(), (home / "err").read_text()), 2)
