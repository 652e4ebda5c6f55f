// The instructions of sm_80 that C++ cannot spell.
#pragma once
#include "fragments.cuh"

INLINE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <class T> INLINE T& dynamic_shared() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return *reinterpret_cast<T*>(bytes);
}

// Both are within two units in the last place.
INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Two float16 in one word, `low` first in memory.
INLINE unsigned pack_halves(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Copies from global to shared memory, past L1, that run in the background in committed groups.
INLINE void copy_async(uint4* shared, const uint4* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int UNFINISHED> INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(UNFINISHED) : "memory");
}

// 16 bytes in global memory that blocks share while they run. An access is indivisible, and
// is made only if `wanted`.
INLINE void store_word(uint4* place, uint4 word, bool wanted) {
  asm volatile(
      "{ .reg .pred p; .reg .b64 low, high; .reg .b128 all; setp.ne.u32 p, %5, 0;"
      "  mov.b64 low, {%1, %2}; mov.b64 high, {%3, %4}; mov.b128 all, {low, high};"
      "  @p st.relaxed.gpu.global.b128 [%0], all; }" ::"l"(place),
      "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w), "r"(unsigned(wanted))
      : "memory");
}
INLINE void load_word(uint4& word, const uint4* place, bool wanted) {
  asm volatile(
      "{ .reg .pred p; .reg .b64 low, high; .reg .b128 all; setp.ne.u32 p, %5, 0;"
      "  mov.b64 low, {%0, %1}; mov.b64 high, {%2, %3}; mov.b128 all, {low, high};"
      "  @p ld.relaxed.gpu.global.b128 all, [%4];"
      "  mov.b128 {low, high}, all; mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high; }"
      : "+r"(word.x), "+r"(word.y), "+r"(word.z), "+r"(word.w)
      : "l"(place), "r"(unsigned(wanted))
      : "memory");
}
