"""The published schemas fit real files, as an independent validator judges them."""

import json

import pytest
from conftest import REPOSITORY

jsonschema = pytest.importorskip("jsonschema")
tomllib = pytest.importorskip("tomllib")


def validator(name):
    schema = json.loads((REPOSITORY / "docs" / "schemas" / f"{name}.json").read_text())
    return jsonschema.Draft202012Validator(schema)


def test_every_case_fits_and_a_mistyped_one_does_not():
    cases = validator("case")
    for folder in ("tests/cases", "plugins/templates"):
        for path in (REPOSITORY / folder).rglob("*.json"):
            case = json.loads(path.read_text())
            cases.validate(case)
    assert not cases.is_valid({**case, "expect": {"wrokers": 1}})


def test_what_muster_writes_fits(muster):
    validator("snapshot").validate(json.loads(muster("capture").exited(0).stdout))
    validator("plan").validate(json.loads(muster("plan", "--json", "--explain").exited(0).stdout))
    muster("run", "--report", "report.json", "--max-restarts", 1, "false").exited(1)
    validator("report").validate(json.loads((muster.directory / "report.json").read_text()))


def test_the_manuals_configuration_fits_and_its_options_are_taken(muster):
    page = (REPOSITORY / "docs" / "configuration.md").read_text()
    example = page.split("```toml\n")[1].partition("```")[0]
    validator("configuration").validate(tomllib.loads(example))
    (muster.directory / "config.toml").write_text(example.partition("[[plugin]]")[0])
    plan = json.loads(muster("plan", "--json", "--config", "config.toml").exited(0).stdout)
    assert (plan["framework"], plan["workers"][0]["env"]["NCCL_DEBUG"]) == ("jax", "WARN")
