// Neighbouring numbers, moved in as few accesses as their address allows.

// helper: Words
// What one access moves. Its parts are whole registers, or nvcc would move 16-bit numbers in smaller pieces.
template <int BYTES> struct alignas(BYTES) Words {
    unsigned parts[BYTES / 4];
};

// helper: load_wide
// The items fill an aligned word, which starts that many bytes from the element.
template <int FURTHER, class... Items> __device__ inline void load_wide(const void* element, Items&... items) {
    using Word = km::Words<(sizeof(Items) + ...)>;
    const Word word = *(const Word*)((const char*)element + FURTHER);
    const char* next = (const char*)&word;
    ((km::copy_bytes(&items, next, sizeof items), next += sizeof items), ...);
}

// helper: store_wide
template <int FURTHER, class... Items> __device__ inline void store_wide(void* element, Items... items) {
    using Word = km::Words<(sizeof(Items) + ...)>;
    Word word;
    char* next = (char*)&word;
    ((km::copy_bytes(next, &items, sizeof items), next += sizeof items), ...);
    *(Word*)((char*)element + FURTHER) = word;
}

// helper: Packed
// The widest access, of at most 16 bytes, that the elements are a whole number of.
template <class T, int N> struct alignas(N * sizeof(T) % 16 ? N * sizeof(T) & (0 - N * sizeof(T)) : 16) Packed {
    T items[N];
};

// helper: load_vector
// These two serve where the compiler cannot prove the alignment.
template <int N, class T, class... Items> __device__ inline void load_vector(const T* first, Items&... items) {
    if ((unsigned long long)first % alignof(km::Packed<T, N>) == 0) {
        const km::Packed<T, N> packed = *(const km::Packed<T, N>*)first;
        int k = 0;
        ((items = packed.items[k++]), ...);
    } else {
        ((items = *first++), ...);
    }
}

// helper: store_vector
template <int N, class T, class... Items> __device__ inline void store_vector(T* first, Items... items) {
    if ((unsigned long long)first % alignof(km::Packed<T, N>) == 0) *(km::Packed<T, N>*)first = {{T(items)...}};
    else ((*first++ = T(items)), ...);
}
