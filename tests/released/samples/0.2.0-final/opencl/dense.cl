typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#else
#define f64 this_device_has_no_float64
#endif

#define TT_INLINE static inline
#define TT_INFINITY INFINITY
#define TT_NAN NAN
#define TT_BITS(a) as_uint(a)
#define TT_FLOAT(a) as_float(a)
#define TT_KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define TT_RESTRICT restrict
/* A buffer, and how many bytes into it the tensor starts. */
#define TT_TENSOR(type, access, name) __global type *access name, ulong name##_Start
#define TT_START(name) name += name##_Start / sizeof *name;
#define TT_GLOBAL __global
#define TT_LOCAL __local
#define TT_SHARED __local __attribute__((aligned(16)))
#define TT_BLOCK get_group_id(0)
#define TT_THREAD get_local_id(0)
#define TT_VECTOR(type) (type)
#define TT_RAISE(flag) atomic_or(flag, 1)
#define TT_COUNT(counter) atomic_inc(counter)
#define TT_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define TT_GLOBAL_BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

/* The dialect has defined the integer types, TT_INLINE, TT_INFINITY, TT_NAN, TT_BITS, TT_FLOAT,
 * TT_KERNEL, TT_RESTRICT, TT_TENSOR, TT_START, TT_GLOBAL, TT_LOCAL, TT_SHARED, TT_BLOCK,
 * TT_THREAD, TT_VECTOR, TT_RAISE, TT_COUNT, TT_BARRIER, TT_GLOBAL_BARRIER and, if its
 * architectures have warps, TT_EXCHANGE. */
typedef float f32;
typedef int32_t i32;
typedef int64_t i64;
typedef uint64_t u64;

#define tt_least(a, b) ((a) < (b) ? (a) : (b))
#define tt_div(a, b) ((a) >= 0 ? (a) / (b) : ~(~(a) / (b)))
#define tt_mod(a, b) ((a) - (b) * tt_div(a, b))

/* A position that comes from data. One that is out of range fails the run, and reads the first. */
TT_INLINE int64_t tt_position(TT_GLOBAL i32 *bad_index, int64_t at, int64_t extent) {
  if (at >= -extent && at < extent) return at < 0 ? at + extent : at;
  TT_RAISE(bad_index);
  return 0;
}


/* 1 blocks */
TT_KERNEL(60) tt_dense_d610dd067566_stage_out(
    TT_TENSOR(const f32, TT_RESTRICT, x), TT_TENSOR(const f32, TT_RESTRICT, weight), TT_TENSOR(f32, TT_RESTRICT, out), TT_TENSOR(i32, TT_RESTRICT, tt_me)) {
  TT_START(x) TT_START(weight) TT_START(out) TT_START(tt_me)
  TT_SHARED f32 out_tile[15];
  TT_SHARED f32 tt_parts1[60];
  const int tt_block = TT_BLOCK, tt_thread = TT_THREAD;
  const int tt_3_by_20 = (int)((uint32_t)(tt_thread) / 20u);
  const int tt_5_by_4 = (int)((uint32_t)(((tt_thread) >> 2)) % 5u);
  const int tt_15_by_4 = ((tt_thread) >> 2);
  const int tt_4_by_1 = ((tt_thread) & 3);
  const int tt_4_by_15 = (int)((uint32_t)(tt_thread) / 15u);
  const int tt_3_by_5 = (int)((uint32_t)((int)((uint32_t)(tt_thread) / 5u)) % 3u);
  const int tt_5_by_1 = (int)((uint32_t)(tt_thread) % 5u);
  if ((-tt_4_by_15 >= 0)) {
    out_tile[5*tt_3_by_5 + tt_5_by_1] = 0.0f;
  }
  {
    f32 tt_part0;
    {
      float2 weight_V0;
      float2 x_V1;
      tt_part0 = 0.0f;
      weight_V0 = *(TT_GLOBAL const float2 *)&weight[8*tt_5_by_4 + 2*tt_4_by_1];
      x_V1 = *(TT_GLOBAL const float2 *)&x[8*tt_3_by_20 + 2*tt_4_by_1];
      tt_part0 = (tt_part0 + (x_V1.x * weight_V0.x));
      tt_part0 = (tt_part0 + (x_V1.y * weight_V0.y));
    }
    tt_parts1[4*tt_15_by_4 + tt_4_by_1] = tt_part0;
    TT_BARRIER;
    if ((-tt_4_by_1 >= 0)) {
      {
        float4 tt_parts1_V2;
        tt_parts1_V2 = *(TT_LOCAL const float4 *)&tt_parts1[4*tt_15_by_4];
        out_tile[5*tt_3_by_20 + tt_5_by_4] = (out_tile[5*tt_3_by_20 + tt_5_by_4] + (((tt_parts1_V2.x + tt_parts1_V2.y) + tt_parts1_V2.z) + tt_parts1_V2.w));
      }
    }
  }
  TT_BARRIER;
  if ((-tt_4_by_15 >= 0)) {
    out[5*tt_3_by_5 + tt_5_by_1] = out_tile[5*tt_3_by_5 + tt_5_by_1];
  }
}
