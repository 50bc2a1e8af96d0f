// Reductions and scans in a block: each warp finds its total, and every thread combines the totals from left to right.
//
// `Threads` is the block's size, if that is known, is a multiple of 32, and no thread has returned. Otherwise it is 0.

// helper: mark_warps
// One lane of each warp marks it. A barrier must lie between two calls.
__device__ inline unsigned mark_warps(bool marks) {
    __shared__ unsigned warps;
    if (marks) atomicExch(&warps, 0u);
    __syncthreads();
    if (marks) atomicOr(&warps, 1u << km::warp_id());
    __syncthreads();
    return warps;
}

// helper: warps_present
// A barrier, which gives a bit for each warp that has a thread left.
template <int Threads> __device__ inline unsigned warps_present() {
    __syncthreads();
    if constexpr (Threads != 0) return 0xffffffffu >> (32 - Threads / 32);
    else return km::mark_warps(km::lane_before(km::live_lanes(0xffffffffu)) < 0);
}

// helper: share_totals
template <class T> struct Totals {
    const T* of_warp;
    unsigned warps;  // a bit for each warp that has a thread left
};

// The last lane of each warp brings the total.
template <int Threads, class T> __device__ inline Totals<T> share_totals(T total) {
    __shared__ T totals[Threads ? Threads / 32 : 32];
    const bool last = km::lane_id() == (Threads ? 31 : 31 - __clz(km::live_lanes(0xffffffffu)));
    __syncthreads();  // the last call's totals have been read
    if (last) totals[km::warp_id()] = total;
    if constexpr (Threads != 0) {
        __syncthreads();
        return {totals, 0xffffffffu >> (32 - Threads / 32)};
    } else {
        return {totals, km::mark_warps(last)};
    }
}

// helper: fold_totals
template <int Threads, class Combine, class T> __device__ inline T fold_totals(const T* totals, unsigned warps) {
    if constexpr (Threads != 0) {
        T result = totals[0];
        for (int warp = 1; warp < Threads / 32; warp++)
            if (warps >> warp & 1) result = Combine()(result, totals[warp]);
        return result;
    } else {
        T result = totals[__ffs(warps) - 1];
        while (warps &= warps - 1) result = Combine()(result, totals[__ffs(warps) - 1]);
        return result;
    }
}

// helper: block_reduce
template <int Threads, class Combine, class T> __device__ inline T block_reduce(T v) {
    const auto totals = km::share_totals<Threads>(km::warp_reduce<Threads != 0, Combine>(v));
    return km::fold_totals<Threads, Combine>(totals.of_warp, totals.warps);
}

// helper: block_scan
template <int Threads, bool Exclusive, class T> __device__ inline T block_scan(T v) {
    v = km::warp_scan<Threads != 0, false>(v);
    const auto totals = km::share_totals<Threads>(v);
    bool empty = false;
    if constexpr (Exclusive) {
        const int before = Threads ? km::lane_id() - 1 : km::lane_before(km::live_lanes(0xffffffffu));
        v = km::shfl<Threads != 0>(v, before);
        empty = before < 0;
    }
    const unsigned earlier = totals.warps & ((1u << km::warp_id()) - 1);
    if (!earlier) return empty ? T{} : v;
    const T offset = km::fold_totals<Threads, km::Sum>(totals.of_warp, earlier);
    return empty ? offset : km::Sum()(offset, v);
}
