// What the stand-in driver and a module built for it know of each other.
#pragma once

struct uint3 { unsigned x, y, z; };

namespace standin {

struct Machine {
    uint3 thread, block, block_dim, grid_dim, cluster_dim;
    unsigned started, threads;  // of the running block
    const uint3* positions;     // of each of its threads
    unsigned turns;
    unsigned* workspace;  // of a cooperative launch, else null
    const void* atomic;  // where the running thread has last made an atomic access
};

struct Parameter { unsigned offset, size; };

// All but the last two members come from the real cubin.
struct Kernel {
    const char* name;
    unsigned argument_bytes, parameter_count;
    const Parameter* parameters;
    unsigned registers, shared_bytes, launch_bound;
    uint3 cluster;
    void (*check)(const char* arguments, const Parameter*);
    void (*run)(const char* arguments, const Parameter*);  // starts threads until none is left to start
};

struct Module {
    int arch;
    bool is_ptx;
    const Kernel* kernels;  // ends with a null name
};

enum class Meeting { sync, vote, shuffle, match, reduce, matrix };

struct Lanes {
    unsigned present;
    unsigned long long values[32];  // garbage for lanes that are not present
};

extern Machine machine;

int barrier(int predicate);  // returns how many threads gave a true predicate
const Lanes& meet(Meeting, unsigned mask, unsigned long long value);
void yield();
void check_pointer(const void*);
bool is_shared(const void*);
bool is_local(const void*);
[[noreturn]] void exit_thread();
[[noreturn]] void crash(int code, const char* reason);

}  // namespace standin
