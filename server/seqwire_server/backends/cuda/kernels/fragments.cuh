// Products of small matrices on tensor cores, from sm_80. float32 is multiplied as TF32.
#pragma once
#include "halves.cuh"

// Four matrices of 8 rows of 16 bytes. Each eight lanes give the rows of one, in shared memory.
INLINE void load_fragments(unsigned (&parts)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))
               : "memory");
}

// The same, with each matrix of 16-bit elements transposed.
INLINE void load_transposed_fragments(unsigned (&parts)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))
               : "memory");
}

// The instruction would cut the surplus bits off.
INLINE void round_for_mma(float& x) {
  asm("{ .reg .b32 bits; cvt.rna.tf32.f32 bits, %0; mov.b32 %0, bits; }" : "+f"(x));
}
template <class T> INLINE void round_for_mma(T&) {}

// d [16 x 8] += a [16 rows of 32 bytes] times b [8 columns of 32 bytes], across the warp.
template <class T> INLINE void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

#define DEFINE_MMA(T, shape, type)                                                              \
  template <> INLINE void mma<T>(float(&d)[4], const unsigned(&a)[4], unsigned b0, unsigned b1) { \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                         \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                       \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                        \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                        \
  }
DEFINE_MMA(Half, "m16n8k16", "f16")
DEFINE_MMA(BFloat, "m16n8k16", "bf16")
DEFINE_MMA(float, "m16n8k8", "tf32")
