"""The names under which model files and checkpoints store torch modules.

The file format fixes the key of every array, and the digest in a checkpoint covers the printed
architecture, class names included. `stored_as` declares those names for a module class, so that
its Python names can differ. Translation goes by the class of each submodule, and therefore leaves
the names in a user's network as they are.

Public modules are not translated: their attribute names are keys in users' own state dicts.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor, nn


class _StoredNames(NamedTuple):
    class_name: str
    attribute_keys: Mapping[str, str]


_STORED_NAMES: dict[type, _StoredNames] = {}


def stored_as[ModuleClass: type[nn.Module]](
    class_name: str, /, **attribute_keys: str
) -> Callable[[ModuleClass], ModuleClass]:
    """Return a class decorator that declares the stored names of a module.

    Parameters
    ----------
    class_name : str
        Name of the class in the printed architecture.
    **attribute_keys : str
        Stored key of each submodule, parameter or buffer whose attribute name differs from it.
        Subclasses inherit these keys.
    """

    def register_class(module_class: ModuleClass) -> ModuleClass:
        _STORED_NAMES[module_class] = _StoredNames(class_name, attribute_keys)
        return module_class

    return register_class


def _get_attribute_key(module: object, attribute: str) -> str:
    for module_class in type(module).__mro__:
        names = _STORED_NAMES.get(module_class)
        if names is not None and attribute in names.attribute_keys:
            return names.attribute_keys[attribute]
    return attribute


def _translate_key(module: nn.Module, state_dict_key: str) -> str:
    """Return the stored key for the dotted `state_dict_key` of `module`."""
    owner: object = module
    stored_parts = []
    for attribute in state_dict_key.split("."):
        stored_parts.append(_get_attribute_key(owner, attribute))
        owner = getattr(owner, attribute, None)
    return ".".join(stored_parts)


def export_state(module: nn.Module) -> dict[str, Tensor]:
    """Return `module.state_dict()` under the stored keys."""
    return {_translate_key(module, key): value for key, value in module.state_dict().items()}


def import_state(module: nn.Module, stored_state: Mapping[str, Tensor]) -> None:
    """Load a result of `export_state` into `module`. A mismatch raises `RuntimeError`."""
    state_dict_keys = {_translate_key(module, key): key for key in module.state_dict()}
    state = {state_dict_keys.get(key, key): value for key, value in stored_state.items()}
    module.load_state_dict(state)


def format_architecture(module: nn.Module) -> str:
    """Return `str(module)` with the stored class and attribute names."""
    return str(_create_renamed_tree(module))


def _create_renamed_tree(module: nn.Module) -> nn.Module:
    """Return a module, for printing only, with the structure of `module` and its stored names."""
    if not any(type(submodule) in _STORED_NAMES for submodule in module.modules()):
        return module
    if isinstance(module, nn.ModuleList):  # It prints a run of equal entries as one entry.
        return nn.ModuleList(_create_renamed_tree(child) for child in module)
    names = _STORED_NAMES.get(type(module))
    class_name = type(module).__name__ if names is None else names.class_name
    renamed = type(class_name, (nn.Module,), {"extra_repr": module.extra_repr})()
    for attribute, child in module.named_children():
        renamed.add_module(_get_attribute_key(module, attribute), _create_renamed_tree(child))
    return renamed
