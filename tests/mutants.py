"""Every way to delete or misdirect one key of a spec file. The keys are found in the file, never listed."""

import json
from typing import NamedTuple

import yaml
from conftest import ROOT

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
DELETED, RENAMED = "deleted", "renamed"


class Mutant(NamedTuple):
    """`steps` are positions in the file's YAML nodes, and `key` says the same in words."""

    kind: str
    path: object
    steps: tuple
    key: str
    change: object  # DELETED, RENAMED, or the new value in a list

    def __str__(self):
        change = self.change if isinstance(self.change, str) else f"= {self.change[0]}"
        return f"{self.path.stem}: {self.key} {change}"

    def document(self):
        root = node = yaml.compose(self.path.read_bytes(), LOADER)
        for step in self.steps[:-1]:
            node = node.value[step][1] if isinstance(node, yaml.MappingNode) else node.value[step]
        at, keyed = self.steps[-1], isinstance(node, yaml.MappingNode)
        if self.change == DELETED:
            del node.value[at]
        elif self.change == RENAMED:
            node.value[at] = as_node(f"{node.value[at][0].value}_x"), node.value[at][1]
        else:
            node.value[at] = (node.value[at][0], as_node(*self.change)) if keyed else as_node(*self.change)
        return value_of(root)


def as_node(value):
    return yaml.representer.SafeRepresenter().represent_data(value)


def value_of(node):
    return yaml.constructor.SafeConstructor().construct_document(node)


def mutants(kind, path):
    document = yaml.load(path.read_bytes(), LOADER)
    links = yaml.load((ROOT / "spec/roles.yaml").read_bytes(), LOADER)["links"]
    choices = [*enums(json.loads((ROOT / f"spec/schemas/{kind}.json").read_bytes())), list(links)]
    choices += [list(document["fields"])] if kind == "block" else []

    def under(node, steps, key):
        keyed = isinstance(node, yaml.MappingNode)
        for at, child in enumerate(node.value):
            name, child = (child[0].value, child[1]) if keyed else (label(child, at), child)
            place = (kind, path, (*steps, at), f"{key}.{name}".removeprefix("."))
            yield Mutant(*place, DELETED)
            if name == "<<":  # what it merges is tried where that is written
                continue
            if keyed:
                yield Mutant(*place, RENAMED)
            if isinstance(child, yaml.ScalarNode):
                yield from (Mutant(*place, [value]) for value in wrong_values(value_of(child), choices))
            else:
                yield from under(child, *place[2:])

    return list(under(yaml.compose(path.read_bytes(), LOADER), (), ""))


def label(item, at):
    """Name an item of a list by its first plain value, which stays the same when the list grows."""
    while not isinstance(item, yaml.ScalarNode) and item.value:
        keyed = isinstance(item, yaml.MappingNode)
        item = next(value for key, value in item.value if key.value != "<<") if keyed else item.value[0]
    return item.value if item.value and item.tag.endswith("str") else at


def enums(schema):
    if isinstance(schema, dict):
        yield from [schema["enum"]] if isinstance(schema.get("enum"), list) else []
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from enums(child)


def wrong_values(value, choices):
    """A number is doubled and halved. A name is misspelt, and swapped for each other name of its sort."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [wrong for wrong in (2 * value + 1, type(value)(value / 2)) if wrong != value]
    others = {name for names in choices if value in names for name in names if name != value}
    misspelt = f"{str(value)[:-1]}{'y' if str(value).endswith('x') else 'x'}"
    return [misspelt, *sorted(others)]
