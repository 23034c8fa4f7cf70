"""A user's description of a GStreamer pipeline: its checks, and messages that hide its secrets."""

from __future__ import annotations

import re
from collections.abc import Mapping

from neatctl._text import SECRET_NAME, printable, redact
from neatctl.errors import InvalidArgumentError, NeatError, UnsupportedError
from neatctl.stages.gst.bridge import BridgeFailure, Launch

Properties = Mapping[str, Mapping[str, object]]

_LABEL_MAX = 200
_SECRET = rf"(?:[\w-]*[\d_-])?{SECRET_NAME}"
_ASSIGNMENT = re.compile(rf"""(?i)\b({_SECRET}\s*=\s*)("(?:\\.|[^"])*"|'[^']*'|\S+)""")
_INSTALL = (
    "On Debian: apt-get install gstreamer1.0-plugins-good gstreamer1.0-plugins-bad "
    "gstreamer1.0-plugins-ugly gstreamer1.0-libav"
)


def check_description(description: str, properties: Properties | None, wanted: str) -> Properties:
    """Return the properties. `wanted` says what a description should be."""
    if not isinstance(description, str) or not description.strip() or "\0" in description:
        raise InvalidArgumentError(f"give {wanted}")
    properties = {} if properties is None else properties
    if not isinstance(properties, Mapping) or not all(
        isinstance(each, Mapping) for each in properties.values()
    ):
        raise InvalidArgumentError('properties are by element: {"filesrc": {"location": path}}')
    if any(value is None for each in properties.values() for value in each.values()):
        raise InvalidArgumentError("a property is None. To keep its default, leave it out")
    return properties


class Wording:
    """What plans and errors say of one description."""

    def __init__(self, description: str, launch: Launch) -> None:
        self._secrets = _secrets(description, launch)
        label = _ASSIGNMENT.sub(r"\1***", self._hide(description.strip()))
        self.label = label if len(label) <= _LABEL_MAX else f"{label[:_LABEL_MAX]}..."
        self.shown = printable(redact(self.label))

    def quote(self, failure: BridgeFailure) -> str:
        """The element that failed, and what it said."""
        # A debug text starts with the place in GStreamer's source, and then says what happened.
        detail = " ".join(failure.debug.splitlines()[1:2])
        said = self._hide(f"{failure.message.rstrip('.')}{f' ({detail})' if detail else ''}")
        return f"{failure.factory}: {said}" if failure.factory else said

    def setup_error(self, failure: BridgeFailure) -> NeatError | None:
        """The error for a missing plugin or a bad description. None for any other failure."""
        message = f"{self.shown}: {self.quote(failure)}"
        if re.search(r"no element|missing a plug-in|No URI handler", failure.message):
            return UnsupportedError(f"{message}. {_INSTALL}")
        if failure.domain == "parse":
            return InvalidArgumentError(f"{message}. See: gst-inspect-1.0")
        return None

    def _hide(self, text: str) -> str:
        """An element may repeat a password anywhere, and a parser any part of its description."""
        text = redact(text)
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def _secrets(description: str, launch: Launch) -> list[str]:
    """Every password and token in the arguments. Longest first, since one may hold another."""
    found = {value.strip("\"'") for _, value in _ASSIGNMENT.findall(description)}
    texts = [description]
    for values in launch.properties.values():
        found |= {str(v) for name, v in values.items() if re.fullmatch(_SECRET, str(name), re.I)}
        texts += map(str, values.values())
    for text in texts:
        found.update(re.findall(r"://[^:/\s]*:([^\"]*?)@[^@\s]*(?:\s|$)", text))
    return sorted({*found, *map(printable, found)} - {""}, key=len, reverse=True)
