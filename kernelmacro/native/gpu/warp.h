// Shuffles, votes, reductions and scans in a warp.
//
// `Full` says that all 32 lanes take part. Otherwise a vote finds those that do: lanes that have exited or never existed
// are not waited for and vote no, but what a shuffle reads from them is undefined.

// helper: Sum
struct Sum {
    template <class T> __device__ T operator()(T a, T b) const { return km::add(a, b); }
    // Never fused with the product that made a lane's own value, or the lanes would end with different bits.
    __device__ float operator()(float a, float b) const { return __fadd_rn(a, b); }
    __device__ double operator()(double a, double b) const { return __dadd_rn(a, b); }
};

// helper: live_lanes
__device__ inline unsigned live_lanes(unsigned mask) { return __ballot_sync(km::own_mask(mask), 1); }

// helper: by_words
// Moves a value of any type, 32 bits at a time.
template <class T, class Move> __device__ inline T by_words(T v, Move move) {
    constexpr int count = (sizeof(T) + 3) / 4;
    unsigned words[count] = {};
    ::memcpy(words, &v, sizeof(T));
    for (int k = 0; k < count; k++) words[k] = move(words[k]);
    ::memcpy(&v, words, sizeof(T));
    return v;
}

// helper: from_lane
template <class T> __device__ inline T from_lane(T v, int lane, unsigned live) {
    return km::by_words(v, [=](unsigned word) { return __shfl_sync(live, word, lane); });
}

// helper: lane_distance
// The hardware reads only five bits of a distance.
template <class I> __device__ inline int lane_distance(I n) { return (unsigned long long)n < 32 ? (int)n : 0; }

// helper: shfl
template <bool Full, class T, class I> __device__ inline T shfl(T v, I lane, unsigned mask = 0xffffffffu) {
    const unsigned live = Full ? 0xffffffffu : km::live_lanes(mask);
    const bool there = (unsigned long long)lane < 32 && (Full || (live >> lane & 1));
    return km::from_lane(v, there ? (int)lane : km::lane_id(), live);
}

// helper: shfl_up
template <bool Full, class T, class I> __device__ inline T shfl_up(T v, I delta, unsigned mask = 0xffffffffu) {
    const int d = km::lane_distance(delta);
    if constexpr (Full) return km::by_words(v, [=](unsigned word) { return __shfl_up_sync(0xffffffffu, word, d); });
    else return km::shfl<false>(v, km::lane_id() - d, mask);
}

// helper: shfl_down
template <bool Full, class T, class I> __device__ inline T shfl_down(T v, I delta, unsigned mask = 0xffffffffu) {
    const int d = km::lane_distance(delta);
    if constexpr (Full) return km::by_words(v, [=](unsigned word) { return __shfl_down_sync(0xffffffffu, word, d); });
    else return km::shfl<false>(v, km::lane_id() + d, mask);
}

// helper: shfl_xor
template <bool Full, class T, class I> __device__ inline T shfl_xor(T v, I bits, unsigned mask = 0xffffffffu) {
    const int d = km::lane_distance(bits);
    if constexpr (Full) return km::by_words(v, [=](unsigned word) { return __shfl_xor_sync(0xffffffffu, word, d); });
    else return km::shfl<false>(v, km::lane_id() ^ d, mask);
}

// helper: ballot
template <bool Full> __device__ inline unsigned ballot(bool vote, unsigned mask = 0xffffffffu) {
    return __ballot_sync(Full ? 0xffffffffu : km::own_mask(mask), vote);
}

// helper: warp_any
template <bool Full> __device__ inline bool warp_any(bool vote, unsigned mask = 0xffffffffu) {
    return __any_sync(Full ? 0xffffffffu : km::own_mask(mask), vote);
}

// helper: warp_all
template <bool Full> __device__ inline bool warp_all(bool vote, unsigned mask = 0xffffffffu) {
    return __all_sync(Full ? 0xffffffffu : km::own_mask(mask), vote);
}

// helper: lanes_present
template <bool Full> __device__ inline unsigned lanes_present(unsigned mask) {
    return Full ? 0xffffffffu : km::live_lanes(mask);
}

// helper: match_any
template <bool Full, class T> __device__ inline unsigned match_any(T v, unsigned mask) {
    return __match_any_sync(km::lanes_present<Full>(mask), v);
}

// helper: reduce_lanes
// A butterfly with gaps. Before the step at distance d, lanes that are equal modulo 2d hold the same value, so any of
// them can stand in for a partner that is missing.
template <class Combine, class T> __device__ inline T reduce_lanes(T v, unsigned live) {
    const int lane = km::lane_id();
    unsigned equals = 1;
    for (int d = 16; d > 0; equals |= equals << d, d /= 2) {
        const unsigned partners = live & equals << ((lane ^ d) & (2 * d - 1));
        const T other = km::from_lane(v, partners ? __ffs(partners) - 1 : lane, live);
        if (partners) v = Combine()(lane & d ? other : v, lane & d ? v : other);
    }
    return v;
}

// helper: warp_reduce
// Fused multiply-adds can leave the lanes with different complex numbers. A lane that has faulted leaves a full warp
// with different values of any type, and a branch on those could deadlock. In both cases all take the first lane's.
template <class T, class = void> struct HasParts { static constexpr bool value = false; };
template <class T> struct HasParts<T, decltype(void(T::imag))> { static constexpr bool value = true; };

template <bool Full, class Combine, class T> __device__ inline T warp_reduce(T v, unsigned mask = 0xffffffffu) {
    if constexpr (!Full) {
        mask = km::live_lanes(mask);
        v = km::reduce_lanes<Combine>(v, mask);
    } else {
        for (int d = 16; d > 0; d /= 2) v = Combine()(v, km::shfl_xor<true>(v, d));
    }
    if constexpr (HasParts<T>::value || km::can_fault<Full>) return km::from_lane(v, __ffs(mask) - 1, mask);
    else return v;
}

// helper: lane_before
// The nearest of the lanes below this one, or -1.
__device__ inline int lane_before(unsigned live) { return 31 - __clz(live & ((1u << km::lane_id()) - 1)); }

// helper: warp_scan
template <bool Full, bool Exclusive, class T> __device__ inline T warp_scan(T v, unsigned mask = 0xffffffffu) {
    const int lane = km::lane_id();
    if constexpr (Full) {
        for (int d = 1; d < 32; d *= 2) {
            const T earlier = km::shfl_up<true>(v, d);
            if (lane >= d) v = km::Sum()(earlier, v);
        }
        if constexpr (Exclusive) v = km::shfl_up<true>(v, 1);
        return Exclusive && lane == 0 ? T{} : v;
    } else {
        const unsigned live = km::live_lanes(mask);
        const int before = km::lane_before(live);
        for (int d = 1, source = before; d < 32; d *= 2) {  // `source` is d live lanes below
            const T earlier = km::from_lane(v, source < 0 ? lane : source, live);
            if (source >= 0) v = km::Sum()(earlier, v);
            source = km::from_lane(source, source < 0 ? lane : source, live);
        }
        if constexpr (Exclusive) v = km::from_lane(v, before < 0 ? lane : before, live);
        return Exclusive && before < 0 ? T{} : v;
    }
}
