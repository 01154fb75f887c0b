"""The C that fills a buffer with a row's picks.

A pass over the candidates keeps the best contenders in a heap with the worst on top, and skips
each block of candidates in which none beats that. The contenders are then picked in order. If too
many conflict, another pass finds those that come next.
"""

from collections.abc import Callable
from string import Template

from tuner.ir.index import variable
from tuner.ir.loops import Store
from tuner.ir.value import CANDIDATE, EARLIER, Load, Local, Pick, Take, Value, rewrite
from tuner.lower.hoist_picks import heap_names

_PICKS = """\
{
  int tt_kept = 0, tt_size, tt_last = -1;
  $T tt_last_key = 0;
  do {
    tt_size = 0;
    for (int64_t tt_block = 0; tt_block < $extent; tt_block += $block) {
      if (tt_block + $block <= $extent) {
        const $T tt_worst = tt_size ? $keys[0] : 0;
        int tt_any = 0, tt_room = tt_size < $size;
        #pragma omp simd reduction(| : tt_any)
        for (int tt_lane = 0; tt_lane < $block; tt_lane++) {
          const int64_t tt_candidate = tt_block + tt_lane;
          tt_any |= $eligible & (tt_room | !($key $behind= tt_worst));
        }
        if (!tt_any) continue;
      }
      const int64_t tt_end = tt_least($extent, tt_block + $block);
      for (int64_t tt_candidate = tt_block; tt_candidate < tt_end; tt_candidate++) {
        if (!$eligible) continue;
        const $T tt_key = $key;
        const int tt_at = (int)tt_candidate;
        if (tt_size == $size && tt_key $behind= $keys[0]) continue;
        if (tt_last >= 0 && !$follows_last) continue;
        int tt_hole = tt_size;
        if (tt_size < $size) {
          for (tt_size++; tt_hole > 0; tt_hole = (tt_hole - 1) >> 1) {
            const int tt_other = (tt_hole - 1) >> 1;
            if ($precedes_other) break;
            $move
          }
        } else {
          const int tt_other = 0, tt_heap = tt_size;
          if (!$precedes_other) continue;
$sink
        }
        $keys[tt_hole] = tt_key, $at[tt_hole] = tt_at;
      }
    }
    if (tt_size) tt_last_key = $keys[0], tt_last = $at[0];
    for (int tt_heap = tt_size - 1, tt_hole; tt_heap > 0; tt_heap--) {
      const $T tt_key = $keys[tt_heap];
      const int tt_at = $at[tt_heap];
      $at[tt_heap] = $at[0];
      {
$sink
      }
      $keys[tt_hole] = tt_key, $at[tt_hole] = tt_at;
    }
    for (int tt_next = 0; tt_next < tt_size && tt_kept < $count; tt_next++) {
      const int64_t tt_candidate = $at[tt_next];
      int tt_passed = 0;
      for (; tt_passed < tt_kept; tt_passed++) {
        const int64_t tt_earlier = $picks[tt_passed];
        if ($conflict) break;
      }
      if (tt_passed == tt_kept) $picks[tt_kept++] = (int)tt_candidate;
    }
  } while (tt_size == $size && tt_kept < $count);
  while (tt_kept < $count) $picks[tt_kept++] = -1;
}"""
_SINK = """\
          for (tt_hole = 0; tt_hole < tt_heap >> 1;) {
            int tt_other = 2 * tt_hole + 1;
            if (tt_other + 1 < tt_heap) tt_other += $other_precedes_next;
            if (!$precedes_other) break;
            $move
            tt_hole = tt_other;
          }"""


def print_picks(store: Store, show: Callable[[Value], str], key_type: str) -> list[str]:
    pick = store.value
    assert isinstance(pick, Pick)
    key, eligible, conflict = (show(rewrite(arg, _as_load)) for arg in pick.args[1:])
    keys, at = heap_names(store.tensor)

    def precedes(a: str, a_at: str, b: str, b_at: str) -> str:
        high, low = (a, b) if pick.descending else (b, a)
        tie = f"{a_at} < {b_at}"
        if pick.args[1].dtype.is_float:
            tie = f"({a} != {a}) == ({b} != {b}) ? {tie} : {high} != {high}"
        return f"(({a} < {b}) | ({a} > {b}) ? {high} > {low} : {tie})"

    other = f"{keys}[tt_other]", f"{at}[tt_other]"
    following = f"{keys}[tt_other + 1]", f"{at}[tt_other + 1]"
    parts = {
        "precedes_other": precedes("tt_key", "tt_at", *other),
        "other_precedes_next": precedes(*other, *following),
        "follows_last": precedes("tt_last_key", "tt_last", "tt_key", "tt_at"),
        "move": f"{keys}[tt_hole] = {other[0]}, {at}[tt_hole] = {other[1]};",
    }
    text = Template(_PICKS).substitute(
        parts,
        sink=Template(_SINK).substitute(parts),
        T=key_type,
        block=pick.block,
        extent=pick.extent,
        count=pick.count,
        size=store.active,
        behind="<" if pick.descending else ">",
        key=key,
        eligible=eligible,
        conflict=conflict,
        picks=store.tensor,
        keys=keys,
        at=at,
    )
    return text.splitlines()


def _as_load(node: Value) -> Value | None:
    """A candidate's position is in range, so it needs no check."""
    match node:
        case Take(args=(Local(name) as position,)) if position in (CANDIDATE, EARLIER):
            return Load(
                node.tensor, (node.subscripts[0] + variable(name) * node.stride,), node.dtype
            )
    return None
