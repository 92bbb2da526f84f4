"""Writes docs/reference, and the stub that shows editors the options, from the docstrings and the declared options.

Run it after changing either. A test fails while what it would write differs from what is there.
"""

import inspect
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from textwrap import dedent
from typing import Any

import typer

import nbgraph
from nbgraph.cli.flags import READING, TRAINING
from nbgraph.cli.main import _app
from nbgraph.methods.registry import FAMILIES, all_settings, resolve
from nbgraph.options import operators
from nbgraph.options.declarations import Option, flag

ROOT = Path(__file__).parents[2]
NOTICE = "Written by docs/tools/reference.py. Change the source, and run that."
Parts = Iterator[str]  # of a page, between blank lines


def public_names() -> dict[str, Any]:
    """Return the functions, then each class with its methods. A transformer's are scikit-learn's, and are left out."""
    found = {name: getattr(nbgraph, name) for name in nbgraph.__all__}
    things = {name: thing for name, thing in found.items() if not inspect.isclass(thing)}
    for name, kind in (each for each in found.items() if inspect.isclass(each[1])):
        own = [member for member in vars(kind) if member[0] != "_" and kind is not nbgraph.GraphEmbedder]
        things |= {name: kind} | {
            f"{name}.{member}": getattr(kind, member) for member in own if callable(getattr(kind, member))
        }
    return things


def sections_of(thing: Any) -> dict[str, str]:
    """Cut a docstring at its headings. The text before the first is under ""."""
    parts = re.split(r"^(Args|Attributes|Example|Options):\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    return {heading: dedent(text).strip() for heading, text in zip(["", *parts[1::2]], parts[::2], strict=True)}


def entries(section: str) -> list[list[str]]:
    return [" ".join(entry.split()).split(": ", 1) for entry in re.split(r"\n(?=\S)", section) if entry]


def parameters_of(thing: Any) -> list[inspect.Parameter]:
    """Return those of a function, or of a class that users call."""
    is_called = not inspect.isclass(thing) or thing is nbgraph.GraphEmbedder
    return [each for each in inspect.signature(thing).parameters.values() if each.name != "self"] if is_called else []


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines)


def with_code(text: str) -> str:
    """Set the flags in a line of help as code, unless they are in code already."""
    return re.sub(r"(`.*?`)|(?<![\w-])--[a-z][\w-]*", lambda found: found[1] or f"`{found[0]}`", text)


def python_page() -> Parts:
    about = sections_of(nbgraph)
    yield from ("# Python", about[""], f"```pycon\n{about['Example']}\n```")
    for name, thing in public_names().items():
        sections, bare = sections_of(thing), [each.replace(annotation=each.empty) for each in parameters_of(thing)]
        yield f"{'###' if '.' in name else '##'} {name}"
        yield from [f"`{name}{inspect.Signature(bare)}`"] * bool(bare)
        yield sections[""]
        for heading, title in ("Args", "argument"), ("Attributes", "attribute"):
            if rows := [(f"`{names}`", text) for names, text in entries(sections.get(heading, ""))]:
                yield table([title, "meaning"], rows)
        yield from ["[Options](options.md) lists the options."] * ("Options" in sections)
        yield f"```pycon\n{sections['Example']}\n```"


def commands_page() -> Parts:
    commands = typer.main.get_command(_app([])).commands  # type: ignore[attr-defined]
    yield "# Commands"
    yield "Each takes `--help`. One that fails prints the cause and exits with 2."
    yield table(["command", "purpose"], ((f"[`{name}`](#{name})", _prose(each)) for name, each in commands.items()))
    for name, command in commands.items():
        helps = {each.name: each.help for each in command.params}
        listed, links = set[str](), []
        for kind, options, anchor in ("training", TRAINING, ""), ("reading", READING, "#reading"):
            alike = {key for key, option in options.items() if helps.get(key) == option.description}
            if 2 * len(alike) > len(options):  # a few are quicker to read here
                lacking = ", ".join(f"`{flag(key)}`" for key in options if key not in helps)
                links.append(f"the [{kind} options](options.md{anchor})" + f" (but not {lacking})" * bool(lacking))
                listed |= alike
        own = [each for each in command.params if each.name not in listed]
        yield from (f"## {name}", _prose(command))
        yield table(["argument or flag", "meaning"], ((_spelt(each), _meaning(each)) for each in own))
        yield from [f"It also takes {' and '.join(links)}."] * bool(links)


def _prose(command: Any) -> str:
    return with_code(" ".join(command.help.split()))


def _spelt(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    value = "" if parameter.is_flag else f" {parameter.metavar or 'TEXT'}"
    return ", ".join(f"`{name}{value}`" for name in parameter.opts + parameter.secondary_opts)


def _meaning(parameter: Any) -> str:
    default, text = parameter.default, with_code(parameter.help or "")
    return f"{text} Default: {default}." if type(default) in (int, float, str) and "Default" not in text else text


def options_page() -> Parts:
    yield "# Options"
    yield (
        "These are the flags of `nbgraph train`. In Python and in a TOML config, write `--walk-length 40` as "
        "`walk_length=40`, and `--no-normalize` as `normalize=False` (in TOML, `false`). Every command that reads "
        "edges takes those under [Reading](#reading)."
    )
    groups = defaultdict(list)
    for name, option in (TRAINING | READING).items():
        value = {int: " N", float: " X", str: " TEXT", bool: f"`, `{flag('no_' + name)}"}[option.kind]
        groups["Main options" if option.group == "Options" else option.group].append((f"{flag(name)}{value}", option))
    groups["Tables of a config"] = [(name.replace(".", ".NAME."), option) for name, option in all_settings().items()]
    for group, options in groups.items():
        yield f"## {group}"
        yield table(["option", "meaning", "methods"], ((f"`{name}`", *_described(each)) for name, each in options))


def _described(option: Option) -> tuple[str, str]:
    is_bounded = option.kind in (int, float)
    methods = option.methods if 0 < len(option.methods) < len(TRAINING["method"].words) else ["all"]
    return with_code(option.description) + f" It is {option.allowed}." * is_bounded, ", ".join(methods)


def methods_page() -> Parts:
    yield "# Methods"
    yield "## Papers"
    yield "Cite these for the methods and techniques that you use. nbgraph's defaults are its own, and not the papers'."
    yield table(["", "paper"], ((f"`{name}`", paper) for row in FAMILIES for name, paper in row.options.PAPERS.items()))
    yield "## Relation vectors"
    yield str(operators.__doc__).split("\n\n", 1)[1].strip()
    by_operator = defaultdict(list)
    for method in TRAINING["operator"].methods:
        by_operator[vars(resolve({"method": method}))["operator"]].append(f"`{method}`")
    yield table(
        ["`--operator`", "default of", "vector", "matrix"],
        (
            (f"`{name}`", ", ".join(by_operator[name]), _vector_of(each), "yes" if each.has_matrix else "no")
            for name, each in operators.OPERATORS.items()
        ),
    )


def _vector_of(operator: operators.Operator) -> str:
    kind = ("complex" if operator.is_complex else "real") + ", of modulus 1" * operator.is_unit
    return f"{kind}; {'multiplies' if operator.multiplies else 'is added'}" if operator.has_vector else "no"


def stub() -> str:
    imports = "from os import PathLike\nfrom typing import Any, Literal\n\n"
    imports += "from nbgraph.api.model import Model\nfrom nbgraph.graph import Graph\n"
    functions = _spelt_out(nbgraph.read_graph, READING, "Graph"), _spelt_out(nbgraph.train, TRAINING | READING, "Model")
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "keywords.pyi"]
    text = "\n".join([f"# {NOTICE}\n", imports, *functions])
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True, cwd=ROOT).stdout


def _spelt_out(function: Callable[..., Any], options: Mapping[str, Option], returned: str) -> str:
    first, *own, _ = parameters_of(function)
    kinds = {each.name: re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(each.annotation)) for each in own}
    keywords = [f"{name}: {kind} = ..." for name, kind in kinds.items()]
    keywords += [f"{name}: {_type_of(name, option)} = ..." for name, option in options.items()]
    head = f"def {function.__name__}({first.name}: Any, *, {', '.join(keywords)}, **options: Any) -> {returned}:"
    return f'{head}\n    """{sections_of(function)[""]}"""\n'


def _type_of(name: str, option: Option) -> str:
    """Words are offered, and not insisted on: a program may hold one in a `str`."""
    if option.table or option.listed or option.repeated or name in ("features", "cluster", "valid"):
        return "Any"
    words = [f"Literal[{', '.join(map(repr, option.words))}]"] * bool(option.words)
    numbers = ["int"] * name.endswith(("_column", "memory"))
    return " | ".join([*words, option.kind.__name__, *numbers, "None"])


def files() -> dict[Path, str]:
    pages = {"python": python_page, "commands": commands_page, "options": options_page, "methods": methods_page}
    texts = {name: "\n\n".join([*page(), f"<!-- {NOTICE} -->\n"]) for name, page in pages.items()}
    found = {ROOT / "docs" / "reference" / f"{name}.md": text for name, text in texts.items()}
    return found | {ROOT / "nbgraph" / "api" / "keywords.pyi": stub()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
