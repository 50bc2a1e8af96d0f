// A barrier for the whole grid, on a GPU. Unlike CUDA's own, it does not wait for threads that have returned or faulted,
// so each thread says when it ends.

// helper: grid_word
// The driver gives each cooperative launch a workspace, whose second word is for this barrier. So launches on several
// streams, and replays of a graph, never share a count.
__device__ inline unsigned* grid_word() {
    unsigned high, low;
    asm("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(low));
    return (unsigned*)((unsigned long long)high << 32 | low) + 1;
}

// helper: count_block
__device__ inline unsigned count_block(unsigned event) {
    return km::GridCount::count(event, gridDim.x * gridDim.y * gridDim.z, [](unsigned step) {
        __threadfence();
        return atomicAdd(km::grid_word(), step);
    });
}

// helper: threads_ended has_leader is_first_thread
__shared__ unsigned threads_ended, has_leader;
__device__ inline bool is_first_thread() { return (threadIdx.x | threadIdx.y | threadIdx.z) == 0; }

// helper: enter_grid
__device__ inline void enter_grid() {
    if (km::is_first_thread()) km::threads_ended = km::has_leader = 0;
    __syncthreads();
}

// helper: leave_grid
__device__ inline void leave_grid() {
    __threadfence();
    if (atomicAdd(&km::threads_ended, 1u) + 1 == blockDim.x * blockDim.y * blockDim.z) km::count_block(km::GridCount::ENDS);
}

// helper: exit_thread
[[noreturn]] __device__ inline void exit_thread() {
    km::leave_grid();
    asm volatile("exit;");
    __builtin_unreachable();
}

// helper: sync_grid
// One thread waits for its block. No thread ends between the two barriers, so all agree on how that one is chosen.
__device__ inline void sync_grid() {
    __syncthreads();
    const bool leads = *(volatile unsigned*)&km::threads_ended ? !atomicExch(&km::has_leader, 1u) : km::is_first_thread();
    if (leads) {
        const unsigned before = km::count_block(km::GridCount::WAITS);
        while (!((km::atomic_load(km::grid_word()) ^ before) & km::GridCount::FLIP)) __nanosleep(20);
        __threadfence();
    }
    __syncthreads();
    if (leads) *(volatile unsigned*)&km::has_leader = 0;
}
