// What a tile does to whole matrices. They lie in its own buffers, whose rows are padded to whole cache lines.

// helper: VECTOR_BYTES
#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif

// helper: Word
template <int Bytes> struct Word;
template <> struct Word<1> { using Type = unsigned char; };
template <> struct Word<2> { using Type = unsigned short; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<8> { using Type = unsigned long long; };

// helper: Lanes
// A SIMD register of them, which may be loaded from any address.
template <class T, int Bytes> struct Lanes {
    typedef T Type __attribute__((vector_size(Bytes), aligned(1), may_alias));
};

// helper: interleaved
// The lanes of `a` and of `b` in turn, from lane `First` on.
template <int First, int Count, int... Lane, class V> __forceinline__ V interleaved(V a, V b) {
    if constexpr (sizeof...(Lane) < Count) return interleaved<First, Count, Lane..., sizeof...(Lane)>(a, b);
#ifdef __clang__
    else return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * Count)...);
#else
    else return __builtin_shuffle(a, b, V{(First + Lane / 2 + Lane % 2 * Count)...});
#endif
}

// helper: transpose_matrix
// It moves whole squares of 16 bytes a side, so both matrices must have room for that.
template <int ToStride, int FromStride, class T>
__noinline__ void transpose_matrix(T* __restrict__ to, const T* __restrict__ from, int rows, int columns) {
    using V = typename km::Lanes<typename km::Word<sizeof(T)>::Type, 16>::Type;
    constexpr int N = 16 / sizeof(T);
    for (int row = 0; row < rows; row += N)
        for (int column = 0; column < columns; column += N) {
            V lines[N], mixed[N];
#pragma GCC unroll 16
            for (int k = 0; k < N; k++) lines[k] = *(const V*)(from + (row + k) * FromStride + column);
#pragma GCC unroll 4
            for (int round = 1; round < N; round *= 2) {
#pragma GCC unroll 8
                for (int k = 0; k < N / 2; k++) {
                    mixed[2 * k] = km::interleaved<0, N>(lines[k], lines[k + N / 2]);
                    mixed[2 * k + 1] = km::interleaved<N / 2, N>(lines[k], lines[k + N / 2]);
                }
#pragma GCC unroll 16
                for (int k = 0; k < N; k++) lines[k] = mixed[k];
            }
#pragma GCC unroll 16
            for (int k = 0; k < N; k++) *(V*)(to + (column + k) * ToStride + row) = lines[k];
        }
}

// helper: Wrapping
// The type in which sums and products of T are computed, since signed integers may not overflow.
template <class T> struct Wrapping { using Type = typename km::Word<sizeof(T)>::Type; };
template <> struct Wrapping<float> { using Type = float; };
template <> struct Wrapping<double> { using Type = double; };

// helper: multiply_strip
// `Rows` rows of the product, two registers wide. Their sums stay in registers along the whole depth.
template <int Rows, int Stride, int LeftStride, int RightStride, class T>
__forceinline__ void multiply_strip(T* product, const T* left, const T* right, int columns, int depth, bool adds) {
    using V = typename km::Lanes<T, km::VECTOR_BYTES>::Type;
    constexpr int N = km::VECTOR_BYTES / sizeof(T);
    V sums[Rows][2];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; row++) sums[row][0] = sums[row][1] = V{};
#pragma GCC unroll 2
    for (long k = 0; k < depth; k++) {
        const V low = *(const V*)(right + k * RightStride), high = *(const V*)(right + k * RightStride + N);
#pragma GCC unroll 8
        for (int row = 0; row < Rows; row++) {
            const T factor = left[row * LeftStride + k];
            sums[row][0] += factor * low, sums[row][1] += factor * high;
        }
    }
    constexpr bool FITS = Stride % (2 * N) == 0;
    T rest[Rows][2 * N];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; row++) {
        V* const to = (V*)(FITS ? product + row * Stride : rest[row]);
        if (FITS && adds) to[0] += sums[row][0], to[1] += sums[row][1];
        else to[0] = sums[row][0], to[1] = sums[row][1];
    }
    for (int row = 0; !FITS && row < Rows; row++)
        for (int column = 0; column < columns; column++) {
            T& total = product[row * Stride + column];
            total = adds ? total + rest[row][column] : rest[row][column];
        }
}

// helper: multiply_matrices
// Stores the product, or adds it. Each panel of `right` stays in the first cache while all of `left` passes by.
template <int Stride, int LeftStride, int RightStride, class Element>
__noinline__ void multiply_matrices(Element* __restrict__ target, const Element* __restrict__ first,
                                    Element* __restrict__ second, int rows, int columns, int depth, bool adds) {
    using T = typename km::Wrapping<Element>::Type;
    constexpr int WIDTH = 2 * km::VECTOR_BYTES / sizeof(Element);
    if (const int used = columns % WIDTH)  // what lies there might be subnormal, which is slow
        for (int k = 0; k < depth; k++) __builtin_memset(second + k * RightStride + columns, 0, (WIDTH - used) * sizeof(Element));
    for (int column = 0; column < columns; column += WIDTH) {
        T* product = (T*)target + column;
        const T *left = (const T*)first, *const right = (const T*)second + column;
        const int width = columns - column < WIDTH ? columns - column : WIDTH;
        int rest = rows;
        for (; rest >= 6 && rest != 8; rest -= 6, product += 6 * Stride, left += 6 * LeftStride)
            km::multiply_strip<6, Stride, LeftStride, RightStride>(product, left, right, width, depth, adds);
        for (; rest >= 4; rest -= 4, product += 4 * Stride, left += 4 * LeftStride)
            km::multiply_strip<4, Stride, LeftStride, RightStride>(product, left, right, width, depth, adds);
        for (; rest > 0; rest--, product += Stride, left += LeftStride)
            km::multiply_strip<1, Stride, LeftStride, RightStride>(product, left, right, width, depth, adds);
    }
}
