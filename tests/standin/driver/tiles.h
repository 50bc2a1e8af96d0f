// What the driver knows of a running block whose kernel uses tile instructions.
//
// Vector clocks say which accesses each thread is sure to come after. Their agents are the threads, the warps (for what
// a whole warp does) and the mbarriers (for the copies that they count). The second half of a clock says the same of
// the asynchronous proxy, in which the copy engine and `wgmma` work.
#pragma once

#include <array>
#include <bitset>

#include "../device/layouts.h"
#include "../device/tile_instructions.h"
#include "driver.h"

namespace standin::tiles {

constexpr unsigned MOST_WARPS = 32, MOST_BARRIERS = 128;
constexpr int POISON = 0xff;  // NaN in every float type
constexpr int ILLEGAL_ADDRESS = 700, DEADLOCK = 702, ILLEGAL_INSTRUCTION = 715, MISALIGNED = 716, HAZARD = 719;

// Tests read these through ctypes. A conflict is one more pass over the banks than the instruction needs.
struct Counts { long mma, wgmma, tensor_copies, ldmatrix_conflicts, stmatrix_conflicts, cp_async_conflicts; };
extern "C" Counts standin_tile_counts;

using Clock = std::vector<unsigned>;
enum class Kind : unsigned char { none, store, instruction, async, in_flight, barrier };  // of the last write
struct Stamp { unsigned time; unsigned short agent; Kind kind; };
struct Read { unsigned time; unsigned short agent, bytes; };

// Sixteen bytes of shared memory.
struct Chunk {
    unsigned holders = 0;     // asynchronous readers that nothing has waited for
    unsigned generation = 0;  // a barrier of the whole block makes older reads harmless
    std::vector<Read> reads;
};

// A piece of a copy. It keeps what its source held, to see whether that changes.
struct Piece { unsigned shared; char* global; unsigned size, given; char bytes[16]; };
using Copy = std::vector<Piece>;

// Committed groups of work, and after them the open one.
template <class Item> struct Groups {
    std::deque<std::vector<Item>> all{1};
    unsigned committed = 0;
    void add(Item item) { all.back().push_back(std::move(item)); }
    void commit() { all.emplace_back(), ++committed; }
    template <class Finish> void wait(unsigned pending, Finish finish) {
        for (; all.size() > pending + 1; all.pop_front())
            for (Item& item : all.front()) finish(item);
    }
};

struct Store { Copy pieces; bool is_read = false; };
struct HeldRegisters { const char* first; size_t bytes; unsigned group; int columns; };  // no columns: it is only read

struct Thread {
    Clock known;
    Groups<Piece> copies;
    Groups<Store> stores;
    std::vector<HeldRegisters> held;
    std::bitset<1 << 14> written;  // words of the stack, since the last `wgmma.fence`
};

struct Warp {
    unsigned time = 0, registers = 0;
    bool is_fenced = false;
    Groups<unsigned> operands;               // the chunks that `wgmma` holds
    std::vector<std::array<u64, 3>> issued;  // what the whole warpgroup must do alike
};

struct Barrier {
    unsigned agent = 0, time = 0, count = 0, missing = 0, phase = 0;
    long bytes = 0;
    bool is_observed = true;
    Clock gathered, completed;
    std::deque<Copy> loads;
};

struct Round { unsigned threads, arrived; Clock gathered; bool any; };

struct Block {
    unsigned agents, generation = 0, stalls = 0, free_registers = 0;
    std::string awaited;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    std::vector<Stamp> writes;  // of each byte
    std::vector<Chunk> chunks;
    std::map<unsigned, Barrier> barriers;
    std::shared_ptr<Round> rounds[16];
    std::map<std::array<unsigned, 4>, std::array<unsigned, 32>> copied;  // by warp, group, place in it, and size
};

extern Block* now;  // null unless the running kernel uses tile instructions

// For the executor.
void prepare(const Launch&, char* static_shared, size_t bytes, char* dynamic_shared);
std::shared_ptr<Block> begin_block();
void end_block();
void order_block();
void order_lanes(unsigned first_thread, unsigned mask);
void note_stall();  // every thread waits

[[noreturn]] void fail(int code, const std::string& reason);
char* locate(unsigned address, unsigned size, unsigned alignment, const char* who);
void release(unsigned thread, Clock& into);
void acquire(unsigned thread, const Clock&);
Stamp own_stamp(Kind);
Stamp warp_stamp(Kind);  // every lane comes after it
void check_read(unsigned thread, unsigned address, unsigned size, bool is_async, const char* who);
void check_write(unsigned thread, unsigned address, unsigned size, Kind, const char* who);
void note_read(unsigned address, unsigned size, Stamp);
void note_write(unsigned address, unsigned size, Stamp);
void check_registers(unsigned thread, const void* place, size_t size, bool writes);
long conflicts(const unsigned* addresses, unsigned size);  // of one pass of 128 bytes; 0 stands for no address

struct Request { int site; Registers d, a, b, c; u64 values[3]; };
// The warp meets. Lane 0 goes on first, and gets all the requests; the others get none.
std::vector<const Request*> gather(const Request&, const char* who);
void agree_in_warpgroup(const std::vector<const Request*>&, const char* who);

Barrier& barrier_at(unsigned address, bool is_async);
void land(const Copy&, Stamp);
void finish_copies();

}  // namespace standin::tiles
