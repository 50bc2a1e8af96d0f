// The PTX instructions that inline assembly may use. `cvt.f32.f16 %0, %1;` becomes `ptx::cvt_f32_f16(r, x)`.
namespace standin::ptx {

// IEEE rounding to nearest even, for a 16-bit format with this many fraction bits.
template <int fraction> unsigned short narrow(double x) {
    constexpr int bias = (1 << (14 - fraction)) - 1, infinity = 0x7fff >> fraction << fraction;
    if (x != x) return 0x7fff;
    int sign = signbit(x) ? 0x8000 : 0;
    if (fabs(x) >= ldexp(1, bias + 1)) return sign | infinity;
    int exponent = x == 0 || ilogb(x) < 1 - bias ? 1 - bias : ilogb(x);
    return sign | (((exponent + bias - 1) << fraction) + int(rint(ldexp(fabs(x), fraction - exponent))));
}

inline double widen(unsigned short half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                : exponent       ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return half >> 15 ? -size : size;
}

inline void cvt_f32_f16(float& r, unsigned short x) { r = float(widen(x)); }
inline void cvt_rn_f16_f32(unsigned short& r, float x) { r = narrow<10>(x); }
inline void cvt_rn_f16_f64(unsigned short& r, double x) { r = narrow<10>(x); }
inline void cvt_rn_bf16_f32(unsigned short& r, float x) { r = narrow<7>(x); }
inline void add_rn_f16(unsigned short& r, unsigned short a, unsigned short b) { r = narrow<10>(widen(a) + widen(b)); }
inline void sub_rn_f16(unsigned short& r, unsigned short a, unsigned short b) { r = narrow<10>(widen(a) - widen(b)); }
inline void mul_rn_f16(unsigned short& r, unsigned short a, unsigned short b) { r = narrow<10>(widen(a) * widen(b)); }

// The product is exact. Where the sum is not, a step towards what it lost takes it off a false tie.
template <int fraction> unsigned short fused(double a, double b, double c) {
    double product = a * b, sum = product + c, of_c = sum - product, lost = (product - (sum - of_c)) + (c - of_c);
    return narrow<fraction>(lost > 0 || lost < 0 ? nextafter(sum, lost * INFINITY) : sum);
}
inline double widen_bfloat(unsigned short x) { return bits<float>(unsigned(x) << 16); }
inline void fma_rn_f16(unsigned short& r, unsigned short a, unsigned short b, unsigned short c) {
    r = fused<10>(widen(a), widen(b), widen(c));
}
inline void fma_rn_bf16(unsigned short& r, unsigned short a, unsigned short b, unsigned short c) {
    r = fused<7>(widen_bfloat(a), widen_bfloat(b), widen_bfloat(c));
}

// The 8-bit floats come in pairs, with the first operand in the high half. `largest` is the last finite one's bits.
inline double widen_quarter(int x, int fraction, int largest) {
    int exponent = (x & 127) >> fraction, bias = (64 >> fraction) - 1, digits = x % (1 << fraction);
    double size = exponent ? ldexp((1 << fraction) + digits, exponent - bias - fraction) : ldexp(digits, 1 - bias - fraction);
    return (x & 127) > largest ? NAN : x & 128 ? -size : size;
}
inline int saturated_quarter(double x, int fraction, int largest) {
    if (x != x) return 127;
    int bias = (64 >> fraction) - 1;
    double size = fmin(fabs(x), widen_quarter(largest, fraction, largest));
    int exponent = size == 0 || ilogb(size) < 1 - bias ? 1 - bias : ilogb(size);
    int found = ((exponent + bias - 1) << fraction) + int(rint(ldexp(size, fraction - exponent)));
    return signbit(x) ? found | 128 : found;
}
inline void cvt_rn_satfinite_e4m3x2_f32(unsigned short& r, float a, float b) {
    r = saturated_quarter(a, 3, 0x7e) << 8 | saturated_quarter(b, 3, 0x7e);
}
inline void cvt_rn_satfinite_e5m2x2_f32(unsigned short& r, float a, float b) {
    r = saturated_quarter(a, 2, 0x7b) << 8 | saturated_quarter(b, 2, 0x7b);
}
inline void cvt_rn_f16x2_e4m3x2(unsigned& r, unsigned short x) {
    r = unsigned(narrow<10>(widen_quarter(x >> 8, 3, 0x7e))) << 16 | narrow<10>(widen_quarter(x & 255, 3, 0x7e));
}

inline void sqrt_approx_f32(float& r, float x) { r = sqrtf(x); }
inline void ex2_approx_f32(float& r, float x) { r = exp2f(x); }
inline void tanh_approx_f32(float& r, float x) { r = tanhf(x); }

inline void pmevent(int) { __asm__ __volatile__(""); }
[[noreturn]] inline void exit() { exit_thread(); }
[[noreturn]] inline void trap() { __trap(); }

template <class T> void mov_u32(T& r, unsigned x) { r = x; }
template <class T> void load(T& r, const void* place) { before_atomic(place); r = *(const volatile T*)place; }
template <class T> void store(const void* place, T value) { *(volatile T*)place = value; }
inline void atom_add_noftz_f16(unsigned short& r, void* place, unsigned short v) {
    load(r, place), add_rn_f16(*(unsigned short*)place, r, v);
}
inline void atom_add_noftz_bf16(unsigned short& r, void* place, unsigned short v) {
    load(r, place), fma_rn_bf16(*(unsigned short*)place, r, 0x3f80, v);
}

// Special registers: `%%clusterid.x` becomes `ptx::clusterid_x()`.
inline unsigned laneid() { return lane(); }
inline unsigned envreg1() { return unsigned(u64(machine.workspace) >> 32); }
inline unsigned envreg2() { return unsigned(u64(machine.workspace)); }
inline unsigned clusterid_x() { return blockIdx.x / machine.cluster_dim.x; }
inline unsigned clusterid_y() { return blockIdx.y / machine.cluster_dim.y; }
inline unsigned clusterid_z() { return blockIdx.z / machine.cluster_dim.z; }

}  // namespace standin::ptx
