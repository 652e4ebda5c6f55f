// Products on the tensor cores, in the three shapes that the recurrent kernels are built from:
//
//   Square  32 outputs x 32 inputs of a weight matrix, float16, in one warp's registers
//   Halves  8 sequences x 32 inputs, float16, in shared memory
//   Floats  8 sequences x 32 outputs, float32, in shared memory
//
// `mma` fixes which lane holds which row and column, but not what those stand for. Here lane
// (g, q) = (lane / 4, lane % 4) holds outputs 4g..4g+3 and inputs 8q..8q+7, so that it reads its
// inputs, and writes each sequence's outputs, as one 16-byte word with no bank conflict.
#pragma once
#include "ampere.cuh"

struct alignas(128) Halves {
  unsigned short at[8][32];
  INLINE uint4* word(int index) { return reinterpret_cast<uint4*>(at) + index; }
};

struct alignas(128) Floats {
  float swizzled[8][32];
  INLINE float& at(int sequence, int output) {
    return swizzled[sequence][output ^ (sequence & 6) * 4];
  }
};

// Four neighbours in a row of a SIZE x SIZE matrix, which has zeros beyond its edges.
template <int SIZE> INLINE float4 load_four(const float* matrix, int row, int column) {
  if (row >= SIZE || column >= SIZE) return {};
  const float* first = matrix + row * SIZE + column;
  if (SIZE % 4 == 0) return __ldg(reinterpret_cast<const float4*>(first));
  return {first[0], column + 1 < SIZE ? first[1] : 0, column + 2 < SIZE ? first[2] : 0,
          column + 3 < SIZE ? first[3] : 0};
}

struct alignas(16) Square {
  unsigned fragment[2][2][4];  // By half of the inputs, then by half of the outputs.

  // Loads the square at (output, input) of a matrix whose rows are outputs, or inputs if
  // TRANSPOSED.
  template <int SIZE, bool TRANSPOSED>
  INLINE void load(const float* matrix, int output, int input) {
    output += threadIdx.x % 32 / 4 * 4, input += threadIdx.x % 4 * 8;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float w[4][4];  // By output, then by input.
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        if (TRANSPOSED) {
          const float4 v = load_four<SIZE>(matrix, input + 4 * half + n, output);
          w[0][n] = v.x, w[1][n] = v.y, w[2][n] = v.z, w[3][n] = v.w;
        } else {
          const float4 v = load_four<SIZE>(matrix, output + n, input + 4 * half);
          w[n][0] = v.x, w[n][1] = v.y, w[n][2] = v.z, w[n][3] = v.w;
        }
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        fragment[half][n / 2][n % 2] = pack_halves(w[n][0], w[n][1]);
        fragment[half][n / 2][n % 2 + 2] = pack_halves(w[n][2], w[n][3]);
      }
    }
  }
};

// One warp's COUNT squares. Up to MOST take 16 registers each; the rest wait in shared memory.
template <int COUNT, int MOST> struct Squares {
  static constexpr int HELD = COUNT < MOST ? COUNT : MOST, PARKED = COUNT - HELD;
  using Parking = uint4[PARKED ? PARKED * 4 * 32 : 1];

  Square held[HELD];
  uint4* parked;

  INLINE Squares(Parking& parking) : parked(parking + threadIdx.x % 32) {}

  INLINE void set(int n, const Square& square) {
    if (n < HELD) return void(held[n] = square);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const auto& four = square.fragment[k / 2][k % 2];
      parked[((n - HELD) * 4 + k) * 32] = {four[0], four[1], four[2], four[3]};
    }
  }

  INLINE Square get(int n) const {
    if (n < HELD) return held[n];
    Square square;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const uint4 word = parked[((n - HELD) * 4 + k) * 32];
      auto& four = square.fragment[k / 2][k % 2];
      four[0] = word.x, four[1] = word.y, four[2] = word.z, four[3] = word.w;
    }
    return square;
  }
};

// A sum of Square x Halves products, in 2 * CHAINS chains of `mma` that do not wait for each other.
template <int CHAINS> struct Product {
  float chain[CHAINS][2][4] = {};

  INLINE void add(const Square& square, uint4 inputs) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      mma<Half>(chain[0][half], square.fragment[0][half], inputs.x, inputs.y);
      mma<Half>(chain[CHAINS - 1][half], square.fragment[1][half], inputs.z, inputs.w);
    }
  }

  // The same, times a factor for each of this lane's two sequences.
  INLINE void add_scaled(const Square& square, uint4 inputs, float first, float second) {
    Product<1> term;
    term.add(square, inputs);
#pragma unroll
    for (int k = 0; k < 8; ++k)
      chain[0][k / 4][k % 4] += term.chain[0][k / 4][k % 4] * (k % 2 ? second : first);
  }

  // This lane's four outputs for the first (0) or second (1) of its two sequences.
  INLINE uint4 outputs(int which, float scale = 1) const {
    const auto output = [&](int n) {
      const int index = n % 2 * 2 + which;
      float sum = chain[0][n / 2][index];
      if (CHAINS == 2) sum += chain[CHAINS - 1][n / 2][index];
      return __float_as_uint(sum * scale);
    };
    return {output(0), output(1), output(2), output(3)};
  }
  static INLINE int sequence(int which) { return threadIdx.x % 4 * 2 + which; }
  static INLINE uint4* place(Floats& floats, int which) {
    return reinterpret_cast<uint4*>(&floats.at(sequence(which), threadIdx.x % 32 / 4 * 4));
  }
};
