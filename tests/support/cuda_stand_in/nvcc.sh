#!/bin/bash
# Takes nvcc's arguments, and writes a host library after its size in twelve digits.
set -eu
[ "$1" = --version ] && exec echo "a stand-in for nvcc"
result=${*: -2:1} source=${*: -1}
{
  # An mma statement becomes a call with its text and its operands.
  sed -E '/asm volatile\("mma\./ { s/asm volatile/stand_in::mma/; s/ : /, /g; s/"\+?[fr]"//g }' "$source"
  echo
  sed -n 's/^TT_KERNEL(\([0-9]*\)) \(.*\)($/STAND_IN(\1, \2)/p' "$source"
} | g++ -x c++ -std=c++17 -O1 -w -shared -fPIC -fno-strict-aliasing -fno-gnu-unique \
  -fsanitize=alignment -fsanitize-undefined-trap-on-error \
  -include "$(dirname "$0")/kernels.h" -include "$(dirname "$0")/mma.h" - -o "$result.so"
{ printf %012d "$(stat -c %s "$result.so")"; cat "$result.so"; } >"$result"
