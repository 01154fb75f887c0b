// mma.sync, from its text: the shapes m16n8k16 and m16n8k32, with the PTX ISA's layouts of fragments.
// It stops the process at anything else. A warp whose lanes do not all arrive fails the launch.
#include <cstdio>
#include <cstdlib>

namespace stand_in {
struct Fragments { unsigned a[4], b[2]; };
static Fragments fragments[1024];

struct Mma { int depth, d[4], a[4], b[2], c[4]; char d_type[5], a_type[5], b_type[5], c_type[5]; };

static Mma parse_mma(const char *text) {
  Mma m;
  int found = sscanf(
      text,
      "mma.sync.aligned.m16n8k%d.row.col.%4[^.].%4[^.].%4[^.].%4s {%%%d,%%%d,%%%d,%%%d}, "
      "{%%%d,%%%d,%%%d,%%%d}, {%%%d,%%%d}, {%%%d,%%%d,%%%d,%%%d};",
      &m.depth, m.d_type, m.a_type, m.b_type, m.c_type, m.d, m.d + 1, m.d + 2, m.d + 3,
      m.a, m.a + 1, m.a + 2, m.a + 3, m.b, m.b + 1, m.c, m.c + 1, m.c + 2, m.c + 3);
  if (found != 19 || (m.depth != 16 && m.depth != 32)) abort();
  return m;
}

// Element i of a lane's registers, counted from the lowest bits of the first.
static double element(const unsigned *registers, int i, const char *type) {
  if (type[1] == '8') {
    unsigned char byte = registers[i / 4] >> i % 4 * 8;
    return type[0] == 's' ? (signed char)byte : byte;
  }
  unsigned half = registers[i / 2] >> i % 2 * 16 & 0xffff, exponent = half >> 10 & 31, rest = half & 1023;
  if (type[0] == 'b') return __uint_as_float(half << 16);
  double size = exponent == 31 ? (rest ? NAN : INFINITY)
                : exponent     ? ldexp(1024 + rest, (int)exponent - 25)
                               : ldexp(rest, -24);
  return half >> 15 ? -size : size;
}

template <class Sum, class... Words>
void mma(const char *text, Sum &r0, Sum &r1, Sum &r2, Sum &r3, Words... rest) {
  const Mma m = parse_mma(text);
  Sum *results[] = {&r0, &r1, &r2, &r3}, sums[4];
  const unsigned words[] = {0, 0, 0, 0, (unsigned)rest...};
  const int thread = threadIdx.x, lane = thread % WARP;
  for (int n = 0; n < 4; n++) fragments[thread].a[n] = words[m.a[n]];
  for (int n = 0; n < 2; n++) fragments[thread].b[n] = words[m.b[n]];
  wait(AT_SHUFFLE);

  static double a[16][32], b[32][8];
  static int decoded_for = -1;  // The first lane to go on lays out the matrices for its warp.
  const int run = m.depth / 8, half = m.depth / 2;
  for (int other = 0; decoded_for != thread / WARP && other < WARP; other++) {
    const Fragments &own = fragments[thread - lane + other];
    const int group = other >> 2, member = other % 4;
    for (int i = 0; i < 4 * run; i++) {
      const bool is_upper = i < run || (2 * run <= i && i < 3 * run);
      a[is_upper ? group : group + 8][member * run + i % run + (i < 2 * run ? 0 : half)] =
          element(own.a, i, m.a_type);
    }
    for (int i = 0; i < 2 * run; i++)
      b[member * run + i % run + (i < run ? 0 : half)][group] = element(own.b, i, m.b_type);
  }
  decoded_for = thread / WARP;
  for (int i = 0; i < 4; i++) {
    const int row = (lane >> 2) + (i < 2 ? 0 : 8), column = lane % 4 * 2 + (i & 1);
    double total = *results[m.c[i]];
    for (int k = 0; k < m.depth; k++) total += a[row][k] * b[k][column];
    sums[i] = m.d_type[0] == 's' ? (Sum)(long)total : (Sum)total;
  }
  for (int i = 0; i < 4; i++) *results[m.d[i]] = sums[i];
  wait(AT_SHUFFLE);
  decoded_for = -1;
}
}  // namespace stand_in
