// `cp.async`, tensor maps and the copy engine. A destination holds poison until the wait for its copy.
#include <algorithm>
#include <utility>

#include "tiles.h"

namespace standin::tiles {

struct TensorMap {
    static constexpr u64 VALID = 0x70614d726f736e54;
    u64 mark;
    char* address;
    u64 shape[5], strides[5];
    unsigned short box[5], rank, item, span, fill;
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

static void start_load(Piece& piece, Kind kind, const char* who) {
    char* to = locate(piece.shared, piece.size, piece.size, who);
    check_write(this_thread(), piece.shared, piece.size, kind, who);
    note_write(piece.shared, piece.size, {0, 0, Kind::in_flight});
    memset(to, POISON, piece.size);
    if (piece.given) memcpy(piece.bytes, piece.global, piece.given);
}

static void land(const Piece& piece, Stamp stamp) {
    if (piece.given && memcmp(piece.bytes, piece.global, piece.given))
        fail(HAZARD, "the source of a copy changed before the wait for it");
    memcpy(locate(piece.shared, piece.size, 1, "a copy"), piece.bytes, piece.size);
    note_write(piece.shared, piece.size, stamp);
}

void land(const Copy& copy, Stamp stamp) {
    for (const Piece& piece : copy) land(piece, stamp);
}

void copy(unsigned to, u64 from, unsigned size, unsigned given) {
    if (given > size) fail(ILLEGAL_INSTRUCTION, "cp.async is to read more than it writes");
    if (given && from % size) fail(MISALIGNED, "cp.async needs a source that is a multiple of " + std::to_string(size));
    if (given) check_pointer((char*)from + given);
    Piece piece{to, (char*)from, size, given};
    start_load(piece, Kind::instruction, "cp.async");
    auto& copies = now->threads[this_thread()].copies;
    now->copied[{this_thread() / 32, copies.committed, unsigned(copies.all.back().size()), size}][this_thread() % 32] = to;
    copies.add(piece);
}

void copy_commit() { now->threads[this_thread()].copies.commit(); }

void copy_wait(unsigned pending) {
    now->threads[this_thread()].copies.wait(pending, [](Piece& piece) { land(piece, own_stamp(Kind::instruction)); });
}

// The box in pieces of 16 bytes, each with the number of them that lie inside the array.
static Copy pieces_of(u64 map_address, Coordinates corner, unsigned shared, const char* who) {
    if (map_address % 64) fail(MISALIGNED, "a tensor map must lie at a multiple of 64 bytes");
    const TensorMap& map = *(const TensorMap*)map_address;
    if (map.mark != TensorMap::VALID) fail(ILLEGAL_INSTRUCTION, "a tensor map was not made by cuTensorMapEncodeTiled");
    if (map.rank != corner.size()) fail(ILLEGAL_INSTRUCTION, who + std::string(" and its tensor map differ in rank"));
    if (int(*corner.begin()) * long(map.item) % 16) fail(MISALIGNED, "a box must start at a multiple of 16 bytes");
    unsigned row_bytes = map.box[0] * map.item, rows = 1;
    for (int axis = 1; axis < map.rank; ++axis) rows *= map.box[axis];
    locate(shared, rows * row_bytes, 8 * map.span, who);
    check_pointer(map.address);
    Copy pieces;
    for (unsigned row = 0; row < rows; ++row) {
        char* start = map.address;
        bool is_inside = true;
        for (unsigned axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
            u64 index = long(int(corner.begin()[axis])) + rest % map.box[axis];
            is_inside &= index < map.shape[axis], start += index * map.strides[axis];
        }
        for (unsigned byte = 0; byte < row_bytes; byte += 16) {
            long at = int(*corner.begin()) * long(map.item) + byte, left = map.shape[0] * map.item - at;
            unsigned given = is_inside && at >= 0 ? std::clamp(left, 0l, 16l) : 0;
            Piece piece{layouts::swizzle(shared + row * row_bytes + byte, map.span), start + at, 16, given};
            std::fill_n((unsigned short*)piece.bytes, 8, map.fill);
            pieces.push_back(piece);
        }
    }
    ++standin_tile_counts.tensor_copies;
    return pieces;
}

void tensor_load(unsigned to, u64 map, Coordinates corner, unsigned barrier) {
    Barrier& counter = barrier_at(barrier, true);
    Copy pieces = pieces_of(map, corner, to, "a tensor load");
    for (Piece& piece : pieces) start_load(piece, Kind::async, "a tensor load");
    counter.loads.push_back(std::move(pieces));
    now->stalls = 0;
}

void tensor_store(u64 map, Coordinates corner, unsigned from) {
    for (u64 index : corner)
        if (int(index) < 0) fail(ILLEGAL_INSTRUCTION, "a tensor store starts before its array");
    Copy pieces = pieces_of(map, corner, from, "a tensor store");
    for (Piece& piece : pieces) {
        if (piece.given) check_read(this_thread(), piece.shared, piece.given, true, "a tensor store");
        ++now->chunks[piece.shared / 16].holders;
        memcpy(piece.bytes, locate(piece.shared, 16, 16, "a tensor store"), 16);
        if (piece.given) memset(piece.global, POISON, piece.given);
    }
    now->threads[this_thread()].stores.add({std::move(pieces)});
}

void store_commit() { now->threads[this_thread()].stores.commit(); }

static void write_out(Store& store) {
    for (const Piece& piece : store.pieces) {
        if (std::count(piece.global, piece.global + piece.given, char(POISON)) != piece.given)
            fail(HAZARD, "the destination of a tensor store changed before the wait for it");
        if (piece.given) memcpy(piece.global, piece.bytes, piece.given);
    }
}

void store_wait(bool only_read, unsigned pending) {
    auto& stores = now->threads[this_thread()].stores;
    for (size_t group = 0; group + pending + 1 < stores.all.size(); ++group)
        for (Store& store : stores.all[group]) {
            if (std::exchange(store.is_read, true)) continue;
            for (const Piece& piece : store.pieces)
                --now->chunks[piece.shared / 16].holders, note_read(piece.shared, 16, own_stamp(Kind::none));
        }
    if (!only_read) stores.wait(pending, write_out);
}

void finish_copies() {
    for (auto& [address, barrier] : now->barriers)
        if (!barrier.loads.empty()) crash(HAZARD, "the block ended before the wait for a tensor load");
    for (Thread& thread : now->threads)
        for (auto& group : thread.stores.all)
            for (Store& store : group) {
                if (!store.is_read) crash(HAZARD, "the block ended before the wait for a tensor store");
                write_out(store);
            }
    for (auto& [key, addresses] : now->copied)
        for (unsigned size = key[3], lane = 0; lane < 32; lane += 128 / size)
            standin_tile_counts.cp_async_conflicts += conflicts(&addresses[lane], size);
}

static TensorMap encode(CUtensorMapDataType type, unsigned rank, void* address, const cuuint64_t* shape,
                        const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, unsigned swizzle,
                        unsigned fill) {
    constexpr unsigned short ITEMS[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    REQUIRE(type <= CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 && swizzle <= 3, NOT_SUPPORTED, "the stand-in lacks this type or swizzle");
    REQUIRE(rank - 1 < 5, INVALID_VALUE, "a tensor map has 1 to 5 axes");
    REQUIRE(address && size_t(address) % 16 == 0, INVALID_VALUE, "a tensor must start at a multiple of 16 bytes");
    REQUIRE(fill <= (type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16), INVALID_VALUE, "only floats can be filled with NaN");
    TensorMap map{TensorMap::VALID, (char*)address};
    map.rank = rank, map.item = ITEMS[type], map.span = 16 << swizzle, map.fill = fill ? 0x7ff7 : 0;
    u64 bytes = map.item;
    for (unsigned axis = 0; axis < rank; ++axis) {
        REQUIRE(shape[axis] - 1 < 1ull << 32, INVALID_VALUE, "a tensor's axis has 1 to 2^32 elements");
        REQUIRE(box[axis] - 1 < 256, INVALID_VALUE, "a box's axis has 1 to 256 elements");
        REQUIRE(steps[axis] - 1 < 8, INVALID_VALUE, "an element stride is from 1 to 8");
        REQUIRE(!axis || steps[axis] == 1, NOT_SUPPORTED, "the stand-in lacks element strides");
        map.shape[axis] = shape[axis], map.box[axis] = box[axis], map.strides[axis] = axis ? strides[axis - 1] : 0;
        REQUIRE(map.strides[axis] % 16 == 0 && map.strides[axis] < 1ull << 40, INVALID_VALUE,
                "a stride is a multiple of 16 bytes, below 2^40");
        bytes *= box[axis];
    }
    unsigned row = box[0] * map.item;
    REQUIRE(row % 16 == 0, INVALID_VALUE, "a box's row is a multiple of 16 bytes");
    REQUIRE(!swizzle || row <= map.span, INVALID_VALUE, "a box's row is longer than its swizzle");
    REQUIRE(!swizzle || row == map.span, NOT_SUPPORTED, "the stand-in lacks rows that are shorter than their swizzle");
    REQUIRE(bytes <= MOST_SHARED, INVALID_VALUE, "a box is larger than shared memory");
    return map;
}

}  // namespace standin::tiles

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) DRIVER(
    REQUIRE(arch_of(current()->device) >= 90, NOT_SUPPORTED, "tensor maps need sm_90");
    volatile size_t place = size_t(result);  // the compiler takes it to be aligned
    REQUIRE(place && place % 64 == 0, INVALID_VALUE, "a tensor map must lie at a multiple of 64 bytes");
    REQUIRE(unsigned(promotion) <= 3, INVALID_VALUE, "no such L2 promotion");
    REQUIRE(!interleave, NOT_SUPPORTED, "the stand-in lacks interleaved tensors");
    tiles::TensorMap map = tiles::encode(type, rank, address, shape, strides, box, steps, swizzle, fill);
    memcpy((char*)place, &map, sizeof map))
