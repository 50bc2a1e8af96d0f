// Runs a launch, one GPU thread at a time. Threads run in a plain loop; one that has to wait keeps the stack that the
// loop was on, and the loop goes on with another. Each warp runs as far ahead of the next as it may.
#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <list>

#include "tiles.h"

extern "C" {
alignas(1024) char standin_aligned_shared[MOST_SHARED + 512];
}
// For modules that declare no more alignment than 16 bytes, and so get no more.
asm(".globl standin_dynamic_shared\n.set standin_dynamic_shared, standin_aligned_shared + 16\n"
    ".type standin_dynamic_shared, %object\n.size standin_dynamic_shared, 16");

namespace standin {

constexpr size_t STACK_BYTES = 1 << 20, MOST_RESIDENT_THREADS = PROCESSORS * THREADS_IN_A_PROCESSOR, CANARY_BYTES = 256;
constexpr char GARBAGE = char(0xcd);

enum class State { ended, ready, spinning, polling, at_barrier, at_meeting };
using Registers = void* [5];

struct Fiber {
    char* stack;
    Registers start, resume;
    State state;
    unsigned thread, mask;
    Meeting meeting;
    unsigned long long value;
    Lanes lanes;
};

struct Block {
    uint3 index;
    unsigned waiting = 0;
    std::vector<Fiber*> fibers;  // by thread; null for those that have ended
    std::string shared;          // while another block runs
    std::shared_ptr<tiles::Block> watched;
};

Machine machine;
CUcontext executing;

static const Launch* job;
static Fiber* running;
static Registers scheduler;
static auto& spare = *new std::vector<Fiber*>;
static char *static_shared, *dynamic_shared;
static size_t static_shared_bytes;
static sigjmp_buf abandon;
static thread_local bool in_kernel;

[[noreturn, gnu::noinline]] static void leap(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void swap(void** from, void** to) {
    if (!__builtin_setjmp(from)) leap(to);
}

[[gnu::noipa]] static void run_threads() { job->kernel->run(job->arguments.data(), job->kernel->parameters); }

// Every use of a fiber starts by a jump back into this frame, which is never left.
static void fiber_main() {
    if (!__builtin_setjmp(running->start)) leap(scheduler);
    run_threads();
    exit_thread();
}

[[gnu::noipa]] static void make_fiber() {
    static ucontext_t context;
    static size_t made;
    char* stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) crash(2, "no memory for a thread's stack");
    getcontext(&context);
    context.uc_stack = {stack, 0, STACK_BYTES - ++made % 64 * 320};  // staggered, or all stacks share cache sets
    makecontext(&context, fiber_main, 0);
    spare.push_back(running = new Fiber{stack});
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void exit_thread() {
    running->state = State::ended;
    leap(scheduler);
}

void crash(int code, const char* reason) {
    executing->crash = {CUresult(code), std::string(job->kernel->name) + ": " + reason};
    siglongjmp(abandon, 1);
}

unsigned this_thread() {
    return machine.thread.x + machine.block_dim.x * (machine.thread.y + machine.block_dim.y * machine.thread.z);
}

static void wait(State state) {
    running->state = state;
    running->thread = this_thread(), machine.atomic = nullptr;
    swap(running->resume, scheduler);
}

void yield() { wait(State::spinning); }
void poll() { machine.turns = 0, wait(State::polling); }

int barrier(int predicate) {
    running->value = predicate != 0;
    wait(State::at_barrier);
    return int(running->value);
}

const Lanes& meet(Meeting meeting, unsigned mask, unsigned long long value) {
    if (!(mask >> this_thread() % 32 & 1)) crash(715, "a lane is not in the mask of its own warp operation");
    running->meeting = meeting, running->mask = mask, running->value = value;
    wait(State::at_meeting);
    return running->lanes;
}

bool is_shared(const void* address) {
    return size_t((const char*)address - static_shared) < static_shared_bytes ||
           size_t((const char*)address - standin_aligned_shared) < sizeof standin_aligned_shared;
}

bool is_local(const void* address) { return size_t((const char*)address - running->stack) < STACK_BYTES; }

static void enter(Block& block, Fiber* fiber, void** place) {
    running = fiber;
    swap(scheduler, place);
    if (fiber->state == State::ended) {
        spare.push_back(fiber);
    } else {
        if (block.fibers.empty()) block.fibers.resize((machine.threads + 31) / 32 * 32);
        block.fibers[fiber->thread] = fiber;
        ++block.waiting;
    }
}

// A meeting takes place once every lane of its mask that has not ended is there.
static bool hold_meetings(Fiber** warp) {
    bool held = false;
    for (int first = 0; first < 32; ++first) {
        Fiber* caller = warp[first];
        if (!caller || caller->state != State::at_meeting) continue;
        Lanes lanes{};
        bool complete = true;
        for (int n = 0; n < 32 && complete; ++n) {
            lanes.values[n] = 0xcdcdcdcdcdcdcdcd;
            if (!warp[n] || !(caller->mask >> n & 1)) continue;
            complete = warp[n]->state == State::at_meeting && warp[n]->mask == caller->mask &&
                       warp[n]->meeting == caller->meeting;
            lanes.values[n] = warp[n]->value, lanes.present |= 1u << n;
        }
        for (int n = 0; n < 32 && complete; ++n)
            if (lanes.present >> n & 1) warp[n]->lanes = lanes, warp[n]->state = State::ready, held = true;
        if (complete && tiles::now && caller->meeting == Meeting::sync) tiles::order_lanes(caller->thread - first, lanes.present);
    }
    return held;
}

static void run_warp(Block& block, Fiber** warp) {
    do {
        for (int n = 0; n < 32; ++n)
            if (Fiber* fiber = warp[n]; fiber && fiber->state < State::at_barrier) {
                warp[n] = nullptr, --block.waiting;
                machine.thread = machine.positions[fiber->thread];
                enter(block, fiber, fiber->resume);
            }
    } while (hold_meetings(warp));
}

// Returns when the block has ended, or when what is left of it has been spinning for some time.
static void advance(Block& block) {
    for (int patience = 4; block.waiting && patience;) {
        for (size_t first = 0; first < block.fibers.size(); first += 32) run_warp(block, &block.fibers[first]);
        unsigned at_barrier = 0, spinning = 0, polling = 0, ayes = 0;
        for (Fiber* fiber : block.fibers)
            if (fiber && fiber->state == State::at_barrier) ++at_barrier, ayes += fiber->value;
            else if (fiber) spinning += fiber->state == State::spinning, polling += fiber->state == State::polling;
        if (spinning) {
            --patience;
        } else if (polling) {
            tiles::note_stall();
        } else {
            if (at_barrier < block.waiting) crash(702, "deadlock: a warp operation waits for a lane that never comes");
            for (Fiber* fiber : block.fibers)
                if (fiber) fiber->state = State::ready, fiber->value = ayes;
            if (tiles::now) tiles::order_block();
        }
    }
    const char* canary = dynamic_shared + job->dynamic_shared;
    if (*canary != GARBAGE || memcmp(canary, canary + 1, CANARY_BYTES - 1)) crash(700, "a write past the shared memory");
    if (!block.waiting && tiles::now) tiles::end_block();
    if (block.waiting) block.shared.assign(static_shared, static_shared_bytes).append(dynamic_shared, job->dynamic_shared);
}

static void begin(Block& block) {
    memset(static_shared, GARBAGE, static_shared_bytes);
    memset(dynamic_shared, GARBAGE, job->dynamic_shared + CANARY_BYTES);
    machine.block = block.index, tiles::now = (block.watched = tiles::begin_block()).get();
    for (machine.started = 0; machine.started < machine.threads;) {
        if (spare.empty()) make_fiber();
        Fiber* fiber = spare.back();
        spare.pop_back();
        enter(block, fiber, fiber->start);
    }
    advance(block);
}

static void take_turns(std::list<Block>& resident) {
    for (Block& block : resident) {
        machine.block = block.index, tiles::now = block.watched.get();
        block.shared.copy(static_shared, static_shared_bytes);
        block.shared.copy(dynamic_shared, job->dynamic_shared, static_shared_bytes);
        advance(block);
    }
    resident.remove_if([](const Block& block) { return !block.waiting; });
}

static void run_grid() {
    std::list<Block> resident;  // blocks that spin, perhaps for one that has yet to start
    for (unsigned z = 0; z < job->grid.z; ++z)
        for (unsigned y = 0; y < job->grid.y; ++y)
            for (unsigned x = 0; x < job->grid.x; ++x) {
                Block block{{x, y, z}};
                begin(block);
                if (block.waiting) resident.push_back(std::move(block));
                while (resident.size() * machine.threads >= MOST_RESIDENT_THREADS) take_turns(resident);
            }
    while (!resident.empty()) take_turns(resident);
}

// `__shared__` variables are the module's only thread-local ones. Looking one up makes this thread's copy of them.
static void find_static_shared() {
    link_map* module;
    dlsym(job->library, "standin_shared_anchor");
    dlinfo(job->library, RTLD_DI_LINKMAP, &module);
    dlinfo(job->library, RTLD_DI_TLS_DATA, &static_shared);
    auto header = (const Elf64_Ehdr*)module->l_addr;
    auto segments = (const Elf64_Phdr*)(module->l_addr + header->e_phoff);
    for (int n = 0; n < header->e_phnum; ++n)
        if (segments[n].p_type == PT_TLS) static_shared_bytes = segments[n].p_memsz;
}

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
static struct sigaction handlers[NSIG];

static void on_signal(int number) {
    if (!in_kernel) sigaction(number, &handlers[number], nullptr);  // another thread's, which now recurs
    else if (number == SIGFPE) crash(719, "an integer division by zero, or one that overflows");
    else if (number == SIGILL || number == SIGTRAP) crash(716, "a misaligned address, or unreachable code was reached");
    else crash(700, "an illegal address");
}

void execute(const Launch& launch, CUcontext context) {
    std::vector<uint3> positions;
    for (unsigned z = 0; z < launch.block.z; ++z)
        for (unsigned y = 0; y < launch.block.y; ++y)
            for (unsigned x = 0; x < launch.block.x; ++x) positions.push_back({x, y, z});
    machine = {{}, {}, launch.block, launch.grid, launch.kernel->cluster, 0, unsigned(positions.size()), positions.data()};
    static unsigned workspace[2];  // its size, and a barrier whose top bit is as the last launch left it
    workspace[0] = sizeof workspace, workspace[1] &= 1u << 31;
    machine.workspace = launch.cooperative ? workspace : nullptr;
    job = &launch, executing = context;
    find_static_shared();
    dynamic_shared = *(char**)dlsym(launch.library, "standin_dynamic_start");
    tiles::prepare(launch, static_shared, static_shared_bytes, dynamic_shared);
    struct sigaction ours = {};
    ours.sa_handler = on_signal;
    for (int number : SIGNALS) sigaction(number, &ours, &handlers[number]);
    expose_memory(context, in_kernel = true);
    if (!sigsetjmp(abandon, 1)) {
        launch.kernel->check(launch.arguments.data(), launch.kernel->parameters);
        run_grid();
        if (workspace[1] << 1) crash(719, "the grid's barrier was left with a count, which would hang a later launch");
    }
    tiles::now = nullptr;
    expose_memory(context, in_kernel = false);
    for (int number : SIGNALS) sigaction(number, &handlers[number], nullptr);
}

}  // namespace standin
