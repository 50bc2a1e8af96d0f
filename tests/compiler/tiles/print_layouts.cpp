// Prints lines of JSON: [what, its parameters, CuTe's table, the stand-in's table].
#include <cstdio>
#include <cute/tensor.hpp>
#include <cute/atom/copy_atom.hpp>
#include <cute/atom/mma_atom.hpp>
#include <string>

#include "../../standin/device/layouts.h"

using namespace cute;
namespace ours = standin::layouts;

template <class First, class Second> void show(const char* what, std::string parameters, int outer, int inner, First cute, Second standin) {
    auto table = [&](auto entry) {
        for (int n = 0; n < outer * inner; ++n) printf("%s%d", n ? "," : ",[", int(entry(n / inner, n % inner)));
        printf("]");
    };
    printf("\n[\"%s\",[%s]", what, parameters.c_str()), table(cute), table(standin), printf("]\n");
}

template <class... T> std::string list(T... values) { return (("," + std::to_string(values)) + ...).substr(1); }

// CuTe counts the elements of A and D down the columns, and those of B along the rows.
template <class Op, class Traits = MMA_Traits<Op>> void fragments() {
    constexpr int m = size<0>(typename Traits::Shape_MNK{}), n = size<1>(typename Traits::Shape_MNK{}), k = size<2>(typename Traits::Shape_MNK{});
    constexpr int bytes = sizeof(typename Traits::ValTypeA), packed = bytes == 8 ? 1 : 4 / bytes, threads = m == 64 ? 128 : 32;
    auto down = [](ours::Place place) { return place.row + m * place.column; };
    std::string form = list(m, n, k, bytes);
    show("a", form, threads, m * k / threads, typename Traits::ALayout{}, [&](int t, int v) { return down(ours::left(t, v, m, packed)); });
    show("d", form, threads, m * n / threads, typename Traits::CLayout{}, [&](int t, int v) { return down(ours::accumulator(t, v)); });
    if (m < 64)
        show("b", form, 32, n * k / 32, typename Traits::BLayout{}, [&](int t, int v) {
            return ours::right(t, v, packed).row * n + ours::right(t, v, packed).column;
        });
}

// Each value's place, as 8 times the lane that gives its row, plus its column. CuTe counts bits.
template <class InMemory, class InRegisters> void matrices(int count, bool transposed) {
    auto cute = [](int lane, int value) {
        for (int place = 0;; ++place)
            if (InMemory{}(place / 8, place % 8 * 16) == InRegisters{}(lane, 16 * value)) return place;
    };
    show("matrix", list(count, transposed), 32, 2 * count, cute, [=](int lane, int value) {
        return ours::matrix(lane, value, transposed).row * 8 + ours::matrix(lane, value, transposed).column;
    });
}
template <class Load, class Store> void load_and_store(int count, bool transposed) {
    matrices<typename Copy_Traits<Load>::SrcLayout, typename Copy_Traits<Load>::DstLayout>(count, transposed);
    matrices<typename Copy_Traits<Store>::DstLayout, typename Copy_Traits<Store>::SrcLayout>(count, transposed);
}

// A tile of 128 (m or n) by 4 steps of k. The stand-in reads each step through CuTe's descriptor.
template <class T, GMMA::Major major, class Atom> void operand(int span) {
    alignas(1024) static T memory[128 * 128];
    constexpr bool transposed = major == GMMA::Major::MN;
    constexpr int step = 32 / sizeof(T);
    using Order = std::conditional_t<transposed, Step<_2, _1>, Step<_1, _2>>;
    auto tile = make_tensor(make_smem_ptr(memory), tile_to_shape(Atom{}, Shape<_128, Int<4 * step>>{}, Order{}));
    auto offset = [&](int outer, int k) { return (char*)&tile(outer, k) - (char*)memory; };
    unsigned long long bits = GMMA::make_gmma_desc<major>(local_tile(tile, Shape<_128, Int<step>>{}, make_coord(0, 0))).desc_;
    show("operand", list(sizeof(T), transposed, span, bits), 128, 4 * step, offset, [&](int outer, int k) {
        return ours::Descriptor(bits + offset(0, k / step * step) / 16).address(transposed, outer, k % step, sizeof(T));
    });
}
template <class T, GMMA::Major major> void operands() {
    operand<T, major, GMMA::Layout_INTER_Atom<T, major>>(16), operand<T, major, GMMA::Layout_SW32_Atom<T, major>>(32);
    operand<T, major, GMMA::Layout_SW64_Atom<T, major>>(64), operand<T, major, GMMA::Layout_SW128_Atom<T, major>>(128);
}

int main() {
    constexpr auto K = GMMA::Major::K, MN = GMMA::Major::MN;
    fragments<SM80_16x8x8_F32F16F16F32_TN>(), fragments<SM80_16x8x16_F16F16F16F16_TN>(), fragments<SM80_16x8x16_F32BF16BF16F32_TN>();
    fragments<SM80_16x8x4_F32TF32TF32F32_TN>(), fragments<SM80_16x8x8_F32TF32TF32F32_TN>(), fragments<SM89_16x8x32_F32E4M3E5M2F32_TN>();
    fragments<SM80_8x8x16_S32S8S8S32_TN>(), fragments<SM80_16x8x16_S32S8U8S32_TN>(), fragments<SM80_16x8x32_S32S8S8S32_TN>();
    fragments<SM80_8x8x4_F64F64F64F64_TN>(), fragments<SM90_16x8x4_F64F64F64F64_TN>();
    fragments<SM90_16x8x8_F64F64F64F64_TN>(), fragments<SM90_16x8x16_F64F64F64F64_TN>();
    fragments<SM90_64x256x16_F32BF16BF16_RS<K, K>>(), fragments<SM90_64x8x16_F16F16F16_RS<K, K>>();
    fragments<SM90_64x96x8_F32TF32TF32_RS_TN<>>(), fragments<SM90_64x32x32_S32S8S8_RS_TN>(), fragments<SM90_64x64x32_F32E4M3E4M3_RS_TN<>>();
    load_and_store<SM75_U32x1_LDSM_N, SM90_U32x1_STSM_N>(1, false), load_and_store<SM75_U16x2_LDSM_T, SM90_U16x2_STSM_T>(1, true);
    load_and_store<SM75_U32x2_LDSM_N, SM90_U32x2_STSM_N>(2, false), load_and_store<SM75_U16x4_LDSM_T, SM90_U16x4_STSM_T>(2, true);
    load_and_store<SM75_U32x4_LDSM_N, SM90_U32x4_STSM_N>(4, false), load_and_store<SM75_U16x8_LDSM_T, SM90_U16x8_STSM_T>(4, true);
    operands<uint16_t, K>(), operands<uint16_t, MN>(), operands<uint8_t, K>(), operands<uint32_t, K>();
}
