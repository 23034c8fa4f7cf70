"""What the package and its command line promise, a fact a line."""

import enum
import inspect
import re

import click

import neatctl as neat

#: The library makes these. Their constructors are not public.
MADE_FOR_USERS = {"Channel", "ClusterRun", "Pool", "Publisher", "Segment", "Subscriber"}
MADE_FOR_USERS |= {"Copy", "Placement", "Plan", "PlannedSegment", "Step"}
PROTOCOLS = "__enter__", "__iter__", "__aiter__", "__len__", "__array__", "__dlpack__"


def is_public(kind):
    """A base class that is written in C has the name of its public class."""
    return kind.__name__ in neat.__all__ and getattr(neat, kind.__name__) is kind


def parameters(function):
    """The public ones, or None if users do not call it."""
    if not callable(function) or function.__name__ in MADE_FOR_USERS:
        return None
    if isinstance(function, enum.EnumMeta):
        return None
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # written in C, and without arguments
        return [] if inspect.isroutine(function) else None
    return [each for each in found if each.name != "self" and not each.name.startswith("_")]


def default(parameter):
    value = parameter.default
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return value.__name__ if inspect.isclass(value) else repr(value)


def members(kind):
    """The public names that a class adds to its public bases, each with its method or None."""
    public = [base for base in kind.__mro__[1:] if is_public(base)]
    names = {}
    for base in kind.__mro__:
        if base.__module__.startswith(("neatctl", "_neat")) and base not in public:
            names |= dict.fromkeys([*vars(base).get("__annotations__", ()), *vars(base)])
            if inspect.isfunction(init := vars(base).get("__init__")) and (
                init.__code__.co_filename.endswith(".py")
            ):
                names |= dict.fromkeys(re.findall(r"self\.(\w+)\b(?!\()", inspect.getsource(init)))
    for name in names:
        if not name.startswith("_") and not any(hasattr(base, name) for base in public):
            value = getattr(kind, name, None)
            yield name, value if inspect.isroutine(value) else None


def call_facts(name, function):
    found = parameters(function)
    if found is None:
        return
    spread = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    needed = [each.name for each in found if each.default is each.empty and each.kind not in spread]
    yield f"{name} needs ({', '.join(needed)})"
    for index, each in enumerate(found):
        place = each.kind.description if each.kind != each.POSITIONAL_OR_KEYWORD else f"#{index}"
        value = "" if each.default is each.empty else f"={default(each)}"
        yield f"{name} takes {place} {each.name}{value}"


def package():
    for name in neat.__all__:
        thing = getattr(neat, name)
        yield name
        yield from call_facts(name, thing)
        if inspect.isclass(thing):
            for base in thing.__mro__[1:-1]:
                if is_public(base) or base.__module__ == "builtins":
                    yield f"{name} is a {base.__name__}"
            yield from (f"{name}.{each}" for each in PROTOCOLS if hasattr(thing, each))
            if issubclass(thing, enum.Enum):
                yield from (f"{name}.{k} = {v.value!r}" for k, v in thing.__members__.items())
            for member, method in members(thing):
                yield f"{name}.{member}"
                yield from call_facts(f"{name}.{member}", method)


def commands(command, name="neatctl"):
    context = click.Context(command)
    needed = [each.name for each in command.params if each.required]
    yield f"{name} needs ({', '.join(needed)})"
    for each in command.params:
        for spelling in (*each.opts, *each.secondary_opts):
            yield f"{name} {'has flag' if getattr(each, 'is_flag', False) else 'takes'} {spelling}"
        yield from (f"{name} {each.opts[0]} may be {c}" for c in getattr(each.type, "choices", ()))
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from commands(command.get_command(context, child), f"{name} {child}")


def fields(name, value):
    """The path of each field in a JSON value."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{name}.{key}"
            yield from fields(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{name}[]", inner)
