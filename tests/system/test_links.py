"""Every relative link in the Markdown files resolves, and every source that they or a C comment cite exists."""

import collections
import functools
import re

from support.runner import REPOSITORY

FENCED = re.compile(r"^ *```.*?^ *```", re.M | re.S)
CODE = re.compile(r"`[^`\n]*`")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)|(?:src|href)=\"([^\"]+)\"", re.M)
# Strings are matched only so that a "/*" inside one opens no comment.
COMMENT = re.compile(r"""/\*(.*?)\*/|//([^\n]*)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
PATH = re.compile(r"(?<![\w./$*<>{}~-])(?:\./)?([\w.-]+(?:/[\w.-]+)*/?)(?![\w/*<{-])")
SOURCE_SUFFIXES = (".c", ".h", ".py", ".sh", ".md", ".cmake")


@functools.cache
def tree():
    """The paths of all files and folders from the top, but for builds and caches. A folder's ends in a slash."""
    tops = [top for top in REPOSITORY.iterdir() if top.name == ".ci" or not top.name.startswith(("build", "."))]
    paths = [path for top in tops for path in (top, *top.rglob("*")) if "__pycache__" not in path.parts]
    return {str(path.relative_to(REPOSITORY)) + "/" * path.is_dir() for path in paths}


def files(*suffixes):
    found = sorted(name for name in tree() if name.endswith(suffixes))
    assert found
    return found


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them of the headings."""
    found, seen = set(re.findall(r'<a (?:id|name)="([^"]+)"', prose(page))), collections.Counter()
    for heading in re.findall(r"(?m)^#+ +(.+?) *$", prose(page)):
        slug = re.sub(r"\]\([^)]*\)|[^\w -]", "", heading.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.is_relative_to(REPOSITORY) and target.exists() and (not anchor or anchor in anchors(target))


def cited(text):
    """The words that name a source file, or a folder inside one of the project's top folders. NAME is a placeholder."""
    words = {word.rstrip(".") for word in PATH.findall(re.sub(r"\]\([^)]*\)", "]", text))}
    sources = {word for word in words if word.endswith(SOURCE_SUFFIXES) and word not in SOURCE_SUFFIXES}
    folders = {word for word in words if word.endswith("/") and word.partition("/")[0] + "/" in tree()}
    return {word for word in sources | folders if "NAME" not in word}


def exists(path):
    """A citation may leave out the leading folders."""
    return any(f"/{name}".endswith(f"/{path}") for name in tree())


def assert_all_exist(citations):
    assert citations
    missing = [f"{name}: {path}" for name, path in citations if not exists(path)]
    assert not missing, "\n".join(missing)


def test_every_relative_link_resolves():
    links = [(name, "".join(groups)) for name in files(".md")
             for groups in LINK.findall(CODE.sub("", prose(REPOSITORY / name)))]
    relative = [(name, link) for name, link in links if not re.match(r"\w+:", link)]
    assert any("#" in link for _, link in relative)
    broken = [f"{name}: {link}" for name, link in relative if not resolves(REPOSITORY / name, link)]
    assert not broken, "\n".join(broken)


def test_every_source_that_a_page_cites_exists():
    assert_all_exist([(name, path) for name in files(".md") for path in cited((REPOSITORY / name).read_text())])


def test_every_source_that_a_comment_cites_exists():
    comments = {name: " ".join(map("".join, COMMENT.findall((REPOSITORY / name).read_text())))
                for name in files(".c", ".h")}
    assert_all_exist([(name, path) for name, text in comments.items() for path in cited(text)])
