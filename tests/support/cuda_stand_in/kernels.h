// What generated CUDA needs in order to run on the host. A block's threads are fibres, each of
// which runs until it meets a barrier or a shuffle.
#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

#define VECTORS(name, T)                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                 \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };           \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(ushort, unsigned short)
VECTORS(short, short) VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(long, long)
VECTORS(ulong, unsigned long) VECTORS(float, float) VECTORS(double, double)

using std::isinf, std::isnan, std::signbit;
static struct { unsigned x; } blockIdx, threadIdx;
inline float __uint_as_float(unsigned a) { float b; memcpy(&b, &a, 4); return b; }
inline unsigned __float_as_uint(float a) { unsigned b; memcpy(&b, &a, 4); return b; }
inline void atomicOr(int *word, int bits) { *word |= bits; }
inline int atomicAdd(int *word, int more) { return (*word += more) - more; }

namespace stand_in {
enum State { READY, AT_BARRIER, AT_SHUFFLE, ENDED };
const int WARP = 32;
static struct { ucontext_t context; State state; char offered[8], stack[1 << 16]; } fibres[1024];
static ucontext_t scheduler;
static void (*entry)(void **);
static void **parameters;

static void wait(State state) {
  fibres[threadIdx.x].state = state;
  swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

static bool release(int first, int end, State state) {
  for (int n = first; n < end; n++)
    if (fibres[n].state != state) return false;
  for (int n = first; n < end; n++) fibres[n].state = READY;
  return true;
}

// False if some threads wait for others that never come.
static bool run_block(int threads) {
  for (int n = 0; n < threads; n++) {
    getcontext(&fibres[n].context);
    fibres[n].context.uc_stack = {fibres[n].stack, 0, sizeof fibres[n].stack};
    makecontext(&fibres[n].context, [] { entry(parameters), wait(ENDED); }, 0);
    fibres[n].state = READY;
  }
  for (bool goes_on = true; goes_on;) {
    // Every other block runs backwards, so that a missing barrier shows either way.
    for (int n = 0; n < threads; n++) {
      threadIdx.x = blockIdx.x % 2 ? threads - 1 - n : n;
      if (fibres[threadIdx.x].state == READY) swapcontext(&scheduler, &fibres[threadIdx.x].context);
    }
    goes_on = release(0, threads, AT_BARRIER);
    for (int n = 0; n + WARP <= threads; n += WARP) goes_on |= release(n, n + WARP, AT_SHUFFLE);
  }
  return release(0, threads, ENDED);
}

template <class... T, size_t... N>
void call(void (*kernel)(T *...), void **values, std::index_sequence<N...>) {
  kernel((T *)values[N]...);
}
template <class... T> constexpr int arity(void (*)(T *...)) { return sizeof...(T); }

template <auto kernel> bool launch(int blocks, int threads, void **values) {
  entry = [](void **own) { call(kernel, own, std::make_index_sequence<arity(kernel)>()); };
  parameters = values;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    if (!run_block(threads)) return false;
  return true;
}

struct Function { int arity, most_threads; bool (*launch)(int, int, void **); };
}  // namespace stand_in

inline void __syncthreads() { stand_in::wait(stand_in::AT_BARRIER); }

template <class T> T __shfl_xor_sync(unsigned, T value, int lanes) {
  memcpy(stand_in::fibres[threadIdx.x].offered, &value, sizeof value);
  stand_in::wait(stand_in::AT_SHUFFLE);
  memcpy(&value, stand_in::fibres[threadIdx.x ^ lanes].offered, sizeof value);
  stand_in::wait(stand_in::AT_SHUFFLE);
  return value;
}

#define STAND_IN(threads, kernel)                                                            \
  extern "C" {                                                                               \
  stand_in::Function kernel##_stand_in = {stand_in::arity(kernel), threads, stand_in::launch<kernel>}; \
  }
