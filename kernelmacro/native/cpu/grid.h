// A barrier for the whole grid. Each worker keeps a share of the blocks, and gives them turns.

// helper: sync_grid
// The block meets first. The first of its threads to go on then waits in the worker, for them all.
inline void sync_grid() {
    km::Block& block = *km::current;
    block.finish = [](km::Block& met) { met.waits_for_grid = true; };
    km::meet_block(block);
    if (block.waits_for_grid) km::switch_context(&block.running->context, &block.home);
}

// helper: Resident
// A unit is one worker's share. The launch has the number of workers as a fourth size, and if there are several, the
// address of their GridCount in place of an observer.
template <class K> struct Resident {
    using Count = unsigned long long;

    static Count workers(const km::Launch& launch) { return launch.sizes[3]; }
    static Count block_bytes(const km::Launch& launch) {
        return km::Layout<K>::padded(km::Layout<K>::bytes(launch, km::Geometry<K>(launch).threads()));
    }

    static km::Plan plan(const km::Launch& launch) {
        const Count each = (km::Geometry<K>(launch).blocks() - 1) / workers(launch) + 1;
        return {workers(launch), 1, each * block_bytes(launch), true};
    }

    static unsigned count(const km::Launch& launch, unsigned event) {
        const auto add = [&](unsigned step) { return __atomic_fetch_add((unsigned*)launch.observer, step, __ATOMIC_ACQ_REL); };
        return km::GridCount::count(event, workers(launch), add);
    }

    static void meet_workers(km::Block& block) {
        const km::Launch& launch = *block.worker->launch;
        block.is_computing = true;  // this only lets Ctrl-C in
        km::attend(block);
        if (workers(launch) == 1) return;
        const unsigned before = count(launch, km::GridCount::WAITS);
        const auto word = [&] { return __atomic_load_n((unsigned*)launch.observer, __ATOMIC_ACQUIRE); };
        while (!((word() ^ before) & km::GridCount::FLIP) && !km::is_stopped(block)) km::attend(block);
    }

    // Says whether the block has come to the barrier or to its end. Otherwise it has paused in a loop.
    static bool take_turn(km::Block& block) {
        if (!block.alive || block.waits_for_grid) return true;
        km::Trace::resume(*(km::current = &block));
        km::switch_context(&block.home, &block.running->context);
        if (!block.alive) return km::Trace::end_block(block), true;
        km::Trace::pause(block);
        if (!block.waits_for_grid) km::attend(block);
        return block.waits_for_grid;
    }

    static void run_share(km::Worker& worker, Count first, Count last) {
        char* const memory = worker.memory;
        const Count bytes = block_bytes(*worker.launch);
        const auto block = [=](Count number) -> km::Block& { return *(km::Block*)(memory + (number - first) * bytes); };
        for (Count number = first; number < last; number++) {
            km::Block& made = km::Layout<K>::enter(worker, number, number + 1, (number - first) * bytes);
            km::Cooperative<K>::begin_block(made);
            if (km::is_stopped(made)) return km::Trace::end_block(made);
            km::Trace::pause(made);
        }
        while (true) {
            bool all_came = true;
            km::Block* waiting = nullptr;
            for (Count number = first; number < last; number++) {
                if (km::is_stopped(block(number))) return;
                all_came &= take_turn(block(number));
                if (block(number).alive) waiting = &block(number);
            }
            if (!waiting) return;
            if (!all_came) continue;
            meet_workers(*waiting);
            km::Trace::grid_barrier(*waiting);
            for (Count number = first; number < last; number++) block(number).waits_for_grid = false;
        }
    }

    static void run(km::Worker& worker, Count unit, Count) {
        const km::Launch& launch = *worker.launch;
        const Count blocks = km::Geometry<K>(launch).blocks(), shares = workers(launch);
        run_share(worker, blocks * unit / shares, blocks * (unit + 1) / shares);
        if (shares > 1) count(launch, km::GridCount::ENDS);
        K::end_chunk();
    }

    static constexpr km::Entry ENTRY = {sizeof(typename K::Arguments), plan, run};
};
