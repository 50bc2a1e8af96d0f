// Modules and launches. A module is the recorded text of its cubin, built for the host by build_module.py.
#include <dlfcn.h>
#include <elf.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "../recorders/image_name.h"
#include "driver.h"

struct CUfunc_st {
    CUmodule module;
    const Kernel* kernel;
    unsigned dynamic_shared_limit;
};

struct CUmod_st : Owned {
    void* library = nullptr;  // null once unloaded
    std::map<std::string, CUfunc_st> functions;
};

namespace standin {

static size_t size_of(const char* image) {
    if (strncmp(image, ELFMAG, SELFMAG)) return strlen(image);
    auto header = (const Elf64_Ehdr*)image;
    return std::max(header->e_shoff + header->e_shnum * header->e_shentsize,
                    header->e_phoff + header->e_phnum * header->e_phentsize);
}

static void* host_build_of(const char* image) {
    char name[32];
    image_name(image, size_of(image), name);
    std::string library = FOLDER "/modules/" + std::string(name) + ".so";
    if (access(library.c_str(), R_OK)) {
        std::string saved = library + "." + std::to_string(getpid()) + ".image";
        std::ofstream(saved, std::ios::binary).write(image, size_of(image));
        const char* command[] = {PYTHON, "-IS", FOLDER "/build_module.py", saved.c_str(), name, nullptr};
        const char* no_variables[] = {nullptr};
        pid_t child;
        if (!posix_spawn(&child, PYTHON, nullptr, nullptr, (char**)command, (char**)no_variables))
            while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {}
        unlink(saved.c_str());
    }
    void* loaded = dlopen(library.c_str(), RTLD_NOW);
    REQUIRE(loaded, INVALID_IMAGE, std::string("the image has no host build (see stderr): ") + dlerror());
    return loaded;
}

static void check_version(const char* image) {
    const char *supported = getenv("STANDIN_VERSION"), *release = strstr(image, "Cuda compilation tools, release ");
    int major, minor;
    if (supported && release && sscanf(release, "%*[^0-9]%d.%d", &major, &minor) == 2)
        REQUIRE(1000 * major + 10 * minor <= atoi(supported), UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver");
}

static CUmodule load(const char* image) {
    check_version(image);
    auto module = std::make_unique<CUmod_st>();
    module->library = host_build_of(image);
    auto built = (const Module*)dlsym(module->library, "standin_module");
    int arch = arch_of(current()->device);
    REQUIRE(built->arch <= arch && (built->is_ptx || built->arch / 10 == arch / 10), NO_BINARY_FOR_GPU,
            "the image is for sm_" + std::to_string(built->arch));
    for (const Kernel* kernel = built->kernels; kernel->name; ++kernel)
        module->functions[kernel->name] = {module.get(), kernel, SHARED_WITHOUT_ASKING - kernel->shared_bytes};
    ++standin_counts.modules;
    return module.release();
}

static CUmodule usable(CUmodule module) {
    REQUIRE(module->is_current() && module->library, INVALID_HANDLE, "the module is unloaded, or another context's");
    return module;
}

// A block has 65,536 registers, given out 256 at a time to warps in groups of four.
static unsigned most_warps(const Kernel& kernel) { return 65536 / ((std::max(kernel.registers, 1u) + 7) / 8 * 256) / 4 * 4; }

static unsigned most_threads(const Kernel& kernel) { return std::min(32 * most_warps(kernel), kernel.launch_bound ?: 1024u); }

// In one multiprocessor. From sm_80 on, the system takes 1 KB of shared memory for each block.
static unsigned most_resident(CUfunction function, unsigned threads, size_t dynamic_shared) {
    const Kernel& kernel = *function->kernel;
    int device = usable(function->module)->context->device;
    REQUIRE(int(threads) > 0, INVALID_VALUE, "the block is empty");
    if (threads > most_threads(kernel) || dynamic_shared > function->dynamic_shared_limit) return 0;
    unsigned warps = std::min(most_warps(kernel), THREADS_IN_A_PROCESSOR / 32), reserved = arch_of(device) >= 80 ? 1024 : 0;
    unsigned shared = (kernel.shared_bytes + dynamic_shared + reserved + 127) / 128 * 128;
    return std::min({BLOCKS_IN_A_PROCESSOR, warps / ((threads + 31) / 32), (shared_limit(device) + reserved) / (shared ?: 1)});
}

static std::string gather(const Kernel& kernel, void** pointers, void** extra) {
    REQUIRE(!pointers || !extra, INVALID_VALUE, "the arguments were given in both ways");
    std::string arguments(kernel.argument_bytes, 0);
    if (pointers) {
        for (unsigned n = 0; n < kernel.parameter_count; ++n)
            memcpy(&arguments[kernel.parameters[n].offset], pointers[n], kernel.parameters[n].size);
        return arguments;
    }
    const char* buffer = "";
    size_t size = 0;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        REQUIRE(*extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE, INVALID_VALUE,
                "an unknown key in `extra`");
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = (const char*)extra[1];
        else size = *(size_t*)extra[1];
    }
    REQUIRE(size == arguments.size(), LAUNCH_OUT_OF_RESOURCES,
            "the cubin takes " + std::to_string(arguments.size()) + " bytes of arguments, not " + std::to_string(size));
    return {buffer, size};
}

static void check_shape(const Kernel& kernel, uint3 grid, uint3 block) {
    auto within = [](uint3 size, uint3 most) { return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z; };
    REQUIRE(within(grid, {0x7fffffff, 65535, 65535}), INVALID_VALUE, "the grid is empty or too large");
    REQUIRE(within(block, {1024, 1024, 64}), INVALID_VALUE, "the block is empty or too large");
    unsigned threads = block.x * block.y * block.z;
    REQUIRE(threads <= (kernel.launch_bound ?: 1024u), INVALID_VALUE, "the block has too many threads");
    REQUIRE(threads <= most_threads(kernel), LAUNCH_OUT_OF_RESOURCES, "the block needs too many registers");
    uint3 cluster = kernel.cluster;
    REQUIRE(grid.x % cluster.x + grid.y % cluster.y + grid.z % cluster.z == 0 && cluster.x * cluster.y * cluster.z <= 8,
            INVALID_CLUSTER_SIZE, "the cluster is too large, or does not divide the grid");
}

static void launch(CUfunction function, uint3 grid, uint3 block, unsigned shared, CUstream stream, void** pointers,
                   void** extra, bool cooperative = false) {
    if (function->module->id != function->module->context->id) {  // in a real driver, it is a dangling pointer
        fputs("the stand-in driver was given a function of a destroyed context\n", stderr);
        abort();
    }
    CUcontext context = usable(function->module)->context;
    check_shape(*function->kernel, grid, block);
    REQUIRE(shared <= function->dynamic_shared_limit, INVALID_VALUE, "more dynamic shared memory than was asked for");
    if (cooperative) {
        REQUIRE(!extra, INVALID_VALUE, "a cooperative launch takes its arguments in `kernelParams`");
        REQUIRE(1ull * grid.x * grid.y * grid.z <= PROCESSORS * most_resident(function, block.x * block.y * block.z, shared),
                COOPERATIVE_LAUNCH_TOO_LARGE, "the blocks of a cooperative launch cannot all be resident");
    }
    std::string arguments = gather(*function->kernel, pointers, extra);
    Launch job{function->kernel, function->module->library, grid, block, shared, arguments, cooperative};
    enqueue(stream, [=] { execute(job, context); });
    ++standin_counts.launches;
}

}  // namespace standin

CUresult cuModuleLoadData(CUmodule* module, const void* image) DRIVER(*module = load((const char*)image))

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
    for (unsigned n = 0; n < count; ++n)
        if (options[n] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[n] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            values[n] = nullptr;
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) DRIVER(finish_context(usable(module)->context); module->library = nullptr)

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) DRIVER(
    REQUIRE(usable(module)->functions.count(name), NOT_FOUND, "the module has no such kernel");
    *function = &module->functions[name])

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) DRIVER(
    usable(function->module);
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = most_threads(*function->kernel); break;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = function->kernel->shared_bytes; break;
        case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = function->kernel->registers; break;
        default: throw Refusal{CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this function attribute"};
    })

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) DRIVER(
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, NOT_SUPPORTED, "the stand-in lacks this");
    unsigned limit = shared_limit(usable(function->module)->context->device);
    REQUIRE(value >= 0 && value + function->kernel->shared_bytes <= limit, INVALID_VALUE, "too much shared memory");
    function->dynamic_shared_limit = value)

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads, size_t shared) DRIVER(
    *blocks = most_resident(function, threads, shared))

CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }  // PyCUDA calls it before a launch

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void** pointers, void** extra) {
    if (idle && current_or_null() == function->module->context) return CUDA_SUCCESS;
    DRIVER(launch(function, {gx, gy, gz}, {bx, by, bz}, shared, stream, pointers, extra))
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                   unsigned bz, unsigned shared, CUstream stream, void** pointers) DRIVER(
    launch(function, {gx, gy, gz}, {bx, by, bz}, shared, stream, pointers, nullptr, true))

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** pointers, void** extra) {
    bool cooperative = false;
    for (unsigned n = 0; n < c->numAttrs; ++n) {
        if (c->attrs[n].id != CU_LAUNCH_ATTRIBUTE_COOPERATIVE) return CUDA_ERROR_NOT_SUPPORTED;
        cooperative = c->attrs[n].value.cooperative;
    }
    if (cooperative)
        DRIVER(launch(function, {c->gridDimX, c->gridDimY, c->gridDimZ}, {c->blockDimX, c->blockDimY, c->blockDimZ},
                      c->sharedMemBytes, c->hStream, pointers, extra, true))
    return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                          c->sharedMemBytes, c->hStream, pointers, extra);
}
