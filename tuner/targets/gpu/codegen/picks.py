"""The code with which a block's threads make a row's picks.

They append the candidates that beat the worst contender to a list, which a bitonic network sorts
whenever it is full. The contenders are then picked in order, a thread for each. If too many
conflict, another pass finds those that come next.

Every loop around a barrier has the same length in all threads.
"""

from string import Template

from tuner.codegen.c_helpers import CType
from tuner.codegen.c_printer import Printer
from tuner.ir.loops import Store
from tuner.ir.value import FALSE, Pick
from tuner.lower.picks import contenders, trait_name, traits_of, unchecked
from tuner.targets.gpu.lower.share_picks import ALIVE, KEYS, PLACES, list_length

_PICKS = """\
$start
int tt_kept = 0, tt_size, tt_last_place = -1;
$T tt_last = 0;
do {
  int tt_is_full = tt_size = 0;
  $T tt_worst = 0;
  for (int64_t tt_first = 0; tt_first < $extent; tt_first += $together) {
    if (tt_thread == 0) $alive[$threads] = tt_size;
    TT_GLOBAL_BARRIER;
    const int64_t tt_end = tt_least(tt_first + $together, $extent);
    for (int64_t tt_candidate = tt_first + tt_thread; tt_candidate < tt_end;
         tt_candidate += $threads) {
      if (!$eligible) continue;
      const $T tt_key = $key;
      if (tt_is_full && !$beats_worst) continue;
      if (tt_last_place >= 0 && !$follows_last) continue;
      const int tt_at = TT_COUNT($alive + $threads);
      $keys[tt_at] = tt_key;
      $places[tt_at] = (int)tt_candidate;
    }
    TT_GLOBAL_BARRIER;
    tt_size = $alive[$threads];
    const int tt_sorted = tt_size + $together > $room || tt_end == $extent ? tt_size : 0;
    TT_GLOBAL_BARRIER;
    for (int64_t tt_run = 1, tt_apart = 1; tt_run < tt_sorted;) {
      for (int64_t tt_pair = tt_thread;; tt_pair += $threads) {
        const int64_t tt_low = 2 * tt_pair - (tt_pair & (tt_apart - 1));
        const int64_t tt_high = tt_low ^ (tt_apart == tt_run ? 2 * tt_run - 1 : tt_apart);
        if (tt_low >= tt_sorted) break;
        if (tt_high >= tt_sorted) continue;
        const $T tt_early = $keys[tt_low], tt_late = $keys[tt_high];
        const int tt_early_place = $places[tt_low], tt_late_place = $places[tt_high];
        if ($is_reversed) {
          $keys[tt_low] = tt_late, $places[tt_low] = tt_late_place;
          $keys[tt_high] = tt_early, $places[tt_high] = tt_early_place;
        }
      }
      tt_apart = tt_apart > 1 ? tt_apart / 2 : (tt_run *= 2);
      TT_GLOBAL_BARRIER;
    }
    if (tt_sorted >= $size) tt_is_full = 1, tt_size = $size, tt_worst = $keys[tt_size - 1];
  }
  if (tt_size) tt_last = $keys[tt_size - 1], tt_last_place = $places[tt_size - 1];
$choose
} while (tt_size == $size && tt_kept < $count);
for (int tt_at = tt_kept + tt_thread; tt_at < $count; tt_at += $threads) $at = -1;"""
_TAKE_ALL = """\
  tt_kept = tt_least(tt_size, $count);
  for (int tt_at = tt_thread; tt_at < tt_kept; tt_at += $threads) $at = $places[tt_at];
  break;"""
_SUPPRESS = """\
  for (int tt_first = 0; tt_first < tt_size && tt_kept < $count; tt_first += $threads) {
    const int64_t tt_candidate = $places[tt_least(tt_first + (int)tt_thread, tt_size - 1)];
    $ours
    int tt_lives = tt_first + tt_thread < tt_size, tt_at = 0;
    for (int tt_next = 0; tt_next < $threads && tt_kept < $count;) {
      for (; tt_lives && tt_at < tt_kept; tt_at++) {
        const int64_t tt_candidate = $at;
        $theirs
        tt_lives = !$conflict;
      }
      $alive[tt_thread] = tt_lives;
      TT_GLOBAL_BARRIER;
      while (tt_next < $threads && !$alive[tt_next]) tt_next++;
      if (tt_next == tt_thread) $at = (int)tt_candidate, tt_lives = 0;
      tt_kept += tt_next++ < $threads;
      TT_GLOBAL_BARRIER;
    }
  }"""


def print_picks(store: Store, printer: Printer, threads: int, is_in_scratch: bool) -> list[str]:
    def beats(one: str, other: str) -> str:
        """NaN is the greatest key."""
        more, less = (one, other) if pick.descending else (other, one)
        if not dtype.is_float:
            return f"({more} > {less})"
        return f"(!({more} <= {less}) && {less} == {less})"

    def precedes(one: str, place: str, other: str, others_place: str) -> str:
        return f"({beats(one, other)} || (!{beats(other, one)} && {place} < {others_place}))"

    def traits(is_earlier: bool) -> str:
        return " ".join(
            f"const {CType(own.dtype).name} {trait_name(n, is_earlier)} = {show(unchecked(own))};"
            for n, own in enumerate(traits_of(pick))
        )

    assert isinstance(store.value, Pick)
    pick: Pick = store.value
    show, size = printer.value, printer.size
    dtype, room = pick.args[1].dtype, size(list_length(pick))
    key, eligible, conflict = (show(unchecked(arg)) for arg in pick.args[1:4])
    moves = (f"{name} += (int64_t)tt_block * {room};" for name in (KEYS, PLACES))
    names = {
        **{"keys": KEYS, "places": PLACES, "alive": ALIVE, "T": CType(dtype).name},
        **{"key": key, "eligible": eligible, "conflict": conflict},
        **{"ours": traits(is_earlier=False), "theirs": traits(is_earlier=True)},
        **{"threads": threads, "together": pick.block, "room": room},
        **{"extent": size(pick.extent), "count": size(pick.count), "size": size(contenders(pick))},
        "at": f"{store.tensor}[{printer.index(store.offset)} + {size(store.stride)}*tt_at]",
        "start": " ".join(moves) if is_in_scratch else "",
        "beats_worst": beats("tt_key", "tt_worst"),
        "follows_last": precedes("tt_last", "tt_last_place", "tt_key", "tt_candidate"),
        "is_reversed": precedes("tt_late", "tt_late_place", "tt_early", "tt_early_place"),
    }
    choose = Template(_TAKE_ALL if pick.args[3] == FALSE else _SUPPRESS).substitute(names)
    return Template(_PICKS).substitute(names, choose=choose).strip().splitlines()
