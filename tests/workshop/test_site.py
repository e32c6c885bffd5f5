import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from bs4 import BeautifulSoup

from helpers.book.lessons import lesson_paths

pytest.importorskip("myst_nb", reason='needs the site tools: pip install -e ".[site]"')
pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Warnings are errors here, so a broken link in the README, a lesson or the manual fails."""
    folder = tmp_path_factory.mktemp("book") / "site"
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", "workshop/site", ".", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return folder


@cache
def parsed(page):
    return BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")


def test_every_internal_link_leads_to_a_file_and_a_place_in_it(site):
    links = {
        (page, urlsplit(element[attribute]))
        for page in site.rglob("*.html")
        for attribute in ("href", "src")
        for element in parsed(page).find_all(attrs={attribute: True})
    }
    internal = [(page, link) for page, link in links if not (link.scheme or link.netloc)]
    places = cache(lambda page: {"", *(element["id"] for element in parsed(page).find_all(id=True))})
    dead = []
    for page, link in internal:
        target = (page.parent / unquote(link.path) if link.path else page).resolve()
        exists = target.is_file() and target.is_relative_to(site.resolve())
        if not exists or (target.suffix == ".html" and unquote(link.fragment) not in places(target)):
            dead.append(f"{page.name}: {link.geturl()}")
    assert internal and not dead


def test_formulas_are_typeset(site):
    for lesson, part in (("02_first_engine_mnist", "math msup"), ("10_solov2_explained", "[display=block]")):
        assert parsed(site / f"notebooks/{lesson}.html").select(part)
    for page in site.rglob("*.html"):
        prose = (text for text in parsed(page).article.strings if not text.find_parent(["pre", "code"]))
        assert not [text for text in prose if re.search(r"\$.+\$", text)], page.name
        # A command that the converter does not know is left as it was written.
        assert not [formula for formula in parsed(page).select("math") if "\\" in formula.text], page.name


def test_the_site_has_the_map_and_nothing_that_needs_a_kernel(site):
    assert not (site / "notebooks/my_progress.html").exists()
    welcome = parsed(site / "notebooks/welcome.html").article.text
    assert "Map of the course" in welcome and "Run All" not in welcome and "show_next" not in welcome


def test_the_front_page_leads_to_every_lesson_and_every_page_of_the_manual(site):
    front = (site / "index.html").read_text(encoding="utf-8")
    for path in [*lesson_paths(), *ROOT.glob("docs/**/*.md"), ROOT / "CHANGELOG.md"]:
        assert f'href="{path.relative_to(ROOT).with_suffix(".html").as_posix()}"' in front


def test_the_reference_has_exactly_the_listed_names_and_the_table_links_to_each(site):
    rows = re.findall(r"^\| `(helpers[\w.]*)` \|(.*?)\|", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    listed = {f"{module}.{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    page = parsed(site / "docs/api.html")
    assert listed and {entry["id"] for entry in page.select("section > dl.py > dt[id]")} == listed
    assert {link["href"] for link in page.select("td:nth-child(2) a")} == {f"#{name}" for name in listed}


def test_an_entry_has_its_signature_and_its_docstring(site):
    page = parsed(site / "docs/api.html")
    entry = page.find(id="helpers.book.fetch_model")
    assert re.match(r"fetch_model\(name: .*\) → .*Path \| None", entry.text.strip())
    assert entry.find_next("dd").code.text == "%needs language-model"
    assert page.find(id="helpers.book.TritonServer.start")
    assert str(ROOT) not in page.text


def test_a_lesson_shows_its_outputs_and_figures(site):
    page = (site / "notebooks/02_first_engine_mnist.html").read_text(encoding="utf-8")
    assert re.search(r'class="output stream[^"]*".*?&amp;&amp;&amp;&amp; PASSED', page, re.DOTALL)
    figures = re.findall(r'<img [^>]*src="\.\./(_images/[^"]+)"', page)
    assert figures
    assert all((site / figure).is_file() for figure in figures)


def test_search_finds_a_word_in_its_lesson(site):
    script = (site / "searchindex.js").read_text(encoding="utf-8")
    index = json.loads(script.removeprefix("Search.setIndex(").removesuffix(")"))
    # Headings are indexed apart from the text, and a word of one page has a number in place of a list.
    found = [index[part].get("overflow", []) for part in ("terms", "titleterms")]
    pages = [index["docnames"][int(number)] for number in np.hstack(found)]
    assert "notebooks/07_precision" in pages


def test_the_site_loads_nothing_from_elsewhere(site):
    for page in site.rglob("*.html"):
        remote = re.findall(
            r'<(?:script|link|img)[^>]*="(?:https?:)?//[^"]*', page.read_text(encoding="utf-8")
        )
        assert not remote, page.name
