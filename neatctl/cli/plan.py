"""neatctl plan: where each buffer of a run would live."""

from typing import Any

import click

from neatctl.cli import output
from neatctl.cli.options import build, pipeline_options


@click.command()
@pipeline_options
@output.json_option
def plan(as_json: bool, **options: Any) -> None:
    """Show what `run` would do with SOURCE: its buffers, its settings, and any copy and why."""
    with build(options) as pipeline:
        planned = pipeline.plan()
    if as_json:
        output.print_json(planned.to_dict())
    else:
        click.echo(planned.render(output.width()))
