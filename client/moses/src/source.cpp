// The calls of a model that reads the source. docs/model.md says which source words a word sees.
#include <algorithm>

#include "rows.h"

namespace rbmlm {

struct SourceWindows {
  // The context of a word with this link, after one at `position`, which then moves on.
  const Context* Next(std::int32_t& position, int link) const {
    const int before = position;
    if (link != kUnaligned) position = link;
    return &contexts[1 + std::clamp(ahead ? before + kSide : position, -1, length)];
  }

  static constexpr int kSide = kSourceWindow / 2;
  bool ahead;
  int length;
  std::vector<Word> padded;
  std::vector<Block> units;
  std::vector<Context> contexts;  // around each position, from -1 to `length`
};

namespace {

const Tables& SourceOf(const Tables& tables) {
  if (!tables.reads_source) throw Error("the model reads no source; train one with --source");
  return *tables.source;
}

}  // namespace

bool Model::ReadsSource() const { return tables_->reads_source; }

Word Model::SourceIndex(const std::string& word) const { return SourceOf(*tables_).Index(word, 0); }

Source Model::ReadSource(const Word* words, std::size_t length, bool whole) const {
  const Tables& rows = SourceOf(*tables_);
  const auto& vocabulary = rows.vocabularies[0];
  const std::size_t edge = SourceWindows::kSide + 1;
  auto source = std::make_shared<SourceWindows>();
  source->ahead = tables_->source_ahead;
  source->length = length;
  source->padded.assign(edge, whole ? vocabulary.reserved[kBegin] : vocabulary.mean);
  source->padded.insert(source->padded.end(), words, words + length);
  source->padded.resize(length + 2 * edge, whole ? vocabulary.reserved[kEnd] : vocabulary.mean);
  source->units.resize((length + 2) * rows.blocks);
  for (std::size_t start = 0; start < length + 2; ++start) {
    Block* units = &source->units[start * rows.blocks];
    std::copy_n(tables_->start.data(), rows.blocks, units);
    Context context{&source->padded[start], units, {0, 0}};
    for (std::size_t position = 0; position < kSourceWindow; ++position) {
      const std::size_t cell = context.words[position] * kSourceWindow + position;
      context.sums.bias += rows.bias_and_bound[cell].bias;
      context.sums.bound += rows.bias_and_bound[cell].bound;  // if that is too large, the units are not used
      WithRows(rows, [&](const auto& kind) {
        for (std::size_t block = 0; block < rows.blocks; ++block)
          kind.Apply(rows, &cell, 1, block, units[block], units[block]);
      });
    }
    source->contexts.push_back(context);
  }
  return source;
}

double Model::Score(const Word* sentence, std::size_t length, const Source& source,
                    const int* links) const {
  std::vector<const Context*> contexts;
  std::int32_t position = -1;
  for (std::size_t at = 0; at < length; ++at) contexts.push_back(source->Next(position, links[at]));
  if (IsBackward()) std::reverse(contexts.begin(), contexts.end());
  contexts.push_back(source->Next(position, source->length));
  return SumWindows(*tables_, Padded(sentence, length).data(), length + 1, contexts.data());
}

double Model::Extend(State& state, const Word* phrase, std::size_t length, const Source& source,
                     const int* links) const {
  constexpr std::size_t kAtOnce = 8;  // tokens, so that a step needs no allocation
  Word words[(kMaxOrder - 1 + kAtOnce) * kMaxFactors];
  const Context* contexts[kAtOnce];
  double score = 0;
  for (std::size_t done = 0; done < length; done += kAtOnce) {
    const std::size_t count = std::min(kAtOnce, length - done), size = count * Factors();
    std::copy_n(phrase + done * Factors(), size, std::copy_n(state.words.data(), state.size, words));
    for (std::size_t at = 0; at < count; ++at) contexts[at] = source->Next(state.source_position, links[done + at]);
    score += SumWindows(*tables_, words, count, contexts);
    std::copy_n(words + size, state.size, state.words.data());
  }
  return score;
}

double Model::End(const State& state, const Source& source) const {
  State copy = state;
  return Extend(copy, closing_.words.data(), 1, source, &source->length);
}

double Model::Estimate(const Word* phrase, std::size_t length, const Source& source,
                       const int* links) const {
  CheckLeftToRight();
  State state = mean_;
  return Extend(state, phrase, length, source, links);
}

}  // namespace rbmlm
