// The loops around a kernel's body. `K` is the description that cpu_entry.py writes:
//
//   Arguments       the packed arguments
//   RANK            of `over`, or 0
//   BLOCK           the block's shape if it is fixed, or zeros
//   SHARED_BYTES    static
//   STACK_BYTES     for one thread
//   TRACKED         whether anything asks `current` which thread is running
//   WAITS           whether a block may wait for another
//   JOINS_BLOCKS    whether threadIdx.x may count on through the blocks that follow along x
//   PHASES          how many of `Phase` there are. With more than one there are also INTERIOR_TRACKED and
//                   find_interior(stretch, arguments, position, over's indices), which is given the start of a row
//   Gang            the variables of threads that run in lockstep
//   end_chunk()     adds the sums that were gathered to memory
//   run<Phase>(arguments, position, shared memory, over's indices, gang, lane)

// helper: Geometry
// A launch as a GPU would see it: an `over` has its last axis on x, the one before on y, and all the rest on z.
template <class K> struct Geometry {
    km::Dim shape;
    km::Point extent, grid;

    explicit Geometry(const km::Launch& launch) {
        const long long* const sizes = launch.sizes;
        shape = K::BLOCK.x ? K::BLOCK : km::Dim{launch.block[0], launch.block[1], launch.block[2]};
        if constexpr (K::RANK == 0) {
            grid = {sizes[0], sizes[1], sizes[2]};
            extent = {grid.x * shape.x, grid.y * shape.y, grid.z * shape.z};
        } else {
            extent = {sizes[K::RANK - 1], K::RANK > 1 ? sizes[K::RANK - 2] : 1, 1};
            for (int axis = 0; axis < K::RANK - 2; axis++) extent.z *= sizes[axis];
            grid = {(extent.x - 1) / shape.x + 1, (extent.y - 1) / shape.y + 1, (extent.z - 1) / shape.z + 1};
        }
    }

    int threads() const { return shape.x * shape.y * shape.z; }
    unsigned long long blocks() const { return (unsigned long long)grid.x * grid.y * grid.z; }
    km::Dim grid_dim() const { return {int(grid.x), int(grid.y), int(grid.z)}; }
};

// helper: point_at
inline km::Point point_at(unsigned long long number, km::Point extent) {
    if (number < (unsigned long long)extent.x) return {(long long)number, 0, 0};
    const unsigned long long row = number / extent.x;
    return {(long long)(number % extent.x), (long long)(row % extent.y), (long long)(row / extent.y)};
}

// helper: set_indices
template <int Rank> inline void set_indices(long long* indices, km::Point point, const long long* sizes) {
    if constexpr (Rank > 0) indices[Rank - 1] = point.x;
    if constexpr (Rank > 1) indices[Rank - 2] = point.y;
    for (int axis = Rank - 3; axis > 0; point.z /= sizes[axis--]) indices[axis] = point.z % sizes[axis];
    if constexpr (Rank > 2) indices[0] = point.z;
}

// helper: Layout
// A worker's memory: the block's state, its shared memory, then the stacks.
template <class K> struct Layout {
    static constexpr unsigned long long padded(unsigned long long bytes) { return (bytes + 255) / 256 * 256; }
    static constexpr unsigned long long SHARED = padded(sizeof(km::Block)), DYNAMIC = SHARED + padded(K::SHARED_BYTES);
    static constexpr unsigned long long STACK = padded(K::STACK_BYTES) + 320;  // so that the tops share no cache set

    static unsigned long long stacks(const km::Launch& launch) { return DYNAMIC + padded(launch.shared_bytes); }
    static unsigned long long bytes(const km::Launch& launch, int threads) { return stacks(launch) + threads * STACK; }

    static km::Block& enter(km::Worker& worker, unsigned long long first, unsigned long long last, unsigned long long offset = 0) {
        const km::Geometry<K> geometry(*worker.launch);
        char* const memory = worker.memory + offset;
        km::Block& block = *(km::Block*)memory;
        block.worker = &worker, block.is_computing = false;
        block.unit = first, block.last = last;
        block.shape = geometry.shape, block.grid = geometry.grid_dim(), block.extent = geometry.extent;
        block.size = geometry.threads();
        block.shared = memory + SHARED, block.dynamic_shared = memory + DYNAMIC;
        block.stacks = memory + stacks(*worker.launch), block.stack_bytes = STACK;
        return *(km::current = &block);
    }
};

// helper: THREADS_IN_A_CHUNK
// Interrupts are noticed, and uneven work is shared out, between chunks.
constexpr unsigned long long THREADS_IN_A_CHUNK = 1 << 16;

// helper: run_alone
// Threads that never wait share one stack. It is not the caller's, which may be too small, and which a fault returns to.
// The loop takes the arguments by value, for only as parameters do they keep their `__restrict__`.
template <class K, void (*Loop)(km::Block&, typename K::Arguments)>
void run_alone(km::Worker& worker, unsigned long long first, unsigned long long last) {
    km::Block& block = km::Layout<K>::enter(worker, first, last);
    block.running = block.threads;
    block.running->context = km::fresh_stack(block.stacks, block.stack_bytes, [] {
        Loop(*km::current, *(const typename K::Arguments*)km::current->worker->launch->arguments);
        km::go_home(*km::current);
    });
    do {
        km::switch_context(&block.home, &block.running->context);
        if (!block.is_computing) break;
        km::attend(block);
    } while (!km::is_stopped(block));
    K::end_chunk();
}

// helper: PointLoop
// An `over` whose threads never wait: a loop along each row, for the compiler to vectorise.
template <class K> struct PointLoop {
    struct Row {
        static constexpr char* shared = nullptr;
        km::Thread& thread;
        km::Point at;
        long long indices[K::RANK];

        void track(long long x) { thread.point.x = x; }
        km::Position move_to(long long x) { return indices[K::RANK - 1] = x, km::Position{}; }  // `over` has no use for one
    };

    // The points of a unit: enough for a gang, unless that would leave cores idle.
    static unsigned grain(unsigned long long points) { return km::lanes(K::PHASES) && points >= 1024 ? 32 : 1; }

    static km::Plan plan(const km::Launch& launch) {
        const km::Point extent = km::Geometry<K>(launch).extent;
        const unsigned long long points = extent.x * extent.y * extent.z, each = grain(points);
        return {(points - 1) / each + 1, km::THREADS_IN_A_CHUNK / each, km::Layout<K>::bytes(launch, 1), false};
    }

    __noinline__ static void loop(km::Block& block, const typename K::Arguments arguments) {
        const km::Point extent = block.extent;
        const unsigned long long points = extent.x * extent.y * extent.z, each = grain(points);
        const unsigned long long first = block.unit * each, last = block.last * each < points ? block.last * each : points;
        Row row = {*block.threads, km::point_at(first, extent), {}};
        km::Point& at = row.at;
        km::set_indices<K::RANK>(row.indices, at, block.worker->launch->sizes);
        for (long long left = last - first; left > 0;) {
            const long long count = left < extent.x - at.x ? left : extent.x - at.x;
            if constexpr (K::TRACKED) row.thread.point = at;
            if constexpr (K::RANK > 1) row.indices[K::RANK - 2] = at.y;
            km::run_row<K>(arguments, row, at.x, at.x + count);
            left -= count;
            at.x = 0;
            if (K::RANK > 2 && at.y + 1 == extent.y) {
                at.y = 0, at.z++;
                km::set_indices<K::RANK>(row.indices, at, block.worker->launch->sizes);
            } else {
                at.y++;
            }
        }
    }

    static constexpr km::Entry ENTRY = {sizeof(typename K::Arguments), plan, km::run_alone<K, loop>};
};

// helper: ThreadLoop
// A grid whose threads never wait: a loop over each block's threads.
template <class K> struct ThreadLoop {
    struct Row {
        static constexpr long long* indices = nullptr;
        km::Thread& thread;
        char* shared;
        km::Position at;

        void track(int x) {
            const km::Dim shape = at.blockDim, index = at.blockIdx, own = at.threadIdx;
            thread.point = {1LL * index.x * shape.x + x, 1LL * index.y * shape.y + own.y, 1LL * index.z * shape.z + own.z};
            thread.number = (own.z * shape.y + own.y) * shape.x + x;
        }
        km::Position move_to(int x) { return at.threadIdx.x = x, at; }
    };

    static km::Plan plan(const km::Launch& launch) {
        const km::Geometry<K> geometry(launch);
        return {geometry.blocks(), km::THREADS_IN_A_CHUNK / geometry.threads(), km::Layout<K>::bytes(launch, 1), false};
    }

    __noinline__ static void loop(km::Block& block, const typename K::Arguments arguments) {
        const km::Dim shape = K::BLOCK.x ? K::BLOCK : block.shape, grid = block.grid;
        const km::Point start = km::point_at(block.unit, {grid.x, grid.y, grid.z});
        Row row = {*block.threads, block.shared, {{}, {int(start.x), int(start.y), int(start.z)}, shape, grid}};
        km::Dim &index = row.at.blockIdx, &own = row.at.threadIdx;
        for (unsigned long long left = block.last - block.unit; left && !km::is_stopped(block);) {
            const unsigned rest = grid.x - index.x, blocks = !K::JOINS_BLOCKS ? 1 : left < rest ? left : rest;
            for (own.z = 0; own.z < shape.z; own.z++)
                for (own.y = 0; own.y < shape.y; own.y++) km::run_row<K>(arguments, row, 0, blocks * shape.x);
            left -= blocks;
            if ((index.x += blocks) == grid.x && (index.x = 0, ++index.y == grid.y)) index.y = 0, index.z++;
        }
    }

    static constexpr km::Entry ENTRY = {sizeof(typename K::Arguments), plan, km::run_alone<K, loop>};
};

// helper: Cooperative
// Threads that may wait for each other. One gets a stack of its own only if the thread before it had to wait.
template <class K> struct Cooperative {
    static km::Plan plan(const km::Launch& launch) {
        const km::Geometry<K> geometry(launch);
        const unsigned long long chunk = K::WAITS ? 1 : km::THREADS_IN_A_CHUNK / geometry.threads();
        return {geometry.blocks(), chunk, km::Layout<K>::bytes(launch, geometry.threads()), K::WAITS};
    }

    static void run_thread(km::Block& block, const km::Point at) {
        if (K::RANK > 0 && (at.x >= block.extent.x || at.y >= block.extent.y || at.z >= block.extent.z)) return;
        const km::Launch& launch = *block.worker->launch;
        const km::Dim shape = K::BLOCK.x ? K::BLOCK : block.shape, index = block.index;
        const km::Dim thread = {int(at.x - (long long)index.x * shape.x), int(at.y - (long long)index.y * shape.y),
                                int(at.z - (long long)index.z * shape.z)};
        long long indices[K::RANK + 1];
        km::set_indices<K::RANK>(indices, at, launch.sizes);
        typename K::Gang none = {};
        const auto& arguments = *(const typename K::Arguments*)launch.arguments;
        K::template run<km::Phase::ANYWHERE>(arguments, {thread, index, shape, block.grid}, block.shared, indices, none, 0);
    }

    static void park() { km::suspend(*km::current); }

    static void run_threads() {
        km::Block& block = *km::current;
        for (km::Thread* thread = block.running;; thread = block.running = km::admit(block)) {
            run_thread(block, thread->point);
            km::retire(block, *thread);
            if (block.started == block.size) break;
        }
        if (block.alive) park();
        km::go_home(block);
    }

    static void begin_block(km::Block& block) {
        const km::Point at = km::point_at(block.unit, {block.grid.x, block.grid.y, block.grid.z});
        block.index = {int(at.x), int(at.y), int(at.z)};
        block.ready.clear(), block.at_barrier.clear(), block.waits_for_grid = false;
        block.alive = block.size, block.started = block.arrived = block.yields = 0;
        block.finish = nullptr, block.start = run_threads, block.park = park, block.next_index = {};
        for (int first = 0; first < block.size; first += 32)
            block.warps[first / 32] = {block.size - first < 32 ? (1u << (block.size - first)) - 1 : 0xffffffffu, 0};
        km::Trace::begin_block(block);
        block.running = km::start_thread(block);
    }

    static void run_block(km::Block& block) {
        begin_block(block);
        while (!km::is_stopped(block)) {
            km::switch_context(&block.home, &block.running->context);
            if (!block.alive) break;
            km::Trace::pause(block);
            km::attend(block);
            km::Trace::resume(block);
        }
        km::Trace::end_block(block);
    }

    static void run(km::Worker& worker, unsigned long long first, unsigned long long last) {
        km::Block& block = km::Layout<K>::enter(worker, first, last);
        for (; block.unit < last && !km::is_stopped(block); block.unit++) run_block(block);
        K::end_chunk();
    }

    static constexpr km::Entry ENTRY = {sizeof(typename K::Arguments), plan, run};
};
