"""Splits a vector loop where a subscript wraps around, so that each vector is one load.

`for c < 96: x[c // 32, c % 32]` becomes `for run < 3: for c < 32: x[run, c]`.
"""

from dataclasses import replace

from tuner.ir import loops
from tuner.ir.index import Div, Mod, variable
from tuner.ir.loops import For, Stmt, Vectorize, value_nodes
from tuner.ir.value import Load


def split_periods(statement: Stmt) -> Stmt:
    if not (isinstance(statement, For) and isinstance(mark := statement.mark, Vectorize)):
        return loops.map_children(statement, split_periods)
    var, extent = statement.var, statement.extent
    if statement.limits or extent < 2 * mark.lanes:
        return statement
    offsets = (node.subscripts[0] for node in value_nodes(statement.body) if isinstance(node, Load))
    atoms = (atom for offset in offsets for atom, _ in offset.terms if isinstance(atom, Div | Mod))
    match list({atom.by for atom in atoms if atom.arg == variable(var)}):
        case [int(period)] if period % mark.lanes == extent % period == 0:
            whole = {var: variable(f"{var}_R") * period + variable(var)}
            run = replace(statement, extent=period, body=loops.substitute(statement.body, whole))
            return For(f"{var}_R", extent // period, (), run)
    return statement
