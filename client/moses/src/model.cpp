#include "rbmlm/model.h"

#include <algorithm>

#include "tables.h"

namespace rbmlm {
namespace {

// A state with one token in every position.
template <class Choose>
State Repeated(const Tables& tables, Choose word) {
  State state{};
  state.source_position = -1;
  state.size = (tables.order - 1) * tables.factors;
  for (std::size_t at = 0; at < state.size; ++at)
    state.words[at] = word(tables.vocabularies[at % tables.factors]);
  return state;
}

// How many </s> end a sentence.
std::size_t Closers(const Tables& tables) {
  return tables.formula == kFreeEnergy ? tables.order - 1 : 1;
}

void CheckVocabularies(const Tables& tables) {
  for (const auto& vocabulary : tables.vocabularies)
    if (vocabulary.reserved.size() != 3) throw Error("a vocabulary lacks <unk>, <s> or </s>");
}

void CheckSource(const Tables& tables) {
  const Tables* source = tables.source.get();
  if (!source || source->order != kSourceWindow || source->hidden != tables.hidden ||
      source->bits != tables.bits || source->saturates != tables.saturates ||
      source->factors != 1 || tables.formula == kFreeEnergy)
    throw Error("the source's rows are missing, or do not fit the model");
  CheckVocabularies(*source);
}

// A state, and up to N-1 tokens after it.
struct Seam {
  Seam(const State& state, const Word* after, std::size_t size) {
    std::copy(state.words.begin(), state.words.end(), words);  // a fixed size is faster
    std::copy_n(after, size, words + state.size);
  }
  Word words[2 * kMaxStateWords];
};

}  // namespace

bool State::operator==(const State& other) const {
  return source_position == other.source_position && std::equal(words.begin(), words.begin() + size, other.words.begin());
}

std::size_t State::Hash() const {
  std::uint64_t hash = std::uint64_t(source_position) << 32;
  for (std::size_t at = 0; at < size; ++at) {
    hash = (hash ^ words[at]) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

Model::Model(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {
  CheckVocabularies(*tables_);
  if (tables_->reads_source) CheckSource(*tables_);
  if (tables_->direct.size() != tables_->direct_size) throw Error("the hashed n-gram weights are incomplete");
  closing_ = Repeated(*tables_, [](const auto& each) { return each.reserved[kEnd]; });
  // A likelihood model has learned </s> in a history to mean that the words there are not known.
  mean_ = IsProbability() ? closing_ : Repeated(*tables_, [](const auto& each) { return each.mean; });
  opening_lookahead_ = LookAhead(Repeated(*tables_, [](const auto& each) { return each.reserved[kBegin]; }));
  mean_.lookahead_score = LookAhead(mean_);
}

const std::string& Model::Hash() const { return tables_->hash; }
std::size_t Model::Order() const { return tables_->order; }
std::size_t Model::Factors() const { return tables_->factors; }
bool Model::IsProbability() const { return tables_->formula != kFreeEnergy; }
bool Model::IsBackward() const { return tables_->formula == kBackward; }
const std::vector<std::size_t>& Model::Columns() const { return tables_->columns; }

Word Model::Unknown(std::size_t factor) const {
  return tables_->vocabularies[factor].reserved[kUnknown];
}

Word Model::Index(const std::string& word, std::size_t factor) const {
  return tables_->Index(word, factor);
}

double Model::Score(const Word* sentence, std::size_t length) const {
  CheckNeedsNoSource();
  return SumWindows(*tables_, Padded(sentence, length).data(), length + Closers(*tables_));
}

std::vector<Word> Model::Padded(const Word* sentence, std::size_t length) const {
  const std::size_t closers = Closers(*tables_), factors = Factors();
  const State opening = Repeated(*tables_, [](const auto& each) { return each.reserved[kBegin]; });
  std::vector<Word> padded(opening.words.begin(), opening.words.begin() + opening.size);
  for (std::size_t position = 0; position < length; ++position) {
    const Word* token = sentence + (IsBackward() ? length - 1 - position : position) * factors;
    padded.insert(padded.end(), token, token + factors);
  }
  padded.insert(padded.end(), closing_.words.begin(), closing_.words.begin() + closers * factors);
  return padded;
}

void Model::CheckNeedsNoSource() const {
  if (tables_->reads_source) throw Error("the model needs the source sentence, and links to it");
}

void Model::CheckLeftToRight() const {
  if (IsBackward())
    throw Error("the model reads sentences from their end; train one without --backward");
}

State Model::Begin() const {
  CheckLeftToRight();
  return Repeated(*tables_, [](const auto& each) { return each.reserved[kBegin]; });
}

double Model::Extend(State& state, const Word* phrase, std::size_t length, bool lookahead) const {
  return Join(state, phrase, length, lookahead) + Inner(phrase, length);
}

double Model::End(const State& state) const {
  State copy = state;
  return Join(copy, closing_.words.data(), Closers(*tables_), false);
}

double Model::Inner(const Word* phrase, std::size_t length) const {
  CheckLeftToRight();
  CheckNeedsNoSource();
  return length < Order() ? 0 : SumWindows(*tables_, phrase, length - Order() + 1);
}

double Model::Join(State& state, const Word* phrase, std::size_t length, bool lookahead) const {
  CheckNeedsNoSource();
  if (!length) return 0;
  const std::size_t size = length * Factors(), windows = std::min(length, Order() - 1);
  const Seam seam(state, phrase, windows * Factors());
  const double score = SumWindows(*tables_, seam.words, windows) - state.lookahead_score;
  const Word* last = size < state.size ? seam.words + size : phrase + size - state.size;
  std::copy_n(last, state.size, state.words.data());
  state.lookahead_score = lookahead ? LookAhead(state) : 0;
  return score + state.lookahead_score;
}

double Model::Estimate(const Word* phrase, std::size_t length) const {
  State state = mean_;
  return Extend(state, phrase, length, true);
}

double Model::LookAhead(const State& state) const {
  if (IsProbability()) return 0;
  const Seam seam(state, mean_.words.data(), mean_.size);
  return SumWindows(*tables_, seam.words, Order() - 1) - opening_lookahead_;
}

}  // namespace rbmlm
