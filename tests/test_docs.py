"""Every example in the manual runs as it stands."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from case_studies._study_file import read_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, clone):
    (clone / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    runpy.run_path("page.py")


def test_study_files_declare_what_they_say(clone):
    (text,) = blocks(ROOT / "docs/commands.md", "toml")
    (clone / "examples/manual.toml").write_text(text, "utf-8")
    study = read_study(clone / "examples/manual.toml", {}, {})
    assert study.problems[0].model.surface.size == 3 and study.samplers[0].target_accept == 0.9
    assert read_study(clone / "examples/study.toml", {}, {}).checks.hold_out == "wings"


def test_demo_prints_its_reports_path(clone, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lookback.py"])
    runpy.run_path("examples/lookback.py")
    report = Path(capsys.readouterr().out.splitlines()[-1])
    assert "Converged" in report.read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
