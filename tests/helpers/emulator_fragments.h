// What the emulator has in the place of halves.cuh and fragments.cuh.

struct Half {
  unsigned short bits;
  Half() = default;
  Half(float value) : bits(__builtin_bit_cast(unsigned short, _Float16(value))) {}
  operator float() const { return __builtin_bit_cast(_Float16, bits); }
};

struct BFloat {
  unsigned short bits;
  BFloat() = default;
  BFloat(float value) {
    const unsigned whole = __float_as_uint(value);
    bits = value != value ? 0x7fff : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

namespace emulator {

// Gives `read` the pointer that each lane of the warp has given.
template <class T, class Read> void share(const T* own, int line, Read read) {
  wait(AT_COLLECTIVE, line, reinterpret_cast<unsigned long long>(own));
  const Fiber* warp = fibers + threadIdx.x / 32 * 32;
  read([=](int lane) { return reinterpret_cast<const T*>(warp[lane].received); });
  wait(AT_COLLECTIVE, line, 0);
}

template <class T> float term(unsigned word, int place) {
  if constexpr (sizeof(T) == 4) return __uint_as_float(word & 0xffffe000);
  else return __builtin_bit_cast(T, static_cast<unsigned short>(word >> 16 * place));
}

}  // namespace emulator

inline void load_fragments(unsigned (&parts)[4], const void* row, CALLER) {
  const int lane = threadIdx.x % 32;
  emulator::share(static_cast<const unsigned*>(row), line, [&](auto of) {
    for (int n = 0; n < 4; ++n) parts[n] = of(8 * n + lane / 4)[lane % 4];
  });
}

inline void load_transposed_fragments(unsigned (&parts)[4], const void* row, CALLER) {
  const int lane = threadIdx.x % 32;
  emulator::share(static_cast<const unsigned short*>(row), line, [&](auto of) {
    for (int n = 0, first = lane % 4 * 2; n < 4; ++n, first += 8)
      parts[n] = of(first)[lane / 4] | unsigned(of(first + 1)[lane / 4]) << 16;
  });
}

template <class T> void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, CALLER) {
  const int lane = threadIdx.x % 32;
  const unsigned words[6] = {a[0], a[1], a[2], a[3], b0, b1};
  emulator::share(words, line, [&](auto of) {
    for (int n = 0; n < 4; ++n)
      for (int k = 0; k < 8; ++k)
        for (int place = 0; place < int(4 / sizeof(T)); ++place)
          d[n] += emulator::term<T>(of(lane / 4 * 4 + k % 4)[k / 4 * 2 + n / 2], place) *
                  emulator::term<T>(of((lane % 4 * 2 + n % 2) * 4 + k % 4)[4 + k / 4], place);
  });
}
