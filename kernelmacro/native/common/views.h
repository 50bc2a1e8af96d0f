// Walking over views and ranges, and aligning shared memory.

// helper: copy_order
// The order in which `to[...] = from[...]` reads no element after writing it: 1 for C order, -1 for its reverse, 0 if
// neither will do. The arguments after the addresses are the length and the two strides of each axis.
template <class To, class From, class... Axes>
__device__ inline int copy_order(To* to, From* from, Axes... given) {
    constexpr int rank = sizeof...(Axes) / 3;
    const long long axes[] = {(long long)given...}, to_size = sizeof(To), from_size = sizeof(From);
    const long long gap = (long long)((unsigned long long)to - (unsigned long long)from);
    long long count = 1, to_low = 0, to_high = 0, from_low = 0, from_high = 0;
    bool alike = to_size == from_size, rises = true, falls = true;
    for (int axis = rank - 1; axis >= 0; axis--) {
        const long long length = axes[3 * axis], to_step = axes[3 * axis + 1] * to_size;
        const long long from_step = axes[3 * axis + 2] * from_size;
        if (length == 0) return 1;
        if (length == 1) continue;
        alike = alike && to_step == from_step;
        rises = rises && to_step > to_high - to_low;
        falls = falls && -to_step > to_high - to_low;
        (to_step < 0 ? to_low : to_high) += (length - 1) * to_step;
        (from_step < 0 ? from_low : from_high) += (length - 1) * from_step;
        count *= length;
    }
    if (gap + to_high + to_size <= from_low || from_high + from_size <= gap + to_low) return 1;
    if (alike && (gap == 0 || rises || falls)) return gap == 0 || (gap < 0) == rises ? 1 : -1;

    // Views that interleave in some other way are rare, so every pair of elements is simply compared.
    bool forwards = true, backwards = true;
    for (long long written = 0; written < count; written++) {
        for (long long read = 0; read < count; read++) {
            long long distance = gap, w = written, r = read;
            for (int axis = rank - 1; axis >= 0; w /= axes[3 * axis], r /= axes[3 * axis], axis--)
                distance += w % axes[3 * axis] * axes[3 * axis + 1] * to_size - r % axes[3 * axis] * axes[3 * axis + 2] * from_size;
            if (-to_size < distance && distance < from_size && written != read) (written < read ? forwards : backwards) = false;
        }
    }
    return forwards ? 1 : backwards ? -1 : 0;
}

// helper: are_apart
// True only if two views share no byte. The arguments after the addresses are the length and the stride of each axis,
// first those of `a`, which has `Rank` axes. Views may interleave, as the columns of a matrix do.
template <int Rank, class A, class B, class... Axes> __device__ inline bool are_apart(A* a, B* b, Axes... given) {
    constexpr int count = sizeof...(Axes) / 2;
    const long long axes[] = {(long long)given..., 0}, gap = (long long)((unsigned long long)b - (unsigned long long)a);
    const auto step = [&](int axis) { return axes[2 * axis + 1] * (long long)(axis < Rank ? sizeof(A) : sizeof(B)); };
    for (int axis = 0; axis < count; axis++)
        if (axes[2 * axis] == 0) return true;
    for (int outer = -1; outer < count; outer++) {  // compares whole addresses, and then their remainders by each stride
        const long long period = outer < 0 ? 0 : step(outer) < 0 ? -step(outer) : step(outer);
        long long low[2] = {0, gap}, high[2] = {(long long)sizeof(A), gap + (long long)sizeof(B)};
        for (int axis = 0; axis < count; axis++) {
            const long long reach = period == 0 || step(axis) % period != 0 ? (axes[2 * axis] - 1) * step(axis) : 0;
            low[axis >= Rank] += reach < 0 ? reach : 0;  // choosing between the arrays would put them in local memory
            high[axis >= Rank] += reach < 0 ? 0 : reach;
        }
        if (period == 0 && (high[0] <= low[1] || high[1] <= low[0])) return true;
        const long long start = period ? ((low[1] - low[0]) % period + period) % period : 0;
        if (period && high[0] - low[0] <= start && start + high[1] - low[1] <= period) return true;
    }
    return false;
}

// helper: next_in_range
// The next item of a range, or `stop` after the last, so that the counter never overflows.
template <class T> __device__ inline T next_in_range(T k, T stop, T step) {
    using Distance = unsigned long long;
    const Distance left = step > 0 ? Distance(stop) - Distance(k) : Distance(k) - Distance(stop);
    return left > (step > 0 ? Distance(step) : 0 - Distance(step)) ? k + step : stop;
}

// helper: shared_padding
// The bytes from the start of dynamic shared memory to the next multiple of the alignment.
template <unsigned Alignment> __device__ inline unsigned shared_padding() {
    return unsigned(0 - (unsigned long long)km::dynamic_shared()) % Alignment;
}
