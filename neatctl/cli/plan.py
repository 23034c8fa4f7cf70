"""neatctl plan: where each buffer of a run would live."""

from typing import Any

import click

from neatctl.cli import output
from neatctl.cli.options import build, pipeline_options


@click.command()
@pipeline_options
@click.option("--dot", is_flag=True, help="Print the graph, for Graphviz.")
@click.option("--svg", is_flag=True, help="Print the graph, drawn as SVG.")
@output.json_option
def plan(as_json: bool, dot: bool, svg: bool, **options: Any) -> None:
    """Show what `run` would do with SOURCE: its buffers, its settings, and any copy and why."""
    if as_json + dot + svg > 1:
        raise click.UsageError("Give only one of --json, --dot and --svg.")
    pipeline, _ = build(options)
    with pipeline:
        planned = pipeline.plan()
    if as_json:
        output.print_json(planned.to_dict())
    elif dot or svg:
        click.echo(planned.to_dot() if dot else planned.to_svg(), nl=False)
    else:
        click.echo(planned.render(output.width()))
