"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import re
import runpy
import shlex

import pytest

import mdajax
from mdajax.cli import chosen, commands
from mdajax.config.shipped import shipped_configs
from mdajax.inference.model_files import save_model
from tests.support import ROOT, random_model, write_photos

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if snippets(p, "python")], ids=lambda p: p.stem)
def test_a_pages_python_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path, {"new_photos": 2, "out": 0})
    save_model(random_model("wrn10_1"), tmp_path / "out/model")
    exec("\n".join(snippets(page, "python")), names := {"__name__": "__main__"})
    assert names.get("get_config", mdajax.default_config)().steps == 0


def test_every_command_parses(monkeypatch):
    monkeypatch.chdir(ROOT)
    text = "".join(s for page in PAGES for s in snippets(page, "sh")).replace("\\\n", "")
    text = re.sub(r"\[.*\]", "", text.replace("python -m mdajax.main", "mdajax train"))
    lines = re.findall(r"^(?:srun )?mdajax (.*)", text, re.MULTILINE)
    assert len(lines) > 20
    for command, *arguments in (shlex.split(line, comments=True) for line in lines):
        flags = commands.module_of(command).parse(arguments)
        if command == "train" and flags.config in shipped_configs():
            chosen.config(flags, flags.config)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_its_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_is_what_the_docstrings_say():
    expected = runpy.run_path(str(ROOT / "docs/refresh.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text() == expected, "python docs/refresh.py reference"


def test_the_architecture_page_quotes_code_that_exists():
    quotes = re.findall(r"\| `(\S+\.py)`: `(.*)` \|", (ROOT / "docs/architecture.md").read_text())
    assert len(quotes) == 6
    assert all(code in (ROOT / "mdajax" / name).read_text() for name, code in quotes)
