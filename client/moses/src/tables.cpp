#include "tables.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace rbmlm {

Tables::Tables(const Header& header) : Header(header), blocks((hidden + kLanes - 1) / kLanes) {
  if (order < 2 || order > kMaxOrder || hidden < 1 || hidden > 1024 || factors < 1)
    throw Error("the model's order or hidden size is out of range");
  if (factors > kMaxFactors)
    throw Error("the model has over " + std::to_string(kMaxFactors) + " factors, the limit here");
  if (formula > kBackward || direct_order > order || (direct_order && !direct_size) ||
      (direct_size & (direct_size - 1)))
    throw Error("the model's formula or direct weights are not understood");
  CheckApplicable(text);
  vocabularies.resize(factors);
}

void Tables::SetHiddenBias(const void* doubles) {
  bias.resize(hidden);
  std::memcpy(bias.data(), doubles, hidden * sizeof(double));
  exp_bias.resize(blocks);  // zero in the padding, which then multiplies by 1
  for (std::size_t unit = 0; unit < hidden; ++unit) {
    exp_bias[unit / kLanes].lanes[unit % kLanes] = std::exp(std::min(bias[unit], 85.0));
    bias_reach = std::max(bias_reach, std::abs(bias[unit]));
  }
}

void Tables::AddDirectWeights(const std::string& entries) {
  const std::size_t before = direct.size(), count = entries.size() / sizeof(DirectEntry);
  direct.resize(before + count);
  if (count) std::memcpy(&direct[before], entries.data(), count * sizeof(DirectEntry));
}

void Tables::Reserve(std::size_t words) {
  rows.reserve(rows.size() + words * order * blocks);
  sides.reserve(sides.size() + words * order);
}

Word Tables::AddRow(const void* biases, const void* weights) {
  const Word word = sides.size() / order;
  ids.push_back(0);
  for (std::size_t position = 0; position < order; ++position) {
    rows.resize(rows.size() + blocks);
    float* row = reinterpret_cast<float*>(&rows[rows.size() - blocks]);
    const std::size_t size = hidden * sizeof(float);
    std::memcpy(row, static_cast<const char*>(weights) + position * size, size);
    const auto [least, most] = std::minmax_element(row, row + hidden);
    Side side{0, in_logs ? INFINITY : std::max(std::log(*most), -std::log(*least))};
    std::memcpy(&side.bias, static_cast<const char*>(biases) + position * sizeof(double), sizeof(double));
    sides.push_back(side);
  }
  return word;
}

void Tables::AddWord(std::size_t factor, const std::string& word, const void* biases,
                     const void* weights) {
  Vocabulary& vocabulary = vocabularies[factor];
  const Word row = AddRow(biases, weights);
  ids[row] = vocabulary.size++;
  if (vocabulary.reserved.size() < 3)
    vocabulary.reserved.push_back(row);  // not looked up: in a phrase these are unknown words
  else
    vocabulary.words.emplace(word, row);
}

Word Tables::Index(const std::string& word, std::size_t factor) const {
  const Vocabulary& vocabulary = vocabularies[factor];
  const auto found = vocabulary.words.find(Normalize(word, text));
  return found == vocabulary.words.end() ? vocabulary.reserved[kUnknown] : found->second;
}

void Tables::AddMeanWord(std::size_t factor, const void* biases, const void* weights) {
  vocabularies[factor].mean = AddRow(biases, weights);
}

}  // namespace rbmlm
