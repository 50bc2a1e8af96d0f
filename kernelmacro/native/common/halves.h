// The 16-bit floats. Each operation rounds once to 16 bits, as NumPy's do.

// helper: f16 to_f16
struct f16 {
    unsigned short bits;
    __device__ explicit operator float() const { return km::half_to_float(bits); }
};
__device__ inline f16 to_f16(float x) { return {km::float_to_half(x)}; }
__device__ inline f16 to_f16(double x) { return {km::double_to_half(x)}; }
__device__ inline f16 operator+(f16 a, f16 b) { return {km::half_add(a.bits, b.bits)}; }
__device__ inline f16 operator-(f16 a, f16 b) { return {km::half_sub(a.bits, b.bits)}; }
__device__ inline f16 operator*(f16 a, f16 b) { return {km::half_mul(a.bits, b.bits)}; }
__device__ inline f16 operator/(f16 a, f16 b) { return to_f16(float(a) / float(b)); }
__device__ inline f16 operator-(f16 a) { return {(unsigned short)(a.bits ^ 0x8000)}; }
__device__ inline bool operator==(f16 a, f16 b) { return float(a) == float(b); }
__device__ inline bool operator!=(f16 a, f16 b) { return float(a) != float(b); }
__device__ inline bool operator<(f16 a, f16 b) { return float(a) < float(b); }
__device__ inline bool operator<=(f16 a, f16 b) { return float(a) <= float(b); }
__device__ inline bool operator>(f16 a, f16 b) { return float(a) > float(b); }
__device__ inline bool operator>=(f16 a, f16 b) { return float(a) >= float(b); }

// helper: bf16 to_bf16
struct bf16 {
    unsigned short bits;
    __device__ explicit operator float() const { return km::bfloat_to_float(bits); }
};
__device__ inline bf16 to_bf16(float x) { return {km::float_to_bfloat(x)}; }
__device__ inline bf16 to_bf16(double x) { return to_bf16(km::round_to_odd(x)); }
__device__ inline bf16 operator+(bf16 a, bf16 b) { return {km::bfloat_add(a.bits, b.bits)}; }
__device__ inline bf16 operator*(bf16 a, bf16 b) { return {km::bfloat_mul(a.bits, b.bits)}; }
__device__ inline bf16 operator/(bf16 a, bf16 b) { return to_bf16(float(a) / float(b)); }
__device__ inline bf16 operator-(bf16 a) { return {(unsigned short)(a.bits ^ 0x8000)}; }
__device__ inline bf16 operator-(bf16 a, bf16 b) { return a + -b; }
__device__ inline bool operator==(bf16 a, bf16 b) { return float(a) == float(b); }
__device__ inline bool operator!=(bf16 a, bf16 b) { return float(a) != float(b); }
__device__ inline bool operator<(bf16 a, bf16 b) { return float(a) < float(b); }
__device__ inline bool operator<=(bf16 a, bf16 b) { return float(a) <= float(b); }
__device__ inline bool operator>(bf16 a, bf16 b) { return float(a) > float(b); }
__device__ inline bool operator>=(bf16 a, bf16 b) { return float(a) >= float(b); }

// helper: bfloat_to_float
__device__ inline float bfloat_to_float(unsigned short x) { return km::bit_cast<float>(unsigned(x) << 16); }

// helper: round_to_odd
// Sets the last bit of an inexact result, so that rounding it again to fewer bits meets no false tie.
__device__ inline float round_to_odd(double x) {
    float nearest = float(x);
    unsigned bits = km::bit_cast<unsigned>(nearest);
    if (double(nearest) == x || x != x) return nearest;
    return km::bit_cast<float>((bits - (::fabs(double(nearest)) > ::fabs(x))) | 1);
}

// helper: round_to_bfloat
__device__ inline unsigned short round_to_bfloat(float x) {
    unsigned bits = km::bit_cast<unsigned>(x);
    return (unsigned short)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// helper: fma_for_halves
// The product of two 16-bit floats is exact in a double. The sum is rounded to odd, as in round_to_odd.
__device__ inline double fma_for_halves(double a, double b, double c) {
    double product = a * b, sum = product + c, of_c = sum - product, lost = (product - (sum - of_c)) + (c - of_c);
    if (!(lost < 0 || lost > 0)) return sum;
    return km::bit_cast<double>((km::bit_cast<long long>(sum) - ((lost < 0) != (sum < 0))) | 1);
}

// helper: bfloat_fma_in_double
__device__ inline unsigned short bfloat_fma_in_double(unsigned short a, unsigned short b, unsigned short c) {
    double sum = km::fma_for_halves(km::bfloat_to_float(a), km::bfloat_to_float(b), km::bfloat_to_float(c));
    return km::float_to_bfloat(km::round_to_odd(sum));
}

// helper: fma_f16
__device__ inline km::f16 fma_f16(km::f16 a, km::f16 b, km::f16 c) { return {km::half_fma(a.bits, b.bits, c.bits)}; }

// helper: fma_bf16
__device__ inline km::bf16 fma_bf16(km::bf16 a, km::bf16 b, km::bf16 c) { return {km::bfloat_fma(a.bits, b.bits, c.bits)}; }

// helper: sign_mask
// This and the helpers below serve the 8-bit floats too.
template <class Half> constexpr unsigned sign_mask = 1u << (8 * sizeof(Half) - 1);

// helper: half_sign_bit
template <class Half> __device__ inline bool half_sign_bit(Half x) { return x.bits & km::sign_mask<Half>; }

// helper: half_copysign
template <class Half> __device__ inline Half half_copysign(Half x, Half sign) {
    return {decltype(x.bits)((x.bits & ~km::sign_mask<Half>) | (sign.bits & km::sign_mask<Half>))};
}

// helper: half_abs
template <class Half> __device__ inline Half half_abs(Half x) { return km::half_copysign(x, Half{}); }

// helper: next_half
template <class Half> __device__ inline Half next_half(Half x, Half towards) {
    if (x == towards) return sizeof x == 1 ? towards : x;  // these differ for zeros
    if (x != x) return x;
    if (towards != towards) return towards;
    if (x == Half{}) return km::half_copysign(Half{1}, towards);
    return {decltype(x.bits)((x < towards) == (x > Half{}) ? x.bits + 1 : x.bits - 1)};
}
