// `ldmatrix`, `stmatrix`, `mma` and `wgmma`. Lane 0 does the work of its warp. Sums are made in f64 and rounded once.
#include <algorithm>
#include <cmath>

#include "tiles.h"

namespace standin::tiles {

static unsigned size_of(Type type) {
    return type == Type::f64 ? 8 : type <= Type::bf16 ? 2 : type >= Type::e4m3 && type <= Type::u8 ? 1 : 4;
}

static unsigned packed(Type type) { return size_of(type) == 8 ? 1 : 4 / size_of(type); }

template <class T> static T read_as(const void* place) {
    T value;
    memcpy(&value, place, sizeof value);
    return value;
}

static float from_bits(unsigned bits) { return read_as<float>(&bits); }

// Its fields are moved to those of an f32, and the product makes up for the bias.
static double from_half(unsigned bits) {
    double size = (bits & 0x7c00) == 0x7c00 ? (bits & 0x3ff ? NAN : INFINITY) : from_bits((bits & 0x7fff) << 13) * 0x1p112;
    return bits >> 15 ? -size : size;
}

static unsigned short to_half(double x) {
    if (x != x) return 0x7fff;
    int sign = std::signbit(x) << 15, exponent = fabs(x) < 0x1p-14 ? -14 : ilogb(x);
    return sign | (fabs(x) >= 65520 ? 0x7c00 : ((exponent + 14) << 10) + int(rint(ldexp(fabs(x), 10 - exponent))));
}

static double decode(Type type, const void* place) {
    unsigned byte = read_as<unsigned char>(place);
    switch (type) {
        case Type::f16: return from_half(read_as<unsigned short>(place));
        case Type::bf16: return from_bits(read_as<unsigned short>(place) << 16);
        case Type::tf32: return from_bits(read_as<unsigned>(place) & ~0x1fffu);
        case Type::e4m3: return (byte & 127) == 127 ? NAN : 256 * from_half((byte & 128) << 8 | (byte & 127) << 7);
        case Type::e5m2: return from_half(byte << 8);
        case Type::s8: return (signed char)byte;
        case Type::u8: return byte;
        case Type::s32: return read_as<int>(place);
        case Type::f32: return read_as<float>(place);
        default: return read_as<double>(place);
    }
}

static void encode(Type type, void* place, double value) {
    if (type == Type::f16) *(unsigned short*)place = to_half(value);
    else if (type == Type::s32) *(unsigned*)place = (long long)value;
    else if (type == Type::f32) *(float*)place = value;
    else *(double*)place = value;
}

static char* value_in(Registers registers, Type type, unsigned value) {
    return (char*)registers.begin()[value / packed(type)] + value % packed(type) * size_of(type);
}

static void use(Registers registers, bool writes) {
    for (const void* place : registers) check_registers(this_thread(), place, 4, writes);
}

void move_matrices(int site, bool stores, bool transposed, Registers registers, unsigned row) {
    const char* who = stores ? "stmatrix" : "ldmatrix";
    use(registers, !stores);
    Request own{site, registers, {}, {}, {}, {row}};
    auto lanes = gather(own, who);
    if (lanes.empty()) return;
    unsigned addresses[32], count = 8 * registers.size(), first = this_thread();
    char* rows[32];
    Stamp stamp = warp_stamp(Kind::instruction);
    for (unsigned n = 0; n < count; ++n) {
        rows[n] = locate(addresses[n] = lanes[n]->values[0], 16, 16, who);
        for (unsigned thread : {first + n, first + (n ^ 1)})  // other lanes than the one that names a row use it
            stores ? check_write(thread, addresses[n], 16, Kind::instruction, who) : check_read(thread, addresses[n], 16, false, who);
        (stores ? note_write : note_read)(addresses[n], 16, stamp);
    }
    for (unsigned n = 0; n < count; n += 8)
        (stores ? standin_tile_counts.stmatrix_conflicts : standin_tile_counts.ldmatrix_conflicts) += conflicts(addresses + n, 16);
    for (int lane = 0; lane < 32; ++lane)
        for (unsigned value = 0; value < 2 * registers.size(); ++value) {
            auto [row, column] = layouts::matrix(lane, value, transposed);
            char *shared = rows[row] + 2 * column, *held = value_in(lanes[lane]->d, Type::f16, value);
            stores ? memcpy(shared, held, 2) : memcpy(held, shared, 2);
        }
}

static double left_operand[16][32], right_operand[256][32];  // k runs along the rows of both

static void take_left(Product product, const std::vector<const Request*>& lanes) {
    for (int lane = 0; lane < 32; ++lane)
        for (unsigned value = 0; value < lanes[0]->a.size() * packed(product.a); ++value) {
            auto [row, k] = layouts::left(lane, value, product.m, packed(product.a));
            left_operand[row][k] = decode(product.a, value_in(lanes[lane]->a, product.a, value));
        }
}

static void multiply(Product product, const std::vector<const Request*>& lanes, bool accumulates, double scale) {
    for (int lane = 0; lane < 32; ++lane)
        for (unsigned value = 0; value < lanes[0]->d.size() * packed(product.d); ++value) {
            auto [row, column] = layouts::accumulator(lane, value);
            double sum = accumulates ? decode(product.d, value_in(lanes[lane]->c, product.d, value)) : 0;
            for (int k = 0; k < product.k; ++k) sum += scale * left_operand[row][k] * right_operand[column][k];
            encode(product.d, value_in(lanes[lane]->d, product.d, value), sum);
        }
}

void mma(int site, Product product, Registers d, Registers a, Registers b, Registers c) {
    use(a, false), use(b, false), use(c, false), use(d, true);
    Request own{site, d, a, b, c};
    auto lanes = gather(own, "mma");
    if (lanes.empty()) return;
    take_left(product, lanes);
    for (int lane = 0; lane < 32; ++lane)
        for (unsigned value = 0; value < b.size() * packed(product.b); ++value) {
            auto [k, column] = layouts::right(lane, value, packed(product.b));
            right_operand[column][k] = decode(product.b, value_in(lanes[lane]->b, product.b, value));
        }
    multiply(product, lanes, true, 1);
    ++standin_tile_counts.mma;
}

// Holds all `count` rows of a shared operand until the wait, and decodes `wanted` of them from `first` on.
static void take_shared(u64 bits, Type type, bool transposed, unsigned count, unsigned first, unsigned wanted, double (*into)[32]) {
    layouts::Descriptor descriptor(bits);
    if (bits & 0x3fffc000c000c000) fail(ILLEGAL_INSTRUCTION, "a descriptor has a base offset or reserved bits");
    if (descriptor.start >> 3 & (descriptor.span - 16)) fail(MISALIGNED, "a descriptor starts inside its swizzle's pattern");
    unsigned size = size_of(type), run = 16 / size;
    for (unsigned outer = 0; outer < count; outer += transposed ? run : 1)
        for (unsigned k = 0; k < 32 / size; k += transposed ? 1 : run) {
            unsigned address = descriptor.address(transposed, outer, k, size);
            const char* chunk = locate(address, 16, 16, "wgmma");
            check_read(this_thread() + address / 16 % 32, address, 16, true, "wgmma");
            ++now->chunks[address / 16].holders;
            now->warps[this_thread() / 32].operands.add(address);
            for (unsigned n = 0; n < run && outer - first < wanted; ++n)
                (transposed ? into[outer - first + n][k] : into[outer - first][k + n]) = decode(type, chunk + n * size);
        }
}

// A later `wgmma` of the same shape may take over accumulators, and any may read the same left operand.
static void hold(Registers registers, int columns) {
    Thread& thread = now->threads[this_thread()];
    std::vector<HeldRegisters> runs;
    for (const void* place : registers) {
        if (thread.written[size_t(place) / 4 % thread.written.size()])
            fail(HAZARD, "wgmma uses a register that was written with no wgmma.fence since");
        if (!runs.empty() && runs.back().first + runs.back().bytes == place) runs.back().bytes += 4;
        else runs.push_back({(const char*)place, 4, now->warps[this_thread() / 32].operands.committed, columns});
    }
    for (HeldRegisters run : runs) {
        bool is_new = true;
        for (HeldRegisters& held : thread.held) {
            if (run.first >= held.first + held.bytes || held.first >= run.first + run.bytes) continue;
            if (held.columns != columns) fail(HAZARD, "a register is touched before the wait for the wgmma that uses it");
            if (held.first == run.first && held.bytes == run.bytes) held.group = run.group, is_new = false;
        }
        if (is_new) thread.held.push_back(run);
    }
}

// The result is written at once, but the registers may not be touched until the wait.
static void start_product(int site, Product product, Registers d, Registers in_registers, u64 a, u64 b, Modifiers how) {
    if (!now->warps[this_thread() / 32].is_fenced) fail(HAZARD, "no wgmma.fence comes before the first wgmma");
    hold(d, product.n), hold(in_registers, 0);
    u64 form = product.n << 3 | (how.accumulates != 0) << 2 | how.transposed_a << 1 | how.transposed_b;
    Request own{site, d, in_registers, {}, d, {a, b, form}};
    auto lanes = gather(own, "wgmma");
    if (lanes.empty()) return;
    agree_in_warpgroup(lanes, "wgmma");
    if (in_registers.size()) take_left(product, lanes);
    else take_shared(a, product.a, how.transposed_a, 64, this_thread() / 32 % 4 * 16, 16, left_operand);
    take_shared(b, product.b, how.transposed_b, product.n, 0, product.n, right_operand);
    multiply(product, lanes, how.accumulates, int(how.scale_a) * int(how.scale_b));
    standin_tile_counts.wgmma += this_thread() % 128 == 0;
}

void wgmma(int site, Product product, Registers d, Registers a, u64 b, Modifiers how) { start_product(site, product, d, a, 0, b, how); }
void wgmma(int site, Product product, Registers d, u64 a, u64 b, Modifiers how) { start_product(site, product, d, {}, a, b, how); }

// The warp, for the one lane that acts for it.
static Warp* with_warpgroup(int site, u64 operand, const char* who) {
    Request own{site, {}, {}, {}, {}, {operand}};
    auto lanes = gather(own, who);
    if (lanes.empty()) return nullptr;
    agree_in_warpgroup(lanes, who);
    return &now->warps[this_thread() / 32];
}

void wgmma_fence(int site) {
    if (Warp* warp = with_warpgroup(site, 0, "wgmma.fence")) warp->is_fenced = true;
    now->threads[this_thread()].written.reset();
}

void wgmma_commit(int site) {
    if (Warp* warp = with_warpgroup(site, 0, "wgmma.commit_group")) warp->operands.commit();
}

void wgmma_wait(int site, unsigned pending) {
    if (Warp* warp = with_warpgroup(site, pending, "wgmma.wait_group")) {
        Stamp stamp = warp_stamp(Kind::none);
        warp->operands.wait(pending, [&](unsigned address) { --now->chunks[address / 16].holders, note_read(address, 16, stamp); });
    }
    auto& held = now->threads[this_thread()].held;
    unsigned committed = now->warps[this_thread() / 32].operands.committed;
    held.erase(std::remove_if(held.begin(), held.end(), [&](auto& run) { return run.group + pending < committed; }), held.end());
}

}  // namespace standin::tiles
