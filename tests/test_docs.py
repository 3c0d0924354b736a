"""The code in the docs runs and prints what the pages show, and the reference covers the public API."""

import inspect
import pkgutil
import re
import shlex
import shutil
from annotationlib import Format
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import emocell as ec
from emocell.cli import main
from emocell.display import TabularResult

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_RUNNABLE_COMMANDS = (
    "README.md",
    "tutorial.md",
    "commands.md",
)  # other pages' commands name files that a reader has
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)

INTERNAL_METHODS = ("format_message",)  # excluded from docs/reference.rst

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read_text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def parse_commands(script):
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("emocell ")]


def get_flags(command):
    return {
        flag
        for parameter in command.params
        if isinstance(parameter, click.Option)
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }


def run_command(arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return re.sub(r"(?m)^.*…\n", "", result.stderr) + result.stdout  # progress shows only when the work is slow


@pytest.mark.filterwarnings("ignore::emocell.InputWarning")
@parametrize_pages
def test_the_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text = read_text(page)
    names = {"__name__": "page"}
    for block in CODE_BLOCK.finditer(text):
        language, code, expected_output = block.groups()
        if language == "python":
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, page, "exec"), names)
            actual_output = capsys.readouterr().out
        elif language == "sh" and page.name in PAGES_WITH_RUNNABLE_COMMANDS:
            actual_output = "".join(map(run_command, parse_commands(code)))
        else:
            continue
        assert expected_output is None or actual_output == expected_output


@parametrize_pages
def test_commands_have_the_options_that_are_shown(page):
    for language, code, _ in CODE_BLOCK.findall(read_text(page)):
        for name, *arguments in parse_commands(code) if language in ("sh", "console") else ():
            assert {word for word in arguments if re.match(r"--?[a-z]", word)} <= get_flags(main.commands[name])


@parametrize_pages
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", read_text(page))):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", read_text(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in read_text("README.md")] == [
        "index.md"
    ]


def test_the_readmes_test_command_is_the_one_that_ci_runs():
    command = next(code for _, code, _ in CODE_BLOCK.findall(read_text("README.md")) if "pytest" in code)
    assert command.replace(" && ", "\n") in read_text(".ci/run")


def test_every_command_and_option_is_documented():
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", read_text("docs/commands.md")))))
    assert set(main.commands).union(*map(get_flags, main.commands.values())) - words == set()


def test_the_index_lists_every_page():
    entries = set(read_text("docs/index.md").splitlines())
    assert {page.stem for page in ROOT.glob("docs/*.md")} - entries == {"index"}


def find_reference_objects():
    """Return the functions and classes that docs/reference.rst documents, by qualified name."""
    objects = {}
    for directive, name in re.findall(r"(?m)^\.\. (automodule|autoclass):: ([\w.]+)", read_text("docs/reference.rst")):
        target = pkgutil.resolve_name(name)
        if directive == "autoclass":
            objects[name] = target
        else:
            objects |= {f"{name}.{member}": getattr(target, member) for member in target.__all__}
    return {name: target for name, target in objects.items() if not inspect.ismodule(target)}


def find_public_callables():
    """Return the public functions, methods and constructors, by qualified name."""
    callables = {}
    for name, target in find_reference_objects().items():
        if not inspect.isclass(target):
            callables[name] = getattr(target, "py_func", target)
            continue
        if target in (ec.CaseBase, ec.Panel) or not is_result_class(target):
            callables[name] = target
        for method_name, method in inspect.getmembers(target, callable):
            is_public = not method_name.startswith("_") and method_name not in INTERNAL_METHODS
            if is_public and (getattr(method, "__module__", None) or "").startswith("emocell"):
                callables[f"{name}.{method_name}"] = method
    return callables


def is_result_class(cls):
    """Return whether users get instances of `cls` from calls, and never construct them."""
    has_only_attributes = "\nAttributes\n" in cls.__doc__ and "\nParameters\n" not in cls.__doc__
    return has_only_attributes or issubclass(cls, (TabularResult, Exception)) or cls is ec.Concept


def parse_documented_parameters(docstring):
    section = re.search(r"(?ms)^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-{3,}$|\Z)", docstring)
    entries = re.findall(r"(?m)^(\S.*?)(?: : .*)?$", section[1] if section else "")
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


def test_every_public_callable_documents_exactly_its_parameters():
    callables = find_public_callables()
    assert {"emocell.CaseBase", "emocell.Style.to_text", "emocell.dask.fit", "emocell.plot.scores"} <= set(callables)
    assert [name for name, function in callables.items() if not inspect.getdoc(function)] == []
    mismatches = {}
    for name, function in callables.items():
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = set(signature.parameters) - {"self"}
        if difference := parameters ^ parse_documented_parameters(inspect.getdoc(function)):
            mismatches[name] = difference
    assert mismatches == {}


def find_subclasses(cls):
    return {descendant for child in cls.__subclasses__() for descendant in (child, *find_subclasses(child))}


def test_the_reference_has_every_result_class():
    documented = set(find_reference_objects().values())
    command_line_modules = ("emocell.cli.", "emocell.data.diagnostics")
    assert [
        cls.__qualname__
        for cls in find_subclasses(TabularResult) - documented
        if cls.__module__.startswith("emocell.")
        and not cls.__module__.startswith(command_line_modules)
        and not cls.__name__.startswith("_")
    ] == []


def test_every_public_name_exists_and_is_listed():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", read_text("docs/api.md")))))
    members = [name for name in dir(ec.CaseBase) if not name.startswith("_")]
    assert {*ec.__all__, *members} - words == set()
    assert all(getattr(ec, name).__name__.endswith(name) for name in ec.__all__)
