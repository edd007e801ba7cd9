#include "RBMLM.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <fstream>
#include <iostream>
#include <map>

#include "FFState.h"
#include "moses/GenerationDictionary.h"
#include "moses/Hypothesis.h"
#include "moses/InputType.h"
#include "moses/ScoreComponentCollection.h"
#include "moses/StaticData.h"
#include "moses/TargetPhrase.h"
#include "moses/TranslationModel/PhraseDictionary.h"
#include "moses/Util.h"

namespace Moses {
namespace {

const std::size_t kCachedWords = 1 << 21;
const int kStepBits = 13;
const std::uint64_t kMixer = 0x9E3779B97F4A7C15;
const float kSafeWeight = 0.05;
const char kOnlyPhrases[] = "works in phrase-based search only, not with chart or syntax models";

// A search adds one phrase to many hypotheses that end alike, so each sentence caches its steps.
struct SearchMemory {
  struct Step {
    std::uint64_t key;  // a hash of the state before it and of the phrase
    const rbmlm::State* state;
    std::size_t hash;  // of that state
    float score;
  };

  rbmlm::Source source;
  std::deque<rbmlm::State> states;
  std::vector<Step> steps = std::vector<Step>(1 << kStepBits);  // a new entry replaces an old one
};

// It is small, since Moses allocates one for each hypothesis.
struct RBMLMState : FFState {
  RBMLMState(SearchMemory* sentence, const rbmlm::State* reached, std::size_t its_hash)
      : search(sentence), state(reached), stored_hash(its_hash) {}
  size_t hash() const override { return stored_hash; }
  bool operator==(const FFState& base) const override {
    const RBMLMState& other = static_cast<const RBMLMState&>(base);
    return state == other.state || (stored_hash == other.stored_hash && *state == *other.state);
  }

  SearchMemory* search;
  const rbmlm::State* state;
  std::size_t stored_hash;
};

// The empty hypothesis lasts as long as the search does, so its state owns all the others' data.
struct FirstState : RBMLMState {
  explicit FirstState(const rbmlm::State& start) : RBMLMState(&owned, nullptr, start.Hash()) {
    owned.states.push_back(start);
    state = &owned.states.back();
  }

  SearchMemory owned;
};

// The factors that each decoding path gives a word. Moses reads [mapping] only after it has loaded
// the features, and refuses a malformed one then.
std::map<std::size_t, FactorMask> ProducedFactors() {
  const std::vector<std::string>* mapping = StaticData::Instance().GetParameter().GetParam("mapping");
  const auto& phrase_tables = PhraseDictionary::GetColl();
  const auto& generation_tables = GenerationDictionary::GetColl();
  std::map<std::size_t, FactorMask> paths;
  for (const std::string& line : mapping && !mapping->empty() ? *mapping : std::vector<std::string>{"T 0"}) {
    std::vector<std::string> step = Tokenize(line);  // [PATH] T|G TABLE
    if (step.size() == 2) step.insert(step.begin(), "0");
    if (step.size() != 3) return {};
    FactorMask& factors = paths[Scan<std::size_t>(step[0])];
    const std::size_t table = Scan<std::size_t>(step[2]);
    if (step[1] == "T" && table < phrase_tables.size())
      factors |= phrase_tables[table]->GetOutputFactorMask();
    else if (step[1] == "G" && table < generation_tables.size())
      factors |= generation_tables[table]->GetOutputFactorMask();
    else
      return {};
  }
  return paths;
}

}  // namespace

RBMLM::RBMLM(const std::string& line) : StatefulFeatureFunction(1, line) { ReadParameters(); }

void RBMLM::SetParameter(const std::string& key, const std::string& value) {
  if (key == "path") {
    m_path = value;
  } else if (key == "factor") {
    m_factors = Tokenize<FactorType>(value, ",");
  } else if (key == "input-factor") {
    m_sourceFactor = Scan<FactorType>(value);
  } else if (key == "lookahead") {
    m_lookahead = Scan<bool>(value);
  } else if (key == "oov-feature") {
    m_numScoreComponents = m_numTuneableComponents = Scan<bool>(value) ? 2 : 1;
  } else if (!m_connection.Set(key, value)) {
    StatefulFeatureFunction::SetParameter(key, value);
  }
}

// All that can fail happens here, because a throw during search aborts Moses.
void RBMLM::Load(AllOptions::ptr const& options) try {
  m_options = options;
  if (is_syntax(options->search.algo)) throw rbmlm::Error(kOnlyPhrases);
  if (m_numScoreComponents > 2) throw rbmlm::Error("has one score, or two with oov-feature=1");
  LoadModel();
  if (m_model->IsBackward())
    throw rbmlm::Error("a backward model cannot follow the search; use it on n-best lists");
  const InputTypeEnum input = options->input.input_type;
  if (m_model->ReadsSource() && input != SentenceInput && input != TabbedSentenceInput)
    throw rbmlm::Error("a model that reads the source needs plain sentences, not lattices or trees");
  ChooseFactors();
  m_words = std::vector<std::atomic<rbmlm::Word>>(kCachedWords * m_factors.size());
} catch (const rbmlm::Error& error) {
  throw rbmlm::Error(GetScoreProducerDescription() + ": " + error.what());
}

void RBMLM::LoadModel() {
  if (m_path.empty() == m_connection.address.empty())
    throw rbmlm::Error("give either address=HOST:PORT or path=FILE");
  for (const std::string& file : {m_path, m_connection.tls_ca, m_connection.tls_cert,
                                  m_connection.tls_key, m_connection.token_file})
    if (!file.empty() && file[0] != '/' && !std::ifstream(file))
      throw rbmlm::Error("cannot open " + file + " from the folder that Moses runs in; "
                         "write an absolute path, since mert-moses.pl changes folder");
  m_model.reset(new rbmlm::Model(m_path.empty() ? rbmlm::Client(m_connection).LoadModel()
                                                : rbmlm::Model::FromFile(m_path)));
  if (!m_connection.model_hash.empty() && m_connection.model_hash != m_model->Hash())
    throw rbmlm::Error("the model's hash is " + m_model->Hash() + ", not the pinned one");
}

// A word that lacks a factor would be scored as unknown, with no warning.
void RBMLM::ChooseFactors() {
  const std::vector<FactorType>& given = m_options->input.factor_order;
  if (m_model->ReadsSource() && !std::count(given.begin(), given.end(), m_sourceFactor))
    throw rbmlm::Error("reads the source's factor " + SPrint(m_sourceFactor) +
                       ", which is not in [input-factors]; choose another with input-factor=");
  if (m_factors.empty()) m_factors.assign(m_model->Columns().begin(), m_model->Columns().end());
  if (m_factors.empty()) m_factors.push_back(0);
  if (m_factors.size() != m_model->Factors())
    throw rbmlm::Error("factor= must list " + SPrint(m_model->Factors()) + ", as the model has");
  for (const FactorType factor : m_factors) {
    if (factor >= MAX_NUM_FACTORS) throw rbmlm::Error("Moses has no factor " + SPrint(factor));
    for (const auto& path : ProducedFactors())
      if (!path.second[factor])
        throw rbmlm::Error("reads factor " + SPrint(factor) + ", which no table of decoding path " +
                           SPrint(path.first) + " has in its output-factor=; choose another with factor=");
  }
}

std::vector<float> RBMLM::DefaultWeights() const {
  std::vector<float> weights(m_numScoreComponents, 0);
  weights[0] = kSafeWeight;
  return weights;
}

bool RBMLM::IsUseable(const FactorMask& mask) const {
  for (const FactorType factor : m_factors)
    if (!mask[factor]) return false;
  return true;
}

// The result is this thread's, until its next call.
const std::vector<rbmlm::Word>& RBMLM::Encode(const Phrase& phrase) const {
  static thread_local std::vector<rbmlm::Word> words;
  words.clear();
  for (std::size_t position = 0; position < phrase.GetSize(); ++position)
    for (std::size_t factor = 0; factor < m_factors.size(); ++factor)
      words.push_back(Index(phrase.GetFactor(position, m_factors[factor]), factor));
  return words;
}

rbmlm::Word RBMLM::Index(const Factor* word, std::size_t factor) const {
  if (!word) return m_model->Unknown(factor);
  const std::size_t slot = word->GetId() * m_factors.size() + factor;
  const bool cached = slot < m_words.size();
  if (cached)
    if (const rbmlm::Word known = m_words[slot].load(std::memory_order_relaxed)) return known - 1;
  const std::string text = word->GetString().as_string();
  const rbmlm::Word found = m_model->Index(text, factor);
  if (found == m_model->Unknown(factor)) NoticeEscapes(text, factor);
  if (cached) m_words[slot].store(found + 1, std::memory_order_relaxed);
  return found;
}

void RBMLM::NoticeEscapes(const std::string& unknown, std::size_t factor) const {
  const std::string escape = unknown.substr(0, 6);
  if (escape != "&apos;" && escape != "&quot;") return;
  const std::string plain = (escape == "&apos;" ? "'" : "\"") + unknown.substr(6);
  if (m_model->Index(plain, factor) != m_model->Unknown(factor) && !m_warned.exchange(true))
    std::cerr << "WARNING: " << GetScoreProducerDescription() << " knows " << plain << " but not "
              << unknown << ": train the model on text escaped as Moses' is\n";
}

template <class Words>
rbmlm::Source RBMLM::ReadSource(const Words& words, bool whole) const {
  std::vector<rbmlm::Word> ids;
  for (std::size_t position = 0; position < words.GetSize(); ++position) {
    const Factor* word = words.GetWord(position)[m_sourceFactor];
    ids.push_back(m_model->SourceIndex(word ? word->GetString().as_string() : ""));
  }
  return m_model->ReadSource(ids.data(), ids.size(), whole);
}

// The result is this thread's, until its next call.
const std::vector<int>& RBMLM::Links(const TargetPhrase& target, std::size_t source_start) const {
  static thread_local std::vector<int> links;
  rbmlm::ChooseLinks(target.GetAlignTerm(), source_start, target.GetSize(), links);
  return links;
}

// From the phrase pair alone: Moses has ranked its options before it shows them with the sentence.
double RBMLM::Estimate(const Phrase& source, const TargetPhrase& target,
                       const rbmlm::Word* words) const {
  if (!m_model->ReadsSource()) return m_model->Estimate(words, target.GetSize());
  if (target.GetSize() && !target.GetAlignTerm().GetSize() && !m_warnedOfAlignments.exchange(true))
    std::cerr << "WARNING: " << GetScoreProducerDescription()
              << " needs the phrase table's word alignments, and a phrase has none\n";
  return m_model->Estimate(words, target.GetSize(), ReadSource(source, false), Links(target, 0).data());
}

void RBMLM::EvaluateInIsolation(const Phrase& source, const TargetPhrase& target,
                                ScoreComponentCollection& scores,
                                ScoreComponentCollection& estimates) const {
  const std::vector<rbmlm::Word>& words = Encode(target);
  const double inner = m_model->ReadsSource() ? 0 : m_model->Inner(words.data(), target.GetSize());
  scores.Assign(this, 0, inner);
  estimates.Assign(this, 0, Estimate(source, target, words.data()) - inner);
  if (m_numScoreComponents == 1) return;
  float unknown = 0;
  for (std::size_t at = 0; at < words.size(); at += m_factors.size())
    unknown += words[at] == m_model->Unknown();
  scores.Assign(this, 1, unknown);
}

const FFState* RBMLM::EmptyHypothesisState(const InputType& input) const {
  FirstState* first = new FirstState(m_model->Begin());
  if (m_model->ReadsSource()) first->owned.source = ReadSource(input, true);
  return first;
}

double RBMLM::Extend(rbmlm::State& state, const Hypothesis& hypothesis,
                     const rbmlm::Source& source) const {
  const TargetPhrase& target = hypothesis.GetCurrTargetPhrase();
  const bool complete = hypothesis.IsSourceCompleted();
  const rbmlm::Word* words = Encode(target).data();
  if (source) {
    const int* links = Links(target, hypothesis.GetCurrSourceWordsRange().GetStartPos()).data();
    const double score = m_model->Extend(state, words, target.GetSize(), source, links);
    return complete ? score + m_model->End(state, source) : score;
  }
  const double score = m_model->Join(state, words, target.GetSize(), m_lookahead && !complete);
  return complete ? score + m_model->End(state) : score;
}

FFState* RBMLM::EvaluateWhenApplied(const Hypothesis& hypothesis, const FFState* previous,
                                    ScoreComponentCollection* scores) const {
  const RBMLMState& before = *static_cast<const RBMLMState*>(previous);
  SearchMemory& search = *before.search;
  // Each option has its own copy of its phrase, so the address also tells the source range.
  const auto option = reinterpret_cast<std::uintptr_t>(&hypothesis.GetCurrTargetPhrase());
  const std::uint64_t key =
      (before.stored_hash + (option + hypothesis.IsSourceCompleted()) * kMixer) * kMixer;
  SearchMemory::Step& step = search.steps[key >> (64 - kStepBits)];
  if (step.key != key || !step.state) {
    search.states.push_back(*before.state);
    rbmlm::State& state = search.states.back();
    const float score = Extend(state, hypothesis, search.source);
    step = {key, &state, state.Hash(), score};
  }
  scores->PlusEquals(GetIndex(), step.score);
  return new RBMLMState(&search, step.state, step.hash);
}

FFState* RBMLM::EvaluateWhenApplied(const ChartHypothesis&, int, ScoreComponentCollection*) const {
  throw rbmlm::Error(kOnlyPhrases);  // Load has refused such a model
}

}  // namespace Moses
