"""docs/python.md, from the package's signatures and docstrings."""

import inspect
import textwrap

from api.python_surface import default, is_public, members, parameters

import neatctl as neat

HEAD = """\
# Python reference

Every public name of `import neatctl as neat`, with the first paragraph of its docstring;
`help(neat.Segment)` has the rest. Time-outs are in seconds, and `None` waits without limit. Names
that are not here are private. `make api` writes this page from the source.
"""
SECTIONS = {
    "memory": "Memory\n\nThe guide is [Memory](memory.md).",
    "imaging": "Preprocessing\n\nThe guide is [Preprocessing](preprocess.md).",
    "ipc": "Channels\n\nThe guide is [Channels](channel.md).",
    "admin": "Listings and engines\n\nThe guide is [Engines](engines.md).",
    "pipeline": "Pipelines\n\nThe guides are [Pipelines](pipeline.md) and "
    "[The planner](planner.md).",
    "stages": "Stages\n\nThe guides start at [Pipelines](pipeline.md#built-in-stages).",
    "cluster": "Many boards\n\nThe guide is [Many boards](cluster.md).",
}
TABLE = "| Name | Meaning |\n|---|---|\n"


def summary(thing):
    paragraph = (thing.__doc__ or "").strip().partition("\n\n")[0]
    return " ".join(paragraph.split()).replace("|", r"\|")


def call(name, function):
    found = parameters(function)
    if found is None:
        return f"`{name}`"
    plain = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else Verbatim(default(each)),
        )
        for each in found
    ]
    return f"`{name}{inspect.Signature(plain)}`"


class Verbatim(str):
    __repr__ = str.__str__


def table(rows):
    return TABLE + "\n".join(f"| {name} | {text} |" for name, text in rows)


def describe(name, kind):
    yield f"### {name}"
    bases = [f"`{base.__name__}`" for base in kind.__mro__[1:] if is_public(base)]
    made = [call(name, kind)] if parameters(kind) else []
    text = " ".join([summary(kind), *(f"It is a {base}." for base in bases[:1])])
    yield from made
    if text:
        yield textwrap.fill(text, 100, break_on_hyphens=False)
    rows, others = [], []
    arguments = {each.name for each in parameters(kind) or ()}
    for member, method in members(kind):
        value = method or inspect.getattr_static(kind, member, None)
        told = isinstance(value, property) or inspect.isgetsetdescriptor(value)
        if method or ((told or inspect.ismemberdescriptor(value)) and summary(value)):
            rows.append((call(member, method), summary(value)))
        else:
            others.append(member)
    if arguments and arguments <= set(others):
        others = ["its arguments", *(f"`{each}`" for each in others if each not in arguments)]
    else:
        others = [f"`{each}`" for each in others]
    if others:
        yield textwrap.fill(f"Attributes: {', '.join(others)}.", 100)
    if rows:
        yield table(rows)


def blocks():
    things = {name: getattr(neat, name) for name in neat.__all__}
    errors = {
        name: things.pop(name)
        for name, thing in list(things.items())
        if inspect.isclass(thing) and issubclass(thing, Exception)
    }
    for layer, title in SECTIONS.items():
        yield f"## {title}"
        here = {k: v for k, v in things.items() if v.__module__.split(".")[1] == layer}
        if rows := [(call(k, v), summary(v)) for k, v in here.items() if not inspect.isclass(v)]:
            yield table(rows)
        for name, thing in here.items():
            if inspect.isclass(thing):
                yield from describe(name, thing)
    yield "## Errors"
    yield table((f"`{name}`", summary(error)) for name, error in errors.items())


def page():
    return "\n".join([HEAD, *(f"{block}\n" for block in blocks())])
