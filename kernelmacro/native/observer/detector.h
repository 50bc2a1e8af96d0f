// Checks each access against the earlier ones that it could race with, and keeps the first finding for Python.

#include <condition_variable>
#include <mutex>
#include <pthread.h>

// The twin of `Finding` in runtime/backends/cpu/findings.py.
struct Finding {
    enum Kind : long long { NONE, RACE, UNSET, BARRIER, MASK, OUTSIDE_MASK, NO_MEMORY };
    struct Party { long long site, use, thread, block; };

    Kind kind;
    Party later, earlier;
    long long mask, array_site, space, rank, index[64];
};

// A crowd is exact under block barriers. Beyond that, these bound the memory that goes to being exact.
constexpr size_t MOST_DISPLACED_IN_A_CELL = 1024, MOST_DISPLACED = 1 << 22;

// A block that only reads for this long may be polling a flag with plain reads. Its threads then give way, so that the
// write gets its turn and shows the race.
constexpr uint64_t LONGEST_READING = 1 << 21, READS_IN_A_TURN = 256;

// What km.empty has handed out. It outlasts launches.
static Blanks& device_blanks = *new Blanks;
static std::mutex device_blanks_mutex;

// One block runs at a time, in the order in which they asked.
class Turns {
  public:
    void take() {
        std::unique_lock lock(mutex);
        changed.wait(lock, [this, mine = issued++] { return served == mine; });
    }

    void pass() {
        const std::lock_guard lock(mutex);
        served++;
        changed.notify_all();
    }

  private:
    std::mutex mutex;
    std::condition_variable changed;
    uint64_t issued = 0, served = 0;
};

class BlockDetector;

struct Detector final : km::Observer {
    Finding finding = {};
    Turns turns;
    History history;
    km::Setting setting = {};
    size_t displaced = 0;
    std::vector<Array> arguments;
    std::vector<Shadow> shadows;  // of the mutable arguments; those that overlap have one between them
    std::vector<std::unique_ptr<BlockDetector>> blocks;
    std::vector<BlockDetector*> idle;

    km::BlockObserver* begin_block(unsigned long long number, const km::Setting&) override;

    // All arguments are declared before the first access.
    void declare(const Array& array) {
        arguments.push_back(array);
        if (array.space == km::Space::READ_ONLY || array.low == array.high) return;
        Address low = array.low, high = array.high;
        for (auto other = shadows.begin(); other != shadows.end();) {
            if (other->low >= high || other->high <= low) ++other;
            else low = std::min(low, other->low), high = std::max(high, other->high), other = shadows.erase(other);
        }
        shadows.emplace_back(low, high, array.alignment);
    }
};

class BlockDetector final : public km::BlockObserver {
  public:
    explicit BlockDetector(Detector& launch) : launch(launch), order(launch.history) {}

    void begin(uint32_t block) {
        order.begin(block);
        reads_since_a_write = 0;
        for (const Shadow& shadow : shared)
            for (const Extra& extra : shadow.extras) forget(extra);
        shared.clear(), arrays.clear(), blanks.clear();
    }

    km::Verdict declare(const km::ArrayShape& shape) override {
        if (shape.space == km::Space::SHARED && find(shared, Address(shape.first))) return km::Verdict::GO_ON;
        return guarded([&] {
            const Array array(shape);
            if (shape.space < km::Space::SHARED) return launch.declare(array);
            if (array.low == array.high) return;
            if (shape.space == km::Space::SHARED) shared.emplace_back(array.low, array.high, array.alignment);
            arrays.erase(arrays.lower_bound(array.low), arrays.lower_bound(array.high));  // those whose life has ended
            arrays.emplace(array.low, array);
            blanks.add(array.low, array.high);
        });
    }

    km::Verdict access(int thread, const char* place, unsigned bytes, unsigned site, km::Use use) override {
        const Address address = Address(place);
        Shadow* shadow = find(shared, address);
        if (!shadow && !(shadow = find(launch.shadows, address))) return km::Verdict::GO_ON;
        if (use == km::Use::WRITE) reads_since_a_write = 0;
        else if (use <= km::Use::ATOMIC_READ && ++reads_since_a_write > LONGEST_READING &&
                 reads_since_a_write % READS_IN_A_TURN == 0)
            return km::Verdict::YIELD;
        const Access access = {order.block, launch.history.now, unsigned(thread), site};
        Cell& cell = *shadow->cell_at(address);
        if (use == km::Use::READ && bytes == 1u << shadow->shift && !cell.extra && !launch.setting.finely_ordered &&
            order.plainly_precedes(cell.write, thread)) {  // most accesses
            join(cell.reads, access);
            return km::Verdict::GO_ON;
        }
        return check_all(*shadow, address, bytes, access, use);
    }

    // The thread is parked and the others go on, since one of them may yet show that this was a race.
    km::Verdict read_poison(int thread, const char* place, unsigned bytes, unsigned site) override {
        const Address low = Address(place), high = low + bytes;
        if (!blanks.hold(low, high)) {
            // Other libraries may write to a device array unseen, and a short value is too easily poison by chance.
            const std::lock_guard lock(device_blanks_mutex);
            if (!device_blanks.hold(low, high) || (bytes < 4 && !km::is_poison((char*)(low & -4), 4))) return km::Verdict::GO_ON;
        }
        if (launch.finding.kind == Finding::NONE) {
            const Finding::Party reader = {site, int(km::Use::READ), thread, order.block - 1};
            report(Finding::UNSET, reader, reader, low);
        }
        return km::Verdict::PARK;
    }

    km::Verdict wrote_poison(const char* place, unsigned bytes) override {
        return guarded([&] {
            const std::lock_guard lock(device_blanks_mutex);
            for (Blanks* each : {&blanks, &device_blanks}) each->remove(Address(place), Address(place) + bytes);
        });
    }

    km::Verdict fence(int thread) override { return guarded([&] { order.fence(thread); }); }
    km::Verdict barrier() override { return guarded([&] { order.barrier(); }); }
    km::Verdict warp_barrier(int warp, unsigned lanes) override { return guarded([&] { order.warp_barrier(warp, lanes); }); }

    void diverged(km::Divergence how, int thread, unsigned site, unsigned mask, int other, unsigned other_site) override {
        if (launch.finding.kind != Finding::NONE) return;  // they were waiting for a parked thread
        const auto kind = Finding::Kind(Finding::BARRIER + int(how));
        launch.finding = {kind, {site, 0, thread, order.block - 1}, {other_site, 0, other, order.block - 1}, mask, -1, 0, 0, {}};
    }

    bool pause() override {
        const bool found = launch.finding.kind != Finding::NONE;
        launch.turns.pass();
        return found;
    }

    bool end() override { return launch.idle.push_back(this), pause(); }
    void resume() override { launch.turns.take(); }
    void grid_barrier() override { launch.history.last_grid_barrier = ++launch.history.now; }

  private:
    struct Race { Access earlier; km::Use use; };

    Detector& launch;
    BlockOrder order;
    std::vector<Shadow> shared;
    std::map<Address, Array> arrays;  // shared and local
    Blanks blanks;
    uint64_t reads_since_a_write = 0;

    static Shadow* find(std::vector<Shadow>& shadows, Address address) {
        for (Shadow& shadow : shadows)
            if (shadow.holds(address)) return &shadow;
        return nullptr;
    }

    template <class Step> km::Verdict guarded(Step step) {
        try {
            step();
            return km::Verdict::GO_ON;
        } catch (const std::bad_alloc&) {
            launch.finding.kind = Finding::NO_MEMORY;
            return km::Verdict::STOP;
        }
    }

    __attribute__((noinline)) km::Verdict check_all(Shadow& shadow, Address address, unsigned bytes, Access access, km::Use use) {
        try {
            return guarded([&] {
                const unsigned cell_bytes = (bytes | address) & -(bytes | address);
                if (cell_bytes < 1u << shadow.shift) shadow.refine(cell_bytes);
                Cell* const first = shadow.cell_at(address);
                const size_t count = ((std::min<Address>(bytes, shadow.high - address) - 1) >> shadow.shift) + 1;
                for (size_t k = 0; k < count; k++) check(shadow, first[k], access, use);
                if (use >= km::Use::ATOMIC_READ) signal(shadow.extra(*first).flag, access.thread, use);
            });
        } catch (const Race& race) {
            const Access& earlier = race.earlier;
            report(Finding::RACE, {access.site, int(use), access.thread, access.block - 1},
                   {earlier.site, int(race.use), earlier.thread, earlier.block - 1}, address);
            return km::Verdict::STOP;
        }
    }

    static bool conflict(km::Use a, km::Use b) {
        const auto reads = [](km::Use use) { return use == km::Use::READ || use == km::Use::ATOMIC_READ; };
        return !(reads(a) && reads(b)) && (a < km::Use::ATOMIC_READ || b < km::Use::ATOMIC_READ);
    }

    // Throws a Race, or else records the access.
    void check(Shadow& shadow, Cell& cell, Access access, km::Use use) {
        const auto against = [&](const Access& earlier, km::Use earlier_use) {
            if (!conflict(use, earlier_use) || order.precedes(earlier, access.thread)) return;
            // A flag's own writes precede whoever has acquired it since, so the last block may reset the counter.
            const Channel* const flag = earlier_use == km::Use::ATOMIC_WRITE ? shadow.extra(cell).flag : nullptr;
            if (!flag || !order.precedes(earlier, access.thread, flag)) throw Race{earlier, earlier_use};
        };
        const auto against_crowd = [&](const Crowd& crowd, km::Use crowd_use) {
            against(crowd.latest, crowd_use), against(crowd.farthest, crowd_use);
        };
        against(cell.write, km::Use::WRITE);
        against_crowd(cell.reads, km::Use::READ);
        if (cell.extra) {
            Extra& extra = shadow.extra(cell);
            against_crowd(extra.atomic_writes, km::Use::ATOMIC_WRITE);
            against_crowd(extra.atomic_reads, km::Use::ATOMIC_READ);
            for (const km::Use earlier_use : CROWDS)
                if (conflict(use, earlier_use))
                    for (const Access& earlier : extra.displaced[slot(earlier_use)]) against(earlier, earlier_use);
            if (use == km::Use::WRITE) forget(extra), extra = {};
        }
        if (use == km::Use::WRITE) cell.write = access, cell.reads = {};
        else record(shadow, cell, access, use == km::Use::ATOMIC_UPDATE ? km::Use::ATOMIC_WRITE : use);
    }

    void forget(const Extra& extra) {
        for (const auto& accesses : extra.displaced) launch.displaced -= std::min(launch.displaced, accesses.size());
    }

    static constexpr km::Use CROWDS[] = {km::Use::READ, km::Use::ATOMIC_READ, km::Use::ATOMIC_WRITE};
    static int slot(km::Use use) { return use == km::Use::READ ? 0 : int(use) - 1; }

    void record(Shadow& shadow, Cell& cell, Access access, km::Use use) {
        Crowd& crowd = use == km::Use::READ          ? cell.reads
                       : use == km::Use::ATOMIC_READ ? shadow.extra(cell).atomic_reads
                                                     : shadow.extra(cell).atomic_writes;
        const Access dropped = join(crowd, access);
        if (!dropped.block || !launch.setting.finely_ordered || launch.displaced >= MOST_DISPLACED) return;
        auto& displaced = shadow.extra(cell).displaced[slot(use)];
        for (; !displaced.empty() && order.plainly_precedes(displaced.back(), access.thread); displaced.pop_back())
            launch.displaced -= launch.displaced > 0;
        if (displaced.size() < MOST_DISPLACED_IN_A_CELL) displaced.push_back(dropped), launch.displaced++;
    }

    // Returns the access that had to make room, unless the new one stands for it.
    Access join(Crowd& crowd, const Access& access) const {
        const auto distance = [&](const Access& other) { return other.block != access.block ? 2 : (other.thread ^ access.thread) >= 32; };
        Access dropped = {};
        if (!order.plainly_precedes(crowd.latest, access.thread)) {
            if (order.plainly_precedes(crowd.farthest, access.thread)) crowd.farthest = crowd.latest;
            else if (distance(crowd.latest) < distance(crowd.farthest)) dropped = crowd.latest;
            else dropped = std::exchange(crowd.farthest, crowd.latest);
        }
        crowd.latest = access;
        return dropped;
    }

    // An update continues what earlier atomics passed on. A store starts afresh.
    void signal(Channel*& flag, int thread, km::Use use) {
        if (use == km::Use::ATOMIC_WRITE) flag = nullptr;
        order.hear(thread, flag);
        if (use != km::Use::ATOMIC_READ) order.publish(thread, flag);
    }

    void report(Finding::Kind kind, Finding::Party later, Finding::Party earlier, Address address) {
        Finding& finding = launch.finding = {kind, later, earlier, 0, -1, 0, 0, {}};
        const auto name = [&](const Array& array) {
            if (finding.array_site >= 0 || !array.locate(address, finding.index)) return;
            finding.array_site = array.site, finding.space = int(array.space), finding.rank = array.lengths.size();
        };
        if (const auto after = arrays.upper_bound(address); after != arrays.begin()) name(std::prev(after)->second);
        for (const km::Space space : {km::Space::GLOBAL, km::Space::READ_ONLY})
            for (const Array& array : launch.arguments)
                if (array.space == space) name(array);
    }
};

km::BlockObserver* Detector::begin_block(unsigned long long number, const km::Setting& given) try {
    turns.take();
    setting = given;
    if (idle.empty()) {
        blocks.push_back(std::make_unique<BlockDetector>(*this));
        idle.reserve(blocks.size());
        idle.push_back(blocks.back().get());
    }
    BlockDetector* const block = idle.back();
    idle.pop_back();
    block->begin(number + 1);
    return block;
} catch (const std::bad_alloc&) {
    finding.kind = Finding::NO_MEMORY;
    turns.pass();
    return nullptr;
}

__attribute__((constructor)) static void survive_fork() {
    const auto unlock = [] { device_blanks_mutex.unlock(); };
    pthread_atfork([] { device_blanks_mutex.lock(); }, unlock, unlock);
}

#define KM_EXPORT extern "C" __attribute__((visibility("default")))

KM_EXPORT km::Observer* km_observe() { return new (std::nothrow) Detector; }

KM_EXPORT void km_conclude(km::Observer* observer, Finding* finding, km::Setting* setting) {
    const std::unique_ptr<Detector> detector(static_cast<Detector*>(observer));
    *finding = detector->finding, *setting = detector->setting;
}

KM_EXPORT void km_mark(Address address, size_t bytes, bool unset) {
    const std::lock_guard lock(device_blanks_mutex);
    if (unset) device_blanks.add(address, address + bytes);
    else device_blanks.remove(address, address + bytes);
}
