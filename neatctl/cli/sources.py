"""What SOURCE names on the command line: a file, a camera or a stream."""

import re

import click


def parse_size(_: object, __: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX*,]\s*(\d{1,9})\s*)?", text)):
        raise click.BadParameter(f"{text!r} is not a size such as 640 or 640x384")
    return int(match[1]), int(match[2] or match[1])
