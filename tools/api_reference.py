"""Generate the API reference from the docstrings: python tools/api_reference.py docs/api.md

public_api.toml selects the names.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
import tomllib
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from docstring_markdown import find_attribute_names, render_docstring, render_inline

import conca.plots

PUBLIC_API_PATH = Path(__file__).with_name("public_api.toml")
INTRODUCTION = """# API reference

`make docs` generates this page from the docstrings. Names that it does not list are internal.
Estimators also have scikit-learn's `get_params` and `set_params`. The [manual](README.md) explains
each family."""
# A field of a dataclass or named tuple, with the "#:" comment lines above it.
FIELD_PATTERN = re.compile(r"^((?:    #: .*\n)*)    (\w+): ", re.MULTILINE)


def get_library_bases(cls):
    """Return the classes in the MRO of `cls` that conca defines."""
    return [base for base in cls.__mro__ if base.__module__.startswith("conca")]


def is_result_type(cls):
    """Return whether `cls` is a named tuple or dataclass that only the library constructs."""
    is_record = hasattr(cls, "_fields") or dataclasses.is_dataclass(cls)
    return is_record and not hasattr(cls, "fit")


def format_signature(name, function):
    """Format a call without annotations, because the docstring describes the types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    # Shortens a default such as <function silu at 0x7f00> to silu.
    return name + re.sub(r"<\w+ ([\w.]+).*?>", r"\1", str(inspect.Signature(parameters)))


def find_definitions(cls, name):
    """Return the definitions of the member `name` in conca's classes, in MRO order."""
    return [vars(base)[name] for base in get_library_bases(cls) if name in vars(base)]


def find_field_comments(cls):
    """Return {name: comment} for the annotated fields of `cls` and of its bases."""
    return {
        name: comment.replace("#:", "")
        for base in reversed(get_library_bases(cls))
        for comment, name in FIELD_PATTERN.findall(inspect.getsource(base))
    }


def render_attribute(name, docstring):
    description = render_inline(docstring)
    return f"- `{name}`: {description}" if description else f"- `{name}`"


def render_members(cls, member_names, first_class_names):
    """Return the Markdown blocks for the attributes and methods `member_names` of `cls`.

    `first_class_names` maps each member already rendered to the class under which it appears, so
    that an inherited member is described once. This function updates it.
    """
    described_names = find_attribute_names(cls.__doc__ or "")
    field_comments = find_field_comments(cls)
    attribute_items = []
    method_blocks = []
    shared_names = defaultdict(list)
    for name in member_names:
        definitions = find_definitions(cls, name)
        if not definitions and name not in field_comments.keys() | described_names:
            raise AttributeError(f"{cls.__name__}.{name} is in public_api.toml but is undefined")
        if name in described_names:
            continue
        member = definitions[0] if definitions else None
        is_property = isinstance(member, property | cached_property)
        if not is_property and name in field_comments:
            attribute_items.append(render_attribute(name, field_comments[name]))
            continue
        first_class_name = first_class_names.setdefault(member, cls.__name__)
        docstring = next(
            (definition.__doc__ for definition in definitions if definition.__doc__), ""
        )
        if first_class_name != cls.__name__:
            shared_names[first_class_name].append(f"`{name}`")
        elif is_property:
            attribute_items.append(render_attribute(name, docstring))
        else:
            signature = format_signature(name, getattr(cls, name))
            method_blocks += [f"#### {cls.__name__}.{name}", f"`{signature}`"]
            method_blocks.append(render_docstring(docstring))
    blocks = []
    if attribute_items:
        blocks += ["**Properties**", "\n".join(attribute_items)]
    for class_name, names in shared_names.items():
        blocks.append(f"As in [{class_name}](#{class_name.lower()}): {', '.join(names)}.")
    return blocks + method_blocks


def render_object(name, value, member_names, first_class_names):
    """Return the Markdown blocks for one constant, function or class."""
    blocks = [f"### {name}"]
    if not callable(value):
        return [*blocks, f"`{value!r}`"]
    is_class = inspect.isclass(value)
    if not is_class or not (issubclass(value, BaseException) or is_result_type(value)):
        blocks.append(f"`{format_signature(name, value)}`")
    blocks.append(render_docstring(value.__doc__ or ""))
    if is_class:
        blocks += render_members(value, member_names, first_class_names)
    return blocks


def check_exports_are_listed(public_api):
    """Raise if a public plot module, or a name in a module's `__all__`, is not in `public_api`."""
    missing_names = [
        module.name
        for module in pkgutil.iter_modules(conca.plots.__path__, "conca.plots.")
        if module.name not in public_api and "._" not in module.name
    ]
    listed_names = {name for names in public_api.values() for name in names}
    for module_name in public_api:
        exported_names = getattr(importlib.import_module(module_name), "__all__", [])
        missing_names += [
            f"{module_name}.{name}" for name in exported_names if name not in listed_names
        ]
    if missing_names:
        raise ValueError(f"public_api.toml does not list {', '.join(missing_names)}: add them")


def render_page(public_api):
    """Render the reference for `public_api`, which is {module: {name: member names}}."""
    contents_rows = ["| module | names |", "|---|---|"]
    blocks = []
    first_class_names = {}
    for module_name, members_by_name in public_api.items():
        module = importlib.import_module(module_name)
        names = sorted(members_by_name, key=str.lower)
        link = f"[`{module_name}`](#{module_name.replace('.', '')})"
        contents_rows.append(f"| {link} | {', '.join(f'`{name}`' for name in names)} |")
        blocks.append(f"## {module_name}")
        for name in names:
            value = getattr(module, name)
            blocks += render_object(name, value, members_by_name[name], first_class_names)
    return "\n\n".join(filter(None, [INTRODUCTION, "\n".join(contents_rows), *blocks])) + "\n"


def main():
    public_api = tomllib.loads(PUBLIC_API_PATH.read_text(encoding="utf-8"))
    check_exports_are_listed(public_api)
    Path(sys.argv[1]).write_text(render_page(public_api), encoding="utf-8")


if __name__ == "__main__":
    main()
