// Where the matrix instructions keep each element. The compiler has its own tables, and both are tested against CuTe's.
#pragma once

namespace standin::layouts {

struct Place { int row, column; };

// An M x K left operand with `packed` values in each register. A warpgroup's warps have 16 rows each.
inline Place left(int thread, int value, int rows, int packed) {
    int reg = value / packed, column = thread % 4 * packed + value % packed, row = thread / 32 * 16 + thread % 32 / 4;
    if (rows == 8) return {row, column + reg * 4 * packed};
    return {row + (reg & 1) * 8, column + (reg >> 1) * 4 * packed};
}

// A K x 8 right operand.
inline Place right(int lane, int value, int packed) {
    return {(value / packed * 4 + lane % 4) * packed + value % packed, lane / 4};
}

inline Place accumulator(int thread, int value) {
    return {thread / 32 * 16 + thread % 32 / 4 + (value & 2) * 4, (value >> 2) * 8 + thread % 4 * 2 + (value & 1)};
}

// For `ldmatrix` and `stmatrix`: the row is the lane that gives the address, and values have 16 bits.
inline Place matrix(int lane, int value, bool transposed) {
    int first = value / 2 * 8, across = lane % 4 * 2 + value % 2;
    return transposed ? Place{first + across, lane / 4} : Place{first + lane / 4, across};
}

// A span of 16 bytes means no swizzle.
inline unsigned swizzle(unsigned address, unsigned span) { return address ^ (address >> 3 & (span - 16)); }

struct Descriptor {
    unsigned start, leading, stride, span;

    explicit Descriptor(unsigned long long bits)
        : start((bits & 0x3fff) << 4), leading((bits >> 16 & 0x3fff) << 4), stride((bits >> 32 & 0x3fff) << 4),
          span(bits >> 62 ? 256 >> (bits >> 62) : 16) {}

    // `outer` counts along M or N.
    unsigned address(bool transposed, unsigned outer, unsigned k, unsigned size) const {
        unsigned row = transposed ? k : outer, byte = (transposed ? outer : k) * size;
        bool swapped = transposed && span == 16;
        unsigned groups = row / 8 * (swapped ? leading : stride), panels = byte / span * (swapped ? stride : leading);
        return swizzle(start + groups + panels + row % 8 * span + byte % span, span);
    }
};

}  // namespace standin::layouts
