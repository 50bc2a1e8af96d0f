// The instructions of tile kernels that have few forms. compiler/tiles/rows.py writes the others.

// helper: TensorMap
// A kernel takes one as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap { unsigned long long opaque[16]; };

// helper: shared_address
__device__ __forceinline__ unsigned shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

// helper: opaque opaque_pointer
// The compiler keeps the value as it is. It would otherwise mix it with what is added later, and compute both anew.
__device__ __forceinline__ unsigned opaque(unsigned offset) { asm("" : "+r"(offset)); return offset; }
template <class T> __device__ __forceinline__ T* opaque_pointer(T* p) { asm("" : "+l"(p)); return p; }

// helper: flushing_exp2
// Keeping a subnormal result would take three more instructions.
__device__ __forceinline__ float flushing_exp2(float x) { float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }

// helper: flushing_exp
__device__ __forceinline__ float flushing_exp(float x) { return km::flushing_exp2(x * 1.44269504f); }

// helper: pack_f16
__device__ __forceinline__ unsigned pack_f16(float low, float high) {
    unsigned r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low));
    return r;
}

// helper: pack_bf16
__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
    unsigned r;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low));
    return r;
}

// helper: round_tf32
// Tensor cores would cut the extra bits off.
__device__ __forceinline__ unsigned round_tf32(float x) { unsigned r; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }

// helper: either_minimum either_maximum
// NumPy's, but of two zeros they may give either.
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ float either_minimum(float a, float b) { float r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
__device__ __forceinline__ float either_maximum(float a, float b) { float r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
#else
__device__ __forceinline__ float either_minimum(float a, float b) { return a != a || b != b ? a + b : ::fminf(a, b); }
__device__ __forceinline__ float either_maximum(float a, float b) { return a != a || b != b ? a + b : ::fmaxf(a, b); }
#endif

// helper: cp_async
// Writes 4, 8 or 16 bytes: the first `given` are copied, and the rest are zeros. Only 16 can bypass the L1 cache.
template <int Bytes> __device__ __forceinline__ void cp_async(unsigned to, const void* from, unsigned given) {
    if constexpr (Bytes == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(to), "l"(from), "r"(given) : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" : : "r"(to), "l"(from), "n"(Bytes), "r"(given) : "memory");
    }
}

// helper: cp_async_commit
__device__ __forceinline__ void cp_async_commit() {
    asm volatile("cp.async.commit_group;" : : : "memory");
}

// helper: cp_async_wait
// Waits for all but the thread's newest `Pending` groups. Other threads see the data only after a barrier.
template <int Pending> __device__ __forceinline__ void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

// helper: mbarrier_init
// An mbarrier is 8 bytes of shared memory. A phase ends with `count` arrivals and all the bytes that are expected.
__device__ __forceinline__ void mbarrier_init(unsigned barrier, unsigned count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(barrier), "r"(count) : "memory");
}

// helper: mbarrier_invalidate
// After this, its memory may hold something else.
__device__ __forceinline__ void mbarrier_invalidate(unsigned barrier) {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(barrier) : "memory");
}

// helper: mbarrier_arrive
__device__ __forceinline__ void mbarrier_arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(barrier) : "memory");
}

// helper: mbarrier_expect_tx
// A tensor load counts its whole box, also where that lies outside the array.
__device__ __forceinline__ void mbarrier_expect_tx(unsigned barrier, unsigned bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" : : "r"(barrier), "r"(bytes) : "memory");
}

// helper: mbarrier_arrive_expect_tx
__device__ __forceinline__ void mbarrier_arrive_expect_tx(unsigned barrier, unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(barrier), "r"(bytes) : "memory");
}

// helper: mbarrier_try_wait
// Whether the phase of that parity has ended. On a new mbarrier, parity 1 passes at once.
__device__ __forceinline__ bool mbarrier_try_wait(unsigned barrier, unsigned parity) {
    unsigned ended;
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
        : "=r"(ended) : "r"(barrier), "r"(parity) : "memory");
    return ended;
}

// helper: mbarrier_test_wait
// The same, but it never lingers.
__device__ __forceinline__ bool mbarrier_test_wait(unsigned barrier, unsigned parity) {
    unsigned ended;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
        : "=r"(ended) : "r"(barrier), "r"(parity) : "memory");
    return ended;
}

// helper: mbarrier_wait
__device__ __forceinline__ void mbarrier_wait(unsigned barrier, unsigned parity) {
    while (!km::mbarrier_try_wait(barrier, parity)) {}
}

// helper: named_barrier_sync
// The name is from 1 to 15, since `sync_threads` has 0. The threads are whole warps.
__device__ __forceinline__ void named_barrier_sync(unsigned name, unsigned threads) {
    asm volatile("bar.sync %0, %1;" : : "r"(name), "r"(threads) : "memory");
}

// helper: named_barrier_any
__device__ __forceinline__ bool named_barrier_any(unsigned name, unsigned threads, bool vote) {
    unsigned any;
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p;}"
        : "=r"(any) : "r"(name), "r"(threads), "r"((unsigned)vote) : "memory");
    return any;
}

// helper: tile_barrier
__device__ __forceinline__ void tile_barrier() { __syncthreads(); }

// helper: named_barrier_arrive
__device__ __forceinline__ void named_barrier_arrive(unsigned name, unsigned threads) {
    asm volatile("bar.arrive %0, %1;" : : "r"(name), "r"(threads) : "memory");
}

// helper: fence_proxy_async
// Must come between any other write to shared memory and a `wgmma` or a tensor copy that touches it.
__device__ __forceinline__ void fence_proxy_async() {
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

// helper: fence_proxy_async_global
// The same, for global memory too.
__device__ __forceinline__ void fence_proxy_async_global() {
    asm volatile("fence.proxy.async;" : : : "memory");
}

// helper: tensor_store_commit
__device__ __forceinline__ void tensor_store_commit() {
    asm volatile("cp.async.bulk.commit_group;" : : : "memory");
}

// helper: tensor_store_wait
template <int Pending> __device__ __forceinline__ void tensor_store_wait() {
    asm volatile("cp.async.bulk.wait_group %0;" : : "n"(Pending) : "memory");
}

// helper: tensor_store_wait_read
// Waits only until the source may be written again, which is enough before the block ends.
template <int Pending> __device__ __forceinline__ void tensor_store_wait_read() {
    asm volatile("cp.async.bulk.wait_group.read %0;" : : "n"(Pending) : "memory");
}

// helper: wgmma_fence
// Must come before the first `wgmma`, and between any other use of its registers and a `wgmma`.
__device__ __forceinline__ void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

// helper: wgmma_commit
__device__ __forceinline__ void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

// helper: wgmma_wait
template <int Pending> __device__ __forceinline__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

// helper: pin_registers
// The compiler does not know that `wgmma` goes on using its registers. Pin them before the fence and after the wait.
__device__ __forceinline__ void pin_register(float& r) { asm volatile("" : "+f"(r) : : "memory"); }
template <class T> __device__ __forceinline__ void pin_register(T& r) { asm volatile("" : "+r"(r) : : "memory"); }
template <int Count, class T> __device__ __forceinline__ void pin_registers(T* first) {
#pragma unroll
    for (int n = 0; n < Count; n++) pin_register(first[n]);
}

// helper: release_registers
// Each thread keeps `Count` registers, a multiple of 8 from 24 to 256. The kernel needs `__launch_bounds__`.
template <int Count> __device__ __forceinline__ void release_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
}

// helper: claim_registers
// Waits until other warps of the block have released enough.
template <int Count> __device__ __forceinline__ void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
}
