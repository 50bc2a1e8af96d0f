// Relaxed atomics. Each returns the old value.

// helper: atomic_load
template <class T> inline T atomic_load(const T* place) {
    T v;
    km::Trace::atomic_read(place, sizeof v);
    __atomic_load(place, &v, __ATOMIC_RELAXED);
    return v;
}

// helper: atomic_store
template <class T> inline void atomic_store(T* place, km::Exactly<T> v) {
    km::Trace::atomic_write(place, sizeof v);
    __atomic_store(place, &v, __ATOMIC_RELAXED);
    km::Trace::written(place, sizeof v);
}

// helper: atomic_cas
template <class T> inline T atomic_cas(T* place, km::Exactly<T> expected, km::Exactly<T> v) {
    T old = km::atomic_load(place);
    if (__builtin_memcmp(&old, &expected, sizeof v) != 0) return old;  // a waiter leaves the cache line alone
    km::Trace::atomic_update(place, sizeof v);
    __atomic_compare_exchange(place, &old, &v, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    km::Trace::written(place, sizeof v);
    return old;
}

// helper: atomic_update
template <class T, class Update> inline T atomic_update(T* place, Update update) {
    km::Trace::atomic_update(place, sizeof(T));
    const T old = update();
    km::Trace::written(place, sizeof(T));
    return old;
}

// helper: atomic_exch
template <class T> inline T atomic_exch(T* place, km::Exactly<T> v) {
    return km::atomic_update(place, [&] {
        T old;
        __atomic_exchange(place, &v, &old, __ATOMIC_RELAXED);
        return old;
    });
}

// helper: atomic_combine
template <class Combine, class T> inline T atomic_combine(T* place, T v) {
    return km::atomic_update(place, [&] {
        T old, wanted;
        __atomic_load(place, &old, __ATOMIC_RELAXED);
        do wanted = Combine()(old, v);
        while (__builtin_memcmp(&old, &wanted, sizeof v) != 0 &&
               !__atomic_compare_exchange(place, &old, &wanted, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
        return old;
    });
}

// helper: atomic_add
template <class T> inline T atomic_add(T* place, km::Exactly<T> v) {
    if constexpr (alignof(T) < sizeof(T)) return {atomic_add(&place->real, v.real), atomic_add(&place->imag, v.imag)};
    else if constexpr (!km::is_whole<T>) return km::atomic_combine<km::Sum>(place, v);  // floats have no instruction for it
    else return km::atomic_update(place, [&] { return __atomic_fetch_add(place, v, __ATOMIC_RELAXED); });
}

// helper: atomic_min
template <class T> inline T atomic_min(T* place, km::Exactly<T> v) { return km::atomic_combine<km::Least>(place, v); }

// helper: atomic_max
template <class T> inline T atomic_max(T* place, km::Exactly<T> v) { return km::atomic_combine<km::Greatest>(place, v); }

// helper: atomic_and
template <class T> inline T atomic_and(T* place, km::Exactly<T> v) {
    return km::atomic_update(place, [&] { return __atomic_fetch_and(place, v, __ATOMIC_RELAXED); });
}

// helper: atomic_or
template <class T> inline T atomic_or(T* place, km::Exactly<T> v) {
    return km::atomic_update(place, [&] { return __atomic_fetch_or(place, v, __ATOMIC_RELAXED); });
}

// helper: atomic_xor
template <class T> inline T atomic_xor(T* place, km::Exactly<T> v) {
    return km::atomic_update(place, [&] { return __atomic_fetch_xor(place, v, __ATOMIC_RELAXED); });
}

// helper: load_bits
template <class Bits> inline Bits load_bits(const Bits* place) { return km::atomic_load(place); }

// helper: swap_bits
template <class Bits> inline Bits swap_bits(Bits* place, Bits expected, Bits wanted) {
    return km::atomic_cas(place, expected, wanted);
}

// helper: update_at_once
// Uses the processor's own operation, if there is one.
template <class Combine, class T> inline bool update_at_once(T* place, T v) {
    if constexpr (!km::is_whole<T>) return false;
    else if constexpr (km::is_same<Combine, km::And>) return km::atomic_and(place, v), true;
    else if constexpr (km::is_same<Combine, km::Or>) return km::atomic_or(place, v), true;
    else if constexpr (km::is_same<Combine, km::Xor>) return km::atomic_xor(place, v), true;
    else return km::atomic_add(place, v), true;
}
