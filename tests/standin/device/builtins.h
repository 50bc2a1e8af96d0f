// CUDA's built-in names, for GPU text that the host compiler builds. Where CUDA leaves a result open, it is garbage.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

#define __device__
#define __host__
#define __global__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local  // the driver swaps the module's thread-local storage with each block
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(fact) ((fact) ? (void)0 : standin::crash(719, "a __builtin_assume is false"))

static const uint3 &threadIdx = standin::machine.thread, &blockIdx = standin::machine.block;
static const uint3 &blockDim = standin::machine.block_dim, &gridDim = standin::machine.grid_dim;
constexpr int warpSize = 32;

#define STANDIN_VECTORS(name, T)                                                    \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                              \
    struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };   \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                      \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(float, float) STANDIN_VECTORS(double, double) STANDIN_VECTORS(int, int) STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(longlong, long long) STANDIN_VECTORS(ulonglong, unsigned long long)

namespace standin {

using u64 = unsigned long long;

template <class To, class From> inline To bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

// Called in every turn of a `while` loop, so that a thread that spins lets the others run.
inline void turn() {
    if (++machine.turns % 1024 == 0) yield();
}

inline void before_atomic(const void* place) {
    if (is_local(place)) crash(717, "an atomic operation on local memory");
    turn();
    machine.atomic = place;
}

inline unsigned lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

// The compiler cannot fuse what it cannot see through.
template <class T> inline T unfused(T x) {
    volatile T kept = x;
    return kept;
}

template <class T> T shuffle(unsigned mask, T value, int source) {
    return bits<T>(meet(Meeting::shuffle, mask, bits<u64>(value)).values[source]);
}

inline unsigned vote(unsigned mask, bool predicate) {
    const Lanes& lanes = meet(Meeting::vote, mask, predicate);
    unsigned ayes = 0;
    for (int n = 0; n < 32; ++n) ayes |= unsigned(lanes.values[n] == 1) << n;
    return ayes & lanes.present;
}

// PTX's cvt: it saturates, and NaN gives 0 only from f32 to 32 bits.
template <class To, class From> To to_integer(From x) {
    constexpr int width = 8 * sizeof(To);
    constexpr To top_bit = To(1ull << (width - 1)), lowest = To(-1) < 0 ? top_bit : 0, highest = To(~lowest);
    if (x != x) return sizeof(From) == 4 && width == 32 ? 0 : top_bit;
    return x <= From(lowest) ? lowest : x >= From(highest) ? highest : To(x);
}

template <class T> T reverse_bits(T x) {
    T reversed = 0;
    for (unsigned n = 0; n < 8 * sizeof x; ++n) reversed = reversed << 1 | (x >> n & 1);
    return reversed;
}

inline float flush(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;
template <unsigned...> struct Indices {};

template <class T> T argument(const char* at) {
    T value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
}

template <class T> void check_argument(const char* arguments, Parameter parameter) {
    if (sizeof(T) != parameter.size) crash(719, "a parameter has one size on the host and another in the cubin");
    if constexpr (is_pointer<T>) check_pointer(argument<const void*>(arguments + parameter.offset));
}

template <auto kernel, class Signature, class Numbers> struct Entry;
template <auto kernel, class... A, unsigned... I> struct Entry<kernel, void (*)(A...), Indices<I...>> {
    static void check(const char* arguments, const Parameter* table) { (check_argument<A>(arguments, table[I]), ...); }
    static void run(const char* arguments, const Parameter* table) { loop(argument<A>(arguments + table[I].offset)...); }
    static void loop(A... values) {
        while (machine.started < machine.threads) {
            machine.thread = machine.positions[machine.started++];
            kernel(values...);
        }
    }
};

}  // namespace standin

inline void __syncthreads() { standin::barrier(0); }
inline int __syncthreads_count(int predicate) { return standin::barrier(predicate); }
inline int __syncthreads_or(int predicate) { return standin::barrier(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return standin::barrier(!predicate) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { standin::meet(standin::Meeting::sync, mask, 0); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { standin::yield(); }
[[noreturn]] inline void __trap() { standin::crash(719, "a thread trapped"); }
inline bool __isShared(const void* address) { return standin::is_shared(address); }
inline bool __isGlobal(const void* address) { return !standin::is_shared(address); }

// Lanes need not run together, so any lane may find itself alone.
inline unsigned __activemask() { return 1u << standin::lane(); }
inline unsigned __ballot_sync(unsigned mask, int predicate) { return standin::vote(mask, predicate); }
inline int __any_sync(unsigned mask, int predicate) { return standin::vote(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return standin::vote(mask, !predicate) == 0; }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    const standin::Lanes& lanes = standin::meet(standin::Meeting::match, mask, standin::bits<standin::u64>(value));
    unsigned alike = 0;
    for (int n = 0; n < 32; ++n) alike |= unsigned(lanes.values[n] == standin::bits<standin::u64>(value)) << n;
    return alike & lanes.present;
}

// Only the low five bits of a lane or distance count. Narrow values are promoted, as by CUDA's overloads.
template <class T> auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return standin::shuffle(mask, +value, (standin::lane() & -width) | (source & (width - 1)));
}
template <class T> auto __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
    int lane = standin::lane(), source = lane - int(distance & 31);
    return standin::shuffle(mask, +value, source < (lane & -width) ? lane : source);
}
template <class T> auto __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
    int lane = standin::lane(), source = lane + int(distance & 31);
    return standin::shuffle(mask, +value, source > (lane | (width - 1)) ? lane : source);
}
template <class T> auto __shfl_xor_sync(unsigned mask, T value, int flips, int width = 32) {
    int lane = standin::lane(), source = lane ^ (flips & 31);
    return standin::shuffle(mask, +value, source > (lane | (width - 1)) ? lane : source);
}

#define STANDIN_REDUCE(name, T, combined)                                                             \
    inline T __reduce_##name##_sync(unsigned mask, T a) {                                             \
        const standin::Lanes& lanes = standin::meet(standin::Meeting::reduce, mask, unsigned(a));     \
        for (unsigned n = 0; n < 32; ++n)                                                             \
            if (T b = T(lanes.values[n]); (lanes.present >> n & 1) && n != standin::lane()) a = combined; \
        return a;                                                                                     \
    }
STANDIN_REDUCE(add, int, int(unsigned(a) + unsigned(b))) STANDIN_REDUCE(add, unsigned, a + b)
STANDIN_REDUCE(min, int, a < b ? a : b) STANDIN_REDUCE(min, unsigned, a < b ? a : b)
STANDIN_REDUCE(max, int, a < b ? b : a) STANDIN_REDUCE(max, unsigned, a < b ? b : a)

// One GPU thread runs at a time, so plain accesses are atomic. Another may run before each, which fails a
// compare-and-swap now and then.
#define STANDIN_ATOMIC(name, T, updated)                                                      \
    inline T name(T* place, T v) { standin::before_atomic(place); T old = *place; *place = updated; return old; } \
    inline T name##_system(T* place, T v) { return name(place, v); }
#define STANDIN_ORDERED_ATOMICS(T) \
    STANDIN_ATOMIC(atomicMin, T, v < old ? v : old) STANDIN_ATOMIC(atomicMax, T, v > old ? v : old) \
    STANDIN_ATOMIC(atomicAnd, T, old & v) STANDIN_ATOMIC(atomicOr, T, old | v) STANDIN_ATOMIC(atomicXor, T, old ^ v)
#define STANDIN_WORD_ATOMICS(T)                                                               \
    STANDIN_ORDERED_ATOMICS(T)                                                                \
    STANDIN_ATOMIC(atomicAdd, T, T(standin::u64(old) + v)) STANDIN_ATOMIC(atomicSub, T, T(standin::u64(old) - v)) \
    STANDIN_ATOMIC(atomicExch, T, v)                                                          \
    inline T atomicCAS(T* place, T expected, T v) {                                           \
        standin::before_atomic(place);                                                        \
        T old = *place;                                                                       \
        if (old == expected) *place = v;                                                      \
        return old;                                                                           \
    }                                                                                         \
    inline T atomicCAS_system(T* place, T expected, T v) { return atomicCAS(place, expected, v); }
STANDIN_WORD_ATOMICS(int) STANDIN_WORD_ATOMICS(unsigned) STANDIN_WORD_ATOMICS(standin::u64)
STANDIN_ORDERED_ATOMICS(long long)
STANDIN_ATOMIC(atomicExch, float, v) STANDIN_ATOMIC(atomicAdd, double, old + v)
// In global memory, atom.add.f32 flushes subnormal inputs and results to zero.
STANDIN_ATOMIC(atomicAdd, float, __isShared(place) ? old + v : standin::flush(standin::flush(old) + standin::flush(v)))

template <class T> T __ldg(const T* place) { return *place; }

#define STANDIN_ROUNDED(name, operation)                                                                   \
    inline float __f##name##_rn(float a, float b) { return standin::unfused(standin::unfused(a) operation standin::unfused(b)); } \
    inline double __d##name##_rn(double a, double b) { return standin::unfused(standin::unfused(a) operation standin::unfused(b)); }
STANDIN_ROUNDED(add, +) STANDIN_ROUNDED(sub, -) STANDIN_ROUNDED(mul, *) STANDIN_ROUNDED(div, /)

#define STANDIN_CONVERSIONS(name, To)                                                       \
    inline To __float2##name##_rz(float x) { return standin::to_integer<To>(x); }           \
    inline To __double2##name##_rz(double x) { return standin::to_integer<To>(x); }         \
    inline To __float2##name##_rn(float x) { return standin::to_integer<To>(rintf(x)); }    \
    inline To __double2##name##_rn(double x) { return standin::to_integer<To>(rint(x)); }
STANDIN_CONVERSIONS(int, int) STANDIN_CONVERSIONS(uint, unsigned)
STANDIN_CONVERSIONS(ll, long long) STANDIN_CONVERSIONS(ull, standin::u64)

inline int __float_as_int(float x) { return standin::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return standin::bits<unsigned>(x); }
inline float __int_as_float(int x) { return standin::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return standin::bits<float>(x); }
inline long long __double_as_longlong(double x) { return standin::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return standin::bits<double>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(standin::u64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) { return standin::reverse_bits(x); }
inline standin::u64 __brevll(standin::u64 x) { return standin::reverse_bits(x); }
inline int __mulhi(int a, int b) { return int((long long)a * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned((standin::u64)a * b >> 32); }
inline long long __mul64hi(long long a, long long b) { return (long long)((__int128)a * b >> 64); }
inline standin::u64 __umul64hi(standin::u64 a, standin::u64 b) { return standin::u64((unsigned __int128)a * b >> 64); }

template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }

// PTX puts -0.0 below 0.0, which C leaves open.
inline double standin_fmin(double a, double b) { return b < a || a != a || (a == b && signbit(b)) ? b : a; }
inline double standin_fmax(double a, double b) { return b > a || a != a || (a == b && !signbit(b)) ? b : a; }
inline float standin_fminf(float a, float b) { return float(standin_fmin(a, b)); }
inline float standin_fmaxf(float a, float b) { return float(standin_fmax(a, b)); }
#define fmin standin_fmin
#define fmax standin_fmax
#define fminf standin_fminf
#define fmaxf standin_fmaxf

// glibc declares some of these names for its own use.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fsqrt_rn sqrtf
#define __dsqrt_rn sqrt
#define __fdividef(a, b) (float(a) / float(b))
#define rsqrtf(x) standin_rsqrtf(x)
inline float standin_rsqrtf(float x) { return float(1 / sqrt(double(x))); }
inline double rsqrt(double x) noexcept { return double(1 / sqrtl(x)); }

inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }

#include "ptx.h"
