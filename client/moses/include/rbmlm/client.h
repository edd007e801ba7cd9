// Talk to an rbmlm server. C++11, and free of gRPC's headers.
#ifndef RBMLM_CLIENT_H
#define RBMLM_CLIENT_H

#include <memory>
#include <string>
#include <vector>

#include "rbmlm/model.h"

namespace rbmlm {

struct Connection {
  std::string address;     // HOST:PORT or unix:PATH; several, with commas, are tried in turn
  std::string model;       // its name on the server; empty for the default
  std::string model_hash;  // if set, no other model is accepted
  double wait_seconds = 30;      // how long an unreachable or busy server is retried
  double timeout_seconds = 600;  // for one call on one server
  bool tls = false;              // implied by any of the next three, which name PEM files
  std::string tls_ca, tls_cert, tls_key;
  std::string token_file;

  // Sets a field from a moses.ini-style key, such as tls-ca. Returns false for another key,
  // and throws if a file's name or the hash is empty.
  bool Set(const std::string& key, const std::string& value);
};

// A call goes to the address that last answered. If that is unreachable, frozen, busy or too slow, or
// lacks the pinned model, it goes to each other address in turn. The servers of a name take turns.
class Client {
 public:
  explicit Client(const Connection& connection);

  // Takes all rows, so that scoring needs no round trip.
  Model LoadModel() const;
  // Scores sentences on the server, in one call of at most 64 MiB.
  std::vector<double> Score(const std::vector<std::string>& sentences) const;
  // The same for a model that reads the source, which aligns each sentence to its own.
  std::vector<double> Score(const std::vector<std::string>& sentences,
                            const std::vector<std::string>& sources) const;

 private:
  struct Channels;
  std::shared_ptr<const Channels> channels_;
};

}  // namespace rbmlm

#endif
