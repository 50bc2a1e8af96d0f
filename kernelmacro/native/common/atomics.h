// What the targets' atomics have in common.

// helper: Exactly
// Keeps an argument out of deduction, so that the array alone decides the type.
template <class T> struct Identity { using Type = T; };
template <class T> using Exactly = typename Identity<T>::Type;

// helper: AtomicWord
template <int Bytes> struct WordOfSize { using Type = unsigned; };
template <> struct WordOfSize<8> { using Type = unsigned long long; };
template <class T> using AtomicWord = typename WordOfSize<sizeof(T)>::Type;

// helper: is_whole
template <class T> constexpr bool is_whole = !__is_class(T) && !km::is_same<T, float> && !km::is_same<T, double>;

// helper: atomic_sub
template <class T> __device__ inline T atomic_sub(T* place, km::Exactly<T> v) {
    if constexpr (km::is_whole<T>) return km::atomic_add(place, km::neg(v));
    else return km::atomic_add(place, -v);
}

// helper: And
struct And {
    template <class T> __device__ T operator()(T a, T b) const { return a & b; }
};

// helper: Or
struct Or {
    template <class T> __device__ T operator()(T a, T b) const { return a | b; }
};

// helper: Xor
struct Xor {
    template <class T> __device__ T operator()(T a, T b) const { return a ^ b; }
};

// helper: is_same
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

// helper: Bits
// The unsigned integer with the size of a number.
template <int Bytes> struct BitsOfSize { using Type = unsigned char; };
template <> struct BitsOfSize<2> { using Type = unsigned short; };
template <> struct BitsOfSize<4> { using Type = unsigned; };
template <> struct BitsOfSize<8> { using Type = unsigned long long; };
template <class T> using Bits = typename BitsOfSize<sizeof(T)>::Type;

// helper: is_swappable
template <class T> __device__ inline bool is_swappable(const T& place) { return (unsigned long long)&place % sizeof(T) == 0; }

// helper: read_atomically
// A complex number may come out as parts of two values. That is only a first guess, for `try_update` to put right.
template <class T> __device__ inline T read_atomically(const T& place) {
    if constexpr (alignof(T) < sizeof(T)) return {read_atomically(place.real), read_atomically(place.imag)};
    else return km::bit_cast<T>(km::load_bits((const km::Bits<T>*)&place));
}

// helper: try_update
// Stores `wanted` if the element still has the bits of `expected`. `seen` is what it held.
template <class T>
__device__ inline void try_update(T& place, km::Exactly<T> expected, km::Exactly<T> wanted, bool& is_stored, T& seen) {
    using Bits = km::Bits<T>;
    const Bits old = km::swap_bits((Bits*)&place, km::bit_cast<Bits>(expected), km::bit_cast<Bits>(wanted));
    is_stored = old == km::bit_cast<Bits>(expected);
    seen = km::bit_cast<T>(old);
}

// helper: update
// `place = Combine()(place, v)`, with no update lost. The parts of a complex sum do not depend on each other.
template <class Combine, class T> __device__ inline void update(T& place, km::Exactly<T> v) {
    if constexpr (alignof(T) < sizeof(T)) {
        update<Combine>(place.real, v.real), update<Combine>(place.imag, v.imag);
    } else if (!km::update_at_once<Combine>(&place, v)) {
        T seen = km::read_atomically(place);
        for (bool is_stored = false; !is_stored;) km::try_update(place, seen, Combine()(seen, v), is_stored, seen);
    }
}
