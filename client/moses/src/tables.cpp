#include "tables.h"

#include <cstring>

#include "rows.h"

namespace rbmlm {

Tables::Tables(const Header& header) : Header(header) {
  if (order < 2 || order > kMaxOrder || hidden < 1 || hidden > 1024 || factors < 1)
    throw Error("the model's order or hidden size is out of range");
  if (factors > kMaxFactors)
    throw Error("the model has over " + std::to_string(kMaxFactors) + " factors, the limit here");
  if ((order - 1) * factors > kMaxStateWords)
    throw Error("the model's order less one, times its factors, is over " +
                std::to_string(kMaxStateWords) + ", the limit here");
  if (formula > kBackward || direct_order > order || (direct_order && !direct_size) ||
      (direct_size & (direct_size - 1)))
    throw Error("the model's formula or hashed n-gram weights are not understood");
  if (bits != 8 && (saturates || (bits != 16 && bits != 32)))
    throw Error("the size of the weights is not understood");
  CheckApplicable(text);
  const std::size_t lanes = WithRows(*this, [](const auto& kind) { return kind.kLanes; });
  blocks = (hidden + lanes - 1) / lanes;
  row_bytes = blocks * lanes * bits / 8;
  vocabularies.resize(factors);
}

void Tables::SetHiddenUnits(const void* biases, const void* its_scales) {
  bias.resize(hidden);
  std::memcpy(bias.data(), biases, hidden * sizeof(double));
  for (const double each : bias) bias_bound = std::max(bias_bound, std::abs(each));
  start.resize(blocks);
  WithRows(*this, [&](const auto& kind) {
    scales.resize(blocks * kind.kLanes);
    for (std::size_t unit = 0; unit < scales.size(); ++unit)
      reinterpret_cast<typename std::decay_t<decltype(kind)>::Unit*>(start.data())[unit] =
          unit < hidden ? kind.FromBias(bias[unit]) : kind.kSwitchedOff;
  });
  if (Scales()) std::memcpy(scales.data(), its_scales, Scales() * sizeof(std::int16_t));
}

void Tables::AddDirectWeights(const std::string& entries) {
  const std::size_t before = direct.size(), count = entries.size() / sizeof(NgramWeight);
  direct.resize(before + count);
  if (count) std::memcpy(&direct[before], entries.data(), count * sizeof(NgramWeight));
}

void Tables::Reserve(std::size_t words) {
  rows.reserve(rows.size() + words * order * row_bytes);
  bias_and_bound.reserve(bias_and_bound.size() + words * order);
}

Word Tables::AddRow(const void* biases, const void* weights) {
  const Word word = bias_and_bound.size() / order;
  ids.push_back(0);
  for (std::size_t position = 0; position < order; ++position) {
    const std::size_t cell = bias_and_bound.size(), size = hidden * bits / 8;
    rows.resize(rows.size() + row_bytes);
    std::memcpy(&rows[cell * row_bytes], static_cast<const char*>(weights) + position * size, size);
    BiasAndBound both{0, WithRows(*this, [&](const auto& kind) { return kind.Bound(*this, cell); })};
    std::memcpy(&both.bias, static_cast<const char*>(biases) + position * sizeof(double), sizeof(double));
    bias_and_bound.push_back(both);
  }
  return word;
}

void Tables::AddWord(std::size_t factor, const std::string& word, const void* biases,
                     const void* weights) {
  Vocabulary& vocabulary = vocabularies[factor];
  const Word row = AddRow(biases, weights);
  ids[row] = vocabulary.size++;
  if (vocabulary.reserved.size() < 3) {
    vocabulary.reserved.push_back(row);  // not looked up: in a phrase these are unknown words
  } else {
    vocabulary.words.emplace(word, row);
    vocabulary.letter_case.Count(word);
  }
}

Word Tables::Index(const std::string& word, std::size_t factor) const {
  const Vocabulary& vocabulary = vocabularies[factor];
  const std::string normalized = Normalize(word, text);
  auto found = vocabulary.words.find(normalized);
  if (found == vocabulary.words.end() && !text.lowercase)
    found = vocabulary.words.find(vocabulary.letter_case.Convert(normalized));
  return found == vocabulary.words.end() ? vocabulary.reserved[kUnknown] : found->second;
}

void Tables::AddMeanWord(std::size_t factor, const void* biases, const void* weights) {
  vocabularies[factor].mean = AddRow(biases, weights);
}

}  // namespace rbmlm
