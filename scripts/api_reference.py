"""Builds the API reference from the docstrings. `generate_docs.py` writes it.

Signatures are read from the source, so that the page is the same on every version of Python.
"""

import ast
import inspect
import re
from functools import cache
from importlib import import_module
from pathlib import Path

# Any module outside these folders is public if it has an `__all__`.
INTERNAL = re.compile(r"\w+\.(budget|cli|core|counting|engine|harness|logs|manager|model|rules|specs)\b")
PRIVATE = ":meta private:"  # in a docstring, as in Sphinx: leaves a method or a constructor off the page
LINE_LENGTH = 100
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def api_reference(package="token_budget_anthropic"):
    """Yield the paragraphs of the page. A name that several modules export is described in the first."""
    sections, homes = [], {}
    for module in public_modules(package):
        exported = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        names = [name for name, value in exported.items() if not inspect.ismodule(value)]
        new = [n for n in names if homes.setdefault((n, id(exported[n])), module) is module]
        sections += [(module, new)] if new else []
    exports = [(name, getattr(module, name)) for module, names in sections for name in names]
    public = {value: name for name, value in exports if inspect.isclass(value)}
    yield "In the signatures, `Json` is `dict[str, Any]`."
    for module, names in sections:
        yield f"## `{module.__name__}`"
        yield inspect.getdoc(module) or ""
        yield ", ".join(f"[`{name}`](#{anchor(module, name)})" for name in names)
        for name in names:
            yield f'### <a id="{anchor(module, name)}"></a>`{name}`'
            for text in filter(None, describe(name, getattr(module, name), package, public)):
                yield as_markdown(text, public)


def as_markdown(text, public):
    """Call each class by its exported name, and turn a docstring's `Args:` or `Raises:` into a list."""
    for cls, name in public.items():
        text = re.sub(rf"\b{cls.__name__}\b", name, text)
    if text.startswith("```"):
        return text
    text = re.sub(r"^(Args|Raises|Attributes):\n", r"\1:\n\n", text, flags=re.M)
    return re.sub(r"^    ([*\w]+): ", r"- `\1`: ", text, flags=re.M).replace("\n        ", "\n  ")


def anchor(module, name):
    return ".".join([*module.__name__.split(".")[1:], name])


def source_files(package):
    """Return the path of each module of a package, by the module's name."""
    root = Path(import_module(package).__file__).parent
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): path for path in root.rglob("*.py")
    }
    return dict(sorted((name.removesuffix(".__init__"), path) for name, path in paths.items()))


def public_modules(package):
    for name, path in source_files(package).items():
        if not INTERNAL.match(name) and assignment_of("__all__", path):
            yield import_module(name)


def describe(name, value, package, public):
    if inspect.isclass(value) and value.__module__.startswith(package):
        yield from describe_class(name, value, package, public)
    elif inspect.isroutine(value):
        yield code(signature(name, definition_of(value)[0]))
        yield inspect.getdoc(value)
    else:  # a constant or a type alias
        for module, path in source_files(package).items():
            if (node := assignment_of(name, path)) and getattr(import_module(module), name) is value:
                yield code(text) if len(text := ast.unparse(node)) <= LINE_LENGTH else ""
                yield comment_on(node, parsed(path)[1])
                return


def describe_class(name, cls, package, public):
    """Members that come from a public base class are described there. Those of any other are shown here."""
    ancestors = [base for base in cls.__mro__ if base.__module__.startswith(package)]
    parent = next((base for base in ancestors[1:] if base in public), None)
    members = {}
    for owner in (base for base in ancestors if not (parent and issubclass(parent, base))):
        definition, lines = definition_of(owner)
        for node in definition.body:
            if not any(name.endswith(("overload", ".setter")) for name in decorators_of(node)):
                members.setdefault(name_of(node), (node, lines))
    members = {key: member for key, member in members.items() if not is_private(member[0])}
    if "__init__" in members and not issubclass(cls, Exception):  # users catch those, and never make them
        yield code(signature(name, members["__init__"][0]))
    yield ast.get_docstring(definition_of(cls)[0])
    yield parent and f"A subclass of `{parent.__name__}`."
    yield "__init__" in members and ast.get_docstring(members["__init__"][0])
    shown = {key: member for key, member in members.items() if key and not key.startswith("_")}
    methods = {key: node for key, (node, _) in shown.items() if is_method(node)}
    if attributes := [attribute(key, *member) for key, member in shown.items() if key not in methods]:
        yield "\n".join(["Attributes:", *attributes])
    for key, node in methods.items():
        yield f"#### `{name}.{key}`"
        yield code(signature(key, node))
        yield inspect.getdoc(getattr(cls, key))


def attribute(name, node, lines):
    """Return the list item for a field or a property."""
    is_property = isinstance(node, FUNCTIONS)
    annotation = node.returns if is_property else getattr(node, "annotation", None)
    text = ast.get_docstring(node) if is_property else comment_on(node, lines)
    item = f"- `{name}: {type_text(annotation)}`" if annotation else f"- `{name}`"
    return f"{item}: {' '.join(text.split())}" if text else item


def signature(name, node):
    """Return a function's signature, with a line for each parameter if it is long."""
    parameters = [text for text in parameters_of(node.args) if text not in ("self", "cls")]
    start = f"async {name}" if isinstance(node, ast.AsyncFunctionDef) else name
    end = f" -> {type_text(node.returns)}" if node.returns and node.name != "__init__" else ""
    if "contextmanager" in decorators_of(node):
        end = end.replace("Iterator", "ContextManager")
    if len(line := f"{start}({', '.join(parameters)}){end}") <= LINE_LENGTH:
        return line
    return "\n".join([f"{start}(", *(f"    {parameter}," for parameter in parameters), f"){end}"])


def parameters_of(args):
    def text(parameter, default=None):
        annotation = f": {type_text(parameter.annotation)}" if parameter.annotation else ""
        return parameter.arg + annotation + (f" = {ast.unparse(default)}" if default else "")

    positional = args.posonlyargs + args.args
    yield from map(text, positional, [None] * (len(positional) - len(args.defaults)) + args.defaults)
    if args.vararg or args.kwonlyargs:
        yield f"*{text(args.vararg)}" if args.vararg else "*"
    yield from map(text, args.kwonlyargs, args.kw_defaults)
    if args.kwarg:
        yield f"**{text(args.kwarg)}"


def type_text(annotation):
    return ast.unparse(annotation).strip("'")


def code(text):
    return f"```py\n{text}\n```"


def comment_on(node, lines):
    """Return the comment at the end of a statement's first line, or else the comment above it."""
    if comment := lines[node.lineno - 1].partition("  # ")[2]:
        return comment
    first = node.lineno - 1
    while first and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    return " ".join(line.strip().removeprefix("# ") for line in lines[first : node.lineno - 1])


def is_method(node):
    return isinstance(node, FUNCTIONS) and not any(name.endswith("property") for name in decorators_of(node))


def is_private(node):
    return isinstance(node, FUNCTIONS) and PRIVATE in (ast.get_docstring(node) or "")


def decorators_of(node):
    return map(ast.unparse, getattr(node, "decorator_list", ()))


def name_of(node):
    """Return the name that a statement defines, if any."""
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(node, "name", None) or getattr(target, "id", None)


@cache
def parsed(path):
    text = Path(path).read_text("utf-8")
    return ast.parse(text), text.split("\n")


def assignment_of(name, path):
    statements = (node for node in parsed(path)[0].body if isinstance(node, ast.Assign | ast.AnnAssign))
    return next((node for node in statements if name_of(node) == name), None)


def definition_of(value):
    """Return the syntax tree of a class or a function, and the lines of its file."""
    value = inspect.unwrap(value)
    node, lines = parsed(inspect.getsourcefile(value))
    for name in value.__qualname__.split("."):
        node = [child for child in node.body if name_of(child) == name][-1]  # the last follows any overloads
    return node, lines
