// Relaxed, device-wide atomics. Each returns the old value.

// helper: atomic_load
__device__ inline unsigned load_relaxed(const unsigned* p) { unsigned r; asm volatile("ld.relaxed.gpu.u32 %0, [%1];" : "=r"(r) : "l"(p) : "memory"); return r; }
__device__ inline unsigned long long load_relaxed(const unsigned long long* p) { unsigned long long r; asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(r) : "l"(p) : "memory"); return r; }
template <class T> __device__ inline T atomic_load(const T* place) {
    return km::bit_cast<T>(load_relaxed((const km::AtomicWord<T>*)place));
}

// helper: atomic_store
__device__ inline void store_relaxed(unsigned* p, unsigned v) { asm volatile("st.relaxed.gpu.u32 [%0], %1;" : : "l"(p), "r"(v) : "memory"); }
__device__ inline void store_relaxed(unsigned long long* p, unsigned long long v) { asm volatile("st.relaxed.gpu.u64 [%0], %1;" : : "l"(p), "l"(v) : "memory"); }
template <class T> __device__ inline void atomic_store(T* place, km::Exactly<T> v) {
    store_relaxed((km::AtomicWord<T>*)place, km::bit_cast<km::AtomicWord<T>>(v));
}

// helper: atomic_cas
template <class T> __device__ inline T atomic_cas(T* place, km::Exactly<T> expected, km::Exactly<T> v) {
    using Word = km::AtomicWord<T>;
    return km::bit_cast<T>(atomicCAS((Word*)place, km::bit_cast<Word>(expected), km::bit_cast<Word>(v)));
}

// helper: atomic_exch
template <class T> __device__ inline T atomic_exch(T* place, km::Exactly<T> v) {
    return km::bit_cast<T>(atomicExch((km::AtomicWord<T>*)place, km::bit_cast<km::AtomicWord<T>>(v)));
}

// helper: atomic_add
__device__ inline long long atomic_add(long long* place, km::Exactly<long long> v) {
    return (long long)atomicAdd((unsigned long long*)place, (unsigned long long)v);
}
// The hardware's sum flushes subnormal numbers. From 2^-101 on, `v` absorbs one, and cannot cancel down to one.
__device__ inline float atomic_add(float* place, km::Exactly<float> v) {
    return fabsf(v) < 0x1p-101f ? km::atomic_combine<km::Sum>(place, v) : atomicAdd(place, v);
}
template <class T> __device__ inline T atomic_add(T* place, km::Exactly<T> v) {
    if constexpr (alignof(T) < sizeof(T)) return {atomic_add(&place->real, v.real), atomic_add(&place->imag, v.imag)};
    else if constexpr (sizeof(T) < 4) return km::atomic_add_narrow(place, v);
    else return atomicAdd(place, v);
}
// helper: atomic_add_narrow
// The hardware rounds these sums to the nearest, and keeps subnormal numbers.
struct f16;
struct bf16;
template <class T> __device__ inline T atomic_add_narrow(T* place, T v) {
    T old;
    if constexpr (km::is_same<T, f16>) {
        asm volatile("atom.add.noftz.f16 %0, [%1], %2;" : "=h"(old.bits) : "l"(place), "h"(v.bits) : "memory");
#if __CUDA_ARCH__ >= 900
    } else if constexpr (km::is_same<T, bf16>) {
        asm volatile("atom.add.noftz.bf16 %0, [%1], %2;" : "=h"(old.bits) : "l"(place), "h"(v.bits) : "memory");
#endif
    } else {
        old = km::read_atomically(*place);
        for (bool is_stored = false; !is_stored;) km::try_update(*place, old, old + v, is_stored, old);
    }
    return old;
}

// helper: atomic_combine
// It compares bits, or a NaN would keep it going for ever.
template <class Combine, class T> __device__ inline T atomic_combine(T* place, T v) {
    using Word = km::AtomicWord<T>;
    Word seen = km::bit_cast<Word>(km::atomic_load(place));
    while (true) {
        const Word old = seen, wanted = km::bit_cast<Word>(Combine()(km::bit_cast<T>(old), v));
        if (wanted == old || (seen = atomicCAS((Word*)place, old, wanted)) == old) return km::bit_cast<T>(old);
    }
}

// helper: atomic_min
template <class T> __device__ inline T atomic_min(T* place, km::Exactly<T> v) {
    if constexpr (T(0.5) == T(0)) return atomicMin(place, v);  // CUDA has it for integers only
    else return km::atomic_combine<km::Least>(place, v);
}

// helper: atomic_max
template <class T> __device__ inline T atomic_max(T* place, km::Exactly<T> v) {
    if constexpr (T(0.5) == T(0)) return atomicMax(place, v);  // CUDA has it for integers only
    else return km::atomic_combine<km::Greatest>(place, v);
}

// helper: atomic_and
template <class T> __device__ inline T atomic_and(T* place, km::Exactly<T> v) {
    return (T)atomicAnd((km::AtomicWord<T>*)place, (km::AtomicWord<T>)v);
}

// helper: atomic_or
template <class T> __device__ inline T atomic_or(T* place, km::Exactly<T> v) {
    return (T)atomicOr((km::AtomicWord<T>*)place, (km::AtomicWord<T>)v);
}

// helper: atomic_xor
template <class T> __device__ inline T atomic_xor(T* place, km::Exactly<T> v) {
    return (T)atomicXor((km::AtomicWord<T>*)place, (km::AtomicWord<T>)v);
}

// helper: load_bits
// An element of one or two bytes is reached through the aligned word that holds it.
template <class Bits> __device__ inline Bits load_bits(const Bits* place) {
    const int byte = sizeof(Bits) < 4 ? (unsigned long long)place % 4 : 0;
    return Bits(km::atomic_load((const km::AtomicWord<Bits>*)((const char*)place - byte)) >> 8 * byte);
}

// helper: swap_bits
template <class Bits> __device__ inline Bits swap_bits(Bits* place, Bits expected, Bits wanted) {
    if constexpr (sizeof(Bits) >= 4) {
        return atomicCAS(place, expected, wanted);
    } else {
        const int byte = (unsigned long long)place % 4;
        unsigned* const word = (unsigned*)((char*)place - byte);
        unsigned seen = km::atomic_load(word);
        while (Bits(seen >> 8 * byte) == expected) {  // again only if a neighbour has changed
            const unsigned old = seen;
            if ((seen = atomicCAS(word, old, old ^ unsigned(expected ^ wanted) << 8 * byte)) == old) break;
        }
        return Bits(seen >> 8 * byte);
    }
}

// helper: update_at_once
// Uses the hardware's own operation, if there is one that gives the right value.
template <class Combine, class T> __device__ inline bool update_at_once(T* place, T v) {
    if constexpr (sizeof(T) < 4 && km::is_whole<T>) return false;
    else if constexpr (km::is_same<Combine, km::And>) return km::atomic_and(place, v), true;
    else if constexpr (km::is_same<Combine, km::Or>) return km::atomic_or(place, v), true;
    else if constexpr (km::is_same<Combine, km::Xor>) return km::atomic_xor(place, v), true;
    else return km::atomic_add(place, v), true;
}

// helper: add_flushing
// The hardware's own sum, which takes subnormal numbers for 0.
__device__ inline void add_flushing(float& place, float v) { atomicAdd(&place, v); }
