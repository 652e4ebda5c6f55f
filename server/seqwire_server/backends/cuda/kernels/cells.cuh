// The equations of one unit at one frame. The including file defines sigmoid and cell_tanh,
// and the macro Cell names one of the structs. Oracle: backends/cpu/cells.py.
//
// forward   turns `gate` from input terms into activations, advances h and c, and gives the
//           trace's extra.
// Slopes    are a frame's derivatives. They depend on the forward pass alone, so they can be
//           ready before the gradient arrives. `backward` gives the gradients for the input and
//           the recurrent terms, and takes dc one frame back. It leaves in dh the part that does
//           not pass through the recurrent weights.
// SPLIT     is the gate whose two terms are not simply added, or -1.
// BOUNDED   says that h stays within 1, once it is.
#pragma once
#include "common.cuh"

struct Lstm {
  static constexpr int GATES = 4, SPLIT = -1;
  static constexpr bool HAS_C = true, HAS_EXTRA = true, NEEDS_H = false, BOUNDED = true;

  static INLINE Real forward(Real (&gate)[4], const Real (&recurrent)[4], Real& h, Real& c) {
    const Real before = c;
    gate[0] = sigmoid(gate[0] + recurrent[0]);
    gate[1] = sigmoid(gate[1] + recurrent[1]);
    gate[2] = cell_tanh(gate[2] + recurrent[2]);
    gate[3] = sigmoid(gate[3] + recurrent[3]);
    c = gate[1] * c + gate[0] * gate[2];
    h = gate[3] * cell_tanh(c);
    return before;
  }

  struct Slopes {
    Real c_by_gate[3], h_by_output_gate, h_by_c, forget;

    INLINE void prepare(const Real (&gate)[4], Real c_before, Real) {
      const Real i = gate[0], f = gate[1], g = gate[2], o = gate[3];
      const Real tanh_c = cell_tanh(f * c_before + i * g);
      c_by_gate[0] = g * i * (1 - i);
      c_by_gate[1] = c_before * f * (1 - f);
      c_by_gate[2] = i * (1 - g * g);
      h_by_output_gate = tanh_c * o * (1 - o);
      h_by_c = o * (1 - tanh_c * tanh_c);
      forget = f;
    }

    INLINE void backward(Real& dh, Real& dc, Real (&ih)[4], Real (&hh)[4]) const {
      dc += dh * h_by_c;
#pragma unroll
      for (int k = 0; k < 3; ++k) ih[k] = hh[k] = dc * c_by_gate[k];
      ih[3] = hh[3] = dh * h_by_output_gate;
      dc *= forget, dh = 0;
    }
  };
};

struct Gru {
  static constexpr int GATES = 3, SPLIT = 2;
  static constexpr bool HAS_C = false, HAS_EXTRA = true, NEEDS_H = true, BOUNDED = true;

  static INLINE Real forward(Real (&gate)[3], const Real (&recurrent)[3], Real& h, Real&) {
    gate[0] = sigmoid(gate[0] + recurrent[0]);
    gate[1] = sigmoid(gate[1] + recurrent[1]);
    gate[2] = cell_tanh(gate[2] + gate[0] * recurrent[2]);
    h = gate[2] + gate[1] * (h - gate[2]);
    return recurrent[2];
  }

  struct Slopes {
    Real h_by_gate[3], reset, update;

    INLINE void prepare(const Real (&gate)[3], Real recurrent, Real h_before) {
      const Real r = gate[0], z = gate[1], n = gate[2];
      h_by_gate[2] = (1 - z) * (1 - n * n);
      h_by_gate[1] = (h_before - n) * z * (1 - z);
      h_by_gate[0] = h_by_gate[2] * recurrent * r * (1 - r);
      reset = r, update = z;
    }

    INLINE void backward(Real& dh, Real&, Real (&ih)[3], Real (&hh)[3]) const {
#pragma unroll
      for (int k = 0; k < 3; ++k) ih[k] = hh[k] = dh * h_by_gate[k];
      hh[2] *= reset, dh *= update;
    }
  };
};

template <bool RELU> struct Plain {
  static constexpr int GATES = 1, SPLIT = -1;
  static constexpr bool HAS_C = false, HAS_EXTRA = false, NEEDS_H = false, BOUNDED = !RELU;

  static INLINE Real forward(Real (&gate)[1], const Real (&recurrent)[1], Real& h, Real&) {
    const Real sum = gate[0] + recurrent[0];
    h = gate[0] = !RELU ? cell_tanh(sum) : sum < 0 ? 0 : sum;  // Unlike fmax, it keeps NaN.
    return 0;
  }

  struct Slopes {
    Real h;
    INLINE void prepare(const Real (&gate)[1], Real, Real) { h = gate[0]; }
    INLINE void backward(Real& dh, Real&, Real (&ih)[1], Real (&hh)[1]) const {
      ih[0] = hh[0] = !RELU ? dh * (1 - h * h) : h <= 0 ? 0 : dh;
      dh = 0;
    }
  };
};
using Tanh = Plain<false>;
using Relu = Plain<true>;

constexpr int GATES = Cell::GATES;

INLINE Real bias_at(const Real* bias, i64 index) { return bias ? bias[index] : 0; }
