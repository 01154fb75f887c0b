"""The C that fills a buffer with a row's picks.

A pass over the candidates keeps the best contenders, and skips each block of candidates in which
none beats the worst of them. The contenders are then picked in order. If too many conflict,
another pass finds those that come next.

A few contenders are kept in a heap with the worst on top. Many are appended to a list, which is
sorted and cut whenever it is full.

A contender is one unsigned integer, greater for a better one: its key's bits, in an order that
matches the keys', and then its position's, inverted. So comparing two takes no branch.
"""

from collections.abc import Callable
from string import Template

from tuner.base.dtypes import DType
from tuner.codegen.c_helpers import CType
from tuner.ir.loops import Store
from tuner.ir.sizes import Size
from tuner.ir.value import FALSE, Pick, Value
from tuner.lower.picks import contenders, trait_name, traits_of, unchecked
from tuner.targets.cpu.lower.hoist_picks import (
    COMPARED_AT_ONCE,
    heap_name,
    kept_name,
    list_length,
)

_PICKS = """\
{
  $Item *tt_heap = ($Item *)$heap, tt_last = -1;$spare
  int tt_kept = 0, tt_size;
  do {
    tt_size = 0;
    int tt_is_full = 0;
    $T tt_worst = 0;
    for (int64_t tt_block = 0; tt_block < $extent; tt_block += $block) {
      uint32_t tt_found = 0;
      if (tt_block + $block > $extent) $screen_tail
      else if (!tt_is_full) $screen_eligible
      else $screen_better
      if (!tt_found$unless_last) continue;
      for (; tt_found; tt_found &= tt_found - 1) {
        const int64_t tt_candidate = tt_block + __builtin_ctz(tt_found);
        const $T tt_key = $key;
        $Bits tt_bits;
$ordered
        const $Item tt_item = ($Item)${way}tt_bits << 32 | (uint32_t)(0x7fffffff - tt_candidate);
        if (tt_item >= tt_last) continue;
$admit
      }
$settle
      if ((tt_is_full = tt_size == $size)) {
        const int64_t tt_candidate = 0x7fffffff - (uint32_t)tt_heap[$worst];
        tt_worst = $key;
      }
    }
    if (tt_size) tt_last = tt_heap[$worst];
$order
    for (int tt_next = 0; tt_next < tt_size && tt_kept < $count; tt_next++) {
      const int64_t tt_candidate = 0x7fffffff - (uint32_t)tt_heap[tt_next];
$suppress
      $picks[tt_kept++] = (int)tt_candidate;
    }
  } while (tt_size == $size && tt_kept < $count);
  while (tt_kept < $count) $picks[tt_kept++] = -1;
}"""
_SCREEN = """for (uint32_t tt_lane = 0; tt_lane < {}; tt_lane++) {{
        const int64_t tt_candidate = tt_block + tt_lane;
        tt_found |= (uint32_t)({}) << tt_lane;
      }}"""
_SINK = """\
          for (tt_hole = 0; tt_hole < tt_length / 2;) {
            int tt_child = 2 * tt_hole + 1;
            tt_child += tt_heap[tt_child + (tt_child + 1 < tt_length)] < tt_heap[tt_child];
            if (tt_item < tt_heap[tt_child]) break;
            tt_heap[tt_hole] = tt_heap[tt_child];
            tt_hole = tt_child;
          }
          tt_heap[tt_hole] = tt_item;"""
_IN_A_HEAP = {
    "spare": "",
    "unless_last": "",
    "worst": "0",
    "admit": """\
        int tt_hole = tt_size;
        if (tt_size < $size) {
          for (int tt_up; tt_hole && tt_item < tt_heap[tt_up = (tt_hole - 1) >> 1]; tt_hole = tt_up)
            tt_heap[tt_hole] = tt_heap[tt_up];
          tt_size++;
          tt_heap[tt_hole] = tt_item;
        } else if (tt_item > tt_heap[0]) {
          const int tt_length = tt_size;
$sink
        }""",
    "settle": "",
    "order": """\
    for (int tt_length = tt_size - 1, tt_hole; tt_length > 0; tt_length--) {
      const $Item tt_item = tt_heap[tt_length];
      tt_heap[tt_length] = tt_heap[0];
      {
$sink
      }
    }""",
}
# Contenders with equal keys stand in the order of their positions, which a stable sort keeps.
_IN_A_LIST = {
    "spare": "\n  $Item *tt_spare = tt_heap + $room;",
    "unless_last": " && tt_block + $block < $extent",
    "worst": "tt_size - 1",
    "admit": "        tt_heap[tt_size++] = tt_item;",
    "settle": """\
      if (tt_size + $block <= $room && tt_block + $block < $extent) continue;
      const int tt_is_short = tt_size <= $ranked;
      if (tt_is_short) {
        for (int tt_at = tt_size; tt_at % 16; tt_at++) tt_heap[tt_at] = 0;
        for (int tt_at = 0; tt_at < tt_size; tt_at++) {
          int64_t tt_rank = 0;
          for (int64_t tt_other = 0; tt_other < (tt_size + 15 & -16); tt_other++)
            tt_rank += tt_heap[tt_other] > tt_heap[tt_at];
          tt_spare[tt_rank] = tt_heap[tt_at];
        }
        $swap
      } else {
        int tt_starts[sizeof($Bits)][256] = {{0}};
        for (int tt_at = 0; tt_at < tt_size; tt_at++) {
          #pragma GCC unroll 8
          for (int tt_byte = 0; tt_byte < sizeof($Bits); tt_byte++)
            tt_starts[tt_byte][(uint8_t)(tt_heap[tt_at] >> (32 + 8 * tt_byte))]++;
        }
        for (int tt_byte = 0, tt_shift = 32; tt_byte < sizeof($Bits); tt_byte++, tt_shift += 8) {
          int *const tt_start = tt_starts[tt_byte];
          if (tt_start[(uint8_t)(tt_heap[0] >> tt_shift)] == tt_size) continue;
          for (int tt_digit = 255, tt_sum = 0; tt_digit >= 0; tt_digit--) {
            tt_sum += tt_start[tt_digit];
            tt_start[tt_digit] = tt_sum - tt_start[tt_digit];
          }
          for (int tt_at = 0; tt_at < tt_size; tt_at++)
            tt_spare[tt_start[(uint8_t)(tt_heap[tt_at] >> tt_shift)]++] = tt_heap[tt_at];
          $swap
        }
      }
      if (tt_size > $size) tt_size = $size;""",
    "order": "",
}
_SWAP = "{ $Item *const tt_sorted = tt_spare; tt_spare = tt_heap, tt_heap = tt_sorted; }"
_MOST_RANKED = 96
"""Up to here, counting each contender's betters with vectors beats a sort by bytes."""
# The first pick of a block fills it, so that a block that is not full needs no mask.
_SUPPRESS = """\
$ours
      int tt_conflicts = 0;
      for (int64_t tt_first = 0; tt_first < tt_kept && !tt_conflicts; tt_first += $together)
        for (int tt_lane = 0; tt_lane < $together; tt_lane++) {
$theirs
          tt_conflicts |= $conflict;
        }
      if (tt_conflicts) continue;
      if (tt_kept % $together == 0)
        for (int tt_lane = 1; tt_lane < $together; tt_lane++) {$fill }
     $keep"""
# Adding zero makes the two zeros one.
_ORDERED_FLOAT = """\
        const $T tt_plain = tt_key + 0;
        __builtin_memcpy(&tt_bits, &tt_plain, sizeof tt_bits);
        tt_bits ^= -(tt_bits >> $sign) | ($Bits)1 << $sign;
        tt_bits |= -($Bits)(tt_key != tt_key);"""
_ORDERED_SIGNED = "        tt_bits = ($Bits)tt_key ^ ($Bits)1 << $sign;"
_ORDERED_UNSIGNED = "        tt_bits = tt_key;"


def print_picks(
    store: Store, show: Callable[[Value], str], size: Callable[[Size], str]
) -> list[str]:
    pick = store.value
    assert isinstance(pick, Pick)
    key, eligible = (show(unchecked(arg)) for arg in pick.args[1:3])
    dtype, room = pick.args[1].dtype, list_length(pick)
    names = {
        "T": CType(dtype).name,
        "Bits": f"uint{8 * dtype.size}_t",
        "Item": "uint64_t" if dtype.size == DType.INT32.size else "__uint128_t",
        "sign": 8 * dtype.size - 1,
        "block": pick.block,
        "extent": size(pick.extent),
        "size": size(contenders(pick)),
        "room": size(room),
        "ranked": _MOST_RANKED,
        "sink": _SINK,
    }
    names["swap"] = Template(_SWAP).substitute(names)
    keeping = _IN_A_LIST if room else _IN_A_HEAP
    whole = _ORDERED_UNSIGNED if dtype.is_unsigned else _ORDERED_SIGNED
    is_behind = f"{key} {'<=' if pick.descending else '>='} tt_worst"
    text = Template(_PICKS).substitute(
        names | {part: Template(own).substitute(names) for part, own in keeping.items()},
        ordered=Template(_ORDERED_FLOAT if dtype.is_float else whole).substitute(names),
        way="" if pick.descending else "~",
        screen_tail=_SCREEN.format(size(pick.extent % pick.block), eligible),
        screen_eligible=_SCREEN.format(pick.block, eligible),
        screen_better=_SCREEN.format(pick.block, f"{eligible} & !({is_behind})"),
        suppress="" if pick.args[3] == FALSE else _suppression(store.tensor, pick, show),
        count=size(pick.count),
        key=key,
        picks=store.tensor,
        heap=heap_name(store.tensor),
    )
    return [line for line in text.splitlines() if line]


def _suppression(picks: str, pick: Pick, show: Callable[[Value], str]) -> str:
    ours, theirs, stores = [], [], []
    for number, trait in enumerate(traits_of(pick)):
        ctype, own, kept = CType(trait.dtype).name, trait_name(number), kept_name(picks, number)
        ours.append(f"      const {ctype} {own} = {show(unchecked(trait))};")
        other = trait_name(number, is_earlier=True)
        theirs.append(f"          const {ctype} {other} = {kept}[tt_first + tt_lane];")
        stores.append(f" {kept}[tt_kept{{0}}] = {own};")
    return Template(_SUPPRESS).substitute(
        ours="\n".join(ours),
        theirs="\n".join(theirs),
        conflict=show(unchecked(pick.args[3])),
        together=COMPARED_AT_ONCE,
        fill="".join(stores).format(" + tt_lane"),
        keep="".join(stores).format(""),
    )
