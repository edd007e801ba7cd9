#include "rbmlm/client.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "scoring.grpc.pb.h"
#include "tables.h"

namespace rbmlm {
namespace {

using Stub = v1::ScoringService::Stub;
using Code = grpc::StatusCode;

constexpr int kMaxMessageBytes = 64 << 20;
// gRPC balances over a name's servers, and asks another if one lacks the pinned model.
constexpr char kServiceConfig[] = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{"name": [{}], "retryPolicy": {
    "retryableStatusCodes": ["FAILED_PRECONDITION"], "maxAttempts": 5,
    "initialBackoff": "0.05s", "backoffMultiplier": 2, "maxBackoff": "1s"}}]})";

std::chrono::system_clock::time_point After(double seconds) {
  return std::chrono::system_clock::now() + std::chrono::milliseconds(static_cast<long>(1000 * seconds));
}

std::string ReadFile(const std::string& path) {
  if (path.empty()) return "";
  std::ostringstream content;
  if (!(content << std::ifstream(path).rdbuf())) throw Error(path + ": is missing or empty");
  return content.str();
}

std::string ReadToken(const std::string& path) {
  std::string token;
  if (!(std::istringstream(ReadFile(path)) >> token) && !path.empty()) throw Error(path + ": holds no token");
  for (const char byte : token)  // gRPC aborts on other bytes in a header
    if (byte < '!' || byte > '~') throw Error(path + ": the token is not ASCII");
  return token;
}

std::unique_ptr<Stub> Open(const std::string& address, const Connection& to) {
  if (to.tls_cert.empty() != to.tls_key.empty()) throw Error("tls-cert and tls-key go together");
  const auto credentials =
      to.tls || !to.tls_ca.empty() || !to.tls_cert.empty()
          ? grpc::SslCredentials({ReadFile(to.tls_ca), ReadFile(to.tls_key), ReadFile(to.tls_cert)})
          : grpc::InsecureChannelCredentials();
  grpc::ChannelArguments arguments;
  arguments.SetServiceConfigJSON(kServiceConfig);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 500);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A frozen server misses a ping, or the time allowed for connecting, which the last one sets.
  for (const char* name : {GRPC_ARG_KEEPALIVE_TIME_MS, GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                           GRPC_ARG_MIN_RECONNECT_BACKOFF_MS})
    arguments.SetInt(name, static_cast<int>(1000 * std::clamp(to.timeout_seconds / 4, 1.0, 5.0)));
  return v1::ScoringService::NewStub(grpc::CreateCustomChannel(address, credentials, arguments));
}

bool IsBusy(Code code, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto pushback = trailers.find("grpc-retry-pushback-ms");
  return code == Code::RESOURCE_EXHAUSTED && (pushback == trailers.end() || !pushback->second.starts_with("-"));
}

void CheckSize(const Tables& tables, const v1::Rows& rows, std::size_t words) {
  const std::size_t cells = words * tables.order;
  if (rows.factor() >= tables.factors || rows.biases().size() != cells * sizeof(double) ||
      rows.weights().size() != cells * tables.hidden * tables.bits / 8)
    throw Error("the server sent rows of the wrong size");
}

Formula FormulaNamed(const std::string& name) {
  if (name == "free-energy") return kFreeEnergy;
  if (name == "forward") return kForward;
  if (name == "backward") return kBackward;
  throw Error("the model's formula, " + name + ", is newer than this library; upgrade it");
}

TextSettings SettingsOf(const v1::TextSettings& text) {
  return {text.lowercase(), text.fold_digits(), text.unicode_form() == "NFKC", !text.tokenize().empty(),
          text.turkic_case(), text.unicode_form() == "none"};
}

std::shared_ptr<Tables> StartTables(const Header& header, const v1::RowsHeader& sent, std::size_t words) {
  auto tables = std::make_shared<Tables>(header);
  if (std::size_t(sent.hidden_bias_size()) != tables->hidden ||
      std::size_t(sent.mean_words_size()) != tables->factors ||
      std::size_t(sent.steps_size()) != tables->Scales())
    throw Error("the server sent an incomplete header");
  const std::vector<std::int16_t> scales(sent.steps().begin(), sent.steps().end());
  tables->SetHiddenUnits(sent.hidden_bias().data(), scales.data());
  tables->Reserve(words + tables->factors);
  for (const auto& mean : sent.mean_words()) {
    CheckSize(*tables, mean, 1);
    tables->AddMeanWord(mean.factor(), mean.biases().data(), mean.weights().data());
  }
  return tables;
}

std::shared_ptr<Tables> StartModel(const v1::RowsHeader& sent) {
  const auto& info = sent.info();
  const auto& sizes = info.vocabulary_sizes();
  const Header header{info.model_hash(), info.order(), info.hidden(), std::size_t(sizes.size()),
                      sent.in_logs(), SettingsOf(info.text()), FormulaNamed(info.formula()),
                      info.direct_order(), sent.direct_size(), info.has_source(), info.source().ahead(),
                      info.bits() ? info.bits() : 32, info.bits() == 8 && sent.steps().empty()};
  auto tables = StartTables(header, sent, std::accumulate(sizes.begin(), sizes.end(), std::size_t{0}));
  tables->columns.assign(info.text().factors().begin(), info.text().factors().end());
  if (info.has_source()) {
    Header source{"", kSourceWindow, info.hidden(), 1, sent.source().in_logs(),
                  SettingsOf(info.source().text())};
    source.bits = header.bits;
    source.saturates = header.saturates;
    tables->source = StartTables(source, sent.source(), info.source().vocabulary_size());
  }
  return tables;
}

void AddRows(Tables& tables, const v1::Rows& rows) {
  CheckSize(tables, rows, rows.words_size());
  for (int number = 0; number < rows.words_size(); ++number) {
    const std::size_t cell = number * tables.order;
    tables.AddWord(rows.factor(), rows.words(number), rows.biases().data() + cell * sizeof(double),
                   rows.weights().data() + cell * tables.hidden * tables.bits / 8);
  }
}

}  // namespace

struct Client::Channels {
  explicit Channels(const Connection& connection) : to(connection), token(ReadToken(to.token_file)) {
    model.set_name(to.model);
    model.set_hash(to.model_hash);
    std::istringstream addresses(to.address);
    for (std::string address; std::getline(addresses, address, ',');)
      if (!address.empty()) stubs.emplace_back(address, Open(address, to));
    if (stubs.empty()) throw Error("no server address was given");
  }

  // Runs `call` on one address after another until it succeeds, or throws. gRPC cannot do this: a
  // channel takes one name, gives up after five attempts, and never repeats a stream that has begun.
  void Run(const std::function<grpc::Status(Stub&, grpc::ClientContext&)>& call) const {
    for (const auto give_up = After(to.wait_seconds);; std::this_thread::sleep_until(After(0.2))) {
      std::string reasons;
      bool waiting_may_help = false, all_unavailable = true;
      for (std::size_t first = last_good, turn = first; turn < first + stubs.size(); ++turn) {
        const auto& [address, stub] = stubs[turn % stubs.size()];
        grpc::ClientContext context;
        context.set_deadline(After(to.timeout_seconds));
        if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
        const grpc::Status status = call(*stub, context);
        const Code code = status.error_code();
        if (code == Code::OK) {
          last_good = turn % stubs.size();
          return;
        }
        reasons += (reasons.empty() ? "" : "; ") + address + ": " + status.error_message();
        // This client cancels nothing, so CANCELLED is from a server that is stopping.
        const bool unavailable = code == Code::UNAVAILABLE || code == Code::CANCELLED;
        if (unavailable || IsBusy(code, context))
          waiting_may_help = true;
        else if (code != Code::DEADLINE_EXCEEDED && code != Code::FAILED_PRECONDITION)
          throw Error(reasons);
        all_unavailable &= unavailable;
      }
      if (waiting_may_help && After(0) < give_up) continue;
      if (!all_unavailable) throw Error(reasons);
      throw Error("cannot reach an rbmlm server at " + to.address + " (" + reasons +
                  "); start one with `rbmlm serve MODEL`");
    }
  }

  const Connection to;
  const std::string token;
  v1::ModelSpec model;
  std::vector<std::pair<std::string, std::unique_ptr<Stub>>> stubs;  // each with its address
  mutable std::atomic<std::size_t> last_good{0};
};

Client::Client(const Connection& connection) : channels_(std::make_shared<Channels>(connection)) {}

Model Client::LoadModel() const {
  v1::GetRowsRequest request;
  *request.mutable_model() = channels_->model;
  request.set_rows_version(kRowsVersion);
  std::shared_ptr<Tables> tables;
  channels_->Run([&](Stub& stub, grpc::ClientContext& context) {
    tables.reset();  // a stream that broke off starts again
    const auto stream = stub.GetRows(&context, request);
    for (v1::GetRowsResponse reply; stream->Read(&reply);) {
      if (!tables)
        tables = StartModel(reply.header());
      else if (reply.has_rows())
        AddRows(*tables, reply.rows());
      else if (reply.has_source_rows() && tables->source)
        AddRows(*tables->source, reply.source_rows());
      else
        tables->AddDirectWeights(reply.direct());
    }
    return stream->Finish();
  });
  if (!tables) throw Error(channels_->to.address + ": the server sent no rows");
  return Model(tables);
}

std::vector<double> Client::Score(const std::vector<std::string>& sentences,
                                  const std::vector<std::string>& sources) const {
  v1::ScoreRequest request;
  for (const auto& source : sources) request.add_sources(source);
  *request.mutable_model() = channels_->model;
  std::string& lines = *request.mutable_lines();
  for (const auto& sentence : sentences) {
    lines += sentence;
    std::replace(lines.end() - sentence.size(), lines.end(), '\n', ' ');
    lines += '\n';
  }
  // The server's gRPC would refuse it with the status of a busy server.
  if (request.ByteSizeLong() > kMaxMessageBytes) throw Error("one call takes at most 64 MiB of text");
  v1::ScoreResponse reply;
  channels_->Run([&](Stub& stub, grpc::ClientContext& context) {
    return stub.Score(&context, request, &reply);
  });
  return {reply.scores().begin(), reply.scores().end()};
}

}  // namespace rbmlm
