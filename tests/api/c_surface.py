"""What C headers promise, a fact a line. A structure's fields, in order, fix its layout."""

import re
import subprocess
import tempfile

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

# The parser needs only to know that these are types.
GLIB = r"gboolean|guint|Gst[A-Z]\w+"
TYPES = rf"\b(?:u?int\d+_t|__[us]\d+|__aligned_u64|u64|s?size_t|dma_addr_t|bool|{GLIB})\b"
PRELUDE = "#include <linux/ioctl.h>\n#define BIT(n) (1 << (n))\n"

#: Programs only get pointers to these, so they may grow without a size.
LIBRARYS_OWN = {"neat_segment_info", "neat_hold"}
#: This starts with a size, but a recv fills it without reading that.
UNMEASURED = {"neat_view"}


def parse(headers):
    text = "\n".join(header.read_text() for header in headers)
    text = re.sub(r"^#include.*", "", text, flags=re.M)
    types = "".join(f"typedef int {name};" for name in set(re.findall(TYPES, text)))
    macros = re.findall(r"^#define (NEAT_\w+)[ \t]+\S", text, re.M)
    values = "".join(f"enum {{ MACRO_{name} = {name} }};" for name in macros)
    command = "cc", "-E", "-P", "-x", "c", "-"
    source = subprocess.check_output(command, input=PRELUDE + types + text + values, text=True)
    return CParser().parse(source)


class Surface(c_ast.NodeVisitor):
    def __init__(self):
        self.facts, self.values, self.fixed = [], {}, set()

    def value(self, node):
        text = re.sub(r"(?<=\d)[UL]+\b", "", CGenerator().visit(node))
        return eval(text, {}, self.values)

    def spell(self, node):
        """A type without its names, and with the lengths of its arrays worked out."""
        match node:
            case c_ast.IdentifierType():
                return " ".join(node.names)
            case c_ast.Struct() | c_ast.Enum():
                return f"{type(node).__name__.lower()} {node.name}"
            case c_ast.TypeDecl():
                return " ".join([*node.quals, self.spell(node.type)])
            case c_ast.PtrDecl():
                return " ".join([self.spell(node.type), "*", *node.quals])
            case c_ast.ArrayDecl():
                return f"{self.spell(node.type)}[{self.value(node.dim) if node.dim else ''}]"
            case c_ast.FuncDecl():
                arguments = ", ".join(self.spell(each.type) for each in node.args.params)
                return f"{self.spell(node.type)} ({arguments})"
        raise NotImplementedError(node)

    def visit_Enum(self, node):
        value = -1
        for each in node.values.enumerators if node.values else ():
            value = self.value(each.value) if each.value else value + 1
            self.values[each.name] = value
            self.facts.append(f"{each.name.removeprefix('MACRO_')} = {value!r}")

    def visit_Struct(self, node):
        measured = node.decls and node.decls[0].name == "size" and node.name not in UNMEASURED
        if node.decls and not measured and node.name not in LIBRARYS_OWN:
            self.fixed.add(node.name)
        for index, field in enumerate(node.decls or ()):
            place, kind = f"struct {node.name} #{index:02}", self.spell(field.type)
            if contained := re.fullmatch(r"struct (\w+)(\[\d+\])*", kind):
                self.fixed.add(contained[1])
            # A reserved field may be given a name, and a reserved tail be divided.
            if field.name != "reserved":
                self.facts.append(f"{place} is {field.name}")
            if field.name != "reserved" or "[" not in kind or field is not node.decls[-1]:
                self.facts.append(f"{place}: {kind}")

    def visit_Decl(self, node):
        if not node.name:
            self.generic_visit(node)
        elif node.name.startswith(("neat_", "devm_neat_")):
            self.facts.append(f"{node.name}: {self.spell(node.type)}")

    visit_Typedef = visit_Decl


def sizes(header, names):
    lines = "".join(f'printf("struct {n} has %zu bytes\\n", sizeof(struct {n}));' for n in names)
    source = f'#include <stdio.h>\n#include "{header}"\nint main(void) {{ {lines} }}'
    with tempfile.TemporaryDirectory() as folder:
        command = "cc", f"-I{header.parent}", "-x", "c", "-", "-o", f"{folder}/sizes"
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.check_output(f"{folder}/sizes", text=True).splitlines()


def facts(*headers, binary=None):
    """If programs are not recompiled, `binary` is the header that they include."""
    surface = Surface()
    surface.visit(parse(headers))
    return surface.facts + (sizes(binary, surface.fixed) if binary else [])


def soname(library):
    table = subprocess.check_output(["readelf", "--dynamic", library], text=True)
    return re.search(r"\(SONAME\).*\[(.+)\]", table)[1]


def symbols(library):
    return re.findall(r" T (\S+)", subprocess.check_output(["nm", "-D", library], text=True))
