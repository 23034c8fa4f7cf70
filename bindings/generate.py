"""Write the C source of the `_neat`, `_neat_gst` or `_neat_vulkan` extension from its headers."""

import re
import sys
from pathlib import Path

import cffi

CALLBACKS = """
extern "Python" int visit_name(const char *, void *);
extern "Python" int visit_hold(const struct neat_hold *, void *);
extern "Python" void on_release(void *);
"""


def declarations(header: Path) -> str:
    """Return the header without its preprocessor lines, which cffi cannot read."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text(), flags=re.DOTALL)
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


def main(output: str, *headers: str) -> None:
    ffi = cffi.FFI()
    for header in headers:
        ffi.cdef(declarations(Path(header)))
    if Path(output).stem == "_neat_gst":
        ffi.set_source("_neat_gst", '#include "bridge/bridge.h"')
    elif Path(output).stem == "_neat_vulkan":
        ffi.set_source("_neat_vulkan", '#include "engine.h"')
    else:
        ffi.cdef(CALLBACKS)
        ffi.set_source("_neat", "#include <neat.h>")
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
