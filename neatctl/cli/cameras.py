"""neatctl cameras: the devices, their modes, and the path that each would take."""

import click

from neatctl.cli import output
from neatctl.stages.gst import modes as _modes
from neatctl.stages.gst.cameras import GET_LIBCAMERA, Camera, survey


@click.command()
@output.json_option
def cameras(as_json: bool) -> None:
    """List the cameras, their modes, and the path by which each one's frames would come.

    On the path "pool" a camera writes into neat's buffers, and on "import" its own are read in
    place; neither copies. No camera is started, and one that is in use is not disturbed.
    """
    found = survey()
    if as_json:
        output.print_json(list(map(_facts, found.cameras)))
    elif not found.cameras:
        output.say("There is no camera.")
    for index, camera in enumerate(() if as_json else found.cameras):
        if index:
            click.echo()
        _show(camera)
    if found.problem:
        output.note(
            f"{found.problem}. Run: {' && '.join(found.fix)}" if found.fix else found.problem
        )
    elif not (found.cameras or found.libcamera):
        output.note(f"a MIPI CSI camera needs libcamera. Run: {GET_LIBCAMERA}")


def _show(camera: Camera) -> None:
    default = camera.choose(_modes.Wish())
    fields = [(camera.device, f"{camera.name} ({camera.driver})" if camera.name else "")]
    if camera.problem or not default:
        output.print_fields(
            [*fields, ("  problem", camera.problem or "neat reads none of its modes")]
        )
        return
    mode = _modes.Wish(default.width, default.height, float(default.rate), default.mode.format)
    fields += [("  path", f"{camera.path}: {camera.why}"), ("  default", str(mode))]
    for formats, sizes in _modes.summarise([mode for mode in camera.modes if mode.native]):
        fields.append(("  formats", formats))
        fields += [("", mode.size_and_rates) for mode in sizes]
    if others := dict.fromkeys(mode.format for mode in camera.modes if not mode.native):
        fields.append(("  not read", " ".join(others)))
    output.print_fields(fields)


def _facts(camera: Camera) -> dict[str, object]:
    modes = {
        (mode.format, mode.size): {
            "format": mode.format,
            "width": mode.widths[-1],
            "height": mode.heights[-1],
            "min_width": mode.widths[0],
            "min_height": mode.heights[0],
            "fps": [float(rate) for rate in mode.rates],
        }
        for mode in camera.modes
        if mode.native
    }
    names = "device", "name", "driver", "path", "why", "problem"
    return {**{name: getattr(camera, name) for name in names}, "modes": list(modes.values())}
