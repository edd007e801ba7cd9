// Takes the place of client.cpp in a build with no gRPC.
#include "rbmlm/client.h"

namespace rbmlm {
namespace {

[[noreturn]] void Refuse() {
  throw Error("this build has no gRPC; use path= with a file from `rbmlm export --rows`");
}

}  // namespace

Client::Client(const Connection&) { Refuse(); }
Model Client::LoadModel() const { Refuse(); }
std::vector<double> Client::Score(const std::vector<std::string>&, const std::vector<std::string>&) const { Refuse(); }

}  // namespace rbmlm
