"""The README and the manual: their examples, links and anchors."""
import re
import textwrap

from support.process import ROOT

PAGES = sorted(str(path.relative_to(ROOT))
               for path in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])

_BLOCK = re.compile(r"(?m)^```.*\n((?:.*\n)*?)```$|(?<=\n\n)((?: {4}.*\n)+)")


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    """The fenced and the indented code blocks."""
    return [fenced or textwrap.dedent(indented) for fenced, indented in _BLOCK.findall(read(page))]


def block(page, opening):
    found = [each for each in blocks(page) if each.startswith(opening)]
    assert len(found) == 1, f"{page} has {len(found)} blocks that start with {opening!r}"
    return found[0]


def links(page):
    prose = re.sub(r"`[^`]*`", "", _BLOCK.sub("", read(page)))
    return re.findall(r"\]\(([^)\s]+)", prose) + re.findall(r'(?:src|href)="([^"]+)', prose)


def anchors(page):
    """The headings, as GitHub spells them in a link."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"(?m)^#+ (.*)", _BLOCK.sub("", read(page)))}
