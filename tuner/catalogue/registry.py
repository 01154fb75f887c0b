"""Every operator, from the modules in `families`."""

import importlib
import pkgutil

from tuner.catalogue import families
from tuner.catalogue.operator import Operator

_MODULES = {
    name: importlib.import_module(f"{families.__name__}.{name}")
    for _, name, _ in pkgutil.iter_modules(families.__path__)
}
FAMILIES: dict[str, dict[str, type[Operator]]] = {
    name: module.OPERATORS for name, module in _MODULES.items() if hasattr(module, "OPERATORS")
}
OPERATORS = {op: schema for family in FAMILIES.values() for op, schema in family.items()}
