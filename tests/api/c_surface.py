"""What C headers promise, a fact a line. A structure's fields, in order, fix its layout."""

import re
import subprocess

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

# The parser needs only to know that these are types.
GLIB = r"gboolean|guint|Gst[A-Z]\w+"
TYPES = rf"\b(?:u?int\d+_t|__[us]\d+|__aligned_u64|u64|s?size_t|dma_addr_t|bool|{GLIB})\b"
PRELUDE = "#include <linux/ioctl.h>\n#define BIT(n) (1 << (n))\n"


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
        self.facts, self.values = [], {}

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
        for index, field in enumerate(node.decls or ()):
            place, kind = f"struct {node.name} #{index:02}", self.spell(field.type)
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


def facts(*headers):
    surface = Surface()
    surface.visit(parse(headers))
    return surface.facts


def symbols(library):
    return re.findall(r" T (\S+)", subprocess.check_output(["nm", "-D", library], text=True))
