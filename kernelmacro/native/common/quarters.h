// The 8-bit floats. Each operation is done in float and rounded, as ml_dtypes' are.

// helper: f8
// With 3 bits of fraction it has no infinity, and only one NaN of each sign. With 2 it is the high byte of an f16.
template <int Fraction> struct f8 {
    unsigned char bits;
    __device__ explicit operator float() const {
        return Fraction == 3 ? km::e4m3_to_float(bits) : km::half_to_float((unsigned short)(bits << 8));
    }
    __device__ static f8 from(float x) {
        if (Fraction == 3 ? ::fabsf(x) <= 464 : ::fabsf(x) < 61440) return {km::finite_to_f8<Fraction>(x)};
        return {(unsigned char)((km::bit_cast<unsigned>(x) >> 24 & 0x80) | (Fraction == 3 ? 0x7f : x != x ? 0x7e : 0x7c))};
    }
    __device__ f8 operator+(f8 b) const { return from(float(*this) + float(b)); }
    __device__ f8 operator-(f8 b) const { return from(float(*this) - float(b)); }
    __device__ f8 operator*(f8 b) const { return from(float(*this) * float(b)); }
    __device__ f8 operator/(f8 b) const { return from(float(*this) / float(b)); }
    __device__ f8 operator-() const { return {(unsigned char)(bits ^ 0x80)}; }
    __device__ bool operator==(f8 b) const { return float(*this) == float(b); }
    __device__ bool operator!=(f8 b) const { return float(*this) != float(b); }
    __device__ bool operator<(f8 b) const { return float(*this) < float(b); }
    __device__ bool operator<=(f8 b) const { return float(*this) <= float(b); }
    __device__ bool operator>(f8 b) const { return float(*this) > float(b); }
    __device__ bool operator>=(f8 b) const { return float(*this) >= float(b); }
};

// helper: f8e4m3 to_f8e4m3
using f8e4m3 = km::f8<3>;
__device__ inline f8e4m3 to_f8e4m3(float x) { return f8e4m3::from(x); }
__device__ inline f8e4m3 to_f8e4m3(double x) { return f8e4m3::from(km::round_to_odd(x)); }

// helper: f8e5m2 to_f8e5m2
using f8e5m2 = km::f8<2>;
__device__ inline f8e5m2 to_f8e5m2(float x) { return f8e5m2::from(x); }
__device__ inline f8e5m2 to_f8e5m2(double x) { return f8e5m2::from(km::round_to_odd(x)); }

// helper: fma_f8
// A double holds the exact result.
template <class T> __device__ inline T fma_f8(T a, T b, T c) {
    return T::from(km::round_to_odd(double(float(a) * float(b)) + double(float(c))));
}

// helper: widen_e4m3
// In an f16, whose bias is 8 greater, the same exponent and fraction stand for 1/256 of the value.
__device__ inline float widen_e4m3(unsigned char x) {
    const float size = (x & 0x7f) == 0x7f ? km::nan<float>() : km::half_to_float((unsigned short)((x & 0x7f) << 7)) * 256;
    return km::bit_cast<float>(km::bit_cast<unsigned>(size) | unsigned(x & 0x80) << 24);
}

// helper: round_to_f8
// For a number that does not overflow.
template <int Fraction> __device__ inline unsigned char round_to_f8(float x) {
    constexpr unsigned dropped = 23 - Fraction, shift = 128 - (64 >> Fraction);  // the difference of the biases
    const unsigned bits = km::bit_cast<unsigned>(x), size = bits & 0x7fffffff;
    const unsigned normal = (size - (shift << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    // The last bit of this sum is worth the least subnormal number, so the addition does the rounding.
    const float sum = km::bit_cast<float>(size) + km::bit_cast<float>((shift + 1 + dropped) << 23);
    return (unsigned char)((size >> 23 > shift ? normal : km::bit_cast<unsigned>(sum)) | (bits >> 24 & 0x80));
}

// helper: e4m3_to_float
__device__ inline float e4m3_to_float(unsigned char x) { return km::widen_e4m3(x); }

// helper: finite_to_f8
template <int Fraction> __device__ inline unsigned char finite_to_f8(float x) { return km::round_to_f8<Fraction>(x); }
