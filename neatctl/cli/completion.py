"""neatctl completion: scripts for shells, and the completions that they ask for.

A script runs neatctl at each Tab, so it never goes stale. A parameter's completions follow from
its flag or metavar, such as --engine or FILE, so the commands need no completion code.
"""

import warnings
from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem, get_completion_class

_VARIABLE = "_NEATCTL_COMPLETE"
# Autoloaded from a file, click's zsh script ignores one Tab: the first, or in newer versions the
# second. Naming the function like the file, _neatctl, makes it replace the autoload stub.
_ZSH_END = """
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _neatctl "$@"
else
    compdef _neatctl neatctl
fi"""
_FILES = {"file", "source", "model"}


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete commands, options and names.

    For this session of bash or zsh: eval "$(neatctl completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind is not None
    root = click.get_current_context().find_root().command
    script = kind(root, {}, "neatctl", _VARIABLE).source()
    if shell == "zsh":
        script = script.rpartition("\n}\n")[0].replace("_neatctl_completion", "_neatctl") + _ZSH_END
    click.echo(script)


def attach(command: click.Command, group: str = "") -> None:
    """Have the parameters of a command and its subcommands complete names and files."""
    for parameter in command.params:
        spellings = (parameter.metavar or "", *parameter.opts)
        words = {each.strip("-[].").lower() for each in spellings}
        # NAME is an existing segment or engine, by the command's group, except in `create`.
        if parameter.name == "name" and command.name != "create":
            words.add(group.removesuffix("s"))
        if kinds := words & _NAMES.keys():
            _offer_names(parameter, _NAMES[min(kinds)])
        elif words & _FILES:
            _offer(parameter, lambda typed: [CompletionItem(typed, type="file")])
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            attach(subcommand, command.name or "")


def _offer(parameter: click.Parameter, items: Callable[[str], list[CompletionItem]]) -> None:
    parameter.shell_complete = lambda ctx, incomplete: items(incomplete)  # type: ignore[method-assign]


def _offer_names(parameter: click.Parameter, names: Callable[[], Iterable[str]]) -> None:
    def items(typed: str) -> list[CompletionItem]:
        from neatctl.errors import NeatError

        # A message would land in the middle of the line that is being typed.
        warnings.simplefilter("ignore")
        try:
            return [CompletionItem(name) for name in names() if name.startswith(typed)]
        except (NeatError, OSError):
            return []

    _offer(parameter, items)


def _segments() -> Iterable[str]:
    from neatctl.admin import listing

    return (status.name for status in listing.segments())


def _engines() -> Iterable[str]:
    """Return the bound engines, and the unbound ones that segments' tags name."""
    from neatctl.admin import engines, listing

    tags = {tag.partition(":")[0] for status in listing.segments() for tag in status.engines}
    return sorted(tags | {status.name for status in engines.engines()})


_NAMES = {"segment": _segments, "engine": _engines}
