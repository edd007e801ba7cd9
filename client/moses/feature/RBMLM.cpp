#include "RBMLM.h"

#include <iostream>

#include "FFState.h"
#include "moses/Hypothesis.h"
#include "moses/ScoreComponentCollection.h"
#include "moses/TargetPhrase.h"
#include "moses/Util.h"

namespace Moses {
namespace {

const std::size_t kRememberedWords = 1 << 21;
const float kSafeWeight = 0.05;
const char kOnlyPhrases[] = "works in phrase-based search only, not with chart or syntax models";

struct RBMLMState : FFState {
  explicit RBMLMState(const rbmlm::State& start) : state(start) {}
  size_t hash() const override { return state.Hash(); }
  bool operator==(const FFState& other) const override {
    return state == static_cast<const RBMLMState&>(other).state;
  }
  rbmlm::State state;
};

}  // namespace

RBMLM::RBMLM(const std::string& line) : StatefulFeatureFunction(1, line) { ReadParameters(); }

void RBMLM::SetParameter(const std::string& key, const std::string& value) {
  if (key == "path") {
    m_path = value;
  } else if (key == "factor") {
    m_factors = Tokenize<FactorType>(value, ",");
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
  if (m_factors.empty()) m_factors.assign(m_model->Columns().begin(), m_model->Columns().end());
  if (m_factors.empty()) m_factors.push_back(0);
  if (m_factors.size() != m_model->Factors())
    throw rbmlm::Error("factor= must list " + SPrint(m_model->Factors()) + ", as the model has");
  for (const FactorType factor : m_factors)
    if (factor >= MAX_NUM_FACTORS) throw rbmlm::Error("Moses has no factor " + SPrint(factor));
  m_words = std::vector<std::atomic<rbmlm::Word>>(kRememberedWords * m_factors.size());
} catch (const rbmlm::Error& error) {
  throw rbmlm::Error(GetScoreProducerDescription() + ": " + error.what());
}

void RBMLM::LoadModel() {
  if (m_path.empty() == m_connection.address.empty())
    throw rbmlm::Error("give either address=HOST:PORT or path=FILE");
  m_model.reset(new rbmlm::Model(m_path.empty() ? rbmlm::Client(m_connection).LoadModel()
                                                : rbmlm::Model::FromFile(m_path)));
  if (!m_connection.model_hash.empty() && m_connection.model_hash != m_model->Hash())
    throw rbmlm::Error("the model's hash is " + m_model->Hash() + ", not the pinned one");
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
  const bool remembered = slot < m_words.size();
  if (remembered)
    if (const rbmlm::Word known = m_words[slot].load(std::memory_order_relaxed)) return known - 1;
  const std::string text = word->GetString().as_string();
  const rbmlm::Word found = m_model->Index(text, factor);
  if (found == m_model->Unknown(factor)) NoticeEscapes(text, factor);
  if (remembered) m_words[slot].store(found + 1, std::memory_order_relaxed);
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

void RBMLM::EvaluateInIsolation(const Phrase&, const TargetPhrase& target,
                                ScoreComponentCollection& scores,
                                ScoreComponentCollection& estimates) const {
  const std::vector<rbmlm::Word>& words = Encode(target);
  const double inner = m_model->Inner(words.data(), target.GetSize());
  scores.Assign(this, 0, inner);
  estimates.Assign(this, 0, m_model->Estimate(words.data(), target.GetSize()) - inner);
  if (m_numScoreComponents == 1) return;
  float unknown = 0;
  for (std::size_t at = 0; at < words.size(); at += m_factors.size())
    unknown += words[at] == m_model->Unknown();
  scores.Assign(this, 1, unknown);
}

const FFState* RBMLM::EmptyHypothesisState(const InputType&) const {
  return new RBMLMState(m_model->Begin());
}

FFState* RBMLM::EvaluateWhenApplied(const Hypothesis& hypothesis, const FFState* previous,
                                    ScoreComponentCollection* scores) const {
  RBMLMState* next = new RBMLMState(static_cast<const RBMLMState*>(previous)->state);
  const TargetPhrase& target = hypothesis.GetCurrTargetPhrase();
  const bool complete = hypothesis.IsSourceCompleted();
  double score =
      m_model->Join(next->state, Encode(target).data(), target.GetSize(), m_lookahead && !complete);
  if (complete) score += m_model->End(next->state);
  scores->PlusEquals(GetIndex(), score);
  return next;
}

FFState* RBMLM::EvaluateWhenApplied(const ChartHypothesis&, int, ScoreComponentCollection*) const {
  throw rbmlm::Error(kOnlyPhrases);  // Load has refused such a model
}

}  // namespace Moses
