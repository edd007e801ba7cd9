// Calls the feature as a phrase-based search does. The argument is its line of moses.ini. Each line
// of input is a sentence with tabs between its phrases, and is answered with the feature's values.
#include <iostream>
#include <map>

#include "RBMLM.h"

using namespace Moses;

TargetPhrase ReadPhrase(const std::string& text) {
  static std::map<std::string, Factor> known;
  TargetPhrase phrase;
  for (const std::string& token : Tokenize<std::string>(text, " ")) {
    phrase.words.emplace_back();
    for (const std::string& field : Tokenize<std::string>(token, "|"))
      phrase.words.back().push_back(&known.emplace(field, Factor(field, known.size())).first->second);
  }
  return phrase;
}

int main(int, char** arguments) try {
  RBMLM feature(arguments[1]);
  feature.Load(std::make_shared<AllOptions>());
  for (std::string line; std::getline(std::cin, line);) {
    std::unique_ptr<const FFState> state(feature.EmptyHypothesisState(InputType()));
    ScoreComponentCollection total;
    std::istringstream phrases(line);
    for (std::string text; std::getline(phrases, text, '\t');) {
      const Hypothesis hypothesis{ReadPhrase(text), phrases.eof()};
      ScoreComponentCollection own, estimates;
      feature.EvaluateInIsolation(Phrase(), hypothesis.phrase, own, estimates);
      for (const int at : {0, 1}) total.PlusEquals(at, own.scores[at]);
      state.reset(feature.EvaluateWhenApplied(hypothesis, state.get(), &total));
    }
    std::cout << std::fixed << total.scores[0] << ' ' << total.scores[1] << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
