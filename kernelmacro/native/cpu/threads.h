// The threads of a block take turns on one OS thread. Each runs until it has to wait.

// helper: Dim Point Position
struct Dim { int x, y, z; };  // signed, so that the compiler may assume that an index does not wrap
struct Point { long long x, y, z; };
struct Position { Dim threadIdx, blockIdx, blockDim, gridDim; };

// helper: Thread Queue Warp Block current
struct Block;
struct CallSite { unsigned site; const CallSite* outer; };

struct Thread {
    km::Context context;
    Thread* next;
    km::Point point;  // its place in the whole grid
    int number;       // its place in the block
    unsigned site;    // of its latest intrinsic, and the calls that led there, for the sanitizer
    const CallSite* calls;

    // What it brings to the collective that it waits in. The last to arrive calls `finish` for them all.
    void (*finish)(Thread* lanes, unsigned members);
    unsigned mask;
    int source;
    alignas(8) char bytes[16];

    template <class T> T value() const { T v; __builtin_memcpy(&v, bytes, sizeof v); return v; }
    template <class T> void set(T v) { __builtin_memcpy(bytes, &v, sizeof v); }
};

struct Queue {
    Thread *first, **end;

    void clear() { first = nullptr, end = &first; }
    void push(Thread* thread) { thread->next = nullptr, *end = thread, end = &thread->next; }
    void take_all(Queue& other) { *end = other.first, end = other.end, other.clear(); }
    Thread* pop() {
        Thread* thread = first;
        if (!(first = thread->next)) end = &first;
        return thread;
    }
};

struct Warp { unsigned alive, waiting; };  // a bit for each lane

// It lies at the start of a worker's memory. Shared memory and the stacks follow.
struct Block {
    km::Worker* worker;
    km::Context home;                // the worker's own stack
    unsigned long long unit, last;   // the units that are left of this chunk
    km::Dim shape, grid, index;
    km::Point extent;                // threads beyond it do not run
    char *shared, *dynamic_shared, *stacks;
    unsigned long long stack_bytes;
    void (*start)();
    void* observer;
    void (*park)();  // suspends the running thread for good

    Thread* running;
    Queue ready, at_barrier;
    void (*finish)(Block&);  // the collective that the barrier belongs to
    int size, started, alive, arrived;
    unsigned yields;
    bool is_computing;   // the running thread came home from a long loop, not from a wait
    bool waits_for_grid;
    km::Dim next_index;  // of the first thread that has not started
    Warp warps[32];
    Thread threads[1024];
};

static thread_local Block* current;

// helper: Trace
// What the sanitizer is told. Here nobody listens.
struct Trace {
    static void begin_block(km::Block&) {}
    static void end_block(km::Block&) {}
    static void pause(km::Block&) {}
    static void resume(km::Block&) {}
    static void barrier(km::Block&) {}
    static void grid_barrier(km::Block&) {}
    static void warp_barrier(km::Thread*, unsigned) {}
    static void outside_mask() {}
    static void stuck(km::Block&) {}
    static void fence() {}
    static void read(const void*, unsigned) {}
    static void write(const void*, unsigned) {}
    static void atomic_read(const void*, unsigned) {}
    static void atomic_write(const void*, unsigned) {}
    static void atomic_update(const void*, unsigned) {}
    static void written(const void*, unsigned) {}
};

// helper: is_stopped
inline bool is_stopped(const km::Block& block) { return __atomic_load_n(&block.worker->launch->stopped, __ATOMIC_RELAXED); }

// helper: go_home
[[noreturn]] inline void go_home(km::Block& block) {
    km::Context unused;
    km::switch_context(&unused, &block.home);
    __builtin_unreachable();
}

// helper: stop_launch
// Drops every thread of this block. The other workers stop between blocks, or when they next stall.
[[noreturn]] inline void stop_launch() {
    __atomic_store_n(&km::current->worker->launch->stopped, 1, __ATOMIC_RELAXED);
    km::go_home(*km::current);
}

// helper: position
inline km::Position position() {
    const km::Block& block = *km::current;
    const km::Point at = block.running->point;
    const km::Dim shape = block.shape;
    return {{int(at.x % shape.x), int(at.y % shape.y), int(at.z % shape.z)},
            {int(at.x / shape.x), int(at.y / shape.y), int(at.z / shape.z)}, shape, block.grid};
}

// helper: lane_id
inline int lane_id() { return km::current->running->number & 31; }

// helper: cluster_idx
inline int cluster_idx(int axis) {
    const km::Dim at = km::position().blockIdx;
    return (axis == 0 ? at.x : axis == 1 ? at.y : at.z) / km::CLUSTER[axis];
}

// helper: dynamic_shared
inline char* dynamic_shared() { return (char*)__builtin_assume_aligned(km::current->dynamic_shared, 16); }

// helper: thread_fence
inline void thread_fence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    km::Trace::fence();
}
