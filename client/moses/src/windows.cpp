// sum_j log(1 + e^x_j) is the log of prod_j (1 + e^b_j prod_k E[w_k][k][j]): the fast path only
// multiplies, moves the product's exponent into integers, and takes one log at the end. A
// likelihood model divides by the same product without the last word, and adds direct weights.
#include <algorithm>
#include <cmath>

#include "tables.h"

#if defined(__x86_64__) && defined(__GLIBC__)
// Moses is built for any x86-64, so the vector code is chosen when the library loads.
#define FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define FOR_EACH_CPU
#endif

namespace rbmlm {
namespace {

constexpr double kMaxReach = 85;  // products of floats stay normal while their logs are within this
constexpr std::size_t kWindowsPerLog = 4096;
constexpr std::size_t kWidth = 8, kHalves = kLanes / kWidth;
typedef float Floats __attribute__((vector_size(kWidth * 4), may_alias));
typedef std::int32_t Ints __attribute__((vector_size(kWidth * 4)));

// One window's hidden units in double precision, whatever the weights.
double SafeSoftplusSum(const Tables& tables, const std::size_t* cells, std::size_t span) {
  double total = 0;
  for (std::size_t unit = 0; unit < tables.hidden; ++unit) {
    double x = tables.bias[unit];
    for (std::size_t place = 0; place < span; ++place) {
      const Block& block = tables.rows[cells[place] * tables.blocks + unit / kLanes];
      const double value = block.lanes[unit % kLanes];
      x += tables.in_logs ? value : std::log(value);
    }
    total += std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }
  return total;
}

// The direct weights of the window whose last token is at `last`. docs/model.md gives the hash.
double DirectSum(const Tables& tables, const Word* last) {
  constexpr std::uint64_t kAnyWord = 1;
  const std::uint64_t mask = tables.direct_size - 1;
  std::uint64_t key = 0;
  double total = 0;
  for (std::size_t back = 1; back < tables.direct_order; ++back) {
    key = (key ^ (tables.ids[*(last - back * tables.factors)] + 1)) * 0x9E3779B97F4A7C15;
    key ^= key >> 32;
    for (const std::uint64_t word : {kAnyWord, std::uint64_t{tables.ids[*last]}}) {
      const DirectEntry& entry = tables.direct[(key + word) & mask];
      if (entry.tag == std::int16_t(key >> 49 | 1)) total += entry.weight;
    }
  }
  return total / 2048;
}

// A running product that cannot overflow.
struct Product {
  [[gnu::always_inline]] void MultiplyByOnePlus(const Floats (&odds)[kHalves]) {
    for (std::size_t half = 0; half < kHalves; ++half) {
      const Ints bits = (Ints)(mantissas[half] * (1 + odds[half]));
      exponents += (bits >> 23) - 127;
      mantissas[half] = (Floats)((bits & 0x7fffff) | (127 << 23));
    }
  }

  [[gnu::always_inline]] double Log() const {
    const Floats both = mantissas[0] * mantissas[1];
    float product = 1;
    long twos = 0;
    for (std::size_t lane = 0; lane < kWidth; ++lane) {
      product *= both[lane];
      twos += exponents[lane];
    }
    return std::log(product) + twos * M_LN2;
  }

  Floats mantissas[kHalves] = {Floats{} + 1, Floats{} + 1};
  Ints exponents = {};
};

FOR_EACH_CPU double SumFewWindows(const Tables& tables, const Word* tokens, std::size_t count) {
  const Floats* rows = reinterpret_cast<const Floats*>(tables.rows.data());
  const Floats* exp_bias = reinterpret_cast<const Floats*>(tables.exp_bias.data());
  const std::size_t width = tables.blocks * kHalves;
  const std::size_t history = (tables.order - 1) * tables.factors;
  const bool conditional = tables.formula != kFreeEnergy;
  Product product, divisor;
  double total = 0;
  for (; count; --count, tokens += tables.factors) {
    std::size_t cells[kMaxOrder * kMaxFactors], span = 0;
    double reach = tables.bias_reach;
    for (std::size_t position = 0; position < tables.order; ++position) {
      for (std::size_t factor = 0; factor < tables.factors; ++factor, ++span) {
        cells[span] = tokens[span] * tables.order + position;
        total += tables.sides[cells[span]].bias;
        reach += tables.sides[cells[span]].reach;
      }
    }
    total += DirectSum(tables, tokens + history);
    if (reach > kMaxReach) {
      total += SafeSoftplusSum(tables, cells, span);
      if (conditional) total -= SafeSoftplusSum(tables, cells, history);
      continue;
    }
    for (std::size_t at = 0; at < width; at += kHalves) {
      Floats odds[kHalves] = {exp_bias[at], exp_bias[at + 1]};
      for (std::size_t place = 0; place < span; ++place) {
        if (conditional && place == history) divisor.MultiplyByOnePlus(odds);
        for (std::size_t half = 0; half < kHalves; ++half)
          odds[half] *= rows[cells[place] * width + at + half];
      }
      product.MultiplyByOnePlus(odds);
    }
  }
  return total + product.Log() - (conditional ? divisor.Log() : 0);
}

}  // namespace

double SumWindows(const Tables& tables, const Word* tokens, std::size_t count) {
  double total = 0;
  for (std::size_t done = 0; done < count; done += kWindowsPerLog)
    total += SumFewWindows(tables, tokens + done * tables.factors,
                           std::min(kWindowsPerLog, count - done));
  return total;
}

}  // namespace rbmlm
