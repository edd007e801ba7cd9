// Calls the feature as a phrase-based search does. The argument is its line of moses.ini. Each line
// of input is a sentence with tabs between its phrases, and is answered with the feature's values.
// A source and an alignment may follow it, each after a #. Further arguments are lines of [mapping]:
// phrase table 0 gives factors 0 and 1, table 1 gives factor 0, and generation table 0 gives factor 1.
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

// Gives each phrase its links, counted from its own first words.
std::vector<Hypothesis> ReadPath(const std::string& line, const std::string& alignment) {
  std::vector<Hypothesis> path;
  std::istringstream phrases(line);
  std::size_t first = 0;
  for (std::string text; std::getline(phrases, text, '\t'); first += path.back().phrase.GetSize()) {
    path.push_back({ReadPhrase(text), phrases.eof(), {0}});
    AlignmentInfo own;
    for (const std::string& link : Tokenize<std::string>(alignment, " ")) {
      const auto positions = Tokenize<std::size_t>(link, "-");
      if (positions[1] - first < path.back().phrase.GetSize()) own.emplace(positions[0], positions[1] - first);
    }
    if (!own.empty()) path.back().range.start = own.begin()->first;
    for (const auto& link : own)
      path.back().phrase.alignment.emplace(link.first - path.back().range.start, link.second);
  }
  return path;
}

int main(int count, char** arguments) try {
  PhraseDictionary both{0x3}, words{0x1};
  GenerationDictionary tags{0x2};
  PhraseDictionary::GetColl() = {&both, &words};
  GenerationDictionary::GetColl() = {&tags};
  StaticData::Instance().mapping.assign(arguments + 2, arguments + count);
  RBMLM feature(arguments[1]);
  feature.Load(std::make_shared<AllOptions>());
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream fields(line);
    std::string text, source, alignment;
    for (std::string* field : {&text, &source, &alignment}) std::getline(fields, *field, '#');
    InputType input;
    input.words = ReadPhrase(source).words;
    const std::unique_ptr<const FFState> first(feature.EmptyHypothesisState(input));
    const std::vector<Hypothesis> path = ReadPath(text, alignment);
    ScoreComponentCollection total;
    for (int pass = 0; pass < 2; ++pass) {  // the second finds its steps cached
      std::unique_ptr<const FFState> state;
      total = {};
      for (const Hypothesis& hypothesis : path) {
        ScoreComponentCollection own, estimates;
        feature.EvaluateInIsolation(input, hypothesis.phrase, own, estimates);
        for (const int at : {0, 1}) total.PlusEquals(at, own.scores[at]);
        state.reset(feature.EvaluateWhenApplied(hypothesis, state ? state.get() : first.get(), &total));
      }
    }
    std::cout << std::fixed << total.scores[0] << ' ' << total.scores[1] << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
