// Rows of a target from mixtures of a source's rows. `Selection` is that of operations/primitives.py.
// LISTS says whether it has starts and stops, and WEIGHTED whether it has weights.
#pragma once
#include "formula.cuh"

struct Selection {
  i64 count;
  const Index *starts, *stops, *sources, *targets;
  const Real* weights;

  INLINE i64 target(i64 entry) const { return targets ? targets[entry] : entry; }
  INLINE Index source(Index term) const { return sources ? sources[term] : term; }
  INLINE Real weight(Index term) const { return WEIGHTED ? weights[term] : 1; }
};

struct Arguments {
  i64 width, source_rows;
  Selection selection;
  Strided<Real> target, source;
  INPUTS
};

INLINE Real formula(const Arguments& arguments, Real old, Real mixture) {
  [[maybe_unused]] const int place = 0, at = 0;
  [[maybe_unused]] const Constant x0{old}, x1{mixture};
  LOADS
  return FORMULA;
}
