"""`muster.spawn` in a real Jupyter kernel, with Colab's variables."""

import os
import re
import signal
import threading

from conftest import DEADLINE, REPOSITORY, needs
from python_job import PRELUDE, is_alive, provide_package, touched

pytestmark = needs("ipykernel", "nbclient", "nbformat")

COLAB = {"COLAB_RELEASE_TAG": "release-colab", "COLAB_BACKEND_VERSION": "next", "COLAB_GPU": ""}


def client_for(notebook):
    from nbclient import NotebookClient

    return NotebookClient(notebook, timeout=DEADLINE, kernel_name="python3")


def execute(muster, client):
    """Returns each code cell's text and its error, if any, by the cell's id."""
    provide_package(muster)
    notebook = client.execute(env={**muster.env, **COLAB}, cwd=muster.directory)
    shown = {}
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        errors = [f"{out.ename}: {out.evalue}" for out in outputs if out.output_type == "error"]
        shown[cell.id] = ("".join(out.get("text", "") for out in outputs), "".join(errors))
    return shown


@needs("torch")
def test_the_example_trains_fails_and_trains_again(muster):
    import nbformat

    notebook = nbformat.read(REPOSITORY / "examples/notebook.ipynb", as_version=4)
    cells = execute(muster, client_for(notebook))

    fingerprints = []
    for text, error in (cells["train"], cells["again"]):
        weights = dict(re.findall(r"^(.*)'s weights: (\w+)$", text, re.MULTILINE))
        assert sorted(weights) == ["[0] the worker", "[1] the worker", "the notebook"], text
        assert (len(set(weights.values())), error) == (1, "")
        assert float(re.search(r"all the data: (\S+)", text)[1]) < 0.2, "untrained, it is near 0.6"
        fingerprints.append(weights["the notebook"])
    assert fingerprints[0] != fingerprints[1]

    text, error = cells["fail"]
    assert (text + error).count("return self.layers(inputs)") == 1, text
    assert error.startswith("JobError: rank 1 on ")
    for words in ("Traceback", "return self.layers(inputs)", "shapes cannot be multiplied"):
        assert words in error


def test_interrupting_the_kernel_stops_the_workers_and_the_next_cell_runs(muster):
    from nbformat.v4 import new_code_cell, new_notebook

    sources = {
        "define": PRELUDE + "import logging, muster; logging.basicConfig(format='%(message)s')",
        "endless": "muster.spawn(lambda: touch(str(muster.rank())) or time.sleep(1000), nprocs=2)",
        "next": "print(muster.spawn(lambda: logging.error('logged') or display('shown') or 7))",
        "exit": "muster.spawn(lambda: exit(3))",
    }
    cells = [new_code_cell(source, id=name) for name, source in sources.items()]
    cells[1].metadata.tags = cells[3].metadata.tags = ["raises-exception"]
    client = client_for(new_notebook(cells=cells))
    workers, survivors = [], []

    def interrupt():
        workers.extend(touched(muster, "0", "1"))
        os.killpg(client.km.provisioner.pgid, signal.SIGINT)

    client.on_cell_executed = lambda **_: survivors.extend(filter(is_alive, workers))
    threading.Thread(target=interrupt, daemon=True).start()
    shown = execute(muster, client)
    assert (shown["endless"][1], survivors) == ("KeyboardInterrupt: ", [])
    assert sorted(shown["next"][0].split()) == ["7", "logged", "shown"]
    assert "exited with status 3" in shown["exit"][1]
