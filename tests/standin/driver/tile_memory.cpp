// The order of a block's accesses to shared memory, and to the registers that `wgmma` holds.
#include <dlfcn.h>

#include <algorithm>

#include "tiles.h"

namespace standin::tiles {

Block* now;
Counts standin_tile_counts;

constexpr unsigned MOST_STALLS = 500;

struct Window { char* host; unsigned first, bytes; };
static Window windows[2];  // static and dynamic shared memory
static bool is_watched;
static unsigned registers_at_launch;

static unsigned rounded(unsigned size, unsigned unit) { return (size + unit - 1) / unit * unit; }

// A shared address has the low bits of the pointer, as on a GPU.
void prepare(const Launch& launch, char* static_shared, size_t bytes, char* dynamic_shared) {
    is_watched = dlsym(launch.library, "standin_is_watched");
    windows[0] = {static_shared, unsigned(1024 + size_t(static_shared) % 1024), unsigned(bytes)};
    unsigned first = rounded(windows[0].first + bytes, 1024) + size_t(dynamic_shared) % 1024;
    windows[1] = {dynamic_shared, first, launch.dynamic_shared};
    registers_at_launch = rounded(launch.kernel->registers, 8);
}

std::shared_ptr<Block> begin_block() {
    if (!is_watched) return nullptr;
    auto block = std::make_shared<Block>();
    block->agents = machine.threads + MOST_WARPS + MOST_BARRIERS;
    block->threads.resize(machine.threads);
    for (unsigned n = 0; n < machine.threads; ++n) {
        block->threads[n].known.resize(2 * block->agents);
        block->threads[n].known[n] = 1;
    }
    block->warps.resize((machine.threads + 31) / 32, Warp{0, registers_at_launch});
    block->writes.resize(rounded(windows[1].first + windows[1].bytes, 16));
    block->chunks.resize(block->writes.size() / 16);
    for (Window window : windows) memset(window.host, POISON, window.bytes);
    return block;
}

void end_block() {
    for (size_t n = 0; n < now->warps.size(); ++n)
        if (now->warps[n].issued != now->warps[n / 4 * 4].issued)
            crash(ILLEGAL_INSTRUCTION, "the warps of a warpgroup did not all run the same instructions");
    for (Thread& thread : now->threads)
        if (!thread.held.empty()) crash(HAZARD, "the block ended before the wait for a wgmma");
    finish_copies();
}

void fail(int code, const std::string& reason) {
    uint3 block = machine.block;
    char place[80];
    snprintf(place, sizeof place, " (thread %u of block %u, %u, %u)", this_thread(), block.x, block.y, block.z);
    crash(code, (reason + place).c_str());
}

void note_stall() {
    if (++now->stalls > MOST_STALLS) crash(DEADLOCK, ("deadlock: every thread waits, one for " + now->awaited).c_str());
}

unsigned shared_address(const void* place) {
    for (Window window : {windows[1], windows[0]})
        if (size_t((const char*)place - window.host) <= window.bytes) return window.first + ((const char*)place - window.host);
    fail(ILLEGAL_ADDRESS, "an address lies outside shared memory");
}

char* locate(unsigned address, unsigned size, unsigned alignment, const char* who) {
    if (address % alignment)
        fail(MISALIGNED, who + (" needs a shared address that is a multiple of " + std::to_string(alignment)));
    for (Window window : windows)
        if (address >= window.first && u64(address) + size <= window.first + window.bytes)
            return window.host + (address - window.first);
    fail(ILLEGAL_ADDRESS, who + std::string(" reaches outside shared memory"));
}

static void join(Clock& into, const Clock& other) {
    into.resize(2 * now->agents);
    for (size_t n = 0; n < other.size(); ++n) into[n] = std::max(into[n], other[n]);
}

void release(unsigned thread, Clock& into) {
    join(into, now->threads[thread].known);
    ++now->threads[thread].known[thread];
}

void acquire(unsigned thread, const Clock& clock) { join(now->threads[thread].known, clock); }

template <class Members> static void order(unsigned first, unsigned count, Members is_member) {
    Clock common;
    for (unsigned n = 0; n < count; ++n)
        if (is_member(n)) join(common, now->threads[first + n].known);
    for (unsigned n = 0; n < count; ++n)
        if (is_member(n)) now->threads[first + n].known = common, ++now->threads[first + n].known[first + n];
}

void order_block() {
    order(0, machine.threads, [](unsigned) { return true; });
    ++now->generation, now->stalls = 0;
}

void order_lanes(unsigned first_thread, unsigned mask) {
    order(first_thread, 32, [=](unsigned lane) { return mask >> lane & 1; });
}

void proxy_fence() {
    Clock& known = now->threads[this_thread()].known;
    std::copy_n(known.begin(), now->agents, known.begin() + now->agents);
    ++known[this_thread()];
}

Stamp own_stamp(Kind kind) {
    unsigned short thread = this_thread();
    return {now->threads[thread].known[thread], thread, kind};
}

Stamp warp_stamp(Kind kind) {
    unsigned warp = this_thread() / 32, time = ++now->warps[warp].time;
    unsigned short agent = machine.threads + warp;
    for (unsigned lane = 0; lane < 32; ++lane) now->threads[32 * warp + lane].known[agent] = time;
    return {time, agent, kind};
}

[[noreturn]] static void hazard(const char* who, unsigned address, const char* problem) {
    fail(HAZARD, who + (" at shared address " + std::to_string(address)) + " " + problem);
}

// Two plain stores may race, as threads often store the same value.
static void follow_writes(unsigned thread, unsigned address, unsigned size, Kind kind, const char* who) {
    const unsigned* known = now->threads[thread].known.data();
    for (unsigned at = address; at < address + size; ++at) {
        Stamp last = now->writes[at];
        if (last.kind == Kind::none || (last.kind == Kind::store && kind == Kind::store)) continue;
        if (last.kind == Kind::in_flight) hazard(who, at, "comes before the wait for a copy to there");
        if (last.kind == Kind::barrier) hazard(who, at, "touches an mbarrier");
        if (known[last.agent] < last.time) hazard(who, at, "races with a write: a barrier or a wait is missing");
        if (kind == Kind::async && last.kind != Kind::async && known[now->agents + last.agent] < last.time)
            hazard(who, at, "follows a write with no proxy fence between them");
    }
}

// Calls `visit` with each chunk of the range, and a bit for each of its bytes that lies in the range.
template <class Visit> static void each_chunk(unsigned address, unsigned size, Visit visit) {
    for (unsigned at = address, end = address + size, next; at < end; at = next) {
        next = std::min(end, at / 16 * 16 + 16);
        Chunk& chunk = now->chunks[at / 16];
        if (chunk.generation != now->generation) chunk.reads.clear(), chunk.generation = now->generation;
        visit(chunk, (unsigned short)(((1u << (next - at)) - 1) << at % 16));
    }
}

void check_read(unsigned thread, unsigned address, unsigned size, bool is_async, const char* who) {
    follow_writes(thread, address, size, is_async ? Kind::async : Kind::instruction, who);
}

void check_write(unsigned thread, unsigned address, unsigned size, Kind kind, const char* who) {
    follow_writes(thread, address, size, kind, who);
    each_chunk(address, size, [&](Chunk& chunk, unsigned short bytes) {
        if (chunk.holders) hazard(who, address, "comes before the wait for a wgmma or a tensor store that reads there");
        for (Read read : chunk.reads)
            if (read.bytes & bytes && now->threads[thread].known[read.agent] < read.time)
                hazard(who, address, "races with a read: a barrier or a wait is missing");
        if (bytes == 0xffff) chunk.reads.clear();
    });
}

void note_read(unsigned address, unsigned size, Stamp stamp) {
    each_chunk(address, size, [&](Chunk& chunk, unsigned short bytes) {
        Read* last = chunk.reads.empty() ? nullptr : &chunk.reads.back();
        if (last && last->agent == stamp.agent && (last->time == stamp.time || last->bytes == bytes))
            last->time = stamp.time, last->bytes |= bytes;
        else chunk.reads.push_back({stamp.time, stamp.agent, bytes});
    });
}

void note_write(unsigned address, unsigned size, Stamp stamp) { std::fill_n(&now->writes[address], size, stamp); }

void check_registers(unsigned thread, const void* place, size_t size, bool writes) {
    Thread& state = now->threads[thread];
    for (const HeldRegisters& held : state.held)
        if (place < held.first + held.bytes && held.first < (const char*)place + size && (writes || held.columns))
            fail(HAZARD, "a register is touched before the wait for the wgmma that uses it");
    for (size_t word = size_t(place) / 4; writes && 4 * word < size_t(place) + size; ++word)
        state.written[word % state.written.size()] = true;
}

long conflicts(const unsigned* addresses, unsigned size) {
    int passes[32] = {}, most = 1;
    for (unsigned n = 0; n < 128 / size; ++n)
        if (addresses[n] && std::find(addresses, addresses + n, addresses[n]) == addresses + n)
            most = std::max(most, ++passes[addresses[n] % 128 / size]);
    return most - 1;
}

static void on_access(const void* place, size_t size, bool writes) {
    if (!now) return;
    if (is_local(place)) return check_registers(this_thread(), place, size, writes);
    if (!is_shared(place) || place == machine.atomic) return;
    unsigned address = shared_address(place);
    locate(address, size, 1, writes ? "a store" : "a load");
    if (writes) {
        check_write(this_thread(), address, size, Kind::store, "a store");
        note_write(address, size, own_stamp(Kind::store));
    } else {
        check_read(this_thread(), address, size, false, "a load");
        note_read(address, size, own_stamp(Kind::none));
    }
}

// g++ calls these before each access of a module that was built with -fsanitize=thread.
#define ACCESSES(size) \
    void __tsan_read##size(void* place) { on_access(place, size, false); } \
    void __tsan_write##size(void* place) { on_access(place, size, true); }
extern "C" {
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
void __tsan_read_range(void* place, long size) { on_access(place, size, false); }
void __tsan_write_range(void* place, long size) { on_access(place, size, true); }
void __tsan_atomic_thread_fence(int) {}
void __tsan_init() {}
}

}  // namespace standin::tiles
