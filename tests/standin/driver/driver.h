// The stand-in for libcuda.so.1. It refuses what NVIDIA's documentation forbids, and promises no more than that does.
#pragma once

#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "../device/machine.h"

namespace standin {

struct Refusal { CUresult code; std::string reason; };
#define REQUIRE(condition, code, reason) \
    if (!(condition)) throw Refusal{CUDA_ERROR_##code, reason}

// A piece of queued work. It runs only when something waits for it.
struct Work {
    std::function<void()> run;
    std::vector<std::shared_ptr<Work>> after;
    bool done = false, polled = false;
    double time = 0;
};
using WorkRef = std::shared_ptr<Work>;

struct Graph {
    std::vector<std::function<void()>> steps;
    CUstream origin;
    unsigned long long id;
    bool spoilt = false;
    std::vector<std::shared_ptr<void>> user_objects;
};

// What a context owns is valid only while the context has the same id.
struct Owned {
    CUcontext context;
    unsigned long long id;
    Owned();
    bool is_current() const;
};

}  // namespace standin

struct CUstream_st : standin::Owned {
    bool blocking = true;
    standin::WorkRef last;
    std::shared_ptr<standin::Graph> capture;
};

struct CUctx_st {
    int device = 0, uses = 0;
    unsigned long long id = 0;  // 0 once destroyed
    bool primary = false;
    standin::Refusal crash{CUDA_SUCCESS, ""};  // sticky
    standin::WorkRef last_on_legacy;
    std::deque<standin::WorkRef> queued;
};

namespace standin {

// Tests read these through ctypes.
struct Counts { long launches, modules, allocations, pinned, events, streams, waits, contexts; };
extern "C" Counts standin_counts;

constexpr unsigned SHARED_WITHOUT_ASKING = 48 << 10, MOST_SHARED = 227 << 10;
constexpr unsigned PROCESSORS = 4, THREADS_IN_A_PROCESSOR = 2048, BLOCKS_IN_A_PROCESSOR = 32;

// Runs the body of a driver function under the lock, and turns a Refusal into its code.
CUresult guarded(const std::function<void()>& body);
#define DRIVER(...) { return standin::guarded([&] { __VA_ARGS__; }); }

extern bool idle;
CUcontext current();  // refuses if there is none, or if it has crashed
CUcontext current_or_null();
int arch_of(int device);
unsigned shared_limit(int device);

void enqueue(CUstream, std::function<void()>);
void enqueue_eagerly(CUstream, std::function<void()>);  // it runs as soon as all that it follows has
bool is_capturing(CUstream);
void finish_stream(CUstream);
void finish_context(CUcontext);
void refuse_during_capture(const char* what);

void shrink_pools();
void free_memory_of(CUcontext);
void expose_memory(CUcontext, bool exposed);

struct Launch {
    const Kernel* kernel;
    void* library;
    uint3 grid, block;
    unsigned dynamic_shared;
    std::string arguments;
    bool cooperative;
};
void execute(const Launch&, CUcontext);
extern CUcontext executing;
unsigned this_thread();
void poll();  // yields, in a wait that only another thread of the block can end

}  // namespace standin

using namespace standin;
