// Happens-before. One clock ticks at every synchronisation, and each access carries its reading.
//
// Barriers need only the time of the latest. What fences and atomics pass on goes through a graph of channels.

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

using Time = uint32_t;

struct Access {
    uint32_t block;  // counted from 1, so that 0 is no access
    Time time;
    uint32_t thread : 10, site : 22;
};

// Names one thread, or all of a block.
using Who = uint64_t;
constexpr unsigned WHOLE_BLOCK = 1024;
static Who who(uint32_t block, unsigned thread) { return Who(block) << 11 | thread; }

// A growing set of accesses. Whoever looked at it at some time knows only what it held then.
struct Channel;
struct View { Channel* channel; Time time; };

struct Channel {
    struct Stamp { Time added, until; };  // all that somebody did before `until`
    struct Link { Time added; View view; };

    std::unordered_map<Who, std::vector<Stamp>> stamps;
    std::vector<Link> links;
    uint64_t last_search = 0;
    Time searched_until = 0;

    template <class Entries> static size_t count_until(const Entries& entries, Time time) {
        const auto known = [time](const auto& entry) { return entry.added <= time; };
        return std::partition_point(entries.begin(), entries.end(), known) - entries.begin();
    }

    bool has(Who whose, Time done, Time seen) const {
        const auto found = stamps.find(whose);
        const size_t count = found == stamps.end() ? 0 : count_until(found->second, seen);
        return count && done < found->second[count - 1].until;
    }
};

class History {
  public:
    Time now = 1, last_grid_barrier = 0;

    void stamp(Channel*& channel, Who whose, Time until) {
        auto& stamps = made(channel).stamps[whose];
        if (stamps.empty() || stamps.back().until < until) stamps.push_back({++now, until});
    }

    void link(Channel*& channel, View view) {
        if (!view.channel) return;
        auto& links = made(channel).links;
        if (links.empty() || links.back().view.channel != view.channel || links.back().view.time < view.time)
            links.push_back({++now, view});
    }

    // No link that is older than the access can lead to it. The first after it often does, and so do the newest.
    // If the access is an atomic write of `flag`, any later view of that will do.
    bool reaches(Channel* start, const Access& access, const Channel* flag) {
        if (!start) return false;
        searches++;
        trail.clear();
        for (View view = {start, now};;) {
            Channel& channel = *view.channel;
            if (view.time > access.time && (channel.last_search != searches || channel.searched_until < view.time)) {
                if (&channel == flag) return true;
                channel.last_search = searches, channel.searched_until = view.time;
                for (const unsigned thread : {unsigned(access.thread), WHOLE_BLOCK})
                    if (channel.has(who(access.block, thread), access.time, view.time)) return true;
                const Channel::Link* const links = channel.links.data();
                trail.push_back({links + Channel::count_until(channel.links, access.time),
                                 links + Channel::count_until(channel.links, view.time), false});
            }
            while (!trail.empty() && trail.back().first == trail.back().end) trail.pop_back();
            if (trail.empty()) return false;
            view = trail.back().take().view;
        }
    }

  private:
    struct Step {
        const Channel::Link *first, *end;
        bool has_begun;
        const Channel::Link& take() { return std::exchange(has_begun, true) ? *--end : *first++; }
    };

    std::deque<Channel> channels;
    std::vector<Step> trail;
    uint64_t searches = 0;

    Channel& made(Channel*& channel) { return *(channel ? channel : channel = &channels.emplace_back()); }
};

// What the threads of one block know to have happened.
class BlockOrder {
  public:
    uint32_t block = 0;
    Time last_barrier = 0;

    explicit BlockOrder(History& history) : history(history) {}

    void begin(uint32_t number) {
        for (const int thread : involved) threads[thread] = {};
        for (; synced_warps; synced_warps &= synced_warps - 1)
            std::fill_n(&lanes_seen[32 * __builtin_ctz(synced_warps)], 32, Lanes{});
        involved.clear();
        block = number, last_barrier = 0, known = released = nullptr;
    }

    // Whether program order or a barrier puts the access before what the thread does now.
    bool plainly_precedes(const Access& access, unsigned thread) const {
        if (access.block != block) return access.block == 0 || access.time < history.last_grid_barrier;
        if (access.time < last_barrier || access.thread == thread) return true;
        return synced_warps && (access.thread ^ thread) < 32 && access.time < lanes_seen[thread][access.thread % 32];
    }

    bool precedes(const Access& access, unsigned thread, const Channel* flag = nullptr) {
        return plainly_precedes(access, thread) || history.reaches(threads[thread].known, access, flag) ||
               history.reaches(known, access, flag);
    }

    // It also serves as the fence on either side of an atomic flag, as in the CUDA Programming Guide's own reduction.
    void barrier() {
        for (const int number : involved) {
            Thread& thread = threads[number];
            take_heard(thread);
            if (thread.has_learnt) history.link(known, {thread.known, history.now});
            if (thread.fence.time > last_barrier) publish_fence(number, released);
            thread.has_learnt = false;
        }
        last_barrier = ++history.now;
    }

    void warp_barrier(int warp, unsigned lanes) {
        Lanes seen{};
        Channel *shared = nullptr, *fenced = nullptr;
        for_lanes(warp, lanes, [&](int thread) {
            if (threads[thread].fence.time > std::max(last_barrier, threads[thread].relayed.time)) publish_fence(thread, fenced);
            for (int lane = 0; lane < 32; lane++) seen[lane] = std::max(seen[lane], lanes_seen[thread][lane]);
            if (threads[thread].has_learnt) history.link(shared, {threads[thread].known, history.now});
        });
        const Time time = ++history.now;
        for_lanes(0, lanes, [&](int lane) { seen[lane] = time; });
        for_lanes(warp, lanes, [&](int thread) {
            lanes_seen[thread] = seen;
            if (shared) learn(involve(thread), {shared, time});
            if (!fenced) return;
            View& relayed = involve(thread).relayed;
            history.link(fenced, relayed);
            relayed = {fenced, history.now};
        });
        synced_warps |= 1u << warp;
    }

    // What the thread's atomics have heard becomes known, and its later atomics will pass on all that it knows now.
    void fence(int number) {
        Thread& thread = involve(number);
        take_heard(thread);
        thread.fence = {++history.now, last_barrier, lanes_seen[number]};
    }

    void hear(int number, Channel* flag) {
        if (!flag) return;
        auto& heard = involve(number).heard;
        const auto recent = heard.end() - std::min<size_t>(heard.size(), 8);  // a waiter reads the same few flags
        const auto same = std::find_if(recent, heard.end(), [flag](View view) { return view.channel == flag; });
        (same == heard.end() ? heard.emplace_back() : *same) = {flag, history.now};
    }

    void publish(int number, Channel*& flag) {
        if (threads[number].fence.time) publish_fence(number, flag);
        history.link(flag, {released, last_barrier});
        history.link(flag, threads[number].relayed);
    }

  private:
    using Lanes = std::array<Time, 32>;
    struct Fence { Time time, barrier; Lanes lanes; };

    struct Thread {
        Channel* known = nullptr;
        std::vector<View> heard;
        Fence fence = {};
        View relayed = {};  // the fences that other lanes made before its warp barriers
        bool is_involved = false, has_learnt = false;  // since the block began; since the last barrier
    };

    History& history;
    Channel *known = nullptr, *released = nullptr;  // by all the threads, as of the last barrier
    unsigned synced_warps = 0;
    std::vector<int> involved;
    std::array<Lanes, 1024> lanes_seen = {};
    std::array<Thread, 1024> threads;

    template <class Visit> static void for_lanes(int warp, unsigned lanes, Visit visit) {
        for (; lanes; lanes &= lanes - 1) visit(32 * warp + __builtin_ctz(lanes));
    }

    Thread& involve(int number) {
        if (!threads[number].is_involved) involved.push_back(number), threads[number].is_involved = true;
        return threads[number];
    }

    void learn(Thread& thread, View view) { history.link(thread.known, view), thread.has_learnt = true; }

    void take_heard(Thread& thread) {
        for (const View view : thread.heard) learn(thread, view);
        thread.heard.clear();
    }

    void publish_fence(int number, Channel*& channel) {
        const Fence& fence = threads[number].fence;
        history.stamp(channel, who(block, number), fence.time);
        if (fence.barrier) history.stamp(channel, who(block, WHOLE_BLOCK), fence.barrier);
        for (int lane = 0; lane < 32; lane++)
            if (fence.lanes[lane] > fence.barrier) history.stamp(channel, who(block, (number & ~31) + lane), fence.lanes[lane]);
        history.link(channel, {threads[number].known, fence.time});
        history.link(channel, {known, fence.time});
    }
};
