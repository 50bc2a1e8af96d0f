// Faults and printed lines, which go to mapped host memory.

// helper: exit_thread
// Unlike a trap, this leaves the context alive; it also releases the barriers that wait for the thread.
[[noreturn]] __device__ inline void exit_thread() { asm volatile("exit;"); __builtin_unreachable(); }

// helper: can_fault
template <bool> constexpr bool can_fault = false;  // a template, so that `fail` may come after those that ask

// helper: write_fault
template <class... Words>
__device__ __forceinline__ void write_fault(km::Record* record, unsigned site, uint3 thread, uint3 block, Words... words) {
    volatile km::Record* shown = record;
    if (shown->state == 0 && atomicCAS(&record->state, 0u, 1u) == 0) {
        shown->site = site;
        shown->tag = km::INSTANCE;
        shown->thread[0] = thread.x, shown->thread[1] = thread.y, shown->thread[2] = thread.z;
        shown->block[0] = block.x, shown->block[1] = block.y, shown->block[2] = block.z;
        [[maybe_unused]] volatile unsigned long long* value = shown->values;
        ((*value++ = words), ...);
        __threadfence_system();
        shown->state = 2;
    }
}

// helper: fail
template <> constexpr bool can_fault<true> = true;  // see km::can_fault
template <class... Words>
[[noreturn]] __device__ __noinline__ void record_fault(km::Record* record, unsigned site, Words... words) {
    km::write_fault(record, site, threadIdx, blockIdx, words...);
    km::exit_thread();
}
template <class... Values> [[noreturn]] __device__ inline void fail(km::Record* record, unsigned site, Values... values) {
    record_fault(record, site, km::report_word(values)...);
}

// helper: note_fault
// The thread goes on, since the instructions of a tile need all of a warp's lanes.
template <class... Words> __device__ __noinline__ void note_words(km::Record* record, unsigned site, uint3 tile, Words... words) {
    km::write_fault(record, site, {0, 0, 0}, tile, words...);
}
template <class... Values>
__device__ inline void note_fault(km::Record* record, unsigned site, unsigned x, unsigned y, unsigned z, Values... values) {
    note_words(record, site, {x, y, z}, km::report_word(values)...);
}

// helper: print
template <class... Values> __device__ inline void print(km::Record* record, unsigned site, Values... values) {
    const unsigned count = sizeof...(values), capacity = record->log_capacity;
    if (*(volatile unsigned*)&record->log_used > capacity) return;  // so that the counter never wraps
    const unsigned start = atomicAdd(&record->log_used, count + 2);
    if (start + count + 2 > capacity) return;
    unsigned long long* word = record->log + start;
    *word++ = km::INSTANCE;
    *word++ = site | (unsigned long long)count << 32;
    ((*word++ = km::report_word(values)), ...);
}

// helper: watch
// A thread that waits for another must not outlive that one's fault. The record is far away, so it seldom looks.
__device__ inline void watch(km::Record* record, unsigned& iterations) {
    if (++iterations % 1024 == 0 && *(volatile unsigned*)&record->state != 0) km::exit_thread();
}
