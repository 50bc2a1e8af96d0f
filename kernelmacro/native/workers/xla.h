// The handler of XLA's custom calls, on the CPU and on CUDA. It replays launches that Python has worked out, with the
// addresses of each call. `integrations/jax/handler.py` declares `Patch`, `Map` and `Site` too, so they are part of ABI v1.

// The start of each struct in XLA's C API, which only ever adds fields at the end. This way, no header of JAX's is needed.
namespace xla {
struct Head { size_t size; struct Extension* extension; };
struct Extension { size_t size; int type; Extension* next; };
struct Buffer { Head head; int dtype; char* data; };
struct Buffers { Head head; long long count; int* types; Buffer** items; };
struct Scalar { int dtype; const Count* value; };
struct Attributes { Head head; long long count; int* types; void* names; Scalar** items; };
struct StreamQuery { Head head; void* context; void* stream; };
struct Api { Head head, version_head; int version[2]; void* others[5]; void* (*get_stream)(StreamQuery*); };
struct Frame { Head head; const Api* api; void* context; int stage; Buffers arguments, results; Attributes attributes; };
}  // namespace xla

// Writes into the packed arguments a buffer's address plus `skip`, or if `bytes` is not 0, what lies there.
struct Patch { int buffer, offset, skip, bytes; };

// The arguments of cuTensorMapEncodeTiled, for an array that starts `skip` bytes into a buffer.
struct Map {
    long long buffer, skip;
    int type;
    unsigned rank;
    const void *lengths, *strides, *box, *steps;
    int modes[4];
};

struct LaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
};

// One custom call in one CUDA context, or on the CPU. Python keeps it alive for ever.
struct Site {
    Count id;
    Site* next;
    const char* arguments;
    size_t argument_bytes;
    const Patch* patches;
    size_t patch_count;
    const long long* sizes;  // the grid, or on the CPU perhaps `over`
    int block[3];
    unsigned shared_bytes;
    Kernel kernel;  // on CUDA, its entry is the CUfunction
    void* context;
    const volatile unsigned* has_fault;
    int (*current_context)(void**);
    int (*launch)(const LaunchConfig*, const void*, void**, void**);
    const Map* maps;
    size_t map_count;
    const size_t* offsets;  // of each of the packed arguments
    size_t argument_count;
    int (*encode)(void*, int, unsigned, const void*, const void*, const void*, const void*, const void*, int, int, int, int);
};

constexpr int BUCKETS = 4096, MAX_ARGUMENT_BYTES = 32768, RECORD_WORDS = 15, WIDEST_ACCESS = 16;
constexpr int MAX_ARGUMENTS = 512, MAX_MAPS = 32, MAP_BYTES = 128;  // for a launch with tensor maps
static Site* sites[BUCKETS];

// Handles any call that has no site, and puts faults into words. It gives XLA's error, or null.
static void* (*in_python)(const xla::Frame*, const void* fault);

static Site* site_of(const xla::Frame& frame, bool on_gpu) {
    if (frame.head.extension || frame.attributes.count != 1) return nullptr;  // XLA is asking about the handler
    const Count id = *frame.attributes.items[0]->value;
    for (Site* site = __atomic_load_n(&sites[id % BUCKETS], __ATOMIC_ACQUIRE); site; site = site->next) {
        void* context = nullptr;
        if (site->id != id || on_gpu != bool(site->context)) continue;
        if (!on_gpu || (site->current_context(&context) == 0 && context == site->context)) return site;
    }
    return nullptr;
}

static const char* buffer_of(const xla::Frame& frame, long long number) {
    const long long result = number - frame.arguments.count;
    return (result < 0 ? frame.arguments.items[number] : frame.results.items[result])->data;
}

// False unless each buffer is aligned as the kernel may have been promised.
static bool pack(const Site& site, const xla::Frame& frame, char* packed, size_t alignment) {
    __builtin_memcpy(packed, site.arguments, site.argument_bytes);
    for (const Patch* patch = site.patches; patch < site.patches + site.patch_count; patch++) {
        const char* const start = buffer_of(frame, patch->buffer);
        if (size_t(start) % alignment) return false;
        const char* const address = start + patch->skip;
        if (patch->bytes) __builtin_memcpy(packed + patch->offset, address, patch->bytes);
        else __builtin_memcpy(packed + patch->offset, &address, sizeof address);
    }
    return true;
}

// XLA's threads flush subnormal numbers to zero, and the threads that they start would inherit that.
class ExactArithmetic {
  public:
    ExactArithmetic() { set(before & ~FLUSHING); }
    ~ExactArithmetic() { set(before); }

  private:
#ifdef __x86_64__
    static constexpr Count FLUSHING = 0x8040;
    static Count get() { return __builtin_ia32_stmxcsr(); }
    static void set(Count bits) { __builtin_ia32_ldmxcsr(unsigned(bits)); }
#else
    static constexpr Count FLUSHING = 1 << 24;
    static Count get() { Count bits; __asm__ volatile("mrs %0, fpcr" : "=r"(bits)); return bits; }
    static void set(Count bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits)); }
#endif
    const Count before = get();
};

// Only the driver knows where a map goes among the parameters, so it gets a pointer to each.
static int launch_with_maps(const Site& site, const xla::Frame& frame, const LaunchConfig& config, char* packed) {
    alignas(64) char encoded[MAX_MAPS][MAP_BYTES];
    void* pointers[MAX_ARGUMENTS + MAX_MAPS];
    if (site.argument_count > MAX_ARGUMENTS || site.map_count > MAX_MAPS) return -1;
    for (size_t k = 0; k < site.argument_count; k++) pointers[k] = packed + site.offsets[k];
    for (size_t k = 0; k < site.map_count; k++) {
        const Map& map = site.maps[k];
        const int* const modes = map.modes;
        pointers[site.argument_count + k] = encoded[k];
        if (const int refusal = site.encode(encoded[k], map.type, map.rank, buffer_of(frame, map.buffer) + map.skip, map.lengths,
                                            map.strides, map.box, map.steps, modes[0], modes[1], modes[2], modes[3]))
            return refusal;
    }
    return site.launch(&config, site.kernel.entry, pointers, nullptr);
}

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED void* km_xla_cpu_v1(const xla::Frame* frame) {
    const ExactArithmetic exact;
    Site* const site = site_of(*frame, false);
    alignas(16) char packed[MAX_ARGUMENT_BYTES];
    if (!site || !pack(*site, *frame, packed, 1)) return in_python(frame, nullptr);
    Count record[RECORD_WORDS] = {};
    const Count* const last_argument = record;
    __builtin_memcpy(packed + site->argument_bytes - sizeof last_argument, &last_argument, sizeof last_argument);
    Job job;
    job.launch = {packed, site->sizes, {site->block[0], site->block[1], site->block[2]}, site->shared_bytes, 0, nullptr};
    run(site->kernel, job, false);
    return record[0] || job.out_of_memory ? in_python(frame, record) : nullptr;
}

EXPORTED void* km_xla_cuda_v1(const xla::Frame* frame) {
    const Site* const site = site_of(*frame, true);
    alignas(16) char packed[MAX_ARGUMENT_BYTES];
    if (!site || *site->has_fault || !pack(*site, *frame, packed, WIDEST_ACCESS)) return in_python(frame, nullptr);
    xla::StreamQuery query = {{sizeof query, nullptr}, frame->context, nullptr};
    if (void* const error = frame->api->get_stream(&query)) return error;
    LaunchConfig config = {{}, {}, site->shared_bytes, query.stream, nullptr, 0};
    for (int axis = 0; axis < 3; axis++) config.grid[axis] = site->sizes[axis], config.block[axis] = site->block[axis];
    size_t bytes = site->argument_bytes;
    void* extra[] = {(void*)1, packed, (void*)2, &bytes, nullptr};  // the CU_LAUNCH_PARAM_ markers
    const int refusal = site->map_count ? launch_with_maps(*site, *frame, config, packed)
                                        : site->launch(&config, site->kernel.entry, nullptr, extra);
    return refusal ? in_python(frame, nullptr) : nullptr;  // nothing was launched, and Python's own attempt says why
}

// Python calls these two with its lock held.
EXPORTED void km_xla_start_v1(void* (*fallback)(const xla::Frame*, const void*)) { in_python = fallback; }

EXPORTED void km_xla_add_v1(Site* site) {
    site->next = sites[site->id % BUCKETS];
    __atomic_store_n(&sites[site->id % BUCKETS], site, __ATOMIC_RELEASE);
}
