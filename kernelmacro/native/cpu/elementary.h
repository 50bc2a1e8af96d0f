// exp, log, sin, cos, tanh, erf and erfc, written so that a loop which calls them vectorises.
//
// No branch has a call or a load in it. So a vectorised loop computes both sides and chooses, while scalar code takes
// only one. Each product that is added to something is fused here, so a compiler has no choice that could change a bit.
// Without an instruction for that, the C library is faster. KM_IN_LANES comes from cpu_entry.py.

// helper: CAN_FUSE
#if defined(__FMA__) || defined(__aarch64__)
constexpr bool CAN_FUSE = true;
#else
constexpr bool CAN_FUSE = false;
#endif

// helper: fused without_sign with_sign_of
__forceinline__ float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
__forceinline__ double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }
__forceinline__ float without_sign(float x) { return __builtin_fabsf(x); }
__forceinline__ double without_sign(double x) { return __builtin_fabs(x); }
__forceinline__ float with_sign_of(float x, float sign) { return __builtin_copysignf(x, sign); }
__forceinline__ double with_sign_of(double x, double sign) { return __builtin_copysign(x, sign); }

// helper: polynomial
// The lowest power comes first. Taking the terms in fours shortens the chain of dependent operations.
template <class T> __forceinline__ T polynomial(T, T a) { return a; }
template <class T> __forceinline__ T polynomial(T x, T a, T b) { return km::fused(b, x, a); }
template <class T> __forceinline__ T polynomial(T x, T a, T b, T c) { return km::fused(c, x * x, km::fused(b, x, a)); }
template <class T, class... Rest> __forceinline__ T polynomial(T x, T a, T b, T c, T d, Rest... rest) {
    const T square = x * x, first = km::fused(km::fused(d, x, c), square, km::fused(b, x, a));
    if constexpr (sizeof...(rest) == 0) return first;
    else return km::fused(polynomial(x, rest...), square * square, first);
}

// helper: Format
// Adding ROUNDER to a small number leaves the nearest integer in the low bits. LN2 is exact when multiplied by an exponent.
template <class T> struct Format;
template <> struct Format<float> {
    using Bits = unsigned;
    static constexpr int DIGITS = 23, BIAS = 127;
    static constexpr float ROUNDER = 0x1.8p23f, LEAST_NORMAL = 0x1p-126f, LOG_LIMIT = 104;
    static constexpr float LN2 = 0x1.62e4p-1f, LN2_REST = 0x1.7f7d1cp-20f;
};
template <> struct Format<double> {
    using Bits = unsigned long long;
    static constexpr int DIGITS = 52, BIAS = 1023;
    static constexpr double ROUNDER = 0x1.8p52, LEAST_NORMAL = 0x1p-1022, LOG_LIMIT = 746;
    static constexpr double LN2 = 0x1.62e42fefa38p-1, LN2_REST = 0x1.ef35793c7673p-45;
};

// helper: exp_of_sum
// exp(x + small), for |x| up to LOG_LIMIT. It is 2^n exp(r), and 2^n comes in halves so that neither overflows.
template <class T> __forceinline__ T exp_of_sum(T x, T small = T(-0.0)) {
    using F = km::Format<T>;
    constexpr T rounder = F::ROUNDER + 2 * F::BIAS;
    const T rounded = km::fused(x, T(1.4426950408889634), rounder), n = rounded - rounder;
    const T most = km::fused(n, -F::LN2, x), rest = km::fused(n, -F::LN2_REST, small), r = most + rest;
    const T head = 1 + most, lost = ((1 - head) + most) + rest;
    const auto both = km::bit_cast<typename F::Bits>(rounded), half = both >> 1;
    const T scale = km::bit_cast<T>(half << F::DIGITS);
    const T power = km::fused(km::fused(r * r, km::exp_fit(r), lost), scale, head * scale);
    return km::fused(power, km::bit_cast<T>((both - half) << F::DIGITS), T(0));
}

// helper: exp
template <class T> KM_IN_LANES T exp(T x) {
    if constexpr (!km::CAN_FUSE) return ::exp(x);
    if (__builtin_expect(km::without_sign(x) > km::Format<T>::LOG_LIMIT, 0)) return x < 0 ? T(0) : km::inf<T>();
    return km::exp_of_sum(x);
}

// helper: log
// x = 2^n (1 + f), with 1 + f between √½ and √2. For s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2s = f - sf.
template <class T> KM_IN_LANES T log(T x) {
    if constexpr (!km::CAN_FUSE) return ::log(x);
    using F = km::Format<T>;
    using Bits = typename F::Bits;
    const Bits root = km::bit_cast<Bits>(T(0.7071067811865476)), unit = Bits(1) << F::DIGITS;
    T normal = x, offset = F::ROUNDER + F::BIAS;
    if (__builtin_expect(x < F::LEAST_NORMAL, 0)) normal = km::fused(x, T(unit), T(0)), offset += F::DIGITS;
    const Bits bits = km::bit_cast<Bits>(normal) + (F::BIAS * unit - root);
    const T n = km::bit_cast<T>(km::bit_cast<Bits>(F::ROUNDER) | bits >> F::DIGITS) - offset;
    const T m = km::bit_cast<T>((bits & (unit - 1)) + root), f = m - 1, s = f / (m + 1), z = s * s;
    const T head = km::fused(n, F::LN2, f), lost = km::fused(n, F::LN2_REST, km::fused(n, F::LN2, -head) + f);
    if (__builtin_expect(!(x > 0), 0)) return x == 0 ? -km::inf<T>() : km::nan<T>();
    if (__builtin_expect(x == km::inf<T>(), 0)) return x;
    return head + km::fused(s, km::fused(z, km::log_fit(z), -f), lost);
}

// helper: tanh
template <class T> KM_IN_LANES T tanh(T x) {
    if constexpr (!km::CAN_FUSE) return ::tanh(x);
    const T size = km::without_sign(x), z = x * x;
    T result = 1;
    if (size < T(0.625)) result = km::fused(size * z, km::tanh_fit(z), size);
    else if (!(size > 20)) result = 1 - 2 / (km::exp_of_sum(size + size) + 1);
    return km::with_sign_of(result, x);
}

// helper: erf
template <class T> KM_IN_LANES T erf(T x) {
    if constexpr (!km::CAN_FUSE) return ::erf(x);
    const T size = km::without_sign(x), last = sizeof(T) == 4 ? 3.92 : 5.93;  // from there on, the result rounds to 1
    T result = 1;
    if (size < 1) result = km::fused(size, km::erf_fit(x * x), size);
    else if (!(size > last)) result = 1 - km::exp_of_sum(km::log_erfc_fit(size - 1));
    return km::with_sign_of(result, x);
}

// helper: erfc
// (1 + 2x) exp(x²) erfc(x) is nearly constant, and smooth as a function of (x - 4) / (x + 4).
template <class T> KM_IN_LANES T erfc(T x) {
    if constexpr (!km::CAN_FUSE) return ::erfc(x);
    const T size = km::without_sign(x), z = x * x;
    if (size < T(0.5)) return km::fused(-x, km::erf_fit(z), 1 - km::with_sign_of(size, x));
    const T fall = km::exp_of_sum(-z, km::fused(-x, x, z)), scaled = km::scaled_erfc_fit((size - 4) / (size + 4));
    const T tail = z > km::Format<T>::LOG_LIMIT ? T(0) : km::fused(fall, scaled, fall) / km::fused(size, T(2), T(1));
    return x < 0 ? 2 - tail : tail;
}

// helper: add_exactly
// Adds to `sum`, and gives what was lost. `sum` must be a multiple of the last place of `term`.
__forceinline__ double add_exactly(double& sum, double term) {
    const double before = sum;
    sum += term;
    return (before - sum) + term;
}

// helper: sine
// sin(size + Quarters π/2), where size >= 0.
template <int Quarters> __forceinline__ double sine(double size) {
    using Bits = unsigned long long;
    constexpr double rounder = km::Format<double>::ROUNDER + Quarters;
    // Row 0 serves below 2^20, and each further row the next 32 exponents. Both branches use all four loads.
    const Bits above = (km::bit_cast<Bits>(size) >> 52) - (1023 + 20 - 32), row = (above >> 5 & ((above >> 63) - 1)) * 4;
    const double a = km::QUARTER_TURNS[row], b = km::QUARTER_TURNS[row + 1];
    const double c = km::QUARTER_TURNS[row + 2], d = km::QUARTER_TURNS[row + 3];
    double rounded, x, rest;  // the nearest number of quarter turns, and the angle that is left, in two parts
    if (__builtin_expect(size < 0x1p20, 1)) {  // a is 2/π, and b + c + d is π/2
        rounded = km::fused(size, a, rounder);
        const double n = rounder - rounded, most = km::fused(n, b, size);
        x = km::fused(n, c, most);
        rest = km::fused(n, d, km::fused(n, c, most - x));
    } else {  // a + b + c + d is 2^128 times the bits of 2/π that matter
        const double y = size * 0x1p-128;
        const double ya = km::fused(y, a, 0.0), yb = km::fused(y, b, 0.0), yc = km::fused(y, c, 0.0);
        const double under_ya = km::fused(y, a, -ya), within_turn = km::fused(__builtin_rint(ya * 0.25), -4.0, ya);
        rounded = (within_turn + (under_ya + yb)) + rounder;
        double quarters = within_turn - (rounded - rounder), under_yb = km::fused(y, b, -yb);
        double lost = km::fused(y, d, km::fused(y, c, -yc)) + km::add_exactly(under_yb, yc);
        lost += km::add_exactly(quarters, under_ya);
        lost += km::add_exactly(quarters, yb);
        lost += km::add_exactly(quarters, under_yb);
        constexpr double right = 0x1.921fb54442d18p0, under_right = 0x1.1a62633145c07p-54;
        x = km::fused(quarters, right, 0.0);
        rest = km::fused(lost, right, km::fused(quarters, under_right, km::fused(quarters, right, -x)));
    }
    const double z = x * x, head = km::fused(z, -0.5, 1.0), lost = km::fused(-0.5 * x, x, 1 - head);
    const Bits sin = km::bit_cast<Bits>(x + km::fused(x * z, km::sin_fit(z), rest * head));
    const Bits cos = km::bit_cast<Bits>(head + km::fused(z * z, km::cos_fit(z), km::fused(-x, rest, lost)));
    const Bits quarter = km::bit_cast<Bits>(rounded), is_odd = -(quarter & 1);
    return km::bit_cast<double>(sin ^ ((sin ^ cos) & is_odd) ^ (quarter >> 1 << 63));
}

// The same in half turns, with double precision to spare. The first of a row's three parts gives an exact product.
template <int Quarters> __forceinline__ float sine(float size) {
    constexpr double rounder = km::Format<double>::ROUNDER;
    constexpr const double* rows = km::HALF_TURNS;
    const double y = size;
    double start = Quarters * 0.5, b = rows[1], c = rows[2];
    if (__builtin_expect(y >= 0x1p40, 0)) {
        const auto part = [y](double low, double middle, double high) { return y < 0x1p70 ? low : y < 0x1p100 ? middle : high; };
        const double ya = y * part(rows[3], rows[6], rows[9]);
        start += km::fused(__builtin_rint(ya * 0.5), -2.0, ya);
        b = part(rows[4], rows[7], rows[10]), c = part(rows[5], rows[8], rows[11]);
    }
    const double rounded = km::fused(y, b, start) + rounder;
    const double x = km::fused(y, c, km::fused(y, b, start - (rounded - rounder)));
    const double signed_x = km::bit_cast<double>(km::bit_cast<unsigned long long>(x) ^ km::bit_cast<unsigned long long>(rounded) << 63);
    return float(signed_x * km::sinpi_fit(x * x));
}

// helper: sin
template <class T> KM_IN_LANES T sin(T x) {
    if constexpr (!km::CAN_FUSE) return ::sin(x);
    using Bits = typename km::Format<T>::Bits;
    const T size = km::without_sign(x);
    return km::bit_cast<T>(km::bit_cast<Bits>(km::sine<0>(size)) ^ km::bit_cast<Bits>(size) ^ km::bit_cast<Bits>(x));
}

// helper: cos
template <class T> KM_IN_LANES T cos(T x) {
    if constexpr (!km::CAN_FUSE) return ::cos(x);
    return km::sine<1>(km::without_sign(x));
}
