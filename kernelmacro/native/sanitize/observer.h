// What a sanitized kernel tells the library in ../observer, which is compiled once for all kernels.

// helper: Use Verdict Space ArrayShape Divergence BlockObserver Observer is_poison fill_poison
enum class Use : unsigned char { READ, WRITE, ATOMIC_READ, ATOMIC_WRITE, ATOMIC_UPDATE };
enum class Verdict : unsigned char { GO_ON, YIELD, PARK, STOP };
enum class Space : unsigned char { READ_ONLY, GLOBAL, SHARED, LOCAL };
enum class Divergence : unsigned char { BARRIER, MASK, OUTSIDE_MASK };

struct ArrayShape {
    Space space;
    const char* first;
    unsigned site, item_bytes, alignment;
    int rank;
    const long long *lengths, *strides;  // in elements
};

struct BlockObserver {
    virtual Verdict declare(const ArrayShape&) = 0;
    virtual Verdict access(int thread, const char* place, unsigned bytes, unsigned site, Use) = 0;
    virtual Verdict read_poison(int thread, const char* place, unsigned bytes, unsigned site) = 0;
    virtual Verdict wrote_poison(const char* place, unsigned bytes) = 0;
    virtual Verdict fence(int thread) = 0;
    virtual Verdict barrier() = 0;
    virtual Verdict warp_barrier(int warp, unsigned lanes) = 0;
    virtual void diverged(Divergence, int thread, unsigned site, unsigned mask, int other, unsigned other_site) = 0;

    // Blocks take turns. The first two say whether anything has been found.
    virtual bool pause() = 0;
    virtual bool end() = 0;
    virtual void resume() = 0;

    virtual void grid_barrier() = 0;  // said once, for all blocks
};

struct Setting {
    int block[3], grid[3];
    bool finely_ordered;  // the kernel has a fence or a warp barrier
    bool has_points;      // it has `over`, so its blocks are not of its own making
};

struct Observer {
    // Returns null if memory has run out.
    virtual BlockObserver* begin_block(unsigned long long number, const Setting&) = 0;
};

// Memory that nothing has written holds this pattern, so only accesses that meet it need a closer look.
constexpr char POISON[] = "\xcb\xd7\xe3\xc9\xdd\xef\xc5\xf1\xcb\xd7\xe3\xc9\xdd\xef\xc5\xf1\xcb\xd7\xe3\xc9\xdd\xef\xc5\xf1";

inline bool is_poison(const void* place, unsigned bytes) {
    return __builtin_memcmp(place, POISON + (unsigned long long)place % 8, bytes) == 0;
}

inline void fill_poison(char* first, unsigned long long bytes) {
    for (char* const end = first + bytes; first != end; first++) *first = POISON[(unsigned long long)first % 8];
}
