// An attention's operands, and which keys each of its queries sees.
#include "common.cuh"

constexpr int TILE = 64, THREADS = 128;

template <class T> struct Heads { T *q, *k, *v; };

struct Problem {
    i64 heads, queries, keys, depth, value_depth, sharers, query_stride, key_stride, value_stride, causal;
    const void* mask;  // Of the kernel's type M: bool, or T for one that is added.
    i64 mask_strides[4];
    const i64* key;
    const int* segments;
    const int2* spans;  // From `find_spans`.
    const int* starts;  // In a cache, the slot of each sample's first query.
    i64 window;
    float scale, cap, dropout;
};

// Where a row's table of `steps` slots keeps a segment. Ids that share a slot only widen its span.
inline u32 slot_of(int id, i64 steps) { return u32(id) % u32(steps); }

// A strided matrix in global memory.
template <class T> struct Matrix {
    T* data;
    int rows, cols;
    i64 stride;
};

// Scores are to base 2.
inline float masked(float score, bool is_visible) { return is_visible ? score : -INFINITY; }
inline float masked(float score, float bias) { return bias == -INFINITY ? bias : score + bias * LOG2_E; }

// One head of one sample. `sharers` heads in a row have the same keys and values.
struct Head {
    const Problem& p;
    u32 number;
    i64 sample = number / u32(p.heads), head = number % u32(p.heads), group = u32(head) / u32(p.sharers),
        key = p.key ? *p.key : 0;
    int start = 0, window = 0, written = p.keys;

    void enter_cache() { start = p.starts[sample], window = p.window, written = min(written, start + int(p.queries)); }
    int oldest(int query) const { return window ? max(min(start + query + 1, written) - window, 0) : 0; }

    template <class T> Matrix<T> part(T* x, i64 place, i64 rows, i64 cols, i64 stride) const {
        return {x + sample * rows * stride + place * cols, int(rows), int(cols), stride};
    }
    template <class T> Matrix<T> shared_part(T* x, i64 cols, i64 stride) const {
        return {part(x, group, p.keys, cols, stride).data, written, int(cols), stride};
    }
    template <class T> Matrix<T> queries(T* x) const { return part(x, head, p.queries, p.depth, p.query_stride); }
    template <class T> Matrix<T> keys(T* x) const { return shared_part(x, p.depth, p.key_stride); }
    template <class T> Matrix<T> values(T* x) const { return shared_part(x, p.value_depth, p.value_stride); }
    template <class T> Matrix<T> results(T* x) const {
        return part(x, head, p.queries, p.value_depth, p.heads * p.value_depth);
    }

    int segment(int step) const { return p.segments[sample * p.keys + step]; }

    // The start and stop of the steps that share a segment with any of a tile's. Each warp finds them for itself.
    template <bool SEGMENTED> int2 span(int top, int steps) const {
        if constexpr (!SEGMENTED) return {0, steps};
        int2 reach = {};
        UNROLLED for (int part = 0; part < TILE; part += WARP) {
            int step = min(top + part + int(threadIdx.x % WARP), steps - 1);
            int2 own = p.spans[sample * steps + slot_of(segment(step), steps)];
            reach = {max(reach.x, own.x), max(reach.y, own.y)};
        }
        auto further = [](int a, int b) { return max(a, b); };
        return {steps - across<WARP>(reach.x, further), across<WARP>(reach.y, further)};
    }
    bool is_all_of(int id, int top) const {
        int step = top + threadIdx.x % WARP;
        return __all_sync(ALL_LANES, segment(step) == id && segment(step + WARP) == id);
    }

    template <bool SEGMENTED> bool sees_all(int query_top, int key_top) const {
        bool is_clear = !p.mask && query_top + TILE <= p.queries && key_top + TILE <= written &&
                        (!p.causal || key_top <= start + query_top - TILE);
        return is_clear && (!window || key_top >= oldest(query_top + TILE)) &&
               (!SEGMENTED || (is_all_of(segment(key_top), key_top) && is_all_of(segment(key_top), query_top)));
    }
    template <class M, bool SEGMENTED> float seen(float score, int query, int other) const {
        if (query >= int(p.queries) || other >= written || (p.causal && other > start + query) ||
            (window && other < oldest(query)))
            return -INFINITY;
        if (SEGMENTED && segment(query) != segment(other)) return -INFINITY;
        return with_mask<M>(score, query, other);
    }
    template <class M> float with_mask(float score, int query, int other, int later_heads = 0) const {
        const i64* by = p.mask_strides;
        if (!p.mask) return score;
        i64 at = sample * by[0] + (head + later_heads) * by[1] + query * by[2] + other * by[3];
        return masked(score, Wide<M>(static_cast<const M*>(p.mask)[at]));
    }
    template <bool CAPS> float score(float product) const {
        return CAPS ? tanhf(product * (p.scale / p.cap)) * (p.cap * LOG2_E) : product * (p.scale * LOG2_E);
    }
    bool keeps(int query, int other) const {
        return uniform(key, (number * u32(p.queries) + query) * u32(p.keys) + other) >= p.dropout;
    }
};
