"""The manual says what the product does: its commands parse, its links lead somewhere, and its examples run."""

import argparse
import re
import shlex
from pathlib import Path

import pytest

import organmotion
from organmotion.cli.main import make_parser

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def code_blocks(page):
    return CODE.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def commands_of(parser, words=()):
    """{words: parser}, for the commands that do something."""
    groups = [action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        return {words: parser}
    return {key: leaf for name, sub in groups[0].items() for key, leaf in commands_of(sub, (*words, name)).items()}


def words_of(line):
    """Optional parts count as given, and of alternatives the first."""
    line = re.sub(r"(?<=\w)\|[\w|]+", "", re.sub(r"[][]| \.\.\.", "", line))
    return shlex.split(line, comments=True)


@each_page
def test_every_command_in_a_code_block_parses(page):
    parser = make_parser()
    for _, code in code_blocks(page):
        for line in re.findall(r"^(?:\S*/)?organmotion (.*)", code.replace("\\\n", " "), re.MULTILINE):
            assert parser.parse_args(words_of(line)).handler, line


@each_page
def test_commands_and_options_in_the_text_exist(page):
    commands = commands_of(make_parser())
    for line in re.findall(r"`organmotion ([a-z][^`]*)`", prose(page)):
        words = words_of(line)
        meant = [parser for name, parser in commands.items() if all(map(str.__eq__, name, words))]
        known = {option for parser in meant for option in parser._option_string_actions}
        assert meant and {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_the_command_lines_page_lists_every_command():
    listed = re.findall(r"^\| \[?`([a-z ]+)`", prose(ROOT / "docs/command-line.md"), re.MULTILINE)
    assert {tuple(name.split()) for name in listed} == set(commands_of(make_parser()))


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for address in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        name, _, anchor = address.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor and target.is_file() else []
        anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(address)
    assert broken == []


@each_page
def test_python_examples_use_public_names_that_exist(page):
    for code in (code for language, code in code_blocks(page) if language == "python"):
        compile(code, page.name, "exec")
        assert set(re.findall(r"(?<!from )(?<!import )\b(?:organmotion|om)\.(\w+)\(", code)) <= set(organmotion.__all__)


def test_the_scripting_pages_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plain = (ROOT / "docs/scripting.md").read_text(encoding="utf-8").partition("## Slicer")[0]
    names = {}
    for _, code in CODE.findall(plain):
        exec(code, names)
    errors_mm = [names["scores"].metrics[method, "stomach", "tre_mean_mm"] for method in ("mine", "none")]
    assert errors_mm[0] < errors_mm[1]
    assert abs(names["moved_mm"] - names["points_mm"]).max() > 2
    assert (tmp_path / "states/forward_002.nrrd").exists()
    assert "holds an earlier result" in capsys.readouterr().out
    assert set(re.findall(r"`([a-z_]+)`", plain[plain.index("| For") :])) <= set(organmotion.__all__)
