// The counter behind a barrier for the whole grid. Its parties are blocks on a GPU, and workers on the host.

// helper: GridCount
// One word holds how many parties wait, how many have ended, and a top bit that flips whenever those add up to all.
// The counts are zero again once all have ended.
struct GridCount {
    static constexpr unsigned WAITS = 1, ENDS = 1 << 15, FLIP = 1u << 31;

    // `add` changes the word atomically, and gives its old value. So does this.
    template <class Add> __device__ static unsigned count(unsigned event, unsigned parties, Add add) {
        const unsigned old = add(event), counts = (old + event) & ~FLIP;
        const unsigned waiting = counts % ENDS, ended = counts / ENDS;
        if (waiting + ended == parties) add(waiting ? FLIP - waiting : 0u - counts);
        return old;
    }
};
