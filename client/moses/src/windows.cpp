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

double Weight(const Tables& tables, std::size_t cell, std::size_t unit) {
  const double value = tables.rows[cell * tables.blocks + unit / kLanes].lanes[unit % kLanes];
  return tables.in_logs ? value : std::log(value);
}

// One window's hidden units in double precision, whatever the weights.
double SafeSoftplusSum(const Tables& tables, const std::size_t* cells, std::size_t span,
                       const Context* context) {
  double total = 0;
  for (std::size_t unit = 0; unit < tables.hidden; ++unit) {
    double x = tables.bias[unit];
    for (std::size_t place = 0; place < span; ++place) x += Weight(tables, cells[place], unit);
    for (std::size_t place = 0; context && place < kSourceWindow; ++place)
      x += Weight(*tables.source, context->words[place] * kSourceWindow + place, unit);
    total += std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }
  return total;
}

// The direct weights of one window. docs/model.md gives the hash. The entries are seldom in the
// processor's cache, so they are asked for before the window's rows are multiplied, and read after.
class DirectWeights {
 public:
  [[gnu::always_inline]] DirectWeights(const Tables& tables, const Word* last) {
    constexpr std::uint64_t kAnyWord = 1;
    std::uint64_t key = 0;
    for (std::size_t back = 1; back < tables.direct_order; ++back) {
      key = (key ^ (tables.ids[*(last - back * tables.factors)] + 1)) * 0x9E3779B97F4A7C15;
      key ^= key >> 32;
      for (const std::uint64_t word : {kAnyWord, std::uint64_t{tables.ids[*last]}}) {
        entries_[size_] = &tables.direct[(key + word) & (tables.direct_size - 1)];
        __builtin_prefetch(entries_[size_]);
        tags_[size_++] = key >> 49 | 1;
      }
    }
  }

  [[gnu::always_inline]] double Sum() const {
    int total = 0;
    for (std::size_t at = 0; at < size_; ++at)
      total += entries_[at]->weight * (entries_[at]->tag == tags_[at]);
    return total / 2048.0;
  }

 private:
  const DirectEntry* entries_[2 * kMaxOrder];
  std::int16_t tags_[2 * kMaxOrder];
  std::size_t size_ = 0;
};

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

FOR_EACH_CPU double SumFewWindows(const Tables& tables, const Word* tokens, std::size_t count,
                                  const Context* const* contexts) {
  const Floats* rows = reinterpret_cast<const Floats*>(tables.rows.data());
  const std::size_t width = tables.blocks * kHalves;
  const std::size_t history = (tables.order - 1) * tables.factors;
  const bool conditional = tables.formula != kFreeEnergy;
  Product product, divisor;
  double total = 0;
  for (; count; --count, tokens += tables.factors) {
    const DirectWeights direct(tables, tokens + history);
    std::size_t cells[kMaxOrder * kMaxFactors], span = 0;
    const Context* context = contexts ? *contexts++ : nullptr;
    const Floats* exp_bias =
        reinterpret_cast<const Floats*>(context ? context->odds : tables.exp_bias.data());
    double reach = tables.bias_reach + (context ? context->side.reach : 0);
    if (context) total += context->side.bias;
    for (std::size_t position = 0; position < tables.order; ++position) {
      for (std::size_t factor = 0; factor < tables.factors; ++factor, ++span) {
        cells[span] = tokens[span] * tables.order + position;
        for (std::size_t at = 0; at < width; at += kHalves)
          __builtin_prefetch(&rows[cells[span] * width + at]);
        total += tables.sides[cells[span]].bias;
        reach += tables.sides[cells[span]].reach;
      }
    }
    if (reach > kMaxReach) {
      total += SafeSoftplusSum(tables, cells, span, context) + direct.Sum();
      if (conditional) total -= SafeSoftplusSum(tables, cells, history, context);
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
    total += direct.Sum();
  }
  return total + product.Log() - (conditional ? divisor.Log() : 0);
}

}  // namespace

double SumWindows(const Tables& tables, const Word* tokens, std::size_t count,
                  const Context* const* contexts) {
  double total = 0;
  for (std::size_t done = 0; done < count; done += kWindowsPerLog)
    total += SumFewWindows(tables, tokens + done * tables.factors,
                           std::min(kWindowsPerLog, count - done), contexts ? contexts + done : nullptr);
  return total;
}

}  // namespace rbmlm
