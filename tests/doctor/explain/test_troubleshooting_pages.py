import re
import runpy
from functools import cache
from pathlib import Path

from helpers.doctor.explain.kinds import catalogue

ROOT = Path(__file__).parents[3]
INDEX = ROOT / "docs" / "troubleshooting.md"


@cache
def sections(page):
    """The text under each heading, by the anchor that GitHub gives the heading."""
    _, *parts = re.split(r"(?m)^#+ (.+)$", page.read_text(encoding="utf-8"))
    headings = (re.sub(r"\]\(.*?\)|[^\w -]", "", heading) for heading in parts[::2])
    return dict(zip((heading.lower().replace(" ", "-") for heading in headings), parts[1::2], strict=True))


def test_the_pages_are_up_to_date():
    written = runpy.run_path(str(ROOT / "tools" / "write_troubleshooting.py"))["pages"]()
    stored = {page: page.read_text(encoding="utf-8") for page in [INDEX, *INDEX.with_suffix("").iterdir()]}
    assert stored == written, "Run tools/write_troubleshooting.py"


def test_each_kind_that_explain_prints_leads_from_the_index_to_its_entry():
    links = dict(re.findall(r"(?m)^- \[`(.+?)`\]\((.+?)\)", INDEX.read_text(encoding="utf-8")))
    for kind in catalogue():
        page, _, anchor = links[kind.name].partition("#")
        entry = sections(INDEX.parent / page)[anchor]
        assert kind.title in entry and kind.example in entry


def test_each_link_to_the_pages_leads_to_a_page_and_a_heading():
    patterns = ("*.md", "docs/**/*.md", "notebooks/*.ipynb", "helpers/**/*.py", "helpers/**/*.toml")
    links = [
        (source, *link)
        for pattern in patterns
        for source in ROOT.glob(pattern)
        for link in re.findall(
            r"([\w./]*troubleshooting(?:/[\w-]+)?\.md)#?([\w-]*)", source.read_text("utf-8")
        )
    ]
    assert len(links) > len(catalogue())
    for source, path, anchor in links:
        page = (ROOT if path.startswith("docs/") else source.parent) / path
        assert page.is_file() and (not anchor or anchor in sections(page)), f"{source.name}: {path}#{anchor}"
