"""The docs' commands and Python blocks run, and their links resolve.

A page's ``sh`` and ``python`` blocks run in order, in a directory with a short ``pair/`` and ``flights/``.
Put ``<!-- not run: REASON -->`` on the line before a block that needs hardware, a data set or minutes.
The flags of every block, run or not, are checked by the real parsers.
"""

import argparse
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import pytest

from runtime.cli.main import SUBCOMMANDS
from runtime.settings import Settings
from tests.fakes.filesystem import write_files
from tests.fixtures import FORMAT_1
from training.recipe import Mix

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\s*)?^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
SHELLS = ("sh", "bash", "shell")
PACKAGES = ("benchmarks", "calibration", "engines", "export", "models", "runtime", "training")
# Lines that set a machine up, or would replace a shipped bundle, are left out of a block that runs.
SETUP_LINE = re.compile(
    r"^ *(sudo|git|cd|source|\.|\S*pip3?|\S*python3? -m pip|make (test|setup)"
    r"|(make onnx|\S*python3? -m export)(?!.*(WEIGHTS=|OUTPUT=|--weights|--output)))( .*)?$",
    re.M,
)
# Cameras and other machines, which a test must not access.
EXTERNAL_RESOURCE = re.compile(r"://|/dev/(video|tty)|\b(ssh|scp|rsync|docker)\b|--show")
EXTRAS = ("cpu", "engines", "benchmarks", "export", "train", "dev")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Parsed(BaseException):
    """A command's parser has accepted its flags."""


def parse_blocks(page):
    """Whether each block is marked as not run, its language, and its text."""
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(bool(marker), language, text.replace("\\\n", " ")) for marker, language, text in found]


def split_commands(script):
    """The words of each simple command in a script."""
    for line in script.splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        command = []
        for word in [*words, ";"]:
            if word.strip("();|&<>") or not word:
                command.append(word)
            elif command:
                yield command[:-1] if command[-1] == "2" and word.startswith(">") else command
                command = []


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The current directory, as ``make setup`` leaves it, with the Python that runs the tests."""
    for name in ("Makefile", "setup.py", ".python-version", "scripts", "docker", "examples"):
        (tmp_path / name).symlink_to(CHECKOUT / name)
    python = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'
    write_files(tmp_path / ".venv", {"bin/python": python, "bin/python3": python})
    write_files(tmp_path / ".venv", {f".has-{extra}": "" for extra in EXTRAS})
    monkeypatch.setenv("PATH", str(tmp_path / ".venv/bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@each_page
def test_blocks_run(page, checkout, pair_directory):
    for name in ("pair", "flights/first"):
        shutil.copytree(pair_directory, checkout / name)
    names = {"__name__": "__main__"}
    for marked, language, text in parse_blocks(page):
        if not marked and language in (*SHELLS, "python"):
            assert not EXTERNAL_RESOURCE.search(SETUP_LINE.sub("", text)), (
                f"mark this block as not run:\n{text}"
            )
        if language == "python":
            code = compile(text, str(page), "exec")
            if not marked:
                exec(code, names)
        elif language in SHELLS:
            bash = (
                ["bash", "-n", "-c", text]
                if marked
                else ["bash", "-eo", "pipefail", "-c", SETUP_LINE.sub("", text)]
            )
            process = subprocess.run(
                bash, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
            )
            assert process.returncode == 0, text + process.stderr


@pytest.mark.parametrize("page", [*PAGES, FORMAT_1 / "commands.md"], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_flags_are_accepted_by_the_parsers(page, checkout, monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def only_parse(*arguments):
        parse_args(*arguments)
        raise Parsed

    def check_command(words):
        if words[0] == "make":
            plan = subprocess.run(
                ["make", "-ns", *words[1:]], check=True, capture_output=True, text=True
            ).stdout
            for word in words:
                name, equals, value = word.partition("=")
                assert not equals or name == "PYTHON" or value in plan, f"{words} ignores {name}"
            for command in split_commands(plan.replace("\\\n", " ")):
                check_command(command)
        elif words[0] == "rgbt-tracker" and words[1] != "--version":
            monkeypatch.setattr(sys, "argv", words[1:])
            with pytest.raises(Parsed):
                import_module(SUBCOMMANDS[words[1]][0]).main()
        elif "-m" in words[:-1] and words[words.index("-m") + 1].split(".")[0] in PACKAGES:
            monkeypatch.setattr(sys, "argv", words[words.index("-m") + 1 :])
            with pytest.raises(Parsed):
                runpy.run_module(sys.argv[0], run_name="__main__")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", only_parse)
    for _, language, text in parse_blocks(page):
        for words in split_commands(text) if language in SHELLS else ():
            if "--help" not in words:
                check_command(words)


@each_page
def test_links_resolve(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for link in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_pages_that_messages_name_exist():
    sources = [
        path.read_text(encoding="utf-8") for name in PACKAGES for path in (CHECKOUT / name).rglob("*.py")
    ]
    named = set(re.findall(r"docs/[\w-]+\.md", "".join(sources)))
    assert [name for name in sorted(named) if not (CHECKOUT / name).exists()] == []


@pytest.mark.parametrize(
    "page, defaults",
    [("architecture.md", Settings()._asdict()), ("training.md", asdict(Mix()))],
    ids=["tracking settings", "augmentation keys"],
)
def test_reference_table_has_every_key_and_its_scalar_default(page, defaults):
    text = (CHECKOUT / "docs" / page).read_text(encoding="utf-8")
    for key, value in defaults.items():
        assert f"| `{key}` |" + (f" {value} |" if isinstance(value, (int, float)) else "") in text
