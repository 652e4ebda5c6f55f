// Enough of CUDA for a C++ compiler to run a kernel with one-dimensional blocks. See emulator.py.
//
// Blocks run one after another, and their threads are fibers. Between two barriers each warp runs
// alone, and between two of its collectives each lane does, all in shuffled order.
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::max;
using std::min;

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum State { NEW, AT_COLLECTIVE, AT_BARRIER, DONE };

struct Fiber {
  State state;
  int line;  // Where it waits.
  unsigned long long sent, received;
  void* jump[5];
  char stack[1 << 16];
};

static Fiber fibers[1024];
static void* scheduler[5];
static std::function<void()> body;
static long blocks_begun;

// These builtins switch stacks without the system call that swapcontext makes. Without `noipa`,
// a caller would assume that registers survive the switch.
[[gnu::noipa]] static void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void wait(State state, int line, unsigned long long value) {
  Fiber& own = fibers[threadIdx.x];
  own.state = state, own.line = line, own.sent = value;
  if (!__builtin_setjmp(own.jump)) jump(scheduler);
}

[[gnu::noipa]] static void resume(Fiber& fiber) {
  threadIdx.x = &fiber - fibers;
  if (__builtin_setjmp(scheduler)) return;
  if (fiber.state != NEW) jump(fiber.jump);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack, context.uc_stack.ss_size = sizeof fiber.stack;
  makecontext(&context, [] { body(), wait(DONE, 0, 0); }, 0);
  setcontext(&context);
}

// Lets a group of threads that wait at one line see what each has sent. Returns 0, or else the line
// at which only some of them wait.
static int exchange(Fiber* group, int size) {
  for (Fiber* each = group; each < group + size; ++each) {
    if (each->state != group->state || each->line != group->line)
      return max(each->line, group->line);
    each->received = each->sent;
  }
  return 0;
}

static int barrier_count;

static int run_block(std::mt19937& random) {
  std::vector<int> warps(blockDim.x / 32), lanes(32);
  std::iota(warps.begin(), warps.end(), 0), std::iota(lanes.begin(), lanes.end(), 0);
  for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].state = NEW;
  ++blocks_begun;
  do {
    std::shuffle(warps.begin(), warps.end(), random);
    for (int warp : warps) {
      do {
        std::shuffle(lanes.begin(), lanes.end(), random);
        for (int lane : lanes) resume(fibers[32 * warp + lane]);
        if (int line = exchange(fibers + 32 * warp, 32)) return line;
      } while (fibers[32 * warp].state == AT_COLLECTIVE);
    }
    if (int line = exchange(fibers, blockDim.x)) return line;
    barrier_count = std::count_if(fibers, fibers + blockDim.x, [](Fiber& f) { return f.sent; });
  } while (fibers->state != DONE);
  return 0;
}

template <class T> T from_lane(T value, int lane, int line) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  wait(AT_COLLECTIVE, line, bits);
  memcpy(&value, &fibers[threadIdx.x / 32 * 32 + (lane & 31)].received, sizeof value);
  return value;
}

// NumPy's name for a parameter's type, with * for a pointer. A pointer to a struct is only *.
template <class T> std::string type_name() {
  if constexpr (std::is_pointer_v<T>) return type_name<std::decay_t<decltype(*T())>>() + "*";
  else if constexpr (std::is_same_v<T, bool>) return "bool";
  else if constexpr (std::is_class_v<T> || std::is_union_v<T>) return "";
  else return (std::is_floating_point_v<T> ? "float" : std::is_signed_v<T> ? "int" : "uint") +
              std::to_string(8 * sizeof(T));
}

template <class... T> const char* signature(void (*)(T...)) {
  static std::string names;
  names = (... + (type_name<T>() + " "));
  return names.c_str();
}

template <class... T, size_t... I>
void call(void (*kernel)(T...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<T*>(arguments[I])...);
}

template <class... T>
int launch(void (*kernel)(T...), unsigned grid, unsigned rows, unsigned threads, void** arguments,
           unsigned seed) {
  std::mt19937 random(seed);
  body = [=] { call(kernel, arguments, std::index_sequence_for<T...>()); };
  gridDim.x = grid, blockDim.x = threads;
  for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y)
    for (blockIdx.x = 0; blockIdx.x < grid; ++blockIdx.x)
      if (int line = run_block(random)) return line;
  return 0;
}

}  // namespace emulator

// Follows the declaration of each shared variable.
#define POISON_ONCE(name)                                     \
  if (static long block = 0; block != emulator::blocks_begun) \
  block = emulator::blocks_begun, memset(&name, POISON, sizeof name)

#define EXPORT(kernel)                                                                         \
  extern "C" const char* emulated_signature() { return emulator::signature(kernel); }          \
  extern "C" int emulated_launch(int grid, int rows, int threads, void** given, unsigned seed) { \
    return emulator::launch(kernel, grid, rows, threads, given, seed);                         \
  }

// Collectives take the whole warp, whatever their mask.
#define CALLER int line = __builtin_LINE()
inline int __syncthreads_count(bool predicate, CALLER) {
  emulator::wait(emulator::AT_BARRIER, line, predicate);
  return emulator::barrier_count;
}
inline void __syncthreads(CALLER) { __syncthreads_count(false, line); }
template <class T> T __shfl_sync(unsigned, T value, int lane, CALLER) {
  return emulator::from_lane(value, lane, line);
}
template <class T> T __shfl_xor_sync(unsigned, T value, int mask, CALLER) {
  return emulator::from_lane(value, threadIdx.x ^ mask, line);
}
template <class T> T __shfl_up_sync(unsigned, T value, unsigned by, CALLER) {
  return emulator::from_lane(value, threadIdx.x - (threadIdx.x % 32 >= by ? by : 0), line);
}
inline unsigned __ballot_sync(unsigned, bool predicate, CALLER) {
  emulator::wait(emulator::AT_COLLECTIVE, line, predicate);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane)
    votes |= emulator::fibers[threadIdx.x / 32 * 32 + lane].received << lane;
  return votes;
}
template <class T> T atomicAdd(T* address, T value) {
  const T old = *address;
  *address += value;
  return old;
}
[[gnu::noipa]] inline double __dmul_rn(double a, double b) { return a * b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline double __hiloint2double(int high, unsigned low) {
  return __longlong_as_double(1LL * high << 32 | low);
}
inline double cospi(double x) { return cos(M_PI * x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
#define __expf expf
#define quick_exp2 exp2f
#undef INFINITY

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

#include "emulator_fragments.h"
