// Start-up, errors, devices and contexts.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <sstream>

#include "driver.h"

namespace standin {

Counts standin_counts;
bool idle;

static std::mutex lock;
static bool started, forked;
static std::vector<int> archs;
static CUctx_st primaries[16];
static auto& created = *new std::deque<CUctx_st>;
static unsigned long long last_id;
static thread_local std::vector<CUcontext> stack;
static thread_local Refusal last_refusal;

CUresult guarded(const std::function<void()>& body) {
    try {
        REQUIRE(started && !forked, NOT_INITIALIZED, forked ? "the process was forked" : "cuInit was not called");
        std::lock_guard held(lock);
        body();
        return CUDA_SUCCESS;
    } catch (const Refusal& refusal) {
        last_refusal = refusal;
        return refusal.code;
    }
}

CUcontext current_or_null() { return stack.empty() ? nullptr : stack.back(); }

CUcontext current() {
    REQUIRE(!stack.empty(), INVALID_CONTEXT, "this thread has no current context");
    REQUIRE(stack.back()->id, CONTEXT_IS_DESTROYED, "the current context was destroyed");
    if (stack.back()->crash.code) throw stack.back()->crash;
    return stack.back();
}

Owned::Owned() : context(current()), id(context->id) {}
bool Owned::is_current() const { return id == current()->id; }

int arch_of(int device) {
    REQUIRE(device >= 0 && device < int(archs.size()), INVALID_DEVICE, "no such device");
    return archs[device];
}

unsigned shared_limit(int device) {
    int arch = arch_of(device);
    return arch == 75 ? 64 << 10 : arch == 80 ? 163 << 10 : arch / 10 == 9 || arch / 10 == 10 ? MOST_SHARED : 99 << 10;
}

static std::vector<int> numbers(const char* text) {
    std::vector<int> found;
    std::istringstream stream(text);
    for (std::string word; std::getline(stream, word, ',');) found.push_back(atoi(word.c_str()));
    return found;
}

static CUcontext live(CUcontext context) {
    REQUIRE(context && context->id, INVALID_CONTEXT, "the context was destroyed");
    return context;
}

// In a real driver, the handle of a destroyed context is a dangling pointer.
static CUcontext given(CUcontext context) {
    if (context && !context->id && !context->primary) {
        fputs("the stand-in driver was given a destroyed context\n", stderr);
        abort();
    }
    return live(context);
}

static void revive(CUcontext context, int device, bool primary) {
    *context = {device, 0, ++last_id, primary};
    ++standin_counts.contexts;
}

static void destroy(CUcontext context) {
    finish_context(context);
    free_memory_of(context);
    context->id = 0;
}

}  // namespace standin

CUresult cuInit(unsigned flags) {
    if (const char* code = getenv("STANDIN_INIT_ERROR")) return CUresult(atoi(code));
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    std::lock_guard held(lock);
    if (started) return CUDA_SUCCESS;
    std::vector<int> all = archs = numbers(getenv("STANDIN_DEVICES") ?: "90,80");
    if (const char* visible = getenv("CUDA_VISIBLE_DEVICES")) {
        archs.clear();
        for (int n : numbers(visible)) {
            if (n < 0 || n >= int(all.size())) break;
            archs.push_back(all[n]);
        }
    }
    if (archs.empty()) return CUDA_ERROR_NO_DEVICE;
    idle = getenv("STANDIN_IDLE");
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    started = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
    const char* chosen = getenv("STANDIN_VERSION");
    *version = chosen ? atoi(chosen) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char** text) {
    static thread_local std::string kept;
    kept = "the stand-in driver refused: " + (code == last_refusal.code ? last_refusal.reason : std::to_string(code));
    *text = kept.c_str();
    return CUDA_SUCCESS;
}

static CUresult launch_per_thread(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                  unsigned bz, unsigned shared, CUstream stream, void** pointers, void** extra) {
    return cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream ?: CU_STREAM_PER_THREAD, pointers, extra);
}

// cuda-bindings finds every function here. Each name has one implemented version, the newest.
extern "C" int standin_unsupported();
CUresult cuGetProcAddress(const char* name, void** found, int, cuuint64_t flags, CUdriverProcAddressQueryResult* status) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (const char* suffix : {"_v4", "_v3", "_v2", ""}) {
        *found = dlsym(self, (std::string(name) + suffix).c_str());
        if (*found == (void*)standin_unsupported) *found = nullptr;
        if (*found) break;
    }
    if (*found == (void*)cuLaunchKernel && flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        *found = (void*)launch_per_thread;
    if (status) *status = *found ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) DRIVER(*count = int(archs.size()))
CUresult cuDeviceGet(CUdevice* device, int ordinal) DRIVER(arch_of(ordinal); *device = ordinal)
CUresult cuDeviceGetName(char* name, int room, CUdevice device) DRIVER(
    snprintf(name, room, "Stand-in %d (not a GPU)", arch_of(device)))
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) DRIVER(
    *major = arch_of(device) / 10, *minor = arch_of(device) % 10)

static int attribute_of(int device, CUdevice_attribute attribute) {
    int arch = arch_of(device);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
        case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 0x7fffffff;
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
        case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return SHARED_WITHOUT_ASKING;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return shared_limit(device);
        case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return 65536;
        case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return THREADS_IN_A_PROCESSOR;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return PROCESSORS;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return arch / 10;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return arch % 10;
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return !getenv("STANDIN_NO_POOLS");
        case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
        case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return 1;
        default: throw Refusal{CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this device attribute"};
    }
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) DRIVER(
    *value = attribute_of(device, attribute))

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) DRIVER(
    arch_of(device);
    *context = &primaries[device];
    if (!(*context)->id) revive(*context, device, true);
    ++(*context)->uses)

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) DRIVER(
    arch_of(device);
    *flags = 0, *active = primaries[device].id != 0)

CUresult cuDevicePrimaryCtxRelease(CUdevice device) DRIVER(
    arch_of(device);
    if (!--live(&primaries[device])->uses) destroy(&primaries[device]))

// A new context takes the handle of a destroyed one, as an allocator may arrange.
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) DRIVER(
    arch_of(device);
    *context = nullptr;
    for (CUctx_st& old : created) if (!old.id) *context = &old;
    if (!*context) *context = &created.emplace_back();
    revive(*context, device, false);
    (*context)->uses = 1;
    stack.push_back(*context))

CUresult cuCtxDestroy(CUcontext context) DRIVER(
    REQUIRE(!given(context)->primary, INVALID_CONTEXT, "a primary context cannot be destroyed");
    destroy(context);
    if (current_or_null() == context) stack.pop_back())

CUresult cuCtxAttach(CUcontext* context, unsigned) DRIVER(
    REQUIRE(!current()->primary, INVALID_CONTEXT, "cuCtxAttach is older than primary contexts");
    ++(*context = current())->uses)

CUresult cuCtxDetach(CUcontext context) DRIVER(
    REQUIRE(given(context) == current_or_null(), INVALID_CONTEXT, "it must be current");
    if (context->primary) stack.pop_back();  // PyCUDA's destructor does this, as after pycuda.autoprimaryctx
    else if (!--context->uses) destroy(context), stack.pop_back())

CUresult cuCtxPushCurrent(CUcontext context) DRIVER(stack.push_back(given(context)))

CUresult cuCtxPopCurrent(CUcontext* context) DRIVER(
    REQUIRE(!stack.empty(), INVALID_CONTEXT, "this thread has no current context");
    if (context) *context = stack.back();
    stack.pop_back())

CUresult cuCtxSetCurrent(CUcontext context) DRIVER(
    if (context) given(context);
    if (!stack.empty()) stack.pop_back();
    if (context) stack.push_back(context))

CUresult cuCtxGetCurrent(CUcontext* context) DRIVER(*context = current_or_null())
CUresult cuCtxGetDevice(CUdevice* device) DRIVER(*device = live(current_or_null())->device)

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
    if (idle && !context && current_or_null()) return *id = current_or_null()->id, CUDA_SUCCESS;
    DRIVER(*id = (context ? given(context) : live(current_or_null()))->id)
}

CUresult cuCtxGetApiVersion(CUcontext, unsigned* version) DRIVER(*version = 3020)
