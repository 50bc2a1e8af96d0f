// Conversions of the 8-bit floats. The hardware's work on pairs, and saturate, so they serve only numbers in range.
// CUDA 12.0 has them only from sm_90 on.

// helper: e4m3_to_float
#if __CUDA_ARCH__ >= (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 ? 900 : 890)
__device__ inline float e4m3_to_float(unsigned char x) {
    unsigned r;
    unsigned short pair = x;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(r) : "h"(pair));
    return km::half_to_float((unsigned short)r);
}
#else
__device__ inline float e4m3_to_float(unsigned char x) { return km::widen_e4m3(x); }
#endif

// helper: finite_to_f8
template <int Fraction> __device__ inline unsigned char finite_to_f8(float x) {
#if __CUDA_ARCH__ >= (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 ? 900 : 890)
    unsigned short r;
    if constexpr (Fraction == 3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(r) : "f"(x));
    else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(r) : "f"(x));
    return (unsigned char)r;
#else
    return km::round_to_f8<Fraction>(x);
#endif
}
