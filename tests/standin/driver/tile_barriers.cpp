// Where the threads of a tile kernel meet: whole warps, warpgroups, mbarriers and named barriers.
#include <algorithm>

#include "tiles.h"

namespace standin::tiles {

constexpr unsigned MOST_COUNT = (1 << 20) - 1;  // of an mbarrier's arrivals, and of its bytes

std::vector<const Request*> gather(const Request& own, const char* who) {
    const Lanes& lanes = meet(Meeting::matrix, ~0u, u64(&own));
    if (lanes.present != ~0u) fail(ILLEGAL_INSTRUCTION, who + std::string(" needs all 32 lanes of the warp"));
    if (this_thread() % 32) return {};
    std::vector<const Request*> all((const Request**)lanes.values, (const Request**)lanes.values + 32);
    for (const Request* other : all)
        if (other->site != own.site) fail(ILLEGAL_INSTRUCTION, "the lanes of a warp run different instructions");
    return all;
}

static void agree_in_warp(const std::vector<const Request*>& lanes, const char* who) {
    for (const Request* lane : lanes)
        if (memcmp(lane->values, lanes[0]->values, sizeof lane->values))
            fail(ILLEGAL_INSTRUCTION, who + std::string(" has different operands in the lanes of a warp"));
}

void agree_in_warpgroup(const std::vector<const Request*>& lanes, const char* who) {
    agree_in_warp(lanes, who);
    unsigned warp = this_thread() / 32;
    if (warp / 4 * 128 + 128 > machine.threads) fail(ILLEGAL_INSTRUCTION, who + std::string(" needs a whole warpgroup"));
    const u64* values = lanes[0]->values;
    auto& issued = now->warps[warp].issued;
    issued.push_back({values[0], values[1], values[2] << 32 | lanes[0]->site});
    for (unsigned other = warp / 4 * 4; other < warp / 4 * 4 + 4; ++other)
        if (auto& theirs = now->warps[other].issued; theirs.size() >= issued.size() && theirs[issued.size() - 1] != issued.back())
            fail(ILLEGAL_INSTRUCTION, who + std::string(" differs among the warps of a warpgroup"));
}

void barrier_init(unsigned address, unsigned count) {
    locate(address, 8, 8, "mbarrier.init");
    if (count - 1 >= MOST_COUNT) fail(ILLEGAL_INSTRUCTION, "an mbarrier's count is out of range");
    check_write(this_thread(), address, 8, Kind::instruction, "mbarrier.init");
    note_write(address, 8, own_stamp(Kind::barrier));
    Barrier& barrier = now->barriers[address];
    if (now->barriers.size() > MOST_BARRIERS) fail(HAZARD, "the stand-in has room for only 128 mbarriers");
    barrier = {barrier.agent ?: unsigned(machine.threads + MOST_WARPS + now->barriers.size() - 1), barrier.time, count, count};
}

Barrier& barrier_at(unsigned address, bool is_async) {
    locate(address, 8, 8, "an mbarrier");
    Stamp made = now->writes[address];
    const Clock& known = now->threads[this_thread()].known;
    if (made.kind != Kind::barrier) fail(HAZARD, "an mbarrier is not initialised");
    if (known[made.agent] < made.time) fail(HAZARD, "the use of an mbarrier races with mbarrier.init: a barrier is missing");
    if (is_async && known[now->agents + made.agent] < made.time)
        fail(HAZARD, "a tensor load follows mbarrier.init with no proxy fence between them");
    return now->barriers[address];
}

void barrier_invalidate(unsigned address) {
    if (!barrier_at(address, false).loads.empty()) fail(HAZARD, "an mbarrier is invalidated while it counts a copy");
    note_write(address, 8, own_stamp(Kind::store));
}

static void settle(Barrier& barrier) {
    now->stalls = 0;
    if (barrier.missing || barrier.bytes) return;
    if (!barrier.loads.empty()) fail(HAZARD, "an mbarrier's phase ends while a copy is in flight: it expected too few bytes");
    barrier.gathered[barrier.agent] = ++barrier.time;
    barrier.completed = barrier.gathered;
    barrier.missing = barrier.count, ++barrier.phase, barrier.is_observed = false;
}

void barrier_expect(unsigned address, unsigned bytes) {
    if ((barrier_at(address, false).bytes += bytes) > MOST_COUNT) fail(ILLEGAL_INSTRUCTION, "an mbarrier expects too many bytes");
}

void barrier_arrive(unsigned address, unsigned count) {
    Barrier& barrier = barrier_at(address, false);
    if (count > barrier.missing || !barrier.is_observed)
        fail(HAZARD, "an mbarrier gets more arrivals than its count before a wait has seen the phase end");
    barrier.missing -= count;
    release(this_thread(), barrier.gathered);
    settle(barrier);
}

// Copies land as late as they can: when nothing else keeps a waiting thread.
bool barrier_try_wait(unsigned address, unsigned parity) {
    Barrier& barrier = barrier_at(address, false);
    if (parity > 1) fail(ILLEGAL_INSTRUCTION, "a parity is neither 0 nor 1");
    while (barrier.phase % 2 == parity && !barrier.missing && !barrier.loads.empty()) {
        land(barrier.loads.front(), {barrier.time + 1, (unsigned short)barrier.agent, Kind::async});
        barrier.bytes -= 16 * barrier.loads.front().size();
        barrier.loads.pop_front();
        settle(barrier);
    }
    if (barrier.phase % 2 == parity) {
        if (now->stalls > 1 && (now->awaited.empty() || barrier.bytes))
            now->awaited = "the mbarrier at " + std::to_string(address) + ", which lacks " + std::to_string(barrier.missing) +
                           " arrivals and " + std::to_string(barrier.bytes) + " bytes";
        poll();
        return false;
    }
    barrier.is_observed = true;
    if (now->threads[this_thread()].known[barrier.agent] < barrier.time) acquire(this_thread(), barrier.completed);
    return true;
}

bool named_barrier(int site, bool waits, unsigned name, unsigned threads, bool vote) {
    if (name > 15 || !threads || threads % 32) fail(ILLEGAL_INSTRUCTION, "a named barrier has a bad number or size");
    Request own{site, {}, {}, {}, {}, {name, threads}};
    agree_in_warp(gather(own, "a named barrier"), "a named barrier");
    if (!now->rounds[name]) now->rounds[name] = std::make_shared<Round>(Round{threads});
    std::shared_ptr<Round> round = now->rounds[name];
    if (round->threads != threads) fail(ILLEGAL_INSTRUCTION, "the warps at a named barrier disagree on its size");
    release(this_thread(), round->gathered);
    now->stalls = 0, round->any |= vote;
    if (++round->arrived == threads) now->rounds[name] = nullptr;
    if (!waits) return false;
    while (round->arrived < threads) {
        if (now->stalls > 1 && now->awaited.empty()) now->awaited = "the named barrier " + std::to_string(name);
        poll();
    }
    acquire(this_thread(), round->gathered);
    return round->any;
}

// A warp gets only registers that other warps of its block have given up.
void set_registers(int site, bool grows, unsigned count) {
    Request own{site, {}, {}, {}, {}, {count}};
    if (auto lanes = gather(own, "setmaxnreg"); !lanes.empty()) {
        agree_in_warpgroup(lanes, "setmaxnreg");
        unsigned& registers = now->warps[this_thread() / 32].registers;
        if (grows ? count < registers : count > registers) fail(ILLEGAL_INSTRUCTION, "setmaxnreg goes the wrong way");
        while (count > registers + now->free_registers) now->awaited = "registers that no warp gives up", poll();
        now->free_registers += registers - count, registers = count, now->stalls = 0;
    }
    meet(Meeting::matrix, ~0u, 0);
}

}  // namespace standin::tiles
