/* Carries out AMX instructions where the processor refuses them, as Intel's manual defines them.
 * It decodes the real machine code, and aborts where a processor would fault. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { PLAIN, WITH_66, WITH_F3, WITH_F2 };
static const int REGISTERS[] = {
  REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
  REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

static __thread struct { uint8_t palette, zeros[15]; uint16_t bytes[16]; uint8_t rows[16]; } shapes;
static __thread union {
  uint8_t u8[16][64];
  int8_t i8[16][64];
  uint16_t bf16[16][32];
  uint32_t u32[16][16];
  float f32[16][16];
} tiles[8];

static void require(int holds) {
  if (!holds) abort();
}

static int tile(int number) {
  require(shapes.palette == 1 && number < 8 && shapes.rows[number]);
  return number;
}

static float widened(uint16_t bits) {
  return (union { uint32_t from; float to; }){bits & 0x7f80 ? (uint32_t)bits << 16 : 0}.to;
}

static void configure(const void *from) {
  memcpy(&shapes, from, 64);
  require(shapes.palette == 1);
  for (int at = 0; at < 15; at++) require(!shapes.zeros[at]);
  for (int at = 0; at < 16; at++) {
    require(shapes.rows[at] <= 16 * (at < 8) && shapes.bytes[at] <= 64);
    require(!shapes.rows[at] == !shapes.bytes[at]);
  }
  memset(tiles, 0, sizeof tiles);
}

static void multiply(int opcode, int prefix, int c, int a, int b) {
  require(c != a && c != b && a != b && shapes.bytes[a] == 4 * shapes.rows[b]);
  require(shapes.rows[c] == shapes.rows[a] && shapes.bytes[c] == shapes.bytes[b]);
  require(opcode == 0x5e || prefix == WITH_F3);
  for (int m = 0; m < shapes.rows[c]; m++)
    for (int n = 0; n < shapes.bytes[c] / 4; n++)
      for (int k = 0; k < shapes.rows[b]; k++) {
        for (int i = 0; i < 2 && opcode == 0x5c; i++)
          tiles[c].f32[m][n] += widened(tiles[a].bf16[m][2*k+i]) * widened(tiles[b].bf16[k][2*n+i]);
        for (int i = 0; i < 4 && opcode == 0x5e; i++) {
          int x = prefix >= WITH_F3 ? tiles[a].i8[m][4*k+i] : tiles[a].u8[m][4*k+i];
          int y = prefix & 1 ? tiles[b].i8[k][4*n+i] : tiles[b].u8[k][4*n+i];
          tiles[c].u32[m][n] += x * y;
        }
      }
}

static void emulate(int signal, siginfo_t *info, void *context) {
  greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
  const uint8_t *code = (const uint8_t *)saved[REG_RIP], *next = code + 5;
  require(code[0] == 0xc4 && (code[1] & 31) == 2 && !(code[2] & 0x84));
  int opcode = code[3], prefix = code[2] & 3, third = ~code[2] >> 3 & 15;
  int mode = code[4] >> 6, first = code[4] >> 3 & 7, second = code[4] & 7;
  intptr_t address = 0, stride = 0;
  if (mode != 3) {
    int base = second, is_relative = mode == 0 && second == 5;
    if (second == 4) {
      int index = (*next >> 3 & 7) | (~code[1] >> 3 & 8);
      stride = index == 4 ? 0 : saved[REGISTERS[index]] << (*next >> 6);
      base = *next++ & 7;
    }
    int32_t further = 0;
    if (mode == 1) further = (int8_t)*next++;
    if (mode == 2 || is_relative) memcpy(&further, next, 4), next += 4;
    address = further + (is_relative ? (intptr_t)next : saved[REGISTERS[base | (~code[1] >> 2 & 8)]]);
  }
  if (opcode == 0x49 && prefix == PLAIN) {
    if (mode == 3) memset(&shapes, 0, sizeof shapes);
    else configure((void *)(address + stride));
  } else if (opcode == 0x49 && prefix == WITH_F2) {
    memset(&tiles[tile(first)], 0, sizeof *tiles);
  } else if (opcode == 0x4b && prefix >= WITH_F3) {
    for (int row = 0; row < shapes.rows[tile(first)]; row++) {
      void *memory = (void *)(address + row * stride), *own = tiles[first].u8[row];
      memcpy(prefix == WITH_F2 ? own : memory, prefix == WITH_F2 ? memory : own, shapes.bytes[first]);
    }
  } else {
    require(mode == 3 && (opcode == 0x5c || opcode == 0x5e));
    multiply(opcode, prefix, tile(first), tile(second), tile(third));
  }
  saved[REG_RIP] = (greg_t)next;
}

__attribute__((constructor)) static void install(void) {
  syscall(SYS_arch_prctl, 0x1023, 18); /* So that a processor that has them runs them itself. */
  sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
}
