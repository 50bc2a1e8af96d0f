// Shuffles, votes, reductions and scans. The last thread to arrive computes them for all, in the GPU's order.

// helper: shuffle
template <class T> inline void finish_shuffle(km::Thread* lanes, unsigned members) {
    T brought[32];
    for (unsigned left = members; left; left &= left - 1) brought[__builtin_ctz(left)] = lanes[__builtin_ctz(left)].value<T>();
    for (unsigned left = members; left; left &= left - 1) {
        km::Thread& thread = lanes[__builtin_ctz(left)];
        if ((unsigned)thread.source < 32 && (members >> thread.source & 1)) thread.set(brought[thread.source]);
    }
}

template <class T> inline T shuffle(T v, int source, unsigned mask) {
    return km::meet_warp<T>(finish_shuffle<T>, mask, v, source);
}

// helper: lane_distance
template <class I> inline int lane_distance(I n) { return (unsigned long long)n < 32 ? (int)n : 0; }

// helper: shfl
template <bool Full, class T, class I> inline T shfl(T v, I lane, unsigned mask = 0xffffffffu) {
    return km::shuffle(v, (unsigned long long)lane < 32 ? (int)lane : -1, mask);
}

// helper: shfl_up
template <bool Full, class T, class I> inline T shfl_up(T v, I delta, unsigned mask = 0xffffffffu) {
    return km::shuffle(v, km::lane_id() - km::lane_distance(delta), mask);
}

// helper: shfl_down
template <bool Full, class T, class I> inline T shfl_down(T v, I delta, unsigned mask = 0xffffffffu) {
    return km::shuffle(v, km::lane_id() + km::lane_distance(delta), mask);
}

// helper: shfl_xor
template <bool Full, class T, class I> inline T shfl_xor(T v, I bits, unsigned mask = 0xffffffffu) {
    return km::shuffle(v, km::lane_id() ^ km::lane_distance(bits), mask);
}

// helper: give_all
template <class T> inline void give_all(km::Thread* lanes, unsigned members, T v) {
    for (; members; members &= members - 1) lanes[__builtin_ctz(members)].set(v);
}

// helper: ballot
// On a GPU, lanes in different kinds of vote do not meet.
enum class Vote { BALLOT, ANY, ALL };

template <Vote> inline void finish_ballot(km::Thread* lanes, unsigned members) {
    unsigned votes = 0;
    for (unsigned left = members; left; left &= left - 1)
        if (lanes[__builtin_ctz(left)].value<bool>()) votes |= left & -left;
    km::give_all(lanes, members, votes);
}

template <bool Full, Vote Kind = Vote::BALLOT> inline unsigned ballot(bool vote, unsigned mask = 0xffffffffu) {
    return km::meet_warp<unsigned>(finish_ballot<Kind>, mask, vote);
}

// helper: warp_any
template <bool Full> inline bool warp_any(bool vote, unsigned mask = 0xffffffffu) {
    return km::ballot<Full, Vote::ANY>(vote, mask);
}

// helper: warp_all
template <bool Full> inline bool warp_all(bool vote, unsigned mask = 0xffffffffu) {
    return !km::ballot<Full, Vote::ALL>(!vote, mask);
}

// helper: lanes_present
template <bool Full> inline unsigned lanes_present(unsigned mask) { return Full ? 0xffffffffu : km::ballot<Full>(true, mask); }

// helper: match_any
template <class T> inline void finish_match(km::Thread* lanes, unsigned members) {
    while (members) {
        const T wanted = lanes[__builtin_ctz(members)].value<T>();
        unsigned alike = 0;
        for (unsigned left = members; left; left &= left - 1)
            if (lanes[__builtin_ctz(left)].value<T>() == wanted) alike |= left & -left;
        km::give_all(lanes, alike, alike);
        members &= ~alike;
    }
}

template <bool Full, class T> inline unsigned match_any(T v, unsigned mask) {
    return km::meet_warp<unsigned>(finish_match<T>, mask, v);
}

// helper: reduce_lanes
template <class Combine, class T> inline T reduce_lanes(const km::Thread* lanes, unsigned members) {
    T values[32] = {};
    for (unsigned left = members; left; left &= left - 1) values[__builtin_ctz(left)] = lanes[__builtin_ctz(left)].value<T>();
    for (int d = 16; d > 0; members |= members >> d, d /= 2)
        for (int low = 0; low < d; low++)
            if (members >> (low + d) & 1)
                values[low] = members >> low & 1 ? Combine()(values[low], values[low + d]) : values[low + d];
    return values[0];
}

// helper: warp_reduce
template <class Combine, class T> inline void finish_reduce(km::Thread* lanes, unsigned members) {
    km::give_all(lanes, members, km::reduce_lanes<Combine, T>(lanes, members));
}

template <bool Full, class Combine, class T> inline T warp_reduce(T v, unsigned mask = 0xffffffffu) {
    return km::meet_warp<T>(finish_reduce<Combine, T>, mask, v);
}

// helper: scan_lanes
// Adds the total of earlier warps, if there is one, to each result. Returns this warp's total.
template <bool Exclusive, class T> inline T scan_lanes(km::Thread* lanes, unsigned members, const T* earlier) {
    T sums[32] = {};
    int count = 0, rank = -Exclusive;
    for (unsigned left = members; left; left &= left - 1) sums[count++] = lanes[__builtin_ctz(left)].value<T>();
    for (int d = 1; d < count; d *= 2)
        for (int k = count - 1; k >= d; k--) sums[k] = km::Sum()(sums[k - d], sums[k]);
    for (; members; members &= members - 1, rank++) {
        km::Thread& thread = lanes[__builtin_ctz(members)];
        if (rank < 0) thread.set(earlier ? *earlier : T{});
        else thread.set(earlier ? km::Sum()(*earlier, sums[rank]) : sums[rank]);
    }
    return sums[count - 1];
}

// helper: warp_scan
template <bool Exclusive, class T> inline void finish_scan(km::Thread* lanes, unsigned members) {
    km::scan_lanes<Exclusive, T>(lanes, members, nullptr);
}

template <bool Full, bool Exclusive, class T> inline T warp_scan(T v, unsigned mask = 0xffffffffu) {
    return km::meet_warp<T>(finish_scan<Exclusive, T>, mask, v);
}

// helper: block_collective
template <class T> inline T block_collective(void (*finish)(km::Block&), T v) {
    km::Block& block = *km::current;
    km::Thread& thread = *block.running;
    block.finish = finish;
    thread.set(v);
    km::meet_block(block);
    return thread.value<T>();
}

// helper: warps_present
inline void finish_warps_present(km::Block& block) {
    unsigned warps = 0;
    for (int warp = 0; warp * 32 < block.size; warp++) warps |= unsigned(block.warps[warp].alive != 0) << warp;
    for (km::Thread* thread = block.at_barrier.first; thread; thread = thread->next) thread->set(warps);
}

template <int Threads> inline unsigned warps_present() { return km::block_collective(finish_warps_present, 0u); }

// helper: block_reduce
template <class Combine, class T> inline void finish_block_reduce(km::Block& block) {
    T result{};
    for (int warp = 0, seen = 0; warp * 32 < block.size; warp++)
        if (const unsigned members = block.warps[warp].alive) {
            const T total = km::reduce_lanes<Combine, T>(block.threads + warp * 32, members);
            result = seen++ ? Combine()(result, total) : total;
        }
    for (km::Thread* thread = block.at_barrier.first; thread; thread = thread->next) thread->set(result);
}

template <int Threads, class Combine, class T> inline T block_reduce(T v) {
    return km::block_collective(finish_block_reduce<Combine, T>, v);
}

// helper: block_scan
template <bool Exclusive, class T> inline void finish_block_scan(km::Block& block) {
    T earlier{};
    for (int warp = 0, seen = 0; warp * 32 < block.size; warp++)
        if (const unsigned members = block.warps[warp].alive) {
            const T total = km::scan_lanes<Exclusive, T>(block.threads + warp * 32, members, seen ? &earlier : nullptr);
            earlier = seen++ ? km::Sum()(earlier, total) : total;
        }
}

template <int Threads, bool Exclusive, class T> inline T block_scan(T v) {
    return km::block_collective(finish_block_scan<Exclusive, T>, v);
}
