// The hooks through which a kernel's accesses and barriers reach the observer.

// helper: Trace
struct Trace {
    static void begin_block(km::Block& block) {
        km::Observer* const launch = (km::Observer*)block.worker->launch->observer;
        const km::Dim shape = block.shape, grid = block.grid;
        const km::Setting setting = {{shape.x, shape.y, shape.z}, {grid.x, grid.y, grid.z}, km::FINELY_ORDERED, km::HAS_POINTS};
        stop_if(!(block.observer = launch->begin_block(block.unit, setting)), block);
    }
    static void end_block(km::Block& block) { stop_if(block.observer && observer(block).end(), block); }
    static void pause(km::Block& block) { stop_if(observer(block).pause(), block); }
    static void resume(km::Block& block) { observer(block).resume(); }

    static void barrier(km::Block& block) {
        km::Thread& first = *block.at_barrier.first;
        for (km::Thread* other = first.next; other; other = other->next) {
            // One barrier counts as two if different calls lead to it, and then those calls are shown.
            const km::CallSite own = {first.site, first.calls}, others = {other->site, other->calls};
            for (const km::CallSite *a = &own, *b = &others; a && b; a = a->outer, b = b->outer) {
                if (a->site == b->site) continue;
                first.site = a->site, other->site = b->site;
                diverge(km::Divergence::BARRIER, *other, first);
            }
        }
        obey(observer(block).barrier());
    }

    static void grid_barrier(km::Block& block) { observer(block).grid_barrier(); }

    static void warp_barrier(km::Thread* lanes, unsigned members) {
        obey(observer(*km::current).warp_barrier(int(lanes - km::current->threads) / 32, members));
    }

    static void outside_mask() { diverge(km::Divergence::OUTSIDE_MASK, *km::current->running, *km::current->running); }

    // Every thread waits: for a parked one, or for a lane that is in another collective.
    static void stuck(km::Block& block) {
        for (int number = 0; number < block.size; number++) {
            const km::Warp warp = block.warps[number / 32];
            if (!(warp.waiting >> number % 32 & 1)) continue;
            const km::Thread& thread = block.threads[number];
            for (unsigned left = thread.mask & warp.alive; left; left &= left - 1) {
                const km::Thread& other = block.threads[(number & ~31) + __builtin_ctz(left)];
                if (!(warp.waiting & left & -left) || other.mask != thread.mask || other.finish != thread.finish)
                    diverge(km::Divergence::MASK, thread, other);
            }
        }
        km::stop_launch();
    }

    static void fence() { obey(observer(*km::current).fence(km::current->running->number)); }
    static void read(const void* place, unsigned bytes) { access<km::Use::READ>(place, bytes); }
    static void write(const void* place, unsigned bytes) { access<km::Use::WRITE>(place, bytes); }
    static void atomic_read(const void* place, unsigned bytes) { access<km::Use::ATOMIC_READ>(place, bytes); }
    static void atomic_write(const void* place, unsigned bytes) { access<km::Use::ATOMIC_WRITE>(place, bytes); }
    static void atomic_update(const void* place, unsigned bytes) { access<km::Use::ATOMIC_UPDATE>(place, bytes); }

    static void written(const void* place, unsigned bytes) {
        if (km::is_poison(place, bytes)) obey(observer(*km::current).wrote_poison((const char*)place, bytes));
    }

    static void declare(const km::ArrayShape& shape) { obey(observer(*km::current).declare(shape)); }

  private:
    static km::BlockObserver& observer(km::Block& block) { return *(km::BlockObserver*)block.observer; }

    static void stop_if(bool found, km::Block& block) {
        if (found) __atomic_store_n(&block.worker->launch->stopped, 1, __ATOMIC_RELAXED);
    }

    static void obey(km::Verdict verdict) {
        if (verdict == km::Verdict::STOP) km::stop_launch();
        if (verdict == km::Verdict::PARK) km::current->park();
    }

    template <km::Use use> static void access(const void* place, unsigned bytes) {
        km::Block& block = *km::current;
        const km::Thread& thread = *block.running;
        const auto ask = [&] { return observer(block).access(thread.number, (const char*)place, bytes, thread.site, use); };
        km::Verdict verdict;
        while ((verdict = ask()) == km::Verdict::YIELD) km::yield();
        obey(verdict);
        if (use != km::Use::WRITE && use != km::Use::ATOMIC_WRITE && km::is_poison(place, bytes))
            obey(observer(block).read_poison(thread.number, (const char*)place, bytes, thread.site));
    }

    [[noreturn]] static void diverge(km::Divergence how, const km::Thread& thread, const km::Thread& other) {
        observer(*km::current).diverged(how, thread.number, thread.site, thread.mask, other.number, other.site);
        km::stop_launch();
    }
};

// helper: at
inline void at(unsigned site) { km::current->running->site = site; }

// helper: Calling
// `Calling(site).on(this)->f()` notes the call for as long as it lasts.
struct Calling : km::CallSite {
    km::Thread& thread = *km::current->running;

    explicit Calling(unsigned site) : km::CallSite{site, km::current->running->calls} { thread.calls = this; }
    ~Calling() { thread.calls = outer; }
    template <class T> T* on(T* self) const { return self; }
};

// helper: load
template <class T> inline T load(const T& place, unsigned site) {
    km::at(site);
    km::Trace::read(&place, sizeof place);
    return place;
}

// helper: store
template <class T> inline void store(T& place, km::Exactly<T> v, unsigned site) {
    km::at(site);
    km::Trace::write(&place, sizeof place);
    place = v;
    km::Trace::written(&place, sizeof place);
}

// helper: declare_argument
template <class T> constexpr km::Space space_of(T*) { return km::Space::GLOBAL; }
template <class T> constexpr km::Space space_of(const T*) { return km::Space::READ_ONLY; }

// Each axis is a length and then a stride.
template <class T, class... Axes> inline void declare_argument(T* first, unsigned site, Axes... axes) {
    if (km::current->unit != 0 || km::current->running->number != 0) return;
    constexpr int rank = sizeof...(axes) / 2;
    const long long pairs[] = {(long long)axes..., 0};
    long long lengths[rank + 1], strides[rank + 1];
    for (int axis = 0; axis < rank; axis++) lengths[axis] = pairs[2 * axis], strides[axis] = pairs[2 * axis + 1];
    km::Trace::declare({space_of(first), (const char*)first, site, sizeof(T), alignof(T), rank, lengths, strides});
}

// helper: declare_dense
template <class T, class... Lengths> inline void declare_dense(km::Space space, T* first, unsigned site, Lengths... shape) {
    constexpr int rank = sizeof...(shape);
    const long long lengths[] = {(long long)shape..., 0};
    long long strides[rank + 1], stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= lengths[axis--]) strides[axis] = stride;
    km::Trace::declare({space, (const char*)first, site, sizeof(T), alignof(T), rank, lengths, strides});
}

// helper: declare_shared
template <class T, class... Lengths> inline void declare_shared(T* first, unsigned site, Lengths... shape) {
    km::declare_dense(km::Space::SHARED, first, site, shape...);
}

// helper: declare_local
template <class T, class... Lengths> inline void declare_local(T* first, unsigned site, Lengths... shape) {
    km::declare_dense(km::Space::LOCAL, first, site, shape...);
}
