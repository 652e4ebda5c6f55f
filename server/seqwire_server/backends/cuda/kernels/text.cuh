// What the kernels of the search for words share. The constants are those of interface/text.py.
//
// Oracle:  backends/cpu/text_search.py and text_prefixes.py, which also explain the rules.
#pragma once
#include "common.cuh"

#define INFINITE __longlong_as_double(0x7ffLL << 52)

enum { SPACE = -1, ENTER = -2, JOIN = -3, BREAK = -4 };
enum { UNKNOWN = -1, NO_WORD = -2 };
enum { MAX_FRAME_CLASSES = 32, FULLY_TRIED_CLASSES = 4, RECENT_WORDS = 5 };
enum { MAX_ORDER = 6, MAX_BEAM = 256 };

// One of the classes that are tried at a frame. Where there are too few, it is -1, at -inf.
struct alignas(8) Choice {
  int index;
  float log_probability;
};
