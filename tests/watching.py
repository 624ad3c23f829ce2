"""Asking a running job about itself, and waiting for what it says."""

import json

from conftest import REPOSITORY, wait_until


def ask(muster, job, command="status"):
    """The JSON answer, checked against its schema. None while the job cannot be asked."""
    answer = muster(command, "--pid", job.process.pid, "--json")
    assert job.process.poll() is None, "the job has ended"
    return validated(command, json.loads(answer.stdout)) if answer.status == 0 else None


def status_when(muster, job, condition):
    answers = []

    def holds():
        answers.append(ask(muster, job))
        return answers[-1] is not None and condition(answers[-1])

    wait_until(holds)
    return answers[-1]


def validated(name, document):
    import jsonschema

    schema = json.loads((REPOSITORY / "docs" / "schemas" / f"{name}.json").read_text())
    jsonschema.validate(document, schema)
    return document


def says(job, words, times=1):
    """Waits until muster has."""

    def has_said():
        has_ended = job.process.poll() is not None
        text = job.stderr.read_text(errors="replace")
        assert text.count(words) >= times or not has_ended, text
        return text.count(words) >= times

    wait_until(has_said)


def report_of(muster):
    return validated("report", json.loads((muster.directory / "report.json").read_text()))
