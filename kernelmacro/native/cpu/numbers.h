// The number helpers that are instructions on a GPU. They avoid branches and calls, so that loops still vectorise.

// helper: bit_cast
template <class To, class From> inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// helper: copy_bytes
inline void copy_bytes(void* to, const void* from, unsigned long count) { __builtin_memcpy(to, from, count); }

// helper: forget_memory
// The compiler assumes that pointers to different types never meet.
inline void forget_memory() { asm volatile("" ::: "memory"); }

// helper: inf
template <class T> constexpr T inf() { return T(__builtin_huge_valf()); }

// helper: nan
template <class T> constexpr T nan() { return T(__builtin_nanf("")); }

// helper: strict_add
// Under strict_math the whole text is compiled without contraction.
template <class T> inline T strict_add(T a, T b) { return a + b; }

// helper: strict_sub
template <class T> inline T strict_sub(T a, T b) { return a - b; }

// helper: strict_mul
// Even so, g++ 12's vectoriser fuses sums that alternate with differences, unless it meets this barrier.
#if __GNUC__ >= 12
template <class T> inline T strict_mul(T a, T b) { return __builtin_assoc_barrier(a * b); }
#else
template <class T> inline T strict_mul(T a, T b) { return a * b; }
#endif

// helper: lesser_number
// As on a GPU, -0.0 is below 0.0. g++ vectorises a chain of choices, but not the same conditions joined.
template <class T> inline T lesser_number(T a, T b) {
    const T tie = ::copysign(T(1), b) < 0 ? b : a, kept = a == b ? tie : a, lesser = b < a ? b : kept;
    return a != a ? b : lesser;
}

// helper: greater_number
template <class T> inline T greater_number(T a, T b) {
    const T tie = ::copysign(T(1), b) > 0 ? b : a, kept = a == b ? tie : a, greater = b > a ? b : kept;
    return a != a ? b : greater;
}

// helper: rsqrt
template <class T> inline T rsqrt(T x) { return 1 / ::sqrt(x); }

// helper: saturate
template <class To, class From> inline To saturate(From x) {
    constexpr To top = km::highest<To>(), bottom = To(~top);
    // g++ 12 turns a conversion there and back into trunc, which would keep the sign of -0.5.
    return x >= From(top) ? top : x <= From(bottom) ? bottom : To(::fabs(x) >= 1 ? x : From(0));
}

// helper: count_ones
inline int count_ones(unsigned a) { return __builtin_popcount(a); }
inline int count_ones(unsigned long long a) { return __builtin_popcountll(a); }

// helper: leading_zeros
inline int leading_zeros(unsigned a) { return a ? __builtin_clz(a) : 32; }
inline int leading_zeros(unsigned long long a) { return a ? __builtin_clzll(a) : 64; }

// helper: first_one
inline int first_one(unsigned a) { return __builtin_ffs((int)a); }
inline int first_one(unsigned long long a) { return __builtin_ffsll((long long)a); }

// helper: reversed
inline unsigned reversed(unsigned a) {
    a = (a >> 1 & 0x55555555) | (a & 0x55555555) << 1;
    a = (a >> 2 & 0x33333333) | (a & 0x33333333) << 2;
    return __builtin_bswap32((a >> 4 & 0x0f0f0f0f) | (a & 0x0f0f0f0f) << 4);
}
inline unsigned long long reversed(unsigned long long a) {
    return (unsigned long long)reversed(unsigned(a)) << 32 | reversed(unsigned(a >> 32));
}

// helper: high_product
inline int high_product(int a, int b) { return int((long long)a * b >> 32); }
inline unsigned high_product(unsigned a, unsigned b) { return unsigned((unsigned long long)a * b >> 32); }
inline long long high_product(long long a, long long b) { return (long long)(__int128_t(a) * b >> 64); }
inline unsigned long long high_product(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

// helper: half_to_float
inline float half_to_float(unsigned short x) {
    unsigned sign = unsigned(x & 0x8000) << 16, size = x & 0x7fff;
    unsigned subnormal = km::bit_cast<unsigned>(float(int(size)) * 0x1p-24f);
    unsigned normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    return km::bit_cast<float>(sign | (size < 0x400 ? subnormal : normal));
}

// helper: float_to_half
inline unsigned short float_to_half(float x) {
    unsigned bits = km::bit_cast<unsigned>(x), size = bits & 0x7fffffff;
    // Floats near 0.5 are as far apart as subnormal halves, so that sum does the rounding.
    unsigned subnormal = km::bit_cast<unsigned>(km::bit_cast<float>(size) + 0.5f) - 0x3f000000;
    unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    unsigned half = size > 0x7f800000 ? 0x7e00 : size >= 0x47800000 ? 0x7c00 : size < 0x38800000 ? subnormal : normal;
    return (unsigned short)((bits >> 16 & 0x8000) | half);
}

// helper: double_to_half
inline unsigned short double_to_half(double x) { return km::float_to_half(km::round_to_odd(x)); }

// helper: half_add
inline unsigned short half_add(unsigned short a, unsigned short b) {
    return km::float_to_half(km::half_to_float(a) + km::half_to_float(b));
}

// helper: half_sub
inline unsigned short half_sub(unsigned short a, unsigned short b) {
    return km::float_to_half(km::half_to_float(a) - km::half_to_float(b));
}

// helper: half_mul
inline unsigned short half_mul(unsigned short a, unsigned short b) {
    return km::float_to_half(km::half_to_float(a) * km::half_to_float(b));
}

// helper: float_to_bfloat
inline unsigned short float_to_bfloat(float x) { return km::round_to_bfloat(x); }

// helper: half_fma
inline unsigned short half_fma(unsigned short a, unsigned short b, unsigned short c) {
    return km::double_to_half(km::fma_for_halves(km::half_to_float(a), km::half_to_float(b), km::half_to_float(c)));
}

// helper: bfloat_fma
inline unsigned short bfloat_fma(unsigned short a, unsigned short b, unsigned short c) { return km::bfloat_fma_in_double(a, b, c); }

// helper: bfloat_add
inline unsigned short bfloat_add(unsigned short a, unsigned short b) { return km::float_to_bfloat(km::bfloat_to_float(a) + km::bfloat_to_float(b)); }

// helper: bfloat_mul
inline unsigned short bfloat_mul(unsigned short a, unsigned short b) { return km::float_to_bfloat(km::bfloat_to_float(a) * km::bfloat_to_float(b)); }

// helper: fast_divide fast_log2 fast_log10 fast_tan fast_sqrt fast_exp2
// The host has no approximate forms.
inline float fast_divide(float a, float b) { return a / b; }
inline float fast_log2(float x) { return ::log2f(x); }
inline float fast_log10(float x) { return ::log10f(x); }
inline float fast_tan(float x) { return ::tanf(x); }
inline float fast_sqrt(float x) { return ::sqrtf(x); }
inline float fast_exp2(float x) { return ::exp2f(x); }

// helper: fast_exp
__forceinline__ float fast_exp(float x) { return km::exp(x); }

// helper: fast_log
__forceinline__ float fast_log(float x) { return km::log(x); }

// helper: fast_sin
__forceinline__ float fast_sin(float x) { return km::sin(x); }

// helper: fast_cos
__forceinline__ float fast_cos(float x) { return km::cos(x); }

// helper: fast_tanh
__forceinline__ float fast_tanh(float x) { return km::tanh(x); }
