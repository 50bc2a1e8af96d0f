// The instructions of tile kernels, which the driver carries out. tile_ptx.py writes the calls.
#pragma once

#include <initializer_list>

namespace standin::tiles {

using u64 = unsigned long long;
using Registers = std::initializer_list<const void*>;
using Coordinates = std::initializer_list<u64>;

enum class Type { f16, bf16, tf32, e4m3, e5m2, s8, u8, s32, f32, f64 };
struct Product { int m, n, k; Type d, a, b; };
struct Modifiers { u64 accumulates, scale_a = 1, scale_b = 1, transposed_a = 0, transposed_b = 0; };

unsigned shared_address(const void*);

// A `site` is the number of the `asm` statement, which all the lanes of a warp must share.
void move_matrices(int site, bool stores, bool transposed, Registers, unsigned row);
void mma(int site, Product, Registers d, Registers a, Registers b, Registers c);
void wgmma(int site, Product, Registers d, Registers a, u64 b, Modifiers);
void wgmma(int site, Product, Registers d, u64 a, u64 b, Modifiers);
void wgmma_fence(int site);
void wgmma_commit(int site);
void wgmma_wait(int site, unsigned pending);
void set_registers(int site, bool grows, unsigned count);

void copy(unsigned to, u64 from, unsigned size, unsigned given);
void copy_commit();
void copy_wait(unsigned pending);
void tensor_load(unsigned to, u64 map, Coordinates, unsigned barrier);
void tensor_store(u64 map, Coordinates, unsigned from);
void store_commit();
void store_wait(bool only_read, unsigned pending);

void barrier_init(unsigned address, unsigned count);
void barrier_invalidate(unsigned address);
void barrier_expect(unsigned address, unsigned bytes);
void barrier_arrive(unsigned address, unsigned count);
bool barrier_try_wait(unsigned address, unsigned parity);
bool named_barrier(int site, bool waits, unsigned name, unsigned threads, bool vote = false);  // whether any voted yes
void proxy_fence();

}  // namespace standin::tiles

// The rest is for modules, after builtins.h.
#ifdef STANDIN_VECTORS
inline size_t __cvta_generic_to_shared(const void* place) { return standin::tiles::shared_address(place); }

namespace standin::ptx {
inline void cvt_rn_f16x2_f32(unsigned& r, float high, float low) { r = unsigned(narrow<10>(high)) << 16 | narrow<10>(low); }
inline void cvt_rn_bf16x2_f32(unsigned& r, float high, float low) { r = unsigned(narrow<7>(high)) << 16 | narrow<7>(low); }
inline void cvt_rna_tf32_f32(unsigned& r, float x) { r = x != x ? 0x7fffe000 : (bits<unsigned>(x) + 0x1000) & ~0x1fffu; }
inline void min_NaN_f32(float& r, float a, float b) { r = a != a || b != b ? NAN : a == b && signbit(b) ? b : fminf(a, b); }
inline void max_NaN_f32(float& r, float a, float b) { r = a != a || b != b ? NAN : a == b && signbit(a) ? b : fmaxf(a, b); }
inline void ex2_approx_ftz_f32(float& r, float x) { r = flush(exp2f(flush(x))); }
}  // namespace standin::ptx
#endif
