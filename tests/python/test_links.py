"""Every link in the docs leads somewhere, and so does every page that the code names."""

import re
import subprocess

from conftest import ROOT


def files(*patterns):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(path, anchor):
    return path.exists() and (not anchor or anchor in anchors(path))


def test_relative_links_and_their_anchors():
    links = [
        (page, name, anchor)
        for page in files("*.md")
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    ]
    assert links
    broken = [
        (page, name, anchor)
        for page, name, anchor in links
        if not exists(page.parent / name if name else page, anchor)
    ]
    assert broken == []


def test_the_pages_that_other_files_name():
    mention = r"(?<![\w/])(?:\.\./)*(docs/[\w/.-]*\w|(?:CONTRIBUTING|CHANGELOG)\.md)(?:#([\w-]+))?"
    named = [
        (file, name, anchor)
        for file in files()
        for name, anchor in re.findall(mention, file.read_text(errors="replace"))
    ]
    assert named
    assert [(file, name) for file, name, anchor in named if not exists(ROOT / name, anchor)] == []
